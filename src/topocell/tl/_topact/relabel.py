"""`tl.relabel`."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from anndata import AnnData

from ..._data.objects import copy_of
from ..._data.records import KIND, PARAMS, Record, tables_of
from ..._data.spots import keys as names
from ..._data.spots.finding import homes
from ..._data.spots.record import read_record
from ..._data.spots.relabelling import replace_labels
from ..._spots.labelling import Labels, Rule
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

    The labels are those that :func:`~topocell.tl.topact` gives with the same `threshold`. Types keep the
    names that you gave them, and spots that you labelled by hand keep those labels.

    Parameters
    ----------
    data
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store that kept its confidence. A store is
        relabelled lazily, and its files are not changed.
    threshold
        The confidence that a label needs; by default as in :func:`~topocell.tl.topact`.
    refine
        By default as the result is. `False` applies the published rule alone to the stored matrices, for good: no
        broader types.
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
    target = copy_of(data) if copy else data
    records = {suffix: read_record(tables_of(data)[name], key) for suffix, name in homes(data, key).items()}
    choices = {suffix: _choose(record, threshold, refine) for suffix, record in records.items()}
    for suffix, params in choices.items():
        replace_labels(target, key, params, partial(_decide, records[suffix], **params), suffix=suffix)
    return target if copy else None


def _choose(record: Record, threshold: float | None, refine: bool | None) -> dict[str, Any]:
    params = record[PARAMS]
    if record[KIND] != names.DEFAULT:
        raise ValueError(f"A result of tl.{record[KIND]} has no threshold.")
    if refine and not params["refine"]:
        raise ValueError("Refinement needs the molecules. Run tl.topact with refine=True.")
    refined = bool(params["refine"] if refine is None else refine)
    return {"refine": refined, "threshold": choose_threshold(threshold, refined, params["classifier"])}


def _decide(record: Record, confidence: np.ndarray, old: Labels, *, refine: bool, threshold: float) -> Labels:
    radii = tuple(int(radius) for radius in record[names.RADII])
    members = np.asarray(record.get(names.MEMBERS, np.eye(confidence.shape[2], dtype=bool)))
    if names.MEMBERS in record or not refine:
        n_lacking = len(set(record.get(names.UNKNOWN, {}).get("group", []))) if names.MEMBERS in record else 0
        return Rule(radii, threshold, members, refine, n_lacking).apply(confidence)
    # In format 1 the matrices are those of plain windows, and only the candidate and its score were refined.
    assigned = (old.score >= np.float64(threshold)) & (old.candidate < len(members))
    own = confidence[np.arange(len(assigned)), :, old.candidate * assigned]
    radius = np.array(radii, np.float32)[np.minimum(own, np.float16(0.9003)).argmax(axis=1)]
    return old._replace(
        label=np.where(assigned, old.candidate, np.int16(len(members))),
        radius=np.where(assigned, radius, np.float32(np.nan)),
    )
