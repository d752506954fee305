"""`tl.score_labels`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import to_pixels
from ..._checks import check_key, examples
from ..._data.inputs.truth import TILE, numbered_types, read_truth
from ..._data.records import Record
from ..._data.spots import keys as names
from ..._data.spots.finding import open_result
from ..._data.spots.keys import Keys
from ..._data.spots.naming import naming_of
from ..._data.spots.record import read_record
from ..._data.spots.result import Result
from ..._log import logger
from ..._spots.grid import Box
from ..._stats.tally import Calls, LabelScores, Tally

if TYPE_CHECKING:
    from spatialdata import SpatialData


def score_labels(
    data: "SpatialData | AnnData",
    truth: str | pd.DataFrame | AnnData | None = None,
    *,
    key: str = names.DEFAULT,
    truth_key: str = "cell_type",
    rename: Mapping[Any, Any] | None = None,
    tissue_only: bool = False,
    section: Any = None,
) -> LabelScores:
    r"""Score labels against ground truth.

    Every position of known type counts once, and one without a label counts as wrong. The expected calibration error
    sorts the positions into ten equal ranges :math:`b` of the score, and compares it with the share :math:`a_b` whose
    most likely type is right:

    .. math:: \mathrm{ECE} = \sum_b \frac{n_b}{n} \, \lvert a_b - \overline{\mathrm{score}}_b \rvert.

    Parameters
    ----------
    data
        Holds a result of :func:`~topocell.tl.topact`, in memory or in a store, or of :func:`~topocell.tl.fixed_bins`.
    truth
        By default that of :func:`~topocell.datasets.synthetic_tissue`. Otherwise one of:

        - the name of a labels element that a table annotates. Each of its pixels with a type is scored;
        - the name of an `obs` column beside ``obs[key]``, which may then hold any method's labels;
        - a DataFrame with the columns `x`, `y` and `truth_key`, such as cell centroids, in the molecules' units;
        - an AnnData, or the name of a table, with such positions in ``obsm["spatial"]``.
    key
        The `key_added` of the result.
    truth_key
        The column with the true types. Rows where it is missing or ``"unassigned"`` are left out.
    rename
        New names for true types and labels alike. Types of one name are merged. A true type renamed to `None` is left
        out, and such a label counts as unassigned. A broader type counts as the type that all its members become.
    tissue_only
        Leave out the positions that have no result, such as those outside a mask, instead of counting them as wrong.
    section
        The section to score, if a table of bins has several.

    Returns
    -------
    An object with the numbers ``accuracy``, ``balanced_accuracy``, ``unassigned``, ``calibration_error`` and ``n``,
    and the DataFrames ``per_type`` (precision, recall and F1), ``confusion`` and ``calibration``. Nothing is stored.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> scores = tc.tl.score_labels(sdata)
    >>> scores.n, scores.accuracy > 0.85
    (10000, True)
    """
    if isinstance(truth, str) and (table := _table_with(data, truth, key)) is not None:
        if section is not None:
            result = open_result(data, key, section)
            table = result.spots(result.box)
        return _score_columns(table, truth, Keys(key), rename)

    result = open_result(data, key, section)
    known = read_truth(data, truth, truth_key, lambda: result.frames)
    tally, n_true, n_covered = (
        Tally(known.cell_types, result.labels, rename, _broader(result.record, result.naming.renamed)),
        0,
        0,
    )
    for positions, types in known.batches():
        calls, covered = _calls_at(result, positions)
        n_true, n_covered = n_true + len(types), n_covered + int(covered.sum())
        tally.add(types * covered if tissue_only else types, calls)
    if n_true and not n_covered:
        raise ValueError(
            f"None of the {n_true:,} true positions lies in the tissue of {key!r}. "
            "Check that they are in the molecules' units and coordinate system."
        )
    if n_covered < 0.99 * n_true:
        fate = "are left out" if tissue_only else "count as unassigned; tissue_only=True leaves them out"
        logger.info(f"{n_true - n_covered:,} of the {n_true:,} true positions lie outside the tissue and {fate}.")
    return tally.scores()


def _table_with(data: Any, truth: str, key: str) -> AnnData | None:
    """Return the table that has both columns, unless `truth` names an element."""
    if isinstance(data, AnnData):
        check_key("truth", truth, list(data.obs.columns), "adata.obs")
        check_key("key", key, list(data.obs.columns), "adata.obs")
        return data
    tables = getattr(data, "tables", {})
    found = [name for name, table in tables.items() if truth in table.obs and key in table.obs]
    if not found or truth in tables or truth in data.labels:
        return None
    if len(found) > 1:
        raise ValueError(f"The tables {examples(found)} all have the columns {truth!r} and {key!r}. Pass one as data.")
    return tables[found[0]]


def _score_columns(table: AnnData, truth: str, keys: Keys, rename: Mapping[Any, Any] | None) -> LabelScores:
    obs = table.obs
    (true_types, true), (labels, label) = numbered_types(obs[truth]), numbered_types(obs[keys.label])
    candidate, broader = label, {}
    if keys.candidate in obs:
        candidates, candidate = numbered_types(obs[keys.candidate])
        if record := read_record(table, keys.label):  # the candidates keep the names that the run gave
            given = list(record[names.LABELS])
            renamed = dict(zip(given, naming_of(obs, keys, given).renamed, strict=True))
            broader = _broader(record, list(renamed.values()))
            candidates = [renamed.get(name, name) for name in candidates]
        labels, candidate = labels + candidates, np.where(candidate > 0, candidate + len(labels), 0)
    score = obs[keys.score].to_numpy(float) if keys.score in obs else np.full(len(obs), np.nan)
    tally = Tally(true_types, labels, rename, broader)
    tally.add(true, Calls(label, candidate, score))
    return tally.scores()


def _broader(record: Record, present: list[str]) -> dict[str, list[str]]:
    """Return the types in each broader type, all under their present names."""
    members = np.asarray(record.get(names.MEMBERS, np.empty((0, 0), bool)))
    return {present[i]: [present[t] for t in np.flatnonzero(members[i])] for i in range(members.shape[1], len(members))}


def _calls_at(result: Result, positions: NDArray[np.float64]) -> tuple[Calls, NDArray[np.bool_]]:
    """Return the result at some positions, and whether each has one. Only the tiles that hold them are read."""
    rows, columns = to_pixels(np.linalg.inv(result.pixel_to_units), *positions.T)
    calls = Calls(np.zeros(len(rows), np.intp), np.zeros(len(rows), np.intp), np.full(len(rows), np.nan))
    covered = np.zeros(len(rows), bool)
    inside = np.flatnonzero((rows >= 0) & (rows < result.box.y1) & (columns >= 0) & (columns < result.box.x1))
    tiles = rows[inside] // TILE * result.box.x1 + columns[inside] // TILE
    for members in pd.Series(inside).groupby(tiles).indices.values():
        where = inside[members]
        y, x = rows[where], columns[where]
        box = Box(int(y.min()), int(y.max()) + 1, int(x.min()), int(x.max()) + 1)
        pixels = y - box.y0, x - box.x0
        covered[where] = result.raster("tissue", box)[pixels]
        for field, values in calls._asdict().items():
            values[where] = result.raster(field, box)[pixels]
    return calls, covered
