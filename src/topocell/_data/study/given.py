"""The nuclei or cells that the user gives: an element, or a column of the molecules."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from ..._affine import length_factor, moved
from ..._cells.calling import Cells
from ..._cells.outline import polygons
from ..._cells.runs import Runs
from ..._cells.segments import Molecules, Polygons, hulls
from ..._checks import examples
from ..._log import logger
from ..._parallel import thread_map
from ..._spots.grid import Box
from ..columns import as_labels
from ..frames import between, finest, frames_of, shapes_in_units
from ..platforms import CELL_ID, IN_NUCLEUS, matching
from ..spots.result import Result
from ..transcripts.keys import COUNT, GENE, X, Y
from . import keys
from .molecules import at_spots, elements_of, molecules_of

_NO_CELL = r"(?i)|unassigned|none|nan?|background|-\d+|c_\d+_\d+_0"  # the last is CosMx's
_NUCLEAR = ("1", "true", "nuclear", "nucleus")
_COMPARTMENT, _FIELD, _TILE = "CellComp", "fov", 2048


@dataclass(frozen=True)
class Column:
    """How the molecules' columns name a cell."""

    ids: str
    field: str | None = None
    """Within which the ids count, if they start anew in each."""
    flag: str | None = None
    """Which tells the molecules in a nucleus."""

    @classmethod
    def of(cls, result: Result, name: str, flag: str | None = None) -> "Column":
        """Return the way to read a column of ids."""
        columns = columns_of(result)
        return cls(name, _FIELD if name == "cell_ID" and _FIELD in columns else None, flag)

    @property
    def names(self) -> list[str]:
        """The columns to read."""
        return [name for name in (self.ids, self.field, self.flag) if name]

    def labels(self, frame: pd.DataFrame) -> pd.Categorical:
        """Return each molecule's id as text, or nothing."""
        ids = _text(frame[self.ids])
        none = ids.categories.str.fullmatch(_NO_CELL + "|0" * bool(self.field))
        codes, names = np.where(np.append(none, True)[ids.codes], -1, ids.codes), ids.categories
        if self.flag:
            flags = _text(frame[self.flag])
            codes[~np.append(flags.categories.str.lower().isin(_NUCLEAR), False)[flags.codes]] = -1
        if self.field:
            fields, own = _text(frame[self.field]), codes >= 0
            codes = codes.astype(np.int64)
            pairs, codes[own] = np.unique(
                fields.codes[own].astype(np.int64) * len(names) + codes[own], return_inverse=True
            )
            names = fields.categories[pairs // len(names)] + "_" + names[pairs % len(names)]
        return pd.Categorical.from_codes(codes, names).remove_unused_categories()

    def numbers(self, frame: pd.DataFrame, ids: pd.Index) -> NDArray[np.intp]:
        """Return each molecule's place among some ids as text, or -1."""
        labels = self.labels(frame)
        return np.append(ids.get_indexer(labels.categories), -1)[labels.codes]


def _text(column: pd.Series) -> pd.Categorical:
    labels = pd.Categorical(column)
    labels = as_labels(labels.rename_categories(bytes.decode) if labels.categories.inferred_type == "bytes" else labels)
    return labels.rename_categories(labels.categories.astype(str))


def columns_of(result: Result) -> list[str]:
    """Return the columns that all the labelled points have."""
    first, *others = [list(points.columns) for points in elements_of(result).values()] or [[]]
    return [name for name in first if all(name in other for other in others)]


@dataclass(frozen=True)
class Given:
    """Nuclei or segments in the result's units, or none."""

    result: Result
    origin: str
    what: str
    polygons: Polygons
    ids: pd.Index | None = None
    column: Column | None = None

    @cached_property
    def centroids(self) -> NDArray[np.float64]:
        """The (x, y) of each."""
        return shapely.get_coordinates(shapely.centroid(self.polygons))

    def molecules(self) -> Iterator[Molecules]:
        """Yield the molecules to sum in the segments."""
        result, ids, genes = self.result, pd.Index(self.ids).astype(str), self.result.genes.index
        first = np.flatnonzero(~genes.duplicated())
        for frame in molecules_of(result, self.column.names if self.column else []):
            xy = frame[[X, Y]].to_numpy()
            spots = at_spots(result, "label", xy), at_spots(result, "score", xy)
            segment = self.column.numbers(frame, ids) if self.column else None
            yield Molecules(xy, first[frame[GENE].array.codes], frame[COUNT].to_numpy(), *spots, segment)

    def check_used(self, cells: Cells) -> None:
        """Refuse what lies beside the slide, and say how many were left out."""
        used = cells.given >= 0
        if self.ids is not None and not cells.sums.totals[used].any():
            raise ValueError(
                f"None of the {len(self.ids):,} cells of {self.what} holds a molecule. They lie within "
                f"{_span(self.centroids)} and the slide within "
                f"{_span(self.result.centres(*np.reshape(self.result.box, (2, 2))))}. Check their transformations."
            )
        if lost := len(self.polygons) - np.count_nonzero(used):
            logger.warning(f"Left out {lost:,} of {self.what}, which lie outside the tissue or on another.")


def _span(xy: NDArray) -> str:
    return "x {:.6g} to {:.6g}, y {:.6g} to {:.6g}".format(*np.ravel([xy.min(axis=0), xy.max(axis=0)], "F"))


def read_given(result: Result, nuclei: str | None, segmentation: str | None, n_jobs: int) -> Given:
    """Find the element or column that one of the arguments names."""
    if nuclei is not None and segmentation is not None:
        raise ValueError("Pass nuclei or segmentation, not both.")
    if (name := segmentation if nuclei is None else nuclei) is None:
        return Given(result, keys.MOLECULES, "", np.empty(0, object))
    argument, origin = ("segmentation", keys.SEGMENTATION) if nuclei is None else ("nuclei", keys.NUCLEUS)
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be the name of an element or of a column, got {type(name).__name__}.")
    sdata, what, column, columns = result.data, f"{argument}={name!r}", None, columns_of(result)
    element = next((own for own in (name + result.keys.suffix, name) if own in sdata), name)
    if element in sdata.shapes:
        shapes = shapes_in_units(sdata, element, result.frames, argument).geometry
        ids, found = shapes.index, shapes.to_numpy().copy()
        broken = ~shapely.is_valid(found)
        found[broken] = shapely.buffer(shapely.make_valid(found[broken]), 1e-6 * length_factor(result.pixel_to_units))
    elif element in sdata.labels:
        ids, found = _of_labels(sdata.labels[element], result, what, n_jobs)
    elif element in sdata.points and nuclei is not None and element not in elements_of(result):
        matrix, frame = between(frames_of(sdata[element]), result.frames, what), sdata[element][[X, Y]].compute()
        ids = frame.index if frame.index.is_unique else pd.RangeIndex(1, len(frame) + 1)
        found = shapely.points(moved(matrix, frame.to_numpy(float)))
    elif name in columns:
        ids, found = _of_column(result, column := _column(result, name, columns, nuclear=nuclei is not None))
    else:
        points = [own for own in sdata.points if nuclei is not None and own not in elements_of(result)]
        raise KeyError(
            f"{what} names neither an element ({examples([*sdata.shapes, *sdata.labels, *points], 20) or 'none'}) "
            f"nor a column of the molecules ({examples(columns, 20) or 'the object has none'})."
        )
    if not ids.is_unique:
        raise ValueError(f"{what} has ids that occur twice: {examples(ids[ids.duplicated()].unique())}.")
    if not (kept := ~shapely.is_empty(found) & np.isfinite(shapely.bounds(found)).all(axis=1)).any():
        raise ValueError(f"{what} holds no cell.")
    if not kept.all():
        logger.warning(f"Left out {np.count_nonzero(~kept):,} of {what}, which are empty.")
    return Given(result, origin, what, found[kept], ids[kept], column)


def _of_labels(element: Any, result: Result, what: str, n_jobs: int) -> tuple[pd.Index, Polygons]:
    raster = finest(element)
    if raster.ndim != 2:
        raise ValueError(f"{what} has the axes {examples(raster.dims)}. Project it to (y, x) first.")

    def in_tile(tile: Box) -> tuple[Runs, NDArray]:
        pixels = np.asarray(raster.data[tile.y0 : tile.y1, tile.x0 : tile.x1].compute(scheduler="synchronous"))
        runs = Runs.of(pixels, tile)
        return runs, pixels[runs.row - tile.y0, runs.start - tile.x0]  # ids may need more than 32 bits

    tiles = Box(0, raster.shape[0], 0, raster.shape[1]).tiles(_TILE)
    parts = thread_map(in_tile, tiles, n_jobs=n_jobs, description="Reading labels")
    ids = np.unique(np.concatenate([values for _, values in parts]))
    runs = Runs.of_tiles([runs.valued(np.searchsorted(ids, values)) for runs, values in parts])
    return pd.Index(ids.astype(np.int64)), polygons(runs, between(frames_of(element), result.frames, what), n_jobs)


def _column(result: Result, name: str, columns: list[str], *, nuclear: bool) -> Column:
    """Pair a column that only tells which molecules lie in a nucleus with the vendor's column of cells."""
    boolean = next(iter(elements_of(result).values()))[name].dtype == bool
    if not (boolean or matching([IN_NUCLEUS, _COMPARTMENT], name)):
        return Column.of(result, name)
    if not nuclear or not (cells := matching(columns, "cell") or matching(columns, CELL_ID)):
        raise ValueError(
            f"The column {name!r} tells which molecules lie in a nucleus, but not in which. It serves as nuclei= "
            f"where the molecules also have a column {CELL_ID!r} or 'cell'; they have {examples(columns, 20)}."
        )
    return Column.of(result, cells[0], name)


def _of_column(result: Result, column: Column) -> tuple[pd.Index, Polygons]:
    names, corners, negative = [], [], False
    for frame in molecules_of(result, column.names):
        labels = column.labels(frame)
        negative |= "-1" in _text(frame[column.ids]).categories
        if (own := labels.codes >= 0).any():
            xy, hull = shapely.get_coordinates(
                hulls(frame[[X, Y]].to_numpy()[own], labels.codes[own]), return_index=True
            )
            names.append(labels.categories.to_numpy(object)[hull])
            corners.append(xy)
    if not names:
        return pd.Index([]), np.empty(0, object)
    numbers, ids = pd.factorize(np.concatenate(names), sort=True)
    found = shapely.buffer(
        hulls(np.concatenate(corners), numbers), length_factor(result.pixel_to_units) / 20, quad_segs=1
    )
    kept = (ids != "0") | negative  # where -1 is no cell, 0 is one
    ids, found = pd.Index(ids[kept], object), found[kept]
    if not ids.str.fullmatch(r"0|[1-9]\d{0,18}").all():
        return ids, found
    order = np.argsort(ids := ids.astype(np.int64))
    return ids[order], found[order]
