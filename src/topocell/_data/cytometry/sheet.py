"""The sample sheet: which file is which sample, and what else is known of it."""

from os import PathLike
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from ..._checks import examples
from ..._log import logger
from ..columns import as_labels, label_text
from ..platforms import matching
from ..sections import SAMPLE, level_of
from ..text_table import read_sheet
from . import keys

Sheet: TypeAlias = str | PathLike[str] | pd.DataFrame
_FILE = "file"
_FILE_COLUMNS = ("path", "file", "file_name", "file_path", "fcs", "fcs_file", "fcs_name")


def _role(name: Any) -> str | None:
    if any(matching([name], spelling) for spelling in _FILE_COLUMNS):
        return _FILE
    return keys.SAMPLE if level_of(name) == SAMPLE else None


def read_samples(sheet: Sheet) -> pd.DataFrame:
    """Return a sheet as text, with its files under ``file`` and its samples under ``sample``."""
    if isinstance(sheet, pd.DataFrame):
        table = sheet if any(map(_role, sheet)) else sheet.rename_axis(sheet.index.name or keys.SAMPLE).reset_index()
    else:
        table = read_sheet(Path(sheet).expanduser(), lambda row: any(map(_role, row)) and sum(map(bool, row)) > 1)
    roles = {_role(name): name for name in reversed(table.columns) if _role(name)}
    table = table.rename(columns={name: role for role, name in roles.items()}).rename(columns=str)
    if not roles or not table.columns.is_unique:
        raise ValueError(
            f"samples needs one column 'file' or 'sample', and no name twice; it has {examples(table, 20)}."
        )
    table = table.astype(object).map(lambda cell: "" if pd.isna(cell) else label_text(cell).strip())
    for role in roles:
        if len(bad := table[role][table[role].duplicated() | (table[role] == "")]):
            raise ValueError(
                f"Each row of samples needs a {role} of its own, but there is: {examples(map(repr, bad))}."
            )
    return table.reset_index(drop=True)


def listed_files(sheet: Sheet | None) -> list[Path]:
    """Return the files that a sheet names, from its own folder."""
    if sheet is None or _FILE not in (table := read_samples(sheet)):
        raise ValueError("Pass the files as path=, or a sheet with a column 'file' as samples=.")
    home = Path() if isinstance(sheet, pd.DataFrame) else Path(sheet).expanduser().parent
    return [home / Path(name).expanduser() for name in table[_FILE]]


def _row_of(table: pd.DataFrame, name: str, file: Path | None) -> int:
    """Find a sample's row by as much of its path as the sheet gives, or else by its name."""
    rows: list[Any] = []
    if _FILE in table and file is not None:
        own = [part.lower() for part in file.absolute().parts]
        listed = [PureWindowsPath(entry.lower()).parts for entry in table[_FILE]]
        for depth in range(1, len(own) + 1):
            alike = [i for i, parts in enumerate(listed) if list(parts[-depth:]) == own[-depth:]]
            if len(rows := alike or rows) < 2:
                break
    for column in (keys.SAMPLE, _FILE):
        if not rows and column in table:
            spellings = {name.lower(), *([file.name.lower(), file.stem.lower()] if file else [])}
            rows = list(
                np.flatnonzero(table[column] == name)
                if (table[column] == name).any()
                else np.flatnonzero(table[column].str.lower().isin(spellings))
            )
    return int(rows[0]) if len(rows) == 1 else -1


def rows_for(table: pd.DataFrame, samples: dict[str, Path | None]) -> pd.DataFrame:
    """Return the sheet's row for each sample, in their order."""
    rows = [_row_of(table, name, file) for name, file in samples.items()]
    if lacking := [name for name, row in zip(samples, rows, strict=True) if row < 0 or rows.count(row) > 1]:
        listed = table[_FILE if _FILE in table else keys.SAMPLE]
        raise ValueError(f"samples has no single row for {examples(lacking)}. It lists: {examples(listed, 20)}.")
    if len(unused := table.drop(index=rows)):
        logger.warning(f"Rows of samples without a file: {examples(unused[_FILE if _FILE in table else keys.SAMPLE])}.")
    return table.loc[rows].drop(columns=_FILE, errors="ignore")


def with_sheet(obs: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """Give each event its sample's row. Identifiers stay text, and other columns of numbers become numbers."""
    rows = rows.drop(columns=keys.SAMPLE, errors="ignore").rename(columns=lambda name: name.replace("/", "_"))
    if taken := [name for name in rows if name in obs]:
        raise ValueError(f"The files have the columns {examples(taken)} too. Rename them in samples.")
    codes, columns = as_labels(obs[keys.SAMPLE]).codes, dict[str, Any]()
    for name, cells in rows.items():
        cells = cells.mask(cells.isin(["", "NA"]))
        numbers = pd.to_numeric(cells, errors="coerce")
        if level_of(name) is None and numbers.count() == cells.count() and numbers.nunique() == cells.nunique():
            columns[str(name)] = pd.api.extensions.take(numbers.to_numpy(), codes, allow_fill=True)
        else:
            order = list(cells.sort_index().dropna().unique())
            columns[str(name)] = pd.Categorical(list(cells), order).take(codes, allow_fill=True)
    return obs.assign(**columns)
