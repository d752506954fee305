"""`io.write_results`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spatialdata import SpatialData


def write_results(sdata: "SpatialData") -> None:
    """Save every result into the store that the object came from, in place of earlier ones.

    That is the store that `sdata` was read from or written to, or else the one that :func:`~topocell.tl.topact`
    streamed to. A table that holds a result is written as it is in memory, with your own columns. Images, molecules
    and other tables are not touched, and a failure leaves the store as it was.

    Parameters
    ----------
    sdata
        An object with results.

    Examples
    --------
    >>> import tempfile, spatialdata, topocell as tc
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tc.datasets.synthetic_tissue(size=60).write(f"{folder}/slide.zarr")
    ...     sdata = spatialdata.read_zarr(f"{folder}/slide.zarr")
    ...     tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    ...     tc.io.write_results(sdata)
    ...     "topact" in spatialdata.read_zarr(f"{folder}/slide.zarr")
    True
    """
    from .._data.saving import save_results

    if not hasattr(sdata, "tables"):
        raise TypeError(
            f"sdata must be a SpatialData, got {type(sdata).__name__}. Save an AnnData with its write_h5ad."
        )
    save_results(sdata)
