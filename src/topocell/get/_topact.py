"""The public accessors of TopACT's results."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._data.columns import as_labels
from .._data.frames import shapes_in_units
from .._data.records import SPATIAL, tables_of
from .._data.spots import keys as names
from .._data.spots.fields import list_present
from .._data.spots.finding import homes, open_result, sections_in
from .._data.spots.result import Result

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
        Which section, of a table of bins that holds several or of concatenated objects.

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
        region = shapes_in_units(data, region, result.frames, "region").union_all()
    is_geometry = isinstance(region, shapely.Geometry)
    table = result.spots(result.box_of(region.bounds if is_geometry else region, "region"))
    if region is not None:
        x, y = np.asarray(table.obsm[SPATIAL])[:, :2].T
        table = table[shapely.intersects_xy(region if is_geometry else shapely.box(*region), x, y)]
    table = table.copy() if table.is_view else table
    # Slicing drops the types that a region lacks, and with them the common axis of two regions' tables.
    for column, labels in ((result.keys.label, result.labels), (result.keys.candidate, result.given)):
        if column in table.obs and set((present := as_labels(table.obs[column])).categories) <= {
            *labels,
            names.UNASSIGNED,
        }:
            table.obs[column] = present.set_categories([*labels, names.UNASSIGNED])
    table.uns[result.keys.colors] = np.array(result.colors, object)
    if region is None and len(table.obs[result.keys.label].astype("category").cat.categories) == len(result.colors):
        list_present(table.obs, table.uns, result.keys, result.record)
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

    sections = sections_in(data, key)
    # All the sections of one table have one array.
    whole = region is None and section is None and len(homes(data, key)) == 1
    result: Any = open_result(data, key, sections[0] if whole else section)
    keys, table = result.keys, result.table
    axes: dict[str, Any] = {"radius": np.array(result.radii), "cell_type": result.type_names}
    if result.record[names.LAYOUT] == names.STORE:
        lazy = result.confidence()
        if region is None:
            rows, columns = (np.arange(length) for length in result.box.shape)
            if result.pixel_to_units[0, 1] == result.pixel_to_units[1, 0] == 0:
                axes |= {"y": result.centres(rows, 0 * rows)[:, 1], "x": result.centres(0 * columns, columns)[:, 0]}
            return DataArray(lazy, axes, ("y", "x", "radius", "cell_type"), keys.confidence)
    if not whole:
        table = spots(data, region, key=key, section=section)
    x, y = np.asarray(table.obsm[SPATIAL])[:, :2].T
    coords = axes | {"spot": table.obs_names.to_numpy(object), "x": ("spot", x), "y": ("spot", y)}
    return DataArray(np.asarray(table.obsm[keys.confidence]), coords, ("spot", "radius", "cell_type"), keys.confidence)


def types(data: "SpatialData | AnnData", *, key: str = names.DEFAULT, section: Any = None) -> pd.DataFrame:
    """Return what the slide says about each type.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store.
    key
        The `key_added` of the run.
    section
        Which of some concatenated objects. The sections of one table are pooled.

    Returns
    -------
    One row a type, under its present name, with the columns

    ``share``
        Its share of the slide's molecules. Those of tissue without a type are the rest.
    ``support``
        The nats by which the reference's profile predicts hidden molecules in its windows better than the slide's
        average does. Under about 6, the sample does not show that the type is there.
    ``genes``
        The genes of the slide that most set it apart, whether or not the reference has them.
    ``learnt``
        Whether it comes from the slide alone. Its support is then that of its own profile.
    ``confused_with``
        The types that this slide cannot tell it from.
    ``broader_type``
        The narrowest label that it falls back to, if any.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> profiles = tc.datasets.made_up_profiles()
    >>> tc.tl.topact(sdata, profiles.assign(PT2=profiles["PT"]))
    >>> tc.get.types(sdata).loc["PT", ["confused_with", "broader_type"]].tolist()
    ['PT2', 'PT / PT2']
    """
    result = _fitted(data, key, section)
    found, present = result.record[names.TYPES], np.array(result.naming.renamed[: len(result.cell_types)], object)
    broader = np.asarray(result.record[names.MEMBERS])[len(present) :]
    labels = [*result.naming.renamed[len(present) :], ""]
    table = pd.DataFrame({name: list(found[name]) for name in ("share", "support", "genes", "learnt")}, list(present))
    table["confused_with"] = [
        ", ".join(dict.fromkeys(present[row & (present != name)]))
        for name, row in zip(present, found["confused"], strict=True)
    ]
    table["broader_type"] = [labels[np.append(column, True).argmax()] for column in broader.T]
    table = table.iloc[np.argsort(-table["share"].to_numpy(), kind="stable")]
    # Types that the user merged are one row, described by the commonest.
    merged = table.groupby(level=0).agg(dict.fromkeys(table, "first") | {"share": "sum", "support": "sum"})
    return merged.rename_axis("cell_type").loc[[name for name in dict.fromkeys(present) if name != names.UNASSIGNED]]


def profiles(data: "SpatialData | AnnData", *, key: str = names.DEFAULT, section: Any = None) -> pd.DataFrame:
    """Return the types' profiles as they were fitted to the slide, which serve as the reference for other slides.

    Parameters
    ----------
    data, key, section
        As in :func:`~topocell.get.types`.

    Returns
    -------
    Genes × types: each gene's share of a type's molecules, for the genes of the slide. A type that the slide does not
    show keeps the reference's profile.

    Examples
    --------
    >>> import topocell as tc
    >>> first, second = (tc.datasets.synthetic_tissue(size=100, rng=seed) for seed in (0, 1))
    >>> tc.tl.topact(first, tc.datasets.made_up_profiles())
    >>> tc.tl.topact(second, tc.get.profiles(first))
    >>> tc.tl.score_labels(second).accuracy > 0.85
    True
    """
    result = _fitted(data, key, section)
    found, weights = result.record[names.PROFILES], np.asarray(result.record[names.TYPES]["share"]) + 1e-9
    present = result.naming.renamed[: len(result.cell_types)]
    table = pd.DataFrame(found["values"] * weights, pd.Index(list(found["genes"]), name="gene"), present)
    table = table.T.groupby(level=0, sort=False).sum().T.drop(columns=names.UNASSIGNED, errors="ignore")
    return table / table.sum()


def _fitted(data: Any, key: str, section: Any) -> Result:
    whole = section is None and len(homes(data, key)) == 1
    result = open_result(data, key, sections_in(data, key)[0] if whole else section)
    if names.TYPES not in result.record:
        raise ValueError(
            f"The result {key!r} keeps no fitted types, as it is from tl.fixed_bins or from format version 1. "
            "Run tl.topact again."
        )
    return result


def unknown_groups(data: "SpatialData | AnnData", *, key: str = names.DEFAULT) -> pd.DataFrame:
    """Return the genes that each type that the reference lacks is rich in.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store.
    key
        The `key_added` of the run.

    Returns
    -------
    One row for each group (as in ``obs["topact_unknown_group"]``) and gene, the most telling genes first, with
    the `section` and the gene's `enrichment`: its count over that of the slide's average. It is empty if
    all the tissue fits the reference.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=200)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles().drop(columns="VSM"))
    >>> tc.get.unknown_groups(sdata)["gene"].str.startswith("Vsm").head(3).tolist()
    [True, True, True]
    """
    columns = ["section", "group", "gene", "enrichment"]
    parts = []
    for suffix, name in homes(data, key).items():
        part = pd.DataFrame(tables_of(data)[name].uns[key].get(names.UNKNOWN), columns=columns)
        parts.append(part.assign(section=suffix[1:]) if suffix else part)
    return pd.concat(parts, ignore_index=True)
