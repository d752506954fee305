"""One FCS file or table, as named columns."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from ..._cytometry import channels
from ..._cytometry.intensities import parse_spillover
from ..._log import logger
from ..text_table import TextFormat, read_table
from .fcs import read_fcs


@dataclass
class Sample:
    """The columns of one file."""

    path: Path
    columns: list[Any]
    channels: list[str]
    markers: list[str]  # "" where the file names none
    declared: list[str]  # why the file itself says that a column is no marker
    event_names: pd.Index | None = None
    spillover: pd.DataFrame | None = None
    keywords: dict[str, str] = field(default_factory=dict)
    logarithmic: list[str] = field(default_factory=list)


def read_file(path: Path, dataset: int | None, text_format: TextFormat) -> Sample:
    """Read an FCS file, which its first bytes give away, or else a table."""
    with path.open("rb") as file:
        start = file.read(4)
    if start[:3] == b"FCS" and start[3:].isdigit():
        return _from_fcs(path, dataset)
    if path.suffix.lower() in (".fcs", ".lmd"):
        raise ValueError(f"{path} is not an FCS file: it " + (f"starts with {start!r}." if start else "is empty."))
    return _from_table(path, text_format)


def _from_fcs(path: Path, dataset: int | None) -> Sample:
    keywords, columns = read_fcs(path, dataset)

    def each(keyword: str) -> list[str]:
        return [keywords.get(f"p{n}{keyword}", "") for n in range(1, len(columns) + 1)]

    declared = ["" if channels.is_marker(kind) else kind.replace("_", " ").lower() for kind in each("type")]
    sample = Sample(path, columns, each("n"), each("s"), declared, keywords=keywords)
    sample.logarithmic = [name for name, scale in zip(each("n"), each("e"), strict=True) if re.match("[1-9]", scale)]
    sample.spillover = _spillover(sample)
    return sample


def _spillover(sample: Sample) -> pd.DataFrame | None:
    keyword = next((name for name in ("spillover", "spill") if name in sample.keywords), None)
    if keyword is None:
        return None
    names = sample.channels
    try:
        matrix = parse_spillover(sample.keywords[keyword])
    except ValueError as error:
        logger.warning(f"{sample.path.name}: the matrix in ${keyword.upper()} is left out, because {error}.")
        return None
    # Some instruments list the channels by number or by marker.
    aliases = {str(n): name for n, name in enumerate(names, 1)} | dict(zip(sample.markers, names, strict=True))
    aliases |= {name: name for name in names}
    return matrix.rename(index=aliases, columns=aliases)


def _from_table(path: Path, text_format: TextFormat) -> Sample:
    table = read_table(path, text_format)
    # FlowJo exports its columns as "channel :: marker".
    names = [name or f"column {j + 1}" for j, name in enumerate(table.columns)]
    pairs = [[part.strip() for part in name.partition("::")[::2]] for name in names]
    columns = [table.iloc[:, j] for j in range(len(names))]
    return Sample(
        path,
        columns,
        [channel for channel, _ in pairs],
        [marker or channel for channel, marker in pairs],
        ["" if _holds_numbers(column) else "no numbers" for column in columns],
        event_names=None if pd.api.types.is_numeric_dtype(table.index) else table.index,
    )


def _holds_numbers(column: pd.Series) -> bool:
    """Whether most entries are numbers: a marker with a typing error must not pass for a label."""
    if column.dtype.kind != "O" or isinstance(column.dtype, pd.CategoricalDtype):
        return column.dtype.kind in "iuf" and column.notna().any()
    entries = column.dropna().iloc[:1000].astype(str).str.replace(",", ".")
    return pd.to_numeric(entries, errors="coerce").notna().mean() > 0.5
