"""Check parsed rows, drop those that are not wanted, and count them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..platforms import IS_GENE_COLUMN, QUALITY_COLUMN, filter_molecules
from .keys import COUNT, GENE, X, Y
from .source import VALUE_TYPES, Source

_MAX_COUNT = np.iinfo(np.int32).max


@dataclass
class Tally:
    """What has been kept and dropped so far."""

    molecules: float = 0
    dropped: Counter[str] = field(default_factory=Counter)
    fractional: bool = False
    names: dict[str, pa.Array] = field(default_factory=dict)  # kept, by text column
    sections: dict[str, pa.Array] = field(default_factory=dict)  # kept or not


@dataclass(frozen=True)
class Filter:
    """The rules for keeping a row of a source."""

    source: Source
    min_quality: float | None
    drop_controls: bool
    section: Mapping[str, str]

    def apply(self, table: pa.Table, tally: Tally) -> pa.Table:
        """Return the kept rows as x, y, gene, count, sections and cells, and add them to a tally."""
        table = self._without_empty_rows(table)
        texts = {role: _Text(table[role]) for role in self.source.columns if role not in VALUE_TYPES}
        genes = texts[GENE]
        numbers = {axis: self._numbers(table, axis) for axis in (X, Y)}
        counts = self._numbers(table, COUNT) if COUNT in table.column_names else np.ones(len(table), np.int8)
        fractional = counts.dtype.kind == "f" and bool((counts % 1).any())
        tally.fractional |= fractional
        numbers[COUNT] = counts = counts if fractional else counts.astype(np.int32, copy=False)

        others = [texts[column].other_than(name) for column, name in self.section.items()]
        columns = dict(zip(table.column_names, table.columns, strict=True))
        keep = filter_molecules(
            genes.names,
            genes.codes,
            counts,
            tally.dropped,
            elsewhere=np.any(others, axis=0) if others else None,
            is_gene=columns.get(IS_GENE_COLUMN),
            quality=columns.get(QUALITY_COLUMN),
            min_quality=self.min_quality,
            drop_controls=self.drop_controls,
        )

        kept = slice(None) if keep.all() else keep
        columns = {role: pa.array(_narrow(values[kept])) for role, values in numbers.items()}
        tally.molecules += pc.sum(columns[COUNT], min_count=0).as_py()
        for role, text in texts.items():
            columns[role] = text.select(kept)
            _note(tally.names, role, columns[role])
            if role != GENE:
                _note(tally.sections, role, text.select(slice(None)))
        for name in self.source.cells:
            columns[name] = (table[name] if isinstance(kept, slice) else table[name].filter(keep)).combine_chunks()
        return pa.table(columns)

    def _without_empty_rows(self, table: pa.Table) -> pa.Table:
        if not table[X].null_count:
            return table
        named = pc.not_equal(table[GENE].cast(pa.string()), "")
        return table.filter(pc.or_(named, pc.or_(table[X].is_valid(), table[Y].is_valid())))

    def _numbers(self, table: pa.Table, role: str) -> NDArray[np.number]:
        values = table[role].to_numpy()
        valid = (values >= 0) & (values <= _MAX_COUNT) if role == COUNT else np.isfinite(values)
        if not valid.all():
            row = {name: column[0] for name, column in table.slice(valid.argmin(), 1).to_pydict().items()}
            value = row[role]
            fault = "a missing value (NaN)" if value is None or np.isnan(value) else f"the value {value:g}"
            rule = (
                "Counts must be neither negative nor above 2**31 - 1" if role == COUNT else "Coordinates must be finite"
            )
            raise ValueError(
                f"Column {self.source.columns[role]!r} of {self.source.path} has {fault}, in the row of "
                f"{row[GENE]!r} at ({row[X]}, {row[Y]}). {rule}; is the file damaged or truncated?"
            )
        return values


class _Text:
    """A text column as codes into its names, so that each name is examined once."""

    def __init__(self, column: pa.ChunkedArray) -> None:
        array = column.combine_chunks()
        self.codes = array.indices.to_numpy()
        self.names = pc.utf8_trim_whitespace(array.dictionary)
        if pc.any(pc.starts_with(self.names, "b'")).as_py():  # as pandas writes the bytes of an early Xenium file
            self.names = pc.replace_substring_regex(self.names, r"^b'(.*)'$", r"\1")

    def other_than(self, name: str) -> NDArray[np.bool_]:
        """Tell which rows have another name."""
        return pc.not_equal(self.names, name).to_numpy(zero_copy_only=False).take(self.codes)

    def select(self, rows: NDArray[np.bool_] | slice) -> pa.DictionaryArray:
        """Return some rows, with null for each name that none of them has."""
        codes = self.codes[rows]
        used = np.zeros(len(self.names), bool)
        used[codes] = True
        return pa.DictionaryArray.from_arrays(_narrow(codes), pc.if_else(used, self.names, None), safe=False)


def distinct(*names: pa.Array) -> pa.Array:
    """Return each name once, without null."""
    return pa.chunked_array(names, pa.string()).drop_null().unique()


def _narrow(values: NDArray[np.number]) -> NDArray[np.number]:
    """Store integers in as few bytes as they need, since writing them to scratch is much of a read's cost."""
    if values.dtype.kind == "f" or not len(values) or values.min() < 0:
        return values
    return values.astype(np.min_scalar_type(values.max()), copy=False)


def _note(seen: dict[str, pa.Array], role: str, column: pa.DictionaryArray) -> None:
    seen[role] = distinct(seen.get(role, column.dictionary[:0]), column.dictionary)
