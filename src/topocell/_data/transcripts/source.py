"""What the file formats have in common."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..._affine import Matrix
from ..platforms import IS_GENE_COLUMN, QUALITY_COLUMN, Platform
from .keys import COUNT, X, Y

PARTITION_ROWS = 2_000_000
# Every other role (the gene, sections) is text.
VALUE_TYPES = dict.fromkeys((X, Y, COUNT, QUALITY_COLUMN), pa.float64()) | {IS_GENE_COLUMN: pa.bool_()}


@dataclass(frozen=True)
class Geometry:
    """The unit of the coordinates, and their map to the global coordinate system."""

    unit: str | None
    microns_per_unit: float | None
    to_global: Matrix = field(default_factory=lambda: np.eye(3))


class Source(ABC):
    """A file cut into partitions, each a run of blocks. It holds no open file, so that it can be pickled."""

    platform: Platform
    columns: dict[str, str]  # the file's name for each role
    cells: dict[str, pa.DataType]  # columns that are passed on under their own names
    n_rows: int
    n_partitions: int
    seekable = True  # whether a partition can be read without those before it

    def __init__(self, path: Path) -> None:
        self.path = path
        self.stamp = self._current_stamp()

    @abstractmethod
    def blocks(self, partitions: range) -> Iterator[tuple[int, Any]]:
        """Yield the blocks of some partitions in file order, each with its partition's number."""

    @abstractmethod
    def parse(self, block: Any) -> pa.Table:
        """Turn a block into a table with a column for each role, text being dictionary-encoded, and the cells."""

    @abstractmethod
    def sample(self) -> pa.Table:
        """Parse a few rows, at a cost that does not grow with the file."""

    def geometry(self) -> Geometry:
        """Say what the coordinates mean."""
        return Geometry(self.platform.unit, self.platform.microns_per_unit)

    def tables(self, partitions: range, threads: int) -> Iterator[pa.Table]:
        """Yield one table for each partition, parsing a bounded number of blocks ahead."""
        if self._current_stamp() != self.stamp:
            raise ValueError(f"{self.path} has changed since read_transcripts opened it. Read it again.")
        parsed = self._parsed_blocks(partitions, threads)
        block = next(parsed, None)
        for partition in partitions:
            run = []
            while block is not None and block[0] == partition:
                run.append(block[1])
                block = next(parsed, None)
            yield pa.concat_tables(run or [self.sample()[:0]], promote_options="permissive")

    def _parsed_blocks(self, partitions: range, threads: int) -> Iterator[tuple[int, pa.Table]]:
        if threads == 1:
            yield from ((partition, self.parse(block)) for partition, block in self.blocks(partitions))
            return
        ahead: deque[tuple[int, Future[pa.Table]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for partition, block in self.blocks(partitions):
                ahead.append((partition, pool.submit(self.parse, block)))
                if len(ahead) > threads + 2:
                    partition, future = ahead.popleft()
                    yield partition, future.result()
            yield from ((partition, future.result()) for partition, future in ahead)

    def _current_stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns


def count_partitions(n_rows: int) -> int:
    """Return how many partitions hold so many rows."""
    return max(1, -(-n_rows // PARTITION_ROWS))
