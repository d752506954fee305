"""The public accessors of TopACT's results."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.spots import keys as names
from .._data.spots.keys import Keys
from .._data.spots.result import holder, open_result

if TYPE_CHECKING:
    from spatialdata import SpatialData
    from xarray import DataArray


def spots(
    data: "SpatialData | AnnData", region: Any = None, *, key: str = names.DEFAULT, section: Any = None
) -> AnnData:
    """Return the table of spots in a region. From a store, only that region is read.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store.
    region
        ``(x_min, y_min, x_max, y_max)`` or a shapely geometry in the element's units, or the name of a shapes
        element. By default the whole slide.
    key
        The `key_added` of the run.
    section
        Which section, for a table of bins that holds several.

    Returns
    -------
    A new AnnData with the counts, `obs`, `obsm` and `uns` entries that :func:`~topocell.tl.topact` lists.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=60)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.get.spots(sdata, (10, 10, 19, 19)).n_obs
    100
    """
    import shapely

    result = open_result(data, key, section)
    if isinstance(region, str):
        from .._data.frames import shapes_in_units

        region = shapes_in_units(data, region, result.frames).union_all()
    is_geometry = isinstance(region, shapely.Geometry)
    table = result.spots(result.box_of(region.bounds if is_geometry else region, "region"))
    if region is not None:
        x, y = np.asarray(table.obsm[names.SPATIAL])[:, :2].T
        table = table[shapely.intersects_xy(region if is_geometry else shapely.box(*region), x, y)]
    table = table.copy() if table.is_view else table
    # Slicing drops the types that a region lacks, and with them the common axis of two regions' tables.
    for column in (result.keys.label, result.keys.candidate):
        table.obs[column] = table.obs[column].cat.set_categories([*result.cell_types, names.UNASSIGNED])
    table.uns[result.keys.colors] = np.array(result.colors, object)
    return table


def confidence(
    data: "SpatialData | AnnData", region: Any = None, *, key: str = names.DEFAULT, section: Any = None
) -> "DataArray":
    """Return the confidence matrices with labelled axes.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store.
    region, key, section
        As in :func:`~topocell.get.spots`.

    Returns
    -------
    Probabilities in half precision, with dimensions (spot, radius, cell_type) and the spots' `x` and `y`. For a whole
    store they are a lazy array (y, x, radius, cell_type). An empty window has zeros.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=60)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles(), radii=[3, 6])
    >>> dict(tc.get.confidence(sdata).sizes)
    {'spot': 3600, 'radius': 2, 'cell_type': 9}
    """
    from xarray import DataArray

    keys, table = Keys(key), holder(data, key)
    record = table.uns[key]
    axes: dict[str, Any] = {
        "radius": np.asarray(record[names.RADII]),
        "cell_type": list(map(str, record[names.CELL_TYPES])),
    }
    if keys.confidence not in table.obsm:
        result: Any = open_result(data, key)
        lazy = result.confidence()
        if region is None:
            rows, columns = (np.arange(length) for length in result.box.shape)
            if result.pixel_to_units[0, 1] == result.pixel_to_units[1, 0] == 0:
                axes |= {"y": result.centres(rows, 0 * rows)[:, 1], "x": result.centres(0 * columns, columns)[:, 0]}
            return DataArray(lazy, axes, ("y", "x", "radius", "cell_type"), keys.confidence)
    if region is not None or section is not None:
        table = spots(data, region, key=key, section=section)
    x, y = np.asarray(table.obsm[names.SPATIAL])[:, :2].T
    coords = axes | {"spot": table.obs_names.to_numpy(object), "x": ("spot", x), "y": ("spot", y)}
    return DataArray(np.asarray(table.obsm[keys.confidence]), coords, ("spot", "radius", "cell_type"), keys.confidence)


def unknown_groups(data: "SpatialData | AnnData", *, key: str = names.DEFAULT) -> pd.DataFrame:
    """Return the genes that each group of flagged spots is rich in.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store.
    key
        The `key_added` of the run.

    Returns
    -------
    One row for each group (as in ``obs["topact_unknown_group"]``) and gene, the most significant genes first, with
    the `section` and the gene's `enrichment`: its count over that of the best mixture of the reference's types. It is
    empty if all the tissue fits the reference.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=200)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles().drop(columns="VSM"))
    >>> tc.get.unknown_groups(sdata)["gene"].str.startswith("Vsm").head(3).tolist()
    [True, True, True]
    """
    genes = holder(data, key).uns[key][names.UNKNOWN]
    return pd.DataFrame({column: genes[column] for column in ("section", "group", "gene", "enrichment")})
