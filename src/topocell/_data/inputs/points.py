"""Reading points elements: one row a molecule, or with a column of counts."""

from collections import Counter
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from ..._affine import Matrix, apply
from ..._checks import examples
from ..._cluster import compute
from ..._parallel import thread_map
from ..columns import as_labels, label_text
from ..frames import common_units, frames_of
from ..platforms import IS_GENE_COLUMN, QUALITY_COLUMN, column_for, maybe_counts
from ..sections import section_columns
from ..transcripts import keys as columns
from ..units import units_of_points
from .genes import NAMES, as_text
from .limits import check_rows
from .molecules import ROWS_IN_MEMORY, ROWS_ON_DISK, Part, check_finite, join_parts, present_genes, sort_part
from .source import Reading, Source, gene_column

if TYPE_CHECKING:
    from spatialdata import SpatialData

_MOST_BATCHES_IN_MEMORY = 32
_MOST_TASKS = 256


class _Element(NamedTuple):
    """How to read one points element."""

    where: str
    gene: str
    others: dict[str, str]
    """The columns of the counts, the quality and is_gene, as far as it has them."""
    sections: list[str]
    matrix: Matrix | None


def read_points(sdata: "SpatialData", names: list[str], reading: Reading) -> Source:
    """Filter and sort the molecules of one section, in one pass over the elements."""
    where = f"points[{names[0]!r}]" if len(names) == 1 else f"the {len(names)} points elements"
    frames, matrices = common_units({name: frames_of(sdata.points[name]) for name in names})
    groups = []
    for name, matrix in zip(names, matrices, strict=True):
        points = sdata.points[name]
        element = _describe(points, f"points[{name!r}]", matrix, reading)
        used = [columns.X, columns.Y, element.gene, *element.others.values(), *element.sections]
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
    dropped = sum((part.dropped for part in parts), Counter[str]())
    return Source(where, [section], {NAMES: genes}, dropped, frames, names, units=units_of_points(sdata, names))


def _describe(points: Any, where: str, matrix: Matrix | None, reading: Reading) -> _Element:
    if (gene := gene_column(points)) is None:
        raise ValueError(
            f"{where} has no feature key and no column 'gene'; its columns are {examples(points.columns, 20)}."
        )
    roles = (columns.COUNT, QUALITY_COLUMN, IS_GENE_COLUMN)
    others = {role: found[0] for role in roles if (found := column_for(role, list(points.columns)))}
    numeric = [name for name, dtype in points.dtypes.items() if pd.api.types.is_numeric_dtype(dtype)]
    if columns.COUNT not in others and (unclear := maybe_counts(numeric)):
        raise ValueError(
            f"The column {unclear!r} of {where} may say how many molecules a row stands for. "
            "If so, rename it to 'count'; otherwise drop it."
        )
    sections = section_columns(points.columns, reading.section_key, where)
    if reading.section is not None and not sections:
        raise ValueError(
            f"section={reading.section!r} was given, but {where} has no column of sections. Pass section_key=."
        )
    return _Element(where, gene, others, sections, matrix)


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
    counts = np.ones(len(x), np.float32)
    if columns.COUNT in element.others:
        counts = _numbers(frame, element.others[columns.COUNT], element.where, np.float32, 0)
    elsewhere, sections = None, set()
    for column in element.sections:
        labels = as_labels(frame[column])
        if reading.section is not None and elsewhere is None:
            elsewhere = labels != label_text(reading.section)
        present = pd.unique(labels.codes if elsewhere is None else labels.codes[~elsewhere])
        sections |= {(column, labels.categories[code]) for code in present if code >= 0}
    rules = {
        rule: pa.array(frame[element.others[role]], from_pandas=True)
        for rule, role in (("is_gene", IS_GENE_COLUMN), ("quality", QUALITY_COLUMN))
        if role in element.others
    }
    part = sort_part(
        x, y, codes, counts, names, reading.folder, elsewhere=elsewhere, min_quality=reading.min_quality, **rules
    )
    return part._replace(sections=frozenset(sections))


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
