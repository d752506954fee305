"""Marker lists from a file."""

import json
import re
from pathlib import Path

import pandas as pd

from .._data.platforms import matching
from .._data.text_table import read_sheet

_TYPE_COLUMNS = ("cell type", "type", "cluster", "group", "label", "cell name", "population")
_GENE_COLUMNS = ("gene", "genes", "marker", "markers", "marker genes", "gene symbol", "symbol", "names")
_LARGEST = 5_000_000  # bytes
_STATISTIC = re.compile(r"(?i)p|p[_. -]?(val|adj).*|.*(log2?_?(fc|fold)|score).*|rank|weight|fdr|auc")
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)


def read_marker_file(path: Path) -> dict[str, list[str]] | None:
    """Read a JSON object, a table with a column of types, or one with a column for each type.

    Return `None` for a table that holds other numbers than the statistics of markers, as one of mean counts does.
    """
    if path.suffix.lower() == ".json":
        try:
            lists = json.loads(path.read_text("utf-8-sig"))
        except ValueError as error:
            raise ValueError(f"{path} is not valid JSON: {error}.") from None
        if not isinstance(lists, dict):
            raise ValueError(f'{path} must hold an object such as {{"T cell": ["CD3E", "CD3D"]}}.')
        return lists
    if path.is_dir() or path.stat().st_size > _LARGEST:
        return None
    try:
        table = read_sheet(path, lambda row: sum(map(bool, row)) > 1)
    except ValueError:  # the reader of profiles has the better message
        return None
    table = table.astype(object).fillna("").map(str)
    types, genes = _column(list(table), _TYPE_COLUMNS), _column(list(table), _GENE_COLUMNS)
    numeric = [name for name, cells in table.head(100).items() if any(map(_NUMBER.fullmatch, cells)) and name != types]
    if types and genes and (not numeric or any(map(_STATISTIC.fullmatch, numeric))):
        table = table[[types, genes]]
    elif numeric or table.shape[1] < 2:
        return None
    if types is None:
        return {name: _genes(column) for name, column in table.items()}
    # A type that is written once stands for the rows below it too.
    names = table[types].str.split().str.join(" ").replace("", None).ffill()
    groups = table.drop(columns=types).groupby(names.str.casefold(), sort=False)
    return {names[rows.index[0]]: _genes(rows.stack()) for _, rows in groups}


def _column(names: list[str], spellings: tuple[str, ...]) -> str | None:
    return next((name for spelling in spellings for name in matching(names, spelling)), None)


def _genes(cells: pd.Series) -> list[str]:
    return re.findall(r"[^\s,;|]+", " ".join(cells))
