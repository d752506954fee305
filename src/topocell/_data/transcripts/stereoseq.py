"""Stereo-seq: the header of a GEM, and the HDF5 format GEF."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa

from ..._affine import scaling
from ..platforms import STEREO_SEQ
from .columns import Choices, find_columns
from .keys import COUNT, GENE, X, Y
from .source import Geometry, Source, count_partitions

# The serial numbers of chips whose spots are 0.5 µm apart. Prototypes had other pitches.
_HALF_MICRON_CHIP = re.compile(r"SS2|FP2|[A-DY]\d")
_BIN1 = "geneExp/bin1"


def gem_geometry(source: Source, preamble: Sequence[str]) -> Geometry:
    """Read the offsets, bin size and chip from the ``#Key=value`` lines of a GEM."""
    pairs = (re.match(r'"?#\s*([\w-]+)\s*=\s*([^\s,;"]+)', line) for line in preamble)
    header = {pair[1].lower(): pair[2] for pair in pairs if pair}

    def number(key: str, default: float, minimum: float = -math.inf) -> float:
        try:
            if minimum < (value := float(header.get(key.lower(), default))) < math.inf:
                return value
        except ValueError:
            pass
        raise ValueError(f"The header of {source.path} has the invalid line #{key}={header[key.lower()]}.")

    chip = header.get("stereo-seqchip", header.get("stereochip"))
    pitch = source.platform.microns_per_unit if chip is None or _HALF_MICRON_CHIP.match(chip) else None
    spots = Geometry(source.platform.unit, pitch, scaling(1, number("OffsetX", 0), number("OffsetY", 0)))
    # The rows of segmented cells are still single spots.
    of_cells = any("cell" in header.get(key, "").lower() for key in ("bintype", "binsize"))
    bin_size = 1 if of_cells else number("BinSize", 1, minimum=0)
    if bin_size == 1:
        return spots
    # Some tools number the bins; others give each the position of one of its spots.
    sample = source.sample().drop_null()
    if not any((np.diff(sample[axis].to_numpy()) % bin_size).any() for axis in (X, Y)):
        return spots
    return Geometry("bin", pitch and pitch * bin_size, spots.to_global @ scaling(bin_size))


class GefSource(Source):
    """Bin 1 of a GEF: one array of (x, y, count), in which each gene owns a run of rows."""

    def __init__(self, path: Path, chosen: Choices) -> None:
        super().__init__(path)
        with self._open() as file:
            if f"{_BIN1}/expression" not in file or f"{_BIN1}/gene" not in file:
                found = [*file, *(f"geneExp/{name}" for name in file.get("geneExp", []))]
                raise ValueError(
                    f"{path} is an HDF5 file without {_BIN1} (it has {', '.join(found) or 'nothing'}). "
                    "Pass the square-bin GEF, such as *.tissue.gef, rather than a cell-bin one."
                )
            expression, genes = file[f"{_BIN1}/expression"], file[f"{_BIN1}/gene"][:]
            self._attributes = {**file.attrs, **expression.attrs}
            fields = [*expression.dtype.names, *(name for name in genes.dtype.names if genes.dtype[name].kind in "SO")]
            self.n_rows = len(expression)
        self.platform, self.columns, self.cells = STEREO_SEQ, find_columns(path, fields, chosen)[1], {}
        self.n_partitions = count_partitions(self.n_rows)
        genes = genes[genes["count"] > 0]
        genes = genes[np.argsort(genes["offset"], kind="stable")]
        self._bounds = np.concatenate([[0], np.cumsum(genes["count"], dtype=np.int64)])
        if self._bounds[-1] != self.n_rows or not np.array_equal(self._bounds[:-1], genes["offset"]):
            raise ValueError(f"{path} is damaged: 'offset' and 'count' of {_BIN1}/gene do not cover its expression.")
        names = genes[self.columns[GENE]]
        if "geneID" in fields:  # a gene without a symbol goes by its id
            names = np.where(names == b"", genes["geneID"], names)
        self._names = pa.array([name.decode() for name in names], pa.string())

    def geometry(self) -> Geometry:
        def attribute(name: str) -> float:
            return float(np.ravel(self._attributes.get(name, 0))[0])

        offset = attribute("offsetX"), attribute("offsetY")
        least = attribute("minX"), attribute("minY")
        # The vendor's tools keep the offset in minX and minY. Some others put the least coordinates there.
        if not any(offset) and any(least) and not self._starts_at(least):
            offset = least
        nanometres = attribute("resolution")
        return Geometry(self.platform.unit, nanometres / 1000 or self.platform.microns_per_unit, scaling(1, *offset))

    def _starts_at(self, corner: tuple[float, float]) -> bool:
        least = np.full(2, np.inf)
        for table in self.tables(range(self.n_partitions), 1):
            least = np.minimum(least, [table[axis].to_numpy().min(initial=2**31 - 1) for axis in (X, Y)])
            if (least < corner).any():
                break
        return bool((least == corner).all())

    def sample(self) -> pa.Table:
        return self.parse((0, min(self.n_rows, 100_000)))

    def blocks(self, partitions: range) -> Iterator[tuple[int, tuple[int, ...]]]:
        for partition in partitions:
            yield partition, tuple(self.n_rows * i // self.n_partitions for i in (partition, partition + 1))

    def parse(self, block: Any) -> pa.Table:
        start, stop = block
        with self._open() as file:
            rows = file[f"{_BIN1}/expression"][start:stop]
        codes = np.repeat(np.arange(len(self._names), dtype=np.int32), np.diff(self._bounds.clip(start, stop)))
        numbers = {role: rows[self.columns[role]] for role in (X, Y, COUNT) if role in self.columns}
        return pa.table({**numbers, GENE: pa.DictionaryArray.from_arrays(codes, self._names)})

    @contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            with h5py.File(self.path, "r") as file:
                yield file
        except OSError as error:
            raise ValueError(f"{self.path} is a truncated or damaged HDF5 file ({error}).") from error
