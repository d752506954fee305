"""`tl.check_reference`."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import connected_components

from ..._checks import check_positive
from ..._colors import UNASSIGNED
from ..._data.inputs.classifier import MULTINOMIAL, Classifier, merging, model_for, train
from ..._data.inputs.genes import NAMES, as_text
from ..._data.inputs.reference import Reference, read_reference
from ..._data.inputs.source import Reading, read_source
from ..._data.platforms import MIN_QUALITY
from ..._data.spots.keys import Keys
from ..._data.spots.planning import summary_of
from ..._parallel import progress
from ..._spots.constants import CONSTANTS
from ..._spots.profiles import Floats, divergences, normalised, platform_factors, smoothed
from ..._stats.tally import GOOD_RECALL
from .._topact.arguments import check_data
from .._topact.planning import plan_default
from .folds import split_cells
from .simulate import cell_deviations, simulate_calls

if TYPE_CHECKING:
    from spatialdata import SpatialData

_WINDOWS_PER_FOLD = 60_000
# How a type's cells vary matters only against its nearest rivals.
_VARYING_RIVALS = 24
_FACTORS = 2.0 ** np.arange(-6, 5)
_MOST_DEPTH = 1e9
_USUAL_AMBIENT = 0.1
_LISTED_MARKERS = 3


@dataclass(frozen=True, repr=False, eq=False)
class ReferenceCheck:
    """Which types of a reference can be told apart; see :func:`~topocell.tl.check_reference`."""

    per_type: pd.DataFrame
    """One row a type."""
    confusion: pd.DataFrame
    """The share of each true type's windows (rows) that get each label (columns, the last being ``"unassigned"``)."""
    by_depth: pd.DataFrame
    """Depths × types: the recall from 1/64 of `depth` to 16 times it."""
    depth: float
    """The molecules of the shared genes in a window of the average type."""
    n_genes: int
    """The genes that the reference shares with the panel."""
    ambient: float
    """The share of the molecules that were taken to be ambient."""
    fits: bool | None = None
    """Whether the reference describes the slide, if one was given."""
    fit: float | None = None
    """The share of the pattern in the slide's molecules that the reference's profiles explain."""

    @property
    def groups(self) -> list[list[str]]:
        """The sets of types worth merging: those linked by each being taken for the other a tenth of the time."""
        mistaken = self.confusion.drop(columns=UNASSIGNED).to_numpy() >= 1 - GOOD_RECALL
        members = self.confusion.index.groupby(connected_components(mistaken & mistaken.T, directed=False)[1])
        return [list(group) for group in members.values() if len(group) > 1]

    def __repr__(self) -> str:
        table = self.per_type.round(
            {"molecules": 1, "recall": 3, "confusion": 3, "depth_needed": 0, "share": 3, "support": 0}
        )
        advice = "".join(f"\nConsider merging: {', '.join(group)}" for group in self.groups)
        verdict = ""
        if self.fit is not None:
            verdict = f"The reference {'fits' if self.fits else 'does not fit'} the slide: "
            verdict += f"it explains {self.fit:.0%} of the pattern in the molecules\n"
        return (
            f"{verdict}{table['distinct'].sum()} of {len(table)} types can be told apart on {self.n_genes:,} genes, "
            f"at {self.depth:,.0f} molecules a window\n{table.to_string(index_names=False)}{advice}"
        )


def check_reference(
    reference: AnnData | pd.DataFrame | Classifier,
    data: "SpatialData | AnnData | None" = None,
    *,
    genes: Iterable[str] | None = None,
    depth: float | None = None,
    ambient: float | None = None,
    cell_type_key: str | Sequence[str] = "cell_type",
    layer: str | None = None,
    gene_key: str | None = None,
    points_key: str | Sequence[str] | None = None,
    table_key: str | None = None,
    counts_layer: str | None = None,
    spot_size: float | None = None,
    radius: int | None = None,
    min_quality: float | None = MIN_QUALITY,
    section_key: str | bool | None = None,
    section: Any = None,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> ReferenceCheck:
    r"""Find which types of a reference can be told apart at a slide's depth and gene panel, before a run.

    For each type, 5,000 windows (fewer past 60 types, and at least 500) get a Poisson number of molecules :math:`x`
    from its profile on the panel, and are labelled :math:`\arg\max_t \sum_g x_g \log p_{tg}`. Single cells are split
    into five folds, so that the profiles :math:`p` never come from the cells that fill the windows, and the windows
    vary as those cells do. A window here lies within one cell, so cells' borders and differences between platforms can
    make a run worse than this.

    Parameters
    ----------
    reference
        Annotated single cells, a genes × types table of mean counts, or a trained classifier, whose profiles are used.
        The last two have no cells to hold out or to vary, so their figures are too hopeful.
    data
        The slide, as for :func:`~topocell.tl.topact`. The model is fitted to it as in a run, which gives the panel,
        the depth and the ambient share, and tells whether the reference fits. Of several sections the largest is used.
    genes
        The panel, without a slide. By default all genes of the reference.
    depth
        The molecules of the shared genes in a window. By default those in the slide's largest window. Each type gets
        more or fewer by the share of its counts that the panel captures.
    ambient
        The share of molecules that come from anywhere on the slide. By default the slide's, or 0.1 without one.
    radius
        The radius of the slide's window, in spots. By default the largest that :func:`~topocell.tl.topact` would use.
    cell_type_key, layer, gene_key, points_key, table_key, spot_size, min_quality, section_key, section, n_jobs
        As in :func:`~topocell.tl.topact`.
    counts_layer
        As in :func:`~topocell.tl.topact`.
    rng
        Seeds the folds and the windows.

    Returns
    -------
    An object with the tables ``per_type``, ``confusion`` and ``by_depth``, the ``depth`` and ``n_genes`` used, and
    the ``groups`` of types worth merging. With a slide, ``fits`` says whether the reference describes it; if not, a
    type that a run would not name has no recall. Nothing is stored. The columns of ``per_type`` are:

    ``molecules``
        The type's mean number in a window.
    ``recall``, ``distinct``
        The share of its windows labelled correctly, and whether that is at least 90%.
    ``confused_with``, ``confusion``
        The type that it is most often taken for (without any mistake, the most similar type), and how often.
    ``depth_needed``
        The depth at which the recall reaches 90%, within the range of ``by_depth``; NaN if that is not enough.
    ``markers``
        The genes of the panel that best tell it from ``confused_with``.
    ``share``, ``support``
        With a slide, as in :func:`~topocell.get.types`.

    Examples
    --------
    >>> import topocell as tc
    >>> profiles = tc.datasets.made_up_profiles()
    >>> profiles["PT2"] = profiles["PT"] * 0.95 + profiles["TAL"] * 0.05
    >>> tc.tl.check_reference(profiles, depth=200).groups
    [['PT', 'PT2']]
    """
    _check_arguments(data, genes, depth, ambient, spot_size, radius)
    if isinstance(reference, Classifier):
        whole = replace(reference, _local=None)
        cells = Reference(whole.cell_types, whole._identifiers, whole._means, whole._detections, whole._errors, {})
    else:
        cells = read_reference(reference, cell_type_key, layer, gene_key, n_jobs)
        whole = train(cells, None, "", MULTINOMIAL, None, 0)

    n_types, fit, found = len(whole.cell_types), None, {}
    if data is None:
        panel = {NAMES: as_text(whole.genes if genes is None else genes)}
        model, match = model_for(whole, panel, "genes")
        platform: Floats = np.ones(match.n_shared, np.float32)
    else:
        points, table_key = check_data(data, Keys("reference_check"), points_key, table_key, None)
        source = read_source(
            data, points, table_key, Reading(min_quality, section_key, section, None, n_jobs, counts_layer)
        )
        panel, largest = source.identifiers, max(source.sections, key=lambda section: section.totals.sum())
        model, match = model_for(whole, panel, source.where)
        job = plan_default(largest, model, spot_size, radius, n_jobs)
        fit, summary = job.fits[0], summary_of([job], model)
        found = {"share": summary.shares, "support": summary.support}
        totals = np.bincount(match.slide + 1, largest.totals, match.n_shared + 1)[1:] + 0.5
        platform = platform_factors(
            model.types.profiles, normalised(totals), normalised(summary.shares + 1e-6), CONSTANTS.platform
        )
        depth = depth or job.survey.density * job.survey.overlap * job.plan.windows.areas()[-1]
    assert depth is not None
    if ambient is None:
        ambient = _USUAL_AMBIENT if fit is None or len(fit.names) == 1 else fit.support.ambient

    merge = merging(match.reference)
    captured = (normalised(cells.means) @ merge).sum(axis=1)
    molecules = depth * captured / captured.mean()
    calls = _cross_validate(cells, merge, platform, molecules, ambient, np.random.default_rng(rng))
    if fit is not None and not fit.fits:  # a run would leave all but the types that it can name unassigned
        calls[fit.names.max(axis=0) < 0.5] = np.arange(n_types + 1) == n_types

    shared = np.flatnonzero(match.slide >= 0)
    gene_names = next(iter(panel.values())).take(shared[np.unique(match.slide[shared], return_index=True)[1]])
    profiles = pd.DataFrame(normalised(model.types.profiles * platform), whole.cell_types, gene_names.to_pylist())
    check = _summary(normalised(calls), profiles, molecules, float(depth), ambient)
    if fit is None:
        return check
    return replace(check, per_type=check.per_type.assign(**found), fits=fit.fits, fit=fit.support.fit)


def _check_arguments(data: Any, genes: Any, depth: Any, ambient: Any, spot_size: Any, radius: Any) -> None:
    if isinstance(genes, str):
        raise TypeError(f"genes must be a list of gene names, got the single name {genes!r}.")
    if data is None and depth is None:
        raise ValueError("Pass the slide as data, or depth= with the molecules that a window holds.")
    if data is not None and genes is not None:
        raise ValueError("The slide gives the genes. Pass data or genes=, not both.")
    if (data is None or depth is not None) and (spot_size is not None or radius is not None):
        raise ValueError("spot_size= and radius= set the depth of a slide's window. They need data, and no depth=.")
    for name, value in (("depth", depth), ("spot_size", spot_size)):
        if value is not None:
            check_positive(name, value)
    if depth is not None and depth > _MOST_DEPTH:
        raise ValueError(f"depth must be at most {_MOST_DEPTH:,.0f}, got {depth!r}.")
    if ambient is not None and not 0 <= ambient < 1:
        raise ValueError(f"ambient must be at least 0 and below 1, got {ambient!r}.")


def _cross_validate(
    cells: Reference,
    merge: csr_matrix,
    platform: Floats,
    molecules: Floats,
    ambient: float,
    random: np.random.Generator,
) -> Floats:
    """Return the number of calls by (true type, depth, label)."""
    means, detections = cells.means @ merge, (cells.detections @ merge).sum(axis=1)
    calls = np.zeros((len(means), len(_FACTORS), len(means) + 1))
    n_windows = int(np.clip(_WINDOWS_PER_FOLD // len(means), 100, 1000))

    def diluted(profiles: Floats) -> Floats:
        return np.float32(1 - ambient) * profiles + np.float32(ambient) * profiles.mean(axis=0)

    for fold in progress(split_cells(cells, merge, random), description="Simulating windows"):
        rest = np.maximum(means - fold.means, 0)
        # A type without counts on both sides of the split has only itself to be compared with.
        split = (fold.means.sum(axis=1) > 0) & (rest.sum(axis=1) > 1e-4 * means.sum(axis=1))
        fitted = smoothed(np.where(split[:, None], rest, means), detections - fold.detections * split)
        fitted, true = (normalised(p * platform) for p in (fitted, np.where(split[:, None], fold.means, means)))
        by_type, true = np.log(diluted(fitted)), diluted(true)
        # Centred, so that single precision keeps the differences between types.
        by_type -= by_type.mean(axis=0)
        weights = np.ascontiguousarray(by_type.T)
        for t, (profile, mean) in enumerate(zip(true, true @ weights, strict=True)):
            deviations = np.zeros((n_windows, len(means)), np.float32)
            if (own := fold.types == t).any():
                near = np.argsort(-mean)[:_VARYING_RIVALS]
                contrasts = np.ascontiguousarray((by_type[near] - by_type[t]).T)
                deviations[:, near] = (1 - ambient) * cell_deviations(fold.cells[own], contrasts, n_windows, random)
            depth = molecules[t] * _FACTORS[0]
            calls[t] += simulate_calls(profile, weights, mean, deviations, depth, len(_FACTORS), random)
    return calls


def _summary(shares: Floats, profiles: pd.DataFrame, molecules: Floats, depth: float, ambient: float) -> ReferenceCheck:
    """Tabulate the shares (true type, depth, label) of the calls."""
    names, numbers, values = profiles.index, np.arange(len(profiles)), profiles.to_numpy()
    by_depth = pd.DataFrame(shares[numbers, :, numbers].T, pd.Index(depth * _FACTORS, name="depth"), names)
    at_depth = shares[:, list(_FACTORS).index(1)]
    likeness = -divergences(values)
    rivals = np.array([np.lexsort((likeness[t], at_depth[t, :-1], numbers != t))[-1] for t in numbers])
    gains = values * np.log(values / values[rivals])
    recall = at_depth[numbers, numbers]
    per_type = {
        "molecules": molecules.astype(float),
        "recall": recall,
        "distinct": recall >= GOOD_RECALL,
        "confused_with": names[rivals],
        "confusion": at_depth[numbers, rivals],
        "depth_needed": [_depth_needed(by_depth[name]) for name in names],
        "markers": [
            ", ".join(profiles.columns[[g for g in np.argsort(-gain)[:_LISTED_MARKERS] if gain[g] > 1e-6]])
            for gain in gains
        ],
    }
    confusion = pd.DataFrame(at_depth, names.rename("true"), pd.Index([*names, UNASSIGNED], name="label"))
    return ReferenceCheck(
        pd.DataFrame(per_type, names.rename("cell_type")), confusion, by_depth, depth, values.shape[1], ambient
    )


def _depth_needed(recall: pd.Series) -> float:
    return float(np.exp(np.interp(GOOD_RECALL, recall.cummax(), np.log(recall.index), right=np.nan)))
