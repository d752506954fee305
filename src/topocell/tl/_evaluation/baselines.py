"""`tl.fixed_bins`."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, vstack
from scipy.special import softmax

from ..._affine import Frames, Matrix, apply, length_factor, preceded, scaling
from ..._checks import check_positive
from ..._data.inputs.classifier import MULTINOMIAL, Classifier, check_training, model_for, train
from ..._data.inputs.limits import check_extent
from ..._data.inputs.molecules import Section
from ..._data.inputs.reference import read_reference
from ..._data.inputs.source import Reading, read_source, units_of
from ..._data.inputs.truth import Truth, pixels_of, read_truth
from ..._data.objects import copy_of
from ..._data.platforms import MIN_QUALITY
from ..._data.spots import keys as names
from ..._data.spots.fields import label_columns, raster_values
from ..._data.spots.keys import FIXED_BINS, MODAL, Keys
from ..._data.spots.record import describe_genes
from ..._data.spots.tables import link, result_uns
from ..._parallel import thread_map
from ..._spots.adapt import FIRST_AMBIENT
from ..._spots.grid import Box, hull, tiles_touching
from ..._spots.labelling import Labels
from ..._spots.plan import Model
from ..._spots.profiles import normalised, scores, with_ambient
from ..._spots.slide import SQUARE, Slide, SpotCounts
from ..._spots.windows import Windows
from .._topact.arguments import check_data
from .platform import fit_to_slide

if TYPE_CHECKING:
    from spatialdata import SpatialData

_TILE = 256
# Bins this much closer than the molecules would nearly all be empty.
_FINEST = 10
Labeller = Callable[[SpotCounts], tuple[NDArray[np.bool_], NDArray]]
"""Returns which bins of a box get a row, and those bins × types of probabilities."""


class _Tile(NamedTuple):
    box: Box
    wanted: NDArray[np.bool_]
    counts: csr_matrix
    probabilities: NDArray


def fixed_bins(
    sdata: "SpatialData",
    reference: AnnData | pd.DataFrame | Classifier | None = None,
    *,
    size: float = 20,
    truth: str | pd.DataFrame | AnnData | None = None,
    truth_key: str = "cell_type",
    cell_type_key: str = "cell_type",
    classifier: Any = MULTINOMIAL,
    points_key: str | Sequence[str] | None = None,
    table_key: str | None = None,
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
    from ..._data.spots.elements import replace_result

    if isinstance(sdata, AnnData):
        raise TypeError("sdata must be a SpatialData. Wrap the AnnData in one: SpatialData(tables={'bins': adata}).")
    check_positive("size", size)
    if reference is not None and truth is not None:
        raise ValueError("Pass a reference to classify the bins, or truth= for their modal true types, not both.")
    check_training(reference, classifier, None)
    keys = Keys(key_added)
    points, table_key = check_data(sdata, keys, points_key, table_key, None)
    source = read_source(sdata, points, table_key, Reading(min_quality, section_key, section, None, n_jobs))
    if len(source.sections) > 1:
        raise ValueError(f"{source.where} has {len(source.sections)} sections. Choose one with section=.")
    molecules = source.sections[0]
    slide, bin_to_units = _grid(molecules, size)
    squares, extent = slide.occupied(), slide.bounds()

    record: dict[str, Any] = {}
    if reference is None:
        known = read_truth(sdata, truth, truth_key, lambda: source.frames)
        kind, cell_types = MODAL, [name for name in known.cell_types if name != names.UNASSIGNED]
        tallies = _true_types_per_bin(known, cell_types, bin_to_units)
        squares = tallies.index.to_frame().to_numpy() // SQUARE * SQUARE
        extent = hull([extent, _bounds(tallies)])
        labeller: Labeller = partial(_modal, tallies)
    else:
        if not isinstance(reference, Classifier):
            cells = read_reference(reference, cell_type_key, layer, gene_key, n_jobs)
            reference = train(cells, source.identifiers, source.where, classifier, None, rng)
        model, match = model_for(reference, source.identifiers, source.where)
        kind, cell_types, record[names.GENES] = reference.kind, reference.cell_types, describe_genes(source, match)
        labeller = _classifier(model, molecules)
    check_extent(extent, in_memory=True)

    def label(box: Box) -> _Tile:
        counts = slide.counts(box)
        wanted, probabilities = labeller(counts)
        return _Tile(box, wanted, counts.matrix(slide.n_genes)[wanted.ravel()], probabilities)

    tiles = thread_map(label, tiles_touching(squares, SQUARE, 0, extent, _TILE), n_jobs=n_jobs, description="Binning")
    unit, microns = units_of(sdata, points)
    params = {
        "method": FIXED_BINS, "size": size, "classifier": kind, "cell_type_key": cell_type_key, "layer": layer,
        "gene_key": gene_key, "truth": truth if isinstance(truth, str) else None, "truth_key": truth_key,
        "points_key": np.array(points, object) if points else None, "min_quality": min_quality,
        "section": None if section is None else str(section), "rng": int(rng) if isinstance(rng, Integral) else None,
    }  # fmt: skip
    record |= {
        names.VERSION: names.FORMAT_VERSION,
        names.CELL_TYPES: np.array(cell_types, object),
        names.RADII: np.array([0]),
        names.UNKNOWN: {
            "section": np.array([], object),
            "group": np.array([], np.int8),
            "gene": np.array([], object),
            "enrichment": np.array([], np.float32),
        },
        names.PARAMS: {name: value for name, value in params.items() if value is not None},
        names.GRID: {
            names.ORIGIN: np.array([extent.y0, extent.x0]),
            names.SHAPE: np.array(extent.shape),
            names.PIXEL_TO_UNITS: bin_to_units @ scaling(1, extent.x0, extent.y0),
            names.SPOT_SIZE: float(size),
            names.UNIT: unit,
            **({} if np.isnan(microns) else {names.MICRONS_PER_UNIT: microns}),
        },
    }
    var = pd.DataFrame(index=source.genes.to_pylist())
    target = copy_of(sdata) if copy else sdata
    replace_result(target, keys, _elements(tiles, extent, keys, record, var, source.frames))
    return target if copy else None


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
        rows, columns = pixels_of(positions, bin_to_units)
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


def _classifier(model: Model, molecules: Section) -> Labeller:
    profiles, frequencies = fit_to_slide(model, molecules)
    weights = np.log(with_ambient(profiles, frequencies, FIRST_AMBIENT))

    def classify(counts: SpotCounts) -> tuple[NDArray[np.bool_], NDArray]:
        wanted = counts.totals() > 0
        if model.local is not None and model.local_numbers is not None:
            own = counts.renumbered(model.local_numbers, model.n_local_genes)
            return wanted, model.local.confidence(own, wanted, Windows((0,)))[:, 0]
        shared = counts.renumbered(model.numbers, len(frequencies)).matrix(len(frequencies))[wanted.ravel()]
        return wanted, softmax(scores(shared, weights), axis=1) * (np.diff(shared.indptr) > 0)[:, None]

    return classify


def _elements(
    tiles: list[_Tile], extent: Box, keys: Keys, record: dict[str, Any], var: pd.DataFrame, frames: Frames
) -> dict[str, Any]:
    from ..._data.spots.elements import labels_element, lazy_raster, types_table

    cell_types, pixel_to_units = list(record[names.CELL_TYPES]), record[names.GRID][names.PIXEL_TO_UNITS]
    probabilities = np.concatenate([tile.probabilities for tile in tiles])
    score = probabilities.max(axis=1).astype(np.float32)
    types = np.where(score > 0, probabilities.argmax(axis=1), len(cell_types)).astype(np.int16)
    labels = Labels(types, types, score, np.where(score > 0, np.float32(0), np.nan), np.zeros(len(types), np.int8))
    ids = np.arange(1, len(types) + 1, dtype=np.uint32)
    obs = pd.DataFrame(label_columns(keys, cell_types, labels) | {names.SPOT_ID: ids}, index=ids.astype(str))

    table = AnnData(vstack([tile.counts for tile in tiles], format="csr"), obs, var, result_uns(keys, record))
    places = np.concatenate(
        [np.argwhere(t.wanted) + np.array([t.box.y0 - extent.y0, t.box.x0 - extent.x0]) for t in tiles]
    )
    table.obsm[names.SPATIAL] = np.column_stack(apply(pixel_to_units, places[:, 1] + 0.5, places[:, 0] + 0.5))
    table.obsm[keys.confidence] = probabilities[:, None].astype(np.float16)
    link(table, keys.spots, names.SPOT_ID)

    def raster(values: NDArray, *, many_ids: bool) -> Any:
        pieces = [(tile.box, np.zeros(tile.box.shape, values.dtype)) for tile in tiles]
        parts = np.split(values, np.cumsum([len(tile.probabilities) for tile in tiles])[:-1])
        for (_, piece), tile, part in zip(pieces, tiles, parts, strict=True):
            piece[tile.wanted] = part
        lazy = lazy_raster(pieces, extent, values.dtype)
        return labels_element(lazy, preceded(frames, pixel_to_units), many_ids=many_ids)

    return {
        keys.label: table,
        keys.spots: raster(ids, many_ids=True),
        keys.raster: raster(raster_values(types, len(cell_types)), many_ids=False),
        keys.types: types_table(keys, record, np.bincount(types, minlength=len(cell_types))),
    }
