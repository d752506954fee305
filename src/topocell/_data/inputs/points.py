"""Reading points elements: one row a molecule, or with a column of counts."""

from collections import Counter
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..._affine import Frames, Matrix, apply
from ..._checks import examples
from ..._cluster import compute
from ..._parallel import thread_map
from ..frames import frames_of
from ..platforms import IS_GENE_COLUMN, QUALITY_COLUMN
from ..transcripts import keys as columns
from .genes import NAMES, as_text
from .limits import check_rows
from .molecules import ROWS_IN_MEMORY, ROWS_ON_DISK, Part, check_finite, join_parts, present_genes, sort_part
from .source import Reading, Source, gene_column, section_column

if TYPE_CHECKING:
    from spatialdata import SpatialData

_MOST_BATCHES_IN_MEMORY = 32
_MOST_TASKS = 256
_COUNT_COLUMNS = (columns.COUNT, "counts", "midcount", "midcounts", "umicount")


class _Element(NamedTuple):
    """How to read one points element."""

    where: str
    gene: str
    counts: str | None
    sections: list[str]
    matrix: Matrix | None


def read_points(sdata: "SpatialData", names: list[str], reading: Reading) -> Source:
    """Filter and sort the molecules of one section, in one pass over the elements."""
    where = f"points[{names[0]!r}]" if len(names) == 1 else f"the {len(names)} points elements"
    frames, matrices = _common_units({name: frames_of(sdata.points[name]) for name in names})
    groups = []
    for name, matrix in zip(names, matrices, strict=True):
        points = sdata.points[name]
        element = _describe(points, f"points[{name!r}]", matrix, reading)
        used = [columns.X, columns.Y, element.gene, element.counts, QUALITY_COLUMN, IS_GENE_COLUMN, *element.sections]
        partitions = points[[column for column in points.columns if column in used]].to_delayed()
        size = -(-len(partitions) // (_MOST_TASKS if reading.folder else _MOST_BATCHES_IN_MEMORY))
        groups += [(element, partitions[start : start + size]) for start in range(0, len(partitions), size)]
        recorded = sdata.attrs.get(columns.ATTRS, {}).get(name, {}).get(columns.N_ROWS)
        check_rows(recorded, partitions, element.where, in_memory=reading.folder is None, n_jobs=reading.n_jobs)

    if reading.folder is not None:
        tasks = [(partial(_sort_partitions, element, reading), partitions) for element, partitions in groups]
        parts = [part for found in compute(tasks, reading.n_jobs, "Sorting molecules") for part in found]
    else:
        loaded = compute([(_concatenate, partitions) for _, partitions in groups], reading.n_jobs, "Reading molecules")
        size = max(ROWS_IN_MEMORY, -(-sum(map(len, loaded)) // _MOST_BATCHES_IN_MEMORY))
        jobs = [
            job
            for (element, _), frame in zip(groups, loaded, strict=True)
            for job in _jobs(element, reading, frame, size)
        ]
        parts = thread_map(lambda job: job(), jobs, n_jobs=reading.n_jobs, description="Sorting molecules")

    _check_one_section(parts, reading, where)
    genes = present_genes(parts)
    section = join_parts(parts, genes, len(genes), "", np.eye(3), where)
    return Source(where, [section], {NAMES: genes}, sum((part.dropped for part in parts), Counter()), frames)


def _common_units(frames: dict[str, Frames]) -> tuple[Frames, list[Matrix | None]]:
    """Return the units to work in, and the map there from each element: its own if all agree, else a shared system."""
    first, *others = frames.values()
    if all(other.keys() == first.keys() and all(np.array_equal(other[s], first[s]) for s in first) for other in others):
        return first, [None] * len(frames)
    shared = sorted(set(first).intersection(*others), key=lambda system: (system != "global", system))
    if not shared:
        raise ValueError(
            f"The points elements {examples(frames)} share no coordinate system, so they are not one section."
        )
    back = np.linalg.inv(first[shared[0]])
    return {system: first[system] @ back for system in shared}, [own[shared[0]] for own in frames.values()]


def _describe(points: Any, where: str, matrix: Matrix | None, reading: Reading) -> _Element:
    if (gene := gene_column(points)) is None:
        raise ValueError(
            f"{where} has no feature key and no column 'gene'; its columns are {examples(points.columns, 20)}."
        )
    count = next((name for name in points.columns if str(name).lower() in _COUNT_COLUMNS), None)
    sections = section_column(points.columns, reading.section_key, where)
    if reading.section is not None and not sections:
        raise ValueError(
            f"section={reading.section!r} was given, but {where} has no column of sections. Pass section_key=."
        )
    return _Element(where, gene, count, sections, matrix)


def _concatenate(frames: list[pd.DataFrame]) -> pd.DataFrame:
    return frames[0] if len(frames) == 1 else pd.concat([frame for frame in frames if len(frame)] or frames[:1])


def _sort_partitions(element: _Element, reading: Reading, frames: list[pd.DataFrame]) -> list[Part]:
    return [job() for job in _jobs(element, reading, _concatenate(frames), ROWS_ON_DISK)]


def _jobs(element: _Element, reading: Reading, frame: pd.DataFrame, most_rows: int) -> list[partial[Part]]:
    genes = frame[element.gene]
    genes = genes.array if isinstance(genes.dtype, pd.CategoricalDtype) else pd.Categorical(genes)
    names, codes = as_text(genes.categories), genes.codes
    edges = np.linspace(0, len(frame), -(-len(frame) // most_rows) + 1).astype(int)
    return [partial(_sort_rows, element, reading, frame.iloc[a:b], codes[a:b], names) for a, b in pairwise(edges)]


def _sort_rows(element: _Element, reading: Reading, frame: pd.DataFrame, codes: np.ndarray, names: pa.Array) -> Part:
    x, y = (_numbers(frame, column, element.where, np.float64) for column in (columns.X, columns.Y))
    if element.matrix is not None:
        # Fitted transformations carry rounding noise, which must not decide between two spots.
        x, y = np.round(apply(element.matrix, x, y), 6)
    counts = (
        np.ones(len(x), np.float32)
        if element.counts is None
        else _numbers(frame, element.counts, element.where, np.float32, 0)
    )

    unfit, sections = {}, set()
    for column in element.sections:
        labels = pd.Categorical(frame[column])
        values = labels.categories.astype(str)
        if reading.section is not None and column == element.sections[0]:
            unfit[columns.OTHER_SECTION] = ~np.append(values == str(reading.section), False)[labels.codes]
        rows = ~unfit[columns.OTHER_SECTION] if unfit else slice(None)
        sections |= {(column, values[code]) for code in pd.unique(labels.codes[rows]) if code >= 0}
    if IS_GENE_COLUMN in frame:
        unfit[columns.CONTROL] = ~frame[IS_GENE_COLUMN].to_numpy(bool, na_value=False)
    if QUALITY_COLUMN in frame and reading.min_quality:
        unfit[columns.LOW_QUALITY] = ~(frame[QUALITY_COLUMN].to_numpy(float, na_value=np.nan) >= reading.min_quality)
    return sort_part(x, y, codes, counts, names, unfit, reading.folder)._replace(sections=frozenset(sections))


def _numbers(frame: pd.DataFrame, column: str, where: str, dtype: type, least: float | None = None) -> np.ndarray:
    if not pd.api.types.is_numeric_dtype(frame[column]):
        raise ValueError(f"{where} has {frame[column].dtype} values, not numbers, in column {column!r}.")
    values = frame[column].astype(dtype).to_numpy()
    check_finite(values, f"column {column!r}", where, least)
    return values


def _check_one_section(parts: list[Part], reading: Reading, where: str) -> None:
    found = sorted(frozenset().union(*(part.sections for part in parts)))
    if reading.section is not None and not found:
        raise ValueError(f"{where} has no molecule in section={reading.section!r}.")
    for column, n_sections in Counter(column for column, _ in found).items():
        if n_sections > 1:
            raise ValueError(
                f"{where} holds {n_sections} sections in column {column!r} "
                f"({examples(value for name, value in found if name == column)}), which must not be pooled. "
                "Label each with section= and its own key_added=, or pass section_key=False if they lie on one slide."
            )
