"""Hand the filtered rows to dask, parsing the file as seldom as possible."""

import atexit
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Iterator
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dask.dataframe.utils import clear_known_categories

from ..._parallel import progress
from ..outputs import locked
from .filter import Filter, Tally, distinct
from .keys import COUNT, GENE, X, Y

# Without a scan the partitions' lengths are unknown, and their row labels start this far apart.
_INDEX_STRIDE = 1 << 32
_ANCHORS = 32


class Partitions:
    """Computes any one partition, in this process or in another.

    Rows that a pass over the whole file has parsed wait in a scratch folder, which goes when this object does.
    The folder is only a cache: a process that cannot see it reads the file again.
    """

    def __init__(self, rules: Filter, threads: int, scratch_dir: str | PathLike[str] | None) -> None:
        self._rules, self._source, self._threads = rules, rules.source, threads
        self._token = uuid.uuid4().hex
        self._folder = Path(scratch_dir or tempfile.gettempdir()).resolve() / f"topocell-{self._token}"
        self._in_memory: pa.Table | None = None
        self._starts = {i: i * _INDEX_STRIDE for i in range(self._source.n_partitions)}
        self._end = self._source.n_partitions * _INDEX_STRIDE
        self._categories: dict[str, pd.CategoricalDtype] = {}
        tally = Tally()
        self._sample = rules.apply(self._source.sample(), tally)[:1000]
        self._empty = self._sample.schema.empty_table()
        self._fractional = tally.fractional
        self._remove_folder = weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_remove_folder", "_sample")}

    def __dask_tokenize__(self) -> str:
        return self._token

    def scan(self) -> tuple[Tally, int]:
        """Parse the whole file now, and return its tally and the number of rows kept."""
        tally = Tally()
        if self._source.n_partitions == 1:
            (self._in_memory,) = self._filtered(range(1), tally, self._threads)
            lengths = [len(self._in_memory)]
        else:
            self._folder.mkdir(mode=0o700, parents=True)
            try:
                lengths = self._spill(tally)
            except BaseException:
                self._remove_folder()
                raise
        starts = [0, *accumulate(lengths)]
        self._starts = {i: starts[i] for i, length in enumerate(lengths) if length}
        self._end = starts[-1]
        self._categories = {role: _sorted_categories(names) for role, names in tally.names.items()}
        self._fractional = tally.fractional
        return tally, self._end

    def anchors(self) -> list[list[Any]]:
        """Return the row, gene, x and y of a few molecules of the first partition, if it is quick to read."""
        if not (self._categories or self._source.seekable):
            return []
        table = self._table(next(iter(self._starts))) if self._categories else self._sample
        rows = np.arange(len(table))[:: 1 + len(table) // _ANCHORS]
        chosen = table.select([GENE, X, Y]).take(rows).to_pylist()
        return [[int(row), *values.values()] for row, values in zip(rows, chosen, strict=True)]

    def to_dask(self) -> dd.DataFrame:
        """Return the lazy table."""
        meta = self._frame(self._empty, 0)
        if not self._categories:
            meta = clear_known_categories(meta, index=False)
            if not self._source.seekable:
                self._folder.mkdir(mode=0o700, parents=True)
        # The conversion would rebuild the categories of every partition.
        with dask.config.set({"dataframe.convert-string": False}):
            return dd.from_map(
                self,
                list(self._starts),
                meta=meta,
                divisions=(*self._starts.values(), self._end - 1),
                label="transcripts",
                enforce_metadata=False,
            )

    def __call__(self, partition: int) -> pd.DataFrame:
        return self._frame(self._table(partition), self._starts[partition])

    def _table(self, partition: int) -> pa.Table:
        if self._in_memory is not None:
            return self._in_memory
        path = self._spilled(partition)
        if not path.exists():
            if self._source.seekable:
                return next(self._filtered(range(partition, partition + 1), Tally(), threads=1))
            if not self._folder.exists():  # on another machine, or the original object is gone
                self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                atexit.register(shutil.rmtree, self._folder, ignore_errors=True)
            # The first to come parses the stream for all. The lock ends with its process, should that be killed.
            lock = locked(self._folder / "lock")
            try:
                if not path.exists():
                    self._spill(Tally())
            finally:
                lock.release()
        with pa.memory_map(str(path)) as file:
            return pa.ipc.open_file(file).read_all()

    def _filtered(self, partitions: range, tally: Tally, threads: int) -> Iterator[pa.Table]:
        return (self._rules.apply(table, tally) for table in self._source.tables(partitions, threads))

    def _spill(self, tally: Tally) -> list[int]:
        """Write every partition to the scratch folder, where each appears whole or not at all."""
        total, lengths = self._source.n_partitions, []
        tables = self._filtered(range(total), tally, self._threads)
        for partition, table in enumerate(progress(tables, description="Reading transcripts", total=total)):
            unfinished = self._folder / "unfinished"
            try:
                with pa.ipc.new_file(str(unfinished), table.schema) as writer:
                    writer.write_table(table)
            except OSError as error:
                raise OSError(f"Cannot write to {self._folder} ({error}). Pass a scratch_dir= with room.") from error
            unfinished.replace(self._spilled(partition))
            lengths.append(len(table))
        return lengths

    def _spilled(self, partition: int) -> Path:
        return self._folder / f"{partition}.arrow"

    def _frame(self, table: pa.Table, start: int) -> pd.DataFrame:
        if pa.types.is_floating(table[COUNT].type) and not self._fractional:
            raise ValueError(
                f"Column {self._source.columns[COUNT]!r} of {self._source.path} starts with whole numbers, "
                "but has fractions further on. Read it with scan=True."
            )
        types = {X: np.float64, Y: np.float64, GENE: None, COUNT: np.float64 if self._fractional else np.int32}
        columns = {
            role: table[role].to_numpy().astype(kind) if (kind := types.get(role)) else self._categorical(table, role)
            for role in dict.fromkeys([*types, *table.column_names])
            if role not in self._source.cells
        }
        columns |= {name: _cell_column(table[name]) for name in self._source.cells}
        return pd.DataFrame(columns, index=pd.RangeIndex(start, start + len(table)), copy=False)

    def _categorical(self, table: pa.Table, role: str) -> pd.Categorical:
        array = table[role].chunk(0) if len(table) else pa.array([], table[role].type)
        dtype = self._categories[role] if self._categories else _sorted_categories(distinct(array.dictionary))
        codes = pc.index_in(array.dictionary, pa.array(dtype.categories, pa.string())).fill_null(-1).to_numpy()
        by_name = pd.Categorical.from_codes(codes, dtype=dtype)
        return pd.Categorical.from_codes(by_name.codes.take(array.indices.to_numpy()), dtype=dtype, validate=False)


def _cell_column(values: pa.ChunkedArray) -> Any:
    """Return one dtype for every partition, whether or not it has gaps."""
    if pa.types.is_string(values.type):
        return pd.arrays.ArrowStringArray(values)
    if pa.types.is_floating(values.type):
        return values.to_numpy()
    # The vendors write -1 or 0 for no cell.
    return values.fill_null(pa.scalar(-pa.types.is_signed_integer(values.type)).cast(values.type)).to_numpy()


def _sorted_categories(names: pa.Array) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(names.sort().to_pandas()))
