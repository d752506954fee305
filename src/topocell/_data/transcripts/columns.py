"""Tell the platform, and the meaning of each column, from the column names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..._checks import check_choice, examples
from ..platforms import IS_GENE_COLUMN, QUALITY_COLUMN, SECTION_COLUMNS
from .keys import COUNT, GENE, X, Y

SECTION = "section"
Choices = Mapping[str, str | None]


@dataclass(frozen=True)
class Platform:
    """A platform's coordinate columns and their unit."""

    name: str
    x: str
    y: str
    unit: str | None = None
    microns_per_unit: float | None = None


# In order of preference: MERSCOPE files also have an x and a y, which are local to a field of view.
_PLATFORMS = (
    Platform("Xenium", "x_location", "y_location", "µm", 1.0),
    Platform("MERSCOPE", "global_x", "global_y", "µm", 1.0),
    Platform("CosMx", "x_global_px", "y_global_px", "px", 0.12028),
    Platform("table", "x", "y"),
)
STEREO_SEQ = Platform("Stereo-seq", "x", "y", "spot", 0.5)
_GEM_COUNTS = ("MIDCount", "MIDCounts", "UMICount", "UMICounts")
_OTHER_NAMES = {
    GENE: ("gene", "geneName", "feature_name", "target", "gene_symbol", "symbol", "genes", "feature", "geneID"),
    COUNT: (*_GEM_COUNTS, "count", "counts"),
    QUALITY_COLUMN: (QUALITY_COLUMN,),
    IS_GENE_COLUMN: (IS_GENE_COLUMN,),
}


def is_header(names: Sequence[str], chosen: Choices) -> bool:
    """Tell whether a row names a pair of coordinates."""
    return _platform(names, chosen) is not None


def find_columns(path: Path, names: Sequence[str], chosen: Choices) -> tuple[Platform, dict[str, str]]:
    """Return the platform and the file's column for each role that it fills; `chosen` has the last word."""
    listed = examples(map(repr, filter(None, names)), 30)
    for role, name in chosen.items():
        check_choice("Each key of columns", role, (X, Y, *_OTHER_NAMES, SECTION))
        if name is not None and name not in names:
            raise ValueError(f"columns names {name!r}, which is not in {path}. Its columns are {listed}.")
    platform = _platform(names, chosen) or _PLATFORMS[-1]
    candidates: dict[str, Sequence[str]] = {X: [platform.x], Y: [platform.y], **_OTHER_NAMES}
    if SECTION not in chosen:
        candidates |= {name.lower(): [name] for name in names if name.lower() in SECTION_COLUMNS}
    found = {role: name for role, name in chosen.items() if name is not None}
    for role, spellings in candidates.items():
        matches = next(filter(None, (matching(names, spelling) for spelling in spellings)), [])
        if role not in chosen and len(matches) > 1:
            raise ValueError(f"{path} has several columns for {role}: {matches}. Rename one, or choose with columns=.")
        if role not in chosen and matches:
            found[role] = matches[0]
    if missing := [role for role in (X, Y, GENE) if role not in found]:
        hint = dict.fromkeys(missing, "...")
        raise ValueError(f"{path} has no column for {' or '.join(missing)} among {listed}. Pass columns={hint}.")
    if len(set(found.values())) < len(found):
        raise ValueError(f"One column of {path} would have two meanings: {found}. Name the others in columns= too.")
    return platform, found


def matching(names: Sequence[str], spelling: str) -> list[str]:
    """Return the names that equal a spelling but for letter case and the marks between words."""

    def bare(name: str) -> str:
        return re.sub(r"[\s_.#-]", "", name).lower()

    return [name for name in names if bare(name) == bare(spelling)]


def _platform(names: Sequence[str], chosen: Choices) -> Platform | None:
    # Columns that the user chose, such as MERSCOPE's local pair, need not be in the platform's unit.
    for platform in _PLATFORMS:
        pair = ((chosen.get(X), platform.x), (chosen.get(Y), platform.y))
        if all(matching([name] if name else names, spelling) for name, spelling in pair):
            is_gem = platform is _PLATFORMS[-1] and any(matching(names, count) for count in _GEM_COUNTS)
            return STEREO_SEQ if is_gem else platform
    return _PLATFORMS[-1] if all(matching(names, chosen.get(axis) or axis) for axis in (X, Y)) else None
