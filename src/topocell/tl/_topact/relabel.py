"""`tl.relabel`."""

from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData

from ..._data.objects import copy_of
from ..._data.spots import keys as names
from ..._data.spots.fields import detail_channels, from_details, raster_values, type_colors, type_numbers
from ..._data.spots.keys import Keys
from ..._data.spots.result import holder, open_result
from ..._data.spots.tables import set_labels
from ..._spots.labelling import Labels, accept, multiscale_rule
from .arguments import choose_threshold

if TYPE_CHECKING:
    from spatialdata import SpatialData


def relabel(
    data: "SpatialData | AnnData",
    threshold: float | None = None,
    *,
    refine: bool | None = None,
    key: str = names.DEFAULT,
    copy: bool = False,
) -> "SpatialData | AnnData | None":
    """Label the spots at another threshold, from the stored confidence.

    The labels are those that :func:`~topocell.tl.topact` gives with the same `threshold` and `refine`.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store that kept its confidence. A store is
        relabelled lazily, and its files are not changed.
    threshold
        The confidence that a label needs; by default as in :func:`~topocell.tl.topact`.
    refine
        By default as the result is. `False` replaces refined labels with those of the published rule, for good.
    key
        The `key_added` of the run.
    copy
        Return a copy with the new labels, and leave `data` alone.

    Returns
    -------
    `None`, or the copy. Replaces the `obs` columns, ``labels["topact_labels"]`` and the recorded parameters.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=60)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.relabel(sdata, 0.95)
    >>> sure = sdata.tables["topact"].obs.query("topact != 'unassigned'")
    >>> bool(sure["topact_score"].min() >= 0.95)
    True
    """
    keys, record = Keys(key), deepcopy(holder(data, key).uns[key])
    params, cell_types = record[names.PARAMS], [str(name) for name in record[names.CELL_TYPES]]
    if refine and not params["refine"]:
        raise ValueError("Refinement needs the molecules. Run tl.topact with refine=True.")
    refined = bool(params["refine"] if refine is None else refine)
    params |= {"refine": refined, "threshold": choose_threshold(threshold, refined, params["classifier"])}
    radii, n_types = tuple(int(radius) for radius in record[names.RADII]), len(cell_types)

    def decide(confidence: np.ndarray, candidate: np.ndarray, score: np.ndarray, unknown: np.ndarray) -> Labels:
        if refined:
            return accept(confidence, radii, params["threshold"], candidate, score, unknown)
        return multiscale_rule(confidence, radii, params["threshold"])

    data = copy_of(data) if copy else data
    table = holder(data, key)
    if keys.confidence in table.obsm:
        obs = table.obs
        labels = decide(
            table.obsm[keys.confidence],
            type_numbers(obs[keys.candidate], cell_types),
            obs[keys.score].to_numpy(),
            obs[keys.group].to_numpy(),
        )
        # Slicing a table drops unused categories with their colours, and the new labels may need them again.
        table.uns[keys.colors] = np.array(type_colors(table, keys, cell_types), object)
        set_labels(table, keys, cell_types, labels)
        if keys.raster in getattr(data, "labels", {}):
            _redraw(data, keys, np.bincount(labels.label, minlength=n_types)[:n_types])
    else:
        _relabel_lazily(data, keys, decide)
    table.uns[key] = record
    return data if copy else None


def _redraw(sdata: Any, keys: Keys, n_spots: np.ndarray) -> None:
    from ..._data.frames import frames_of
    from ..._data.spots.elements import labels_element, lazy_raster, present_types

    result = open_result(sdata, keys.label)
    pieces = [(box, result.raster("label", box)) for box in result.occupied(1024)]
    raster = lazy_raster(pieces, result.box, np.min_scalar_type(len(n_spots)))
    sdata.labels[keys.raster] = labels_element(raster, frames_of(sdata.labels[keys.raster]))
    if keys.types in sdata.tables:
        sdata.tables[keys.types] = present_types(keys, sdata.tables[keys.types].uns[keys.label], n_spots)


def _relabel_lazily(sdata: Any, keys: Keys, decide: Any) -> None:
    import dask.array as da

    from ..._data.frames import frames_of
    from ..._data.spots.elements import labels_element

    result: Any = open_result(sdata, keys.label)
    n_types, details = len(result.cell_types), sdata.images[keys.details]

    def relabel_block(channels: np.ndarray, confidence: np.ndarray) -> np.ndarray:
        tissue = channels[0] > 0
        old = from_details(np.zeros(tissue.sum(), np.uint8), channels[:, tissue], n_types)
        new = decide(confidence[tissue], old.candidate, old.score, old.unknown)
        planes = np.zeros((len(channels) + 1, *tissue.shape), np.float16)
        planes[:, tissue] = [*detail_channels(new), raster_values(new.label, n_types)]
        return planes

    planes = da.blockwise(
        relabel_block,
        "kyx",
        details.data,
        "cyx",
        result.confidence(),
        "yxrt",
        new_axes={"k": len(names.DETAILS) + 1},
        concatenate=True,
        meta=np.empty((0, 0, 0), np.float16),
    )
    sdata.labels[keys.raster] = labels_element(
        planes[-1].astype(np.min_scalar_type(n_types)), frames_of(sdata.labels[keys.raster])
    )
    sdata.images[keys.details] = details.copy(data=planes[:-1])
    # The new counts would take a pass over the slide.
    types = sdata.tables[keys.types]
    types.obs = types.obs.drop(columns=names.N_SPOTS, errors="ignore")
