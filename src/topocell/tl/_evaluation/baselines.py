"""`tl.fixed_bins`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import Matrix, length_factor, scaling, to_pixels
from ..._checks import check_positive
from ..._data.columns import label_text
from ..._data.inputs.classifier import MULTINOMIAL, Classifier, check_training, model_for, train
from ..._data.inputs.limits import check_extent
from ..._data.inputs.molecules import Section
from ..._data.inputs.reference import read_reference
from ..._data.inputs.source import Reading, read_source
from ..._data.inputs.truth import Truth, read_truth
from ..._data.platforms import MIN_QUALITY
from ..._data.records import seed_of
from ..._data.spots import keys as names
from ..._data.spots.keys import FIXED_BINS, Keys
from ..._data.spots.record import Grid, Run, describe_genes, spots_record
from ..._data.spots.to_table import add_spots
from ..._parallel import thread_count, thread_map
from ..._spots.grid import Box, hull, tiles_touching
from ..._spots.labelling import Labels
from ..._spots.plan import Model
from ..._spots.profiles import normalised
from ..._spots.slide import SQUARE, Slide, SpotCounts
from ..._spots.tiles import TileResult
from ..._spots.windows import Windows
from .._topact.arguments import check_data
from .._topact.planning import plan_default

if TYPE_CHECKING:
    from spatialdata import SpatialData

_MODAL = "modal"  # the classifier recorded for bins that take their modal true type
_TILE = 256
# Bins this much closer than the molecules would nearly all be empty.
_FINEST = 10
Labeller = Callable[[SpotCounts], tuple[NDArray[np.bool_], NDArray]]
"""Returns which bins of a box get a row, and those bins × types of probabilities."""


def fixed_bins(
    sdata: "SpatialData",
    reference: AnnData | pd.DataFrame | Classifier | None = None,
    *,
    size: float = 20,
    truth: str | pd.DataFrame | AnnData | None = None,
    truth_key: str = "cell_type",
    cell_type_key: str | Sequence[str] = "cell_type",
    classifier: Any = MULTINOMIAL,
    points_key: str | Sequence[str] | None = None,
    table_key: str | None = None,
    counts_layer: str | None = None,
    layer: str | None = None,
    gene_key: str | None = None,
    min_quality: float | None = MIN_QUALITY,
    section_key: str | bool | None = None,
    section: Any = None,
    key_added: str = FIXED_BINS,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> "SpatialData | None":
    """Give each square bin one label, as a baseline for :func:`~topocell.tl.topact`.

    With a reference, a bin takes the most likely type of its summed counts. Without one it takes its modal true type,
    which is the best that any method on these bins can do.

    Parameters
    ----------
    sdata
        Holds the molecules, as for :func:`~topocell.tl.topact`.
    reference
        Annotated single cells, a genes × types table of mean counts, or a trained classifier.
    size
        The side of a bin, in the element's units. Bin `k` runs from ``k * size`` to just under ``(k + 1) * size``.
    truth, truth_key
        Without a reference, the ground truth: a labels element or positions, as in :func:`~topocell.tl.score_labels`.
    cell_type_key, classifier, points_key, table_key, layer, gene_key, min_quality, section_key, section, n_jobs, rng
        As in :func:`~topocell.tl.topact`.
    counts_layer
        As in :func:`~topocell.tl.topact`.
    key_added
        Replaces ``fixed_bins`` in the names below.
    copy
        Return a copy with the result, and leave `sdata` alone.

    Returns
    -------
    `None`, or the copy. The result has the form of :func:`~topocell.tl.topact`'s, with bins for spots and the one
    radius 0, so :func:`~topocell.tl.score_labels` and :func:`~topocell.pl.topact` read it with ``key="fixed_bins"``:

    ``tables["fixed_bins"]``
        One row for each bin with a molecule, or without a reference with a true position. ``obs["fixed_bins"]`` is
        its type, ``obs["fixed_bins_score"]`` that type's probability or share, and `X` its counts.
    ``labels["fixed_bins_spots"]``, ``labels["fixed_bins_labels"]``, ``tables["fixed_bins_types"]``
        The rasters of the bins' ids and types, and the types' names.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.fixed_bins(sdata, size=20)
    >>> sdata.tables["fixed_bins"].n_obs, tc.tl.score_labels(sdata, key="fixed_bins").accuracy < 0.85
    (25, True)
    """
    if isinstance(sdata, AnnData):
        raise TypeError("sdata must be a SpatialData. Wrap the AnnData in one: SpatialData(tables={'bins': adata}).")
    check_positive("size", size)
    if reference is not None and truth is not None:
        raise ValueError("Pass a reference to classify the bins, or truth= for their modal true types, not both.")
    check_training(reference, classifier, None)
    keys = Keys(key_added)
    points, table_key = check_data(sdata, keys, points_key, table_key, None)
    source = read_source(
        sdata, points, table_key, Reading(min_quality, section_key, section, None, n_jobs, counts_layer)
    )
    if len(source.sections) > 1:
        raise ValueError(f"{source.where} has {len(source.sections)} sections. Choose one with section=.")
    molecules = source.sections[0]
    slide, bin_to_units = _grid(molecules, size)
    squares, extent = slide.occupied(), slide.bounds()

    record: dict[str, Any] = {}
    seed = seed_of(rng)
    if reference is None:
        known = read_truth(sdata, truth, truth_key, lambda: source.frames)
        kind, cell_types = _MODAL, [name for name in known.cell_types if name != names.UNASSIGNED]
        tallies = _true_types_per_bin(known, cell_types, bin_to_units)
        squares = tallies.index.to_frame().to_numpy() // SQUARE * SQUARE
        extent = hull([extent, _bounds(tallies)])
        labeller: Labeller = partial(_modal, tallies)
    else:
        if not isinstance(reference, Classifier):
            cells = read_reference(reference, cell_type_key, layer, gene_key, n_jobs)
            reference = train(cells, source.identifiers, source.where, classifier, None, seed)
        model, match = model_for(reference, source.identifiers, source.where)
        kind, cell_types, record[names.GENES] = reference.kind, reference.cell_types, describe_genes(source, match)
        labeller = _classifier(model, molecules, slide.spot_size, n_jobs)
    check_extent(extent, in_memory=True)

    def label(box: Box) -> TileResult:
        counts = slide.counts(box)
        wanted, probabilities = labeller(counts)
        score = probabilities.max(axis=1).astype(np.float32)
        blank = Labels.blank(len(score), len(cell_types))
        types = np.where(score > 0, probabilities.argmax(axis=1).astype(np.int16), blank.label)
        labels = blank._replace(label=types, candidate=types, score=score, radius=np.where(score > 0, 0, blank.radius))
        confidence = np.ascontiguousarray(probabilities[:, None], np.float16)
        return TileResult(box, wanted, labels, confidence, np.arange(len(score)), counts)

    boxes = tiles_touching(squares, SQUARE, 0, extent, _TILE)
    tiles = dict(zip(boxes, thread_map(label, boxes, n_jobs=n_jobs, description="Binning"), strict=True))
    params = {
        "size": size, "classifier": kind, "cell_type_key": cell_type_key, "layer": layer, "gene_key": gene_key,
        "truth": truth if isinstance(truth, str) else None, "truth_key": truth_key, "points_key": points or None,
        "table_key": table_key, "min_quality": min_quality, "rng": seed, "counts_layer": counts_layer,
        "section": None if section is None else label_text(section),
    }  # fmt: skip
    grid = Grid(extent, bin_to_units @ scaling(1, 0.5, 0.5))
    record = spots_record(FIXED_BINS, params, source, [grid], cell_types=cell_types, radii=[0], **record)
    run = Run(source, grid, keys, record, pd.DataFrame(index=source.genes.to_pylist()), thread_count(n_jobs))
    return add_spots(sdata, run, boxes, [tile.wanted for tile in tiles.values()], lambda box, _: tiles[box], copy=copy)


def _grid(molecules: Section, size: float) -> tuple[Slide, Matrix]:
    """Return the molecules in bins, and the map to the element's units from where bin k covers [k, k + 1)."""
    layout, unit = molecules.layout, length_factor(molecules.to_units)
    side = size / unit
    if side * _FINEST < layout.spacing:
        raise ValueError(f"size={size:g} is too small for molecules that lie about {layout.spacing * unit:.3g} apart.")
    if layout.pitch and abs(side / layout.pitch / max(1, round(side / layout.pitch)) - 1) < 1e-3:
        side = layout.pitch * round(side / layout.pitch)
    # A chip's spots would lie on the bins' borders, so the borders go half a spot earlier.
    on_borders = layout.pitch is not None and (np.abs(layout.phase - 0.5) > 0.25).all()
    shift = (layout.pitch or 0) / 2 / side if on_borders else 0.0
    slide = Slide(molecules.batches, len(molecules.totals), side, shift)
    return slide, molecules.to_units @ scaling(side, -shift, -shift)


def _true_types_per_bin(truth: Truth, cell_types: list[str], bin_to_units: Matrix) -> pd.DataFrame:
    """Return (row, column) × types: the true positions in each bin that has any."""
    parts = []
    for positions, types in truth.batches():
        rows, columns = to_pixels(np.linalg.inv(bin_to_units), *positions.T)
        parts.append(pd.DataFrame({"row": rows, "column": columns, "type": types}).value_counts())
    numbers = [truth.cell_types.index(name) + 1 for name in cell_types]
    tallies = pd.concat(parts).groupby(level=[0, 1, 2]).sum().unstack(fill_value=0)
    tallies = tallies.reindex(columns=numbers, fill_value=0)
    if not tallies.to_numpy().any():
        raise ValueError("No position has a true type, so no bin has a modal one.")
    return tallies[tallies.any(axis=1)].sort_index()


def _bounds(tallies: pd.DataFrame) -> Box:
    (y0, x0), (y1, x1) = tallies.index.to_frame().agg(["min", "max"]).to_numpy().tolist()
    return Box(y0, y1 + 1, x0, x1 + 1)


def _modal(tallies: pd.DataFrame, counts: SpotCounts) -> tuple[NDArray[np.bool_], NDArray]:
    box = counts.box
    band = tallies.loc[box.y0 : box.y1 - 1]
    rows, columns = (band.index.to_frame().to_numpy() - [box.y0, box.x0]).T
    inside, wanted = (columns >= 0) & (columns < box.shape[1]), np.zeros(box.shape, bool)
    wanted[rows[inside], columns[inside]] = True
    return wanted, normalised(band.to_numpy(float)[inside])


def _classifier(model: Model, molecules: Section, side: float, n_jobs: int | None) -> Labeller:
    """Classify each bin as one window, by another classifier or by the model that a run would fit."""
    classifier: Any = model.local
    if classifier is None:
        job = plan_default(molecules, model, None, None, n_jobs)
        scorer, spots = job.plan.scorers[0], (side / job.plan.slide.spot_size) ** 2
        classifier = scorer._replace(core=scorer.core._replace(density=scorer.core.density * spots))

    def classify(counts: SpotCounts) -> tuple[NDArray[np.bool_], NDArray]:
        wanted = counts.totals() > 0
        probabilities = classifier.confidence(counts, wanted, Windows((0,)))[:, 0].astype(np.float32)
        # What a row lacks of one is the belief that the bin has no type.
        return wanted, probabilities * (probabilities.sum(axis=1, keepdims=True) > 0.5)

    return classify
