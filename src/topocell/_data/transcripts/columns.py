"""Tell the platform, and the meaning of each column, from the column names."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ..._checks import check_choice, examples
from ..platforms import (
    CELL_COLUMNS,
    GEM_COUNTS,
    OTHER_NAMES,
    PLATFORMS,
    STEREO_SEQ,
    Platform,
    column_for,
    matching,
    maybe_counts,
)
from ..sections import section_columns
from .keys import COUNT, GENE, X, Y

SECTION, CELLS = "section", "cells"
Choices = Mapping[str, str | None]


def is_header(names: Sequence[str], chosen: Choices) -> bool:
    """Tell whether a row names a pair of coordinates."""
    return _platform(names, chosen) is not None


def find_columns(path: Path, names: Sequence[str], chosen: Choices) -> tuple[Platform, dict[str, str], list[str]]:
    """Return the platform, the file's column for each role, and the columns of cells; `chosen` has the last word."""
    listed = examples(map(repr, filter(None, names)), 30)
    for role, name in chosen.items():
        check_choice("Each key of columns", role, (X, Y, *OTHER_NAMES, SECTION, CELLS))
        if name is not None and name not in names:
            raise ValueError(f"columns names {name!r}, which is not in {path}. Its columns are {listed}.")
    platform = _platform(names, chosen) or PLATFORMS[-1]
    candidates = {X: matching(names, platform.x), Y: matching(names, platform.y)}
    candidates |= {role: column_for(role, names) for role in OTHER_NAMES}
    if SECTION not in chosen:
        candidates |= {name.lower(): matching(names, name) for name in section_columns(names)}
    found = {role: name for role, name in chosen.items() if name is not None and role != CELLS}
    for role, matches in candidates.items():
        if role not in chosen and len(matches) > 1:
            raise ValueError(f"{path} has several columns for {role}: {matches}. Rename one, or choose with columns=.")
        if role not in chosen and matches:
            found[role] = matches[0]
    if missing := [role for role in (X, Y, GENE) if role not in found]:
        hint = dict.fromkeys(missing, "...")
        raise ValueError(f"{path} has no column for {' or '.join(missing)} among {listed}. Pass columns={hint}.")
    if len(set(found.values())) < len(found):
        raise ValueError(f"One column of {path} would have two meanings: {found}. Name the others in columns= too.")
    unused = [name for name in names if name not in found.values()]
    if COUNT not in (*found, *chosen) and (unclear := maybe_counts(unused)):
        raise ValueError(
            f"The column {unclear!r} of {path} may say how many molecules a row stands for. "
            f"If so, pass columns={{'count': {unclear!r}}}; otherwise columns={{'count': None}}."
        )
    # CosMx numbers its cells anew in each field of view.
    spellings = (*CELL_COLUMNS, "fov") if platform.name == "CosMx" else CELL_COLUMNS
    cells = [name for name in names if any(matching([name], spelling) for spelling in spellings)]
    cells = cells if CELLS not in chosen else list(filter(None, [chosen[CELLS]]))
    return platform, found, [name for name in dict.fromkeys(cells) if name not in (*found, *found.values(), COUNT)]


def _platform(names: Sequence[str], chosen: Choices) -> Platform | None:
    # Columns that the user chose, such as MERSCOPE's local pair, need not be in the platform's unit.
    for platform in PLATFORMS:
        pair = ((chosen.get(X), platform.x), (chosen.get(Y), platform.y))
        if all(matching([name] if name else names, spelling) for name, spelling in pair):
            is_gem = platform is PLATFORMS[-1] and any(matching(names, count) for count in GEM_COUNTS)
            return STEREO_SEQ if is_gem else platform
    return PLATFORMS[-1] if all(matching(names, chosen.get(axis) or axis) for axis in (X, Y)) else None
