"""`tl.patches`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from ..._affine import apply, length_factor
from ..._checks import check_integer, check_positive
from ..._data.columns import names_of
from ..._data.records import seed_of
from ..._data.spots import keys as topact
from ..._data.study import keys
from ..._data.study.patches import check_free_for_patches, store_patches
from ..._data.study.section import Section
from ..._log import logger

if TYPE_CHECKING:
    from spatialdata import SpatialData

_FEWEST_SPOTS_ACROSS = 4


def patches(
    sdata: "SpatialData",
    *,
    around: str | Sequence[str],
    size: float,
    min_density: float | None = None,
    n_background: int | None = None,
    key: str = topact.DEFAULT,
    section: Any = None,
    key_added: str | None = None,
    rng: int | np.random.Generator | None = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "SpatialData | None":
    """Find structures as dense blobs of a type, and cut a square around each and others in the background.

    The type's mask is smoothed with a Gaussian whose σ is an eighth of `size`, and each distinct peak that is high
    enough is a structure. Background patches lie wholly in the tissue, and overlap no other patch and no place where
    the type is dense. For structures that are not round or not of one size, use :func:`structures`.

    Parameters
    ----------
    sdata
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store, which is read a tile at a time.
    around
        The type, or types, that the structures are made of.
    size
        The side of a patch, in the element's units. About twice a structure's diameter suits.
    min_density
        The share of the area, from 0 to 1, that the type must cover at a peak. By default about half that of the
        slide's strong peaks, which leaves out stray cells. Set it if a section may have stray cells and no structure.
    n_background
        The most background patches to draw; by default as many as there are structures, and at least one.
    key, section
        The `key_added` of the run, and the section of a table of bins that holds several.
    key_added
        The name of the shapes. By default ``"patches"``, preceded by any `key` or `section`.
    rng
        Chooses among the places where a background patch fits.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. Adds

    ``shapes["patches"]``
        Squares with a `kind`, which is ``"structure"`` or ``"background"``. A structure has the `structure_area` that
        the type covers and its `peak_density`.
    ``tables["patches_table"]``
        The same columns with each patch's `x`, `y` and `area`, and the `params` and the `min_density` that was used in
        ``uns["patches"]``. :func:`patch_counts` and :func:`ring_profile` add to it.

    Without a structure there is a warning, and only background. If no background fits either, it is an error.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_cohort("ring", n_samples=1, size=420)["ring_1"]
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.patches(sdata, around="PODS", size=150)
    >>> sdata.shapes["patches"]["kind"].tolist()
    ['structure', 'structure', 'background', 'background']
    """
    from geopandas import GeoDataFrame

    from ..._cells.patches import find_squares

    slide = Section(sdata, key, section)
    result, around = slide.whole_result, names_of(around)
    name = slide.name(keys.PATCHES) if key_added is None else key_added
    check_free_for_patches(slide, name)
    numbers = result.numbers_of(around, "around")
    check_positive("size", size)
    if min_density is not None:
        check_positive("min_density", min_density)
        if min_density > 1:
            raise ValueError(f"min_density is a share of the area, at most 1; got {min_density!r}.")
    if n_background is not None:
        check_integer("n_background", n_background, 0)
    spot = length_factor(result.pixel_to_units)
    side = round(size / spot, 9)
    if not _FEWEST_SPOTS_ACROSS <= side <= 4 * max(result.box.shape):
        raise ValueError(
            f"size={size:g} does not suit a slide {max(result.box.shape) * spot:g} wide with spots of {spot:g}. "
            "It is the side of a patch in the element's units."
        )

    fringe = result.measured("tissue_radius")
    found = find_squares(result, numbers, side, min_density, scale=slide.scale, fringe=fringe, n_jobs=n_jobs)
    structures, free, seed = found.structures, found.free, seed_of(rng)
    wanted = max(1, len(structures)) if n_background is None else n_background
    background = free[np.sort(np.random.default_rng(seed).permutation(len(free))[:wanted])]
    _report(" or ".join(around), len(structures), len(background), wanted, found.min_density)

    y, x = np.concatenate([structures, background]).T
    corners = apply(result.pixel_to_units, x[:, None] + [0, side, side, 0], y[:, None] + [0, 0, side, side])
    blank = np.full(len(background), np.nan)
    kinds = np.repeat([0, 1], [len(structures), len(background)])
    columns = {
        keys.KIND: pd.Categorical.from_codes(kinds, keys.KINDS),
        "structure_area": np.r_[found.areas * spot**2, blank],
        "peak_density": np.r_[found.densities, blank],
    }
    frame = GeoDataFrame(columns, geometry=shapely.polygons(np.stack(corners, axis=-1)))
    params = {"around": around, "size": size, "min_density": min_density, "n_background": n_background}
    record = slide.record(keys.PATCHES, params | {"rng": seed}, min_density=found.min_density)
    return store_patches(slide, name, frame, record, result.frames, copy=copy)


def _report(around: str, n_structures: int, n_background: int, wanted: int, needed: float) -> None:
    if n_structures:
        logger.info(
            f"Found {n_structures:,} structures of {around} with min_density={needed:.2g}, "
            f"and placed {n_background:,} background patches."
        )
        if n_background < wanted:
            logger.warning(f"The tissue has room for only {n_background:,} background patches of this size.")
        return
    message = (
        f"Found no structure: no blob of {around} reaches a density of {needed:.2g}. "
        "Check the labels with pl.topact, or pass a lower min_density= or a smaller size=."
    )
    if not n_background:
        raise ValueError(message)
    logger.warning(f"{message} All patches are background.")
