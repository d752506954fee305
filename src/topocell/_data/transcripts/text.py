"""Delimited text, plain or gzip, including Stereo-seq's GEM."""

import io
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from isal import igzip

from ..._log import logger
from ..platforms import CELL_ID, IN_NUCLEUS, STEREO_SEQ, matching
from ..text_table import MAYBE_GROUPED, TextFormat, find_layout, open_bytes, parse_rows
from .columns import Choices, find_columns, is_header
from .keys import COUNT, GENE, X, Y
from .source import VALUE_TYPES, Geometry, Source, count_partitions
from .stereoseq import gem_geometry

BLOCK_BYTES = 2 << 20  # small enough for the allocator to reuse its memory
_SAMPLE_BYTES = 1 << 16


class TextSource(Source):
    """Partitions are equal shares of the file's bytes: of its compressed bytes, for gzip."""

    def __init__(self, path: Path, chosen: Choices, text_format: TextFormat) -> None:
        super().__init__(path)
        self.layout = find_layout(path, text_format, partial(is_header, chosen=chosen))
        self.platform, self.columns, cells = find_columns(path, self.layout.columns, chosen)
        self.cells = {name: self._cell_type(name) for name in cells}
        self.seekable = not self.layout.gzip
        self._size = self.stamp[0]
        with open_bytes(path) as (stream, _):
            stream.read(self.layout.data_start)
            head = stream.read(_SAMPLE_BYTES)
            self._newline = b"\r" if b"\r" in head and b"\n" not in head else b"\n"
            self._head = head + self._rest_of_line(stream)
        try:
            self.sample()
        except ValueError:  # such as ids beyond 64 bits; any other fault shows again below
            self.cells = dict.fromkeys(cells, pa.string())
        if self.platform == STEREO_SEQ and text_format.decimal is None:
            self._check_not_grouped()
        self.n_rows, self._ratio = self._probe_gzip() if self.layout.gzip else (self._probe_plain(), 1.0)
        self.n_partitions = count_partitions(self.n_rows)

    def geometry(self) -> Geometry:
        if self.platform == STEREO_SEQ:
            return gem_geometry(self, self.layout.preamble)
        return super().geometry()

    def sample(self) -> pa.Table:
        return self.parse(self._head)

    def blocks(self, partitions: range) -> Iterator[tuple[int, bytes]]:
        with open_bytes(self.path) as (stream, raw):
            if self.layout.gzip:
                stream.read(self.layout.data_start)
                while block := stream.read(BLOCK_BYTES):
                    # The stream has read ahead by up to one buffer; the packing ratio tells how far.
                    read = raw.tell()
                    position = min(read - 1, max(read - igzip.READ_BUFFER_SIZE, int(stream.tell() / self._ratio)))
                    yield position * self.n_partitions // self._size, block + self._rest_of_line(stream)
                return
            for partition in partitions:
                stop, start = (self._boundary(raw, i, self.n_partitions) for i in (partition + 1, partition))
                while start < stop:
                    end = min(stop, self._next_line(raw, start + BLOCK_BYTES))
                    raw.seek(start)
                    yield partition, raw.read(end - start)
                    start = end

    def parse(self, block: bytes) -> pa.Table:
        types = {role: VALUE_TYPES.get(role, pa.string()) for role in self.columns} | self.cells
        table = None
        if self.platform == STEREO_SEQ:
            with suppress(ValueError):  # a GEM holds small integers, which parse faster
                table = self._parse(block, types | {role: pa.int32() for role in (X, Y, COUNT) if role in types})
        if table is None:
            table = self._parse(block, types)
        ids = matching(self.layout.columns, "geneID")
        if ids and ids[0] != self.columns[GENE] and pc.min(pc.binary_length(table[GENE])).as_py() == 0:
            # A gene without a symbol goes by its id.
            by_id = parse_rows(self.layout, block, {self.layout.columns.index(ids[0]): pa.string()})[0]
            genes = pc.if_else(pc.equal(table[GENE], ""), by_id, table[GENE])
            table = table.drop_columns(GENE).append_column(GENE, genes).select(list(types))
        columns = {role: table[role] for role in types}
        columns |= {role: table[role].dictionary_encode() for role in self.columns if role not in VALUE_TYPES}
        columns |= {name: pc.ascii_trim_whitespace(table[name]) for name in self.cells if types[name] == pa.string()}
        return pa.table(columns)

    def _check_not_grouped(self) -> None:
        """Refuse numbers like 18.504 where only whole ones are expected."""
        cells = self._parse(self._head, {role: pa.string() for role in (X, Y, COUNT) if role in self.columns})
        marked = [cell for column in cells.to_pydict().values() for cell in column if self.layout.decimal in cell]
        if marked and all(map(MAYBE_GROUPED.fullmatch, marked)):
            raise ValueError(
                f"A GEM holds whole numbers, but {self.path} has {marked[0]!r}. Save it without thousands separators, "
                f"or pass decimal={self.layout.decimal!r} if these are fractions."
            )

    def _cell_type(self, name: str) -> pa.DataType:
        if matching([name], IN_NUCLEUS):
            return pa.bool_()
        numbered = self.platform.name in ("MERSCOPE", "CosMx", STEREO_SEQ.name)
        return pa.int64() if numbered and (matching([name], CELL_ID) or matching([name], "fov")) else pa.string()

    def _parse(self, block: bytes, types: dict[str, pa.DataType]) -> pa.Table:
        by_position = {self.layout.columns.index(self.columns.get(role, role)): kind for role, kind in types.items()}
        return parse_rows(self.layout, block, by_position).rename_columns(list(types))

    def _rest_of_line(self, stream: Any) -> bytes:
        if self._newline == b"\n":
            return stream.readline()
        rest = bytearray()
        while byte := stream.read(1):
            rest += byte
            if byte == self._newline:
                break
        return bytes(rest)

    def _next_line(self, file: Any, position: int) -> int:
        """Return where the first line at or after a position starts."""
        if position <= self.layout.data_start:
            return self.layout.data_start
        file.seek(position - 1)
        return min(self._size, position - 1 + len(self._rest_of_line(file)))

    def _boundary(self, file: Any, share: int, shares: int) -> int:
        return self._next_line(file, self._size * share // shares)

    def _probe_plain(self) -> int:
        """Estimate the rows of a plain file from lines all over it, and check that its last row is whole."""
        with self.path.open("rb") as file:
            probes = []
            for share in range(16):
                file.seek(self._boundary(file, share, 16))
                probes.append(file.read(_SAMPLE_BYTES))
            file.seek(self._next_line(file, self._size - 4096))
            tail = file.read()
        self.parse(tail)
        if tail and not tail.endswith((b"\n", b"\r")):
            logger.warning(f"{self.path} ends without a line break. If it was cut short, its last value may be too.")
        text = b"".join(probes)
        return round((self._size - self.layout.data_start) * text.count(self._newline) / max(1, len(text)))

    def _probe_gzip(self) -> tuple[int, float]:
        """Estimate the rows and the packing ratio of a gzip file from its first megabyte."""
        lines = size = 0
        with open_bytes(self.path) as (_, raw), suppress(EOFError):
            packed = raw.read(1 << 20)
            with igzip.open(io.BytesIO(packed)) as stream:
                while text := stream.read(_SAMPLE_BYTES):
                    lines += text.count(self._newline)
                    size += len(text)
        return round(lines * self._size / len(packed)), max(1, size) / len(packed)
