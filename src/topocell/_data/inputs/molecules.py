"""From columns of molecules, in any number of parts, to one section's sorted batches."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..._affine import Matrix
from ..._spots.batches import Batch, sort_batch
from ..._spots.spot_size import Layout, measure_layout
from ..platforms import filter_molecules
from .genes import places

ROWS_IN_MEMORY = 2**18
ROWS_ON_DISK = 2**22
_LARGEST_COORDINATE = 1e15


class Part(NamedTuple):
    """Some sorted molecules, with the names of their gene codes and the molecules left out."""

    batch: Batch | None
    names: pa.Array
    dropped: Counter[str]
    sections: frozenset[tuple[str, str]] = frozenset()
    """The (column, value) of the sections that its rows name."""


@dataclass(frozen=True)
class Section:
    """The molecules of one tissue section."""

    name: str
    batches: list[Batch]
    totals: NDArray[np.float64]
    """The molecules of each gene."""
    checksum: str
    layout: Layout
    to_units: Matrix
    """From the batches' coordinates to the element's units."""
    bins: list[Batch] | None = None
    """For a table of bins, its rows as molecules whose gene is the row's number."""
    n_bins: int = 0


def check_finite(values: NDArray, column: str, where: str, least: float | None = None) -> None:
    """Refuse NaN, infinite and too small values."""
    if len(values) and not (
        values.min() >= (-_LARGEST_COORDINATE if least is None else least) and values.max() <= _LARGEST_COORDINATE
    ):
        negative = least == 0 and (values < 0).any()
        raise ValueError(f"{where} has {'negative' if negative else 'NaN or infinite'} values in {column}.")


def sort_part(
    x: NDArray,
    y: NDArray,
    codes: NDArray,
    counts: NDArray,
    names: pa.Array,
    folder: Path | None,
    **rules: Any,
) -> Part:
    """Sort the molecules that pass `filter_molecules` under these rules."""
    kept = filter_molecules(names, codes, counts, dropped := Counter[str](), **rules)
    if not kept.any():
        return Part(None, names, dropped)
    if not kept.all():
        x, y, codes, counts = x[kept], y[kept], codes[kept], counts[kept]
    batch = sort_batch(x, y, codes, counts, len(names))
    return Part(batch if folder is None else batch.spilled(folder), names, dropped)


def present_genes(parts: list[Part]) -> pa.Array:
    """Return the names of the genes that have a molecule, in alphabetical order."""
    seen: dict[int, tuple[pa.Array, Any]] = {}
    for part in parts:
        if part.batch is not None:
            earlier = seen.get(id(part.names), (None, False))[1]
            seen[id(part.names)] = part.names, earlier | (part.batch.gene_totals > 0)
    return (
        pa.concat_arrays([pa.array([], pa.string()), *(names.filter(used) for names, used in seen.values())])
        .unique()
        .sort()
    )


def join_parts(
    parts: list[Part], genes: pa.Array | None, n_genes: int, name: str, to_units: Matrix, where: str
) -> Section:
    """Join parts, numbering their genes as in `genes`, or keeping their codes without it."""
    totals, checksums = np.zeros(n_genes + 1), np.zeros(n_genes + 1, np.uint64)
    numberings: dict[int, NDArray[np.int32]] = {}
    batches = []
    for part in parts:
        if (batch := part.batch) is not None:
            if id(part.names) not in numberings:
                numberings[id(part.names)] = batch.gene_numbers if genes is None else places(part.names, genes).copy()
            numbers = numberings[id(part.names)]
            np.add.at(totals, numbers, batch.gene_totals)
            np.add.at(checksums, numbers, batch.gene_checksums)
            batches.append(replace(batch, gene_numbers=numbers))
    if not batches:
        dropped = ", ".join(f"{n:,} {reason}" for reason, n in sum((part.dropped for part in parts), Counter()).items())
        raise ValueError(
            f"{where} holds no molecules" + (f" after filtering (left out: {dropped})." if dropped else ".")
        )
    layout = measure_layout(batches)
    checksum = hashlib.sha256(checksums[:-1].tobytes()).hexdigest()
    return Section(name, [batch.bare() for batch in batches], totals[:-1], checksum, layout, to_units)
