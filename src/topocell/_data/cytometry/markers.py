"""Choose the markers of some files: as the user says, by a panel sheet, or by their names and values."""

from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from ..._checks import examples
from ..._cytometry import channels
from ..platforms import matching
from ..text_table import read_sheet
from .files import Sample

Panel: TypeAlias = str | PathLike[str] | pd.DataFrame | Mapping[str, str]
# Among them the columns of CATALYST's, Spectre's and steinbock's sheets.
_PANEL_COLUMNS = {
    "channel": ("channel", "fcs_colname", "channel_name", "detector", "parameter", "PnN", "metal"),
    "marker": ("marker", "antigen", "marker_name", "target", "PnS", "desc", "name"),
    "use": ("use", "keep", "include", "marker_class"),
}
_ANSWERS = dict.fromkeys(("1", "1.0", "true", "yes", "y", "x", "type", "state"), True)
_ANSWERS |= dict.fromkeys(("0", "0.0", "false", "no", "n", "", "none"), False)


def unique_names(channel_names: Sequence[str], marker_names: Sequence[str]) -> pd.Index:
    """Name each channel by its marker, with the channel in brackets if the marker repeats."""
    counts = Counter(marker or channel for channel, marker in zip(channel_names, marker_names, strict=True))
    names = [
        f"{marker} ({channel})" if counts[marker] > 1 and marker not in ("", channel) else marker or channel
        for channel, marker in zip(channel_names, marker_names, strict=True)
    ]
    return make_index_unique(pd.Index(names))


def choose_markers(
    samples: list[Sample], markers: Sequence[str] | None, obs_columns: Sequence[str], panel: Panel | None
) -> tuple[list[list[int]], list[str]]:
    """Return the columns of each file that go to X, and why the first file's others do not. A panel renames them."""
    sheet = None if panel is None else _read_panel(panel)
    listed = [None if sheet is None else _rename(sample, sheet) for sample in samples]
    reasons = _reasons(samples)
    positions = []
    for sample, rows, why in zip(samples, listed, reasons, strict=True):
        chosen = [j for j, reason in enumerate(why) if not reason]
        if markers is not None:
            chosen = _find(sample, "markers", markers)
        elif sheet is not None and rows is not None and not isinstance(panel, Mapping):
            used = sheet["use"] if "use" in sheet else [j in chosen for j in rows]
            chosen = [j for j, use in zip(rows, used, strict=True) if use]
        excluded = _find(sample, "obs_columns", obs_columns)
        if not (chosen := [j for j in chosen if j not in excluded]):
            names = examples(unique_names(sample.channels, sample.markers), 60)
            raise ValueError(f"No column of {sample.path} is a marker. Choose with markers= from: {names}.")
        positions.append(chosen)
    return positions, [reason or "not chosen" for reason in reasons[0]]


def _find(sample: Sample, parameter: str, wanted: Sequence[str]) -> list[int]:
    names = unique_names(sample.channels, sample.markers)
    wanted = [wanted] if isinstance(wanted, str) else list(wanted)
    known = {name: j for j, name in [*enumerate(sample.channels), *enumerate(names)]}
    if missing := [name for name in wanted if name not in known]:
        raise KeyError(f"{parameter} names {examples(missing)}, but {sample.path} has: {examples(names, 60)}.")
    return list(dict.fromkeys(known[name] for name in wanted))


def _reasons(samples: list[Sample]) -> list[list[str]]:
    """Values count against a channel only if they do so in every file, since one file may be an unstained control."""
    known = {channel: marker for s in samples for channel, marker in zip(s.channels, s.markers, strict=True) if marker}
    by_name, by_value = [], dict[str, str]()
    for sample in samples:
        labels = sample.markers if any(sample.markers) else [known.get(channel, "") for channel in sample.channels]
        named = channels.reasons_by_name(sample.channels, labels, sample.logarithmic)
        by_name.append([reason or declared for reason, declared in zip(named, sample.declared, strict=True)])
        if len(sample.columns[0]) >= channels.FEWEST_EVENTS:
            open_ = [j for j, reason in enumerate(by_name[-1]) if not reason]
            columns = [np.asarray(pd.to_numeric(sample.columns[j], errors="coerce")) for j in open_]
            found = channels.reasons_by_value(columns, [labels[j] or sample.channels[j] for j in open_])
            for j, reason in zip(open_, found, strict=True):
                by_value[sample.channels[j]] = reason and by_value.get(sample.channels[j], reason)
    if all(by_value.values()):  # made-up values, which say nothing
        return by_name
    return [
        [reason or by_value.get(channel, "") for channel, reason in zip(sample.channels, reasons, strict=True)]
        for sample, reasons in zip(samples, by_name, strict=True)
    ]


def _column_for(role: str, names: Sequence[Any]) -> Any:
    return next((found[0] for spelling in _PANEL_COLUMNS[role] if (found := matching(names, spelling))), None)


def _read_panel(panel: Panel) -> pd.DataFrame:
    """Return the columns channel, marker and, if the sheet has it, use."""
    if isinstance(panel, Mapping):
        table = pd.DataFrame(list(panel.items()), columns=["channel", "marker"])
    elif isinstance(panel, pd.DataFrame):
        table = panel.reset_index(drop=_column_for("channel", list(panel)) is not None)
    else:
        table = read_sheet(Path(panel).expanduser(), lambda row: _column_for("channel", row) is not None)
    found = {role: name for role in _PANEL_COLUMNS if (name := _column_for(role, list(table))) is not None}
    if "channel" not in found or len(found) < min(2, table.shape[1]) or not table.columns.is_unique:
        raise ValueError(f"panel needs one column 'channel', with 'marker' or 'use'; it has {examples(table, 20)}.")
    cells = {role: table[name].astype(object).where(table[name].notna(), "") for role, name in found.items()}
    sheet = pd.DataFrame({"marker": ""} | {role: [str(cell).strip() for cell in own] for role, own in cells.items()})
    if "use" in sheet:
        answers = sheet["use"].str.lower().map(_ANSWERS)
        if len(unclear := sheet["use"][answers.isna()]):
            raise ValueError(f"The panel's column {found['use']!r} must say yes or no, but has {examples(unclear)}.")
        sheet["use"] = answers
    return sheet


def _rename(sample: Sample, sheet: pd.DataFrame) -> list[int]:
    """Give a file the panel's names, and return its column for each row of the panel."""
    rows, names = [], list(unique_names(sample.channels, sample.markers))
    for channel, use in zip(sheet["channel"], sheet.get("use", [True] * len(sheet)), strict=True):
        # R and FlowJo respell a channel, as PE.A or Comp-PE-A.
        raw = [channels.uncompensated_name(name) for name in sample.channels]
        for spellings in (raw, sample.channels, names):
            alike = [channel] if channel in spellings else matching(spellings, channel)
            if found := [j for j, name in enumerate(spellings) if name in alike]:
                break
        found = [j for j in found if raw[j] != sample.channels[j]] or found
        if len(found) > 1 or (use and not found):
            raise ValueError(
                f"The panel names {channel!r}, which is {'several' if found else 'none'} of the channels of "
                f"{sample.path}: {examples(sample.channels, 60)}."
            )
        if found and found[0] in rows:
            raise ValueError(f"The panel names the channel {channel!r} twice.")
        rows.append(found[0] if found else -1)
    for j, marker in zip(rows, sheet["marker"], strict=True):
        if j >= 0 and marker:
            sample.markers[j] = marker
    return rows
