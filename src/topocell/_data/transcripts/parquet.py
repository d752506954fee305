"""Parquet files."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from . import source as _source
from .columns import Choices, find_columns
from .source import VALUE_TYPES, Source, count_partitions

BATCH_ROWS = 250_000


class ParquetSource(Source):
    """Partitions are runs of row groups, unless a group is too large for one; then the file is only streamed."""

    def __init__(self, path: Path, chosen: Choices) -> None:
        super().__init__(path)
        with self._open() as file:
            self.platform, self.columns, cells = find_columns(path, file.schema_arrow.names, chosen)
            self.cells = {name: _cell_type(file.schema_arrow.field(name).type) for name in cells}
            sizes = [file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)]
        self._names = self.columns | {name: name for name in self.cells}
        self.n_rows = sum(sizes)
        if not self.n_rows:
            raise ValueError(f"{path} has no rows.")
        self._rows = _source.PARTITION_ROWS
        self.seekable = max(sizes) <= 2 * self._rows
        starts = [0, *accumulate(sizes)]
        self._groups = [list(run) for _, run in groupby(range(len(sizes)), lambda i: starts[i] // self._rows)]
        self.n_partitions = len(self._groups) if self.seekable else count_partitions(self.n_rows)

    def sample(self) -> pa.Table:
        with self._open() as file:
            return self.parse(next(file.iter_batches(4096, columns=list(self._names.values()))))

    def blocks(self, partitions: range) -> Iterator[tuple[int, pa.RecordBatch]]:
        names, start = list(self._names.values()), 0
        with self._open() as file:
            for partition in partitions if self.seekable else [None]:
                groups = None if partition is None else self._groups[partition]
                for batch in file.iter_batches(BATCH_ROWS, row_groups=groups, columns=names, use_threads=False):
                    yield (start // self._rows if partition is None else partition), batch
                    start += len(batch)

    def parse(self, block: pa.RecordBatch) -> pa.Table:
        return pa.table({role: self._convert(role, block[name]) for role, name in self._names.items()})

    def _convert(self, role: str, values: pa.Array) -> pa.Array:
        try:
            if kind := self.cells.get(role, VALUE_TYPES.get(role)):
                return values.cast(kind)
            return values.cast(pa.string()).fill_null("").dictionary_encode()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise ValueError(f"{self.path} cannot be read: column {self._names[role]!r}: {error}.") from None

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # Without a buffer size, pyarrow loads each column of a row group whole.
            with pq.ParquetFile(self.path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except (pa.ArrowInvalid, OSError) as error:
            raise ValueError(f"{self.path} is a truncated or damaged parquet file ({error}).") from error


def _cell_type(stored: pa.DataType) -> pa.DataType:
    stored = stored.value_type if pa.types.is_dictionary(stored) else stored
    return stored if pa.types.is_primitive(stored) else pa.string()
