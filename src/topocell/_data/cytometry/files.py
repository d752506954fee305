"""One FCS file or table, as named columns."""

import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._checks import examples
from ..._cytometry import channels
from ..._log import logger


@dataclass
class Sample:
    """The columns of one file."""

    path: Path
    columns: list[Any]
    channels: list[str]
    markers: list[str]  # "" where the file names none
    is_marker: list[bool]
    event_names: pd.Index | None = None
    spillover: pd.DataFrame | None = None
    keywords: dict[str, str] = field(default_factory=dict)


def read_file(path: Path, *, dataset: int | None, decimal: str | None) -> Sample:
    """Read an FCS file, which its first bytes give away, or else a table."""
    with path.open("rb") as file:
        start = file.read(4)
    if start[:3] == b"FCS" and start[3:].isdigit():
        return _read_fcs(path, dataset)
    if path.suffix.lower() in (".fcs", ".lmd"):
        raise ValueError(f"{path} is not an FCS file: it " + (f"starts with {start!r}." if start else "is empty."))
    return _read_table(path, decimal)


def _open(path: Path, **options: Any) -> Any:
    """Parse one data set with FlowIO, whose offset checks give way to our check of the event count."""
    import flowio

    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*reported incorrect data offset")
        warnings.filterwarnings("error", "unsupported byte order|Non-standard bit width")
        try:
            return flowio.FlowData(file, ignore_offset_error=True, ignore_offset_discrepancy=True, **options)
        except EOFError:
            cause = "it ends before the offsets in its header do, so it is truncated"
        except KeyError as error:
            cause = f"the required keyword ${str(error.args[0]).upper()} is missing"
        except (flowio.exceptions.FlowIOException, ValueError, IndexError, NotImplementedError, UserWarning) as error:
            cause = str(error) + ", so it is truncated" * ("file size" in str(error))
    raise ValueError(f"{path} cannot be read as FCS: {cause}.")


def _choose_dataset(path: Path, dataset: int | None) -> int:
    """Return the byte offset of the data set to read."""
    offsets, counts = [0], []
    while True:
        head = _open(path, only_text=True, nextdata_offset=offsets[-1])
        counts.append(head.event_count)
        if (step := int(head.text.get("nextdata", 0))) <= 0 or len(counts) - 1 == dataset:
            break
        offsets.append(offsets[-1] + step)
    if dataset is None and len(set(counts)) > 1:
        raise ValueError(
            f"{path} holds {len(counts)} data sets with different event counts ({examples(counts)}). "
            "Choose one with dataset=0, 1, ..."
        )
    if dataset is None and len(counts) > 1:
        logger.info(f"{path.name} holds {len(counts)} data sets of {counts[0]:,} events. Reading dataset=0.")
    if (dataset or 0) >= len(counts):
        raise ValueError(f"dataset must be below {len(counts)}, the number of data sets in {path}; got {dataset}.")
    return offsets[dataset or 0]


def _read_events(path: Path, offset: int) -> Any:
    """Read the data segment from the offsets, in TEXT or else in HEADER, that hold the declared number of events."""
    text = _open(path, only_text=True, nextdata_offset=offset).text
    for keyword, readable in (("datatype", ["I", "F", "D"]), ("mode", ["L"])):
        if text.get(keyword, "L").upper() not in readable:
            raise ValueError(f"{path} has ${keyword.upper()} {text[keyword]}; only {examples(readable)} can be read.")
    errors = []
    for use_header in (False, True):
        try:
            data = _open(path, nextdata_offset=offset, use_header_offsets=use_header)
        except ValueError as error:
            errors.append(error)
            continue
        expected = data.event_count * data.channel_count
        if 0 <= len(data.events) - expected <= (data.text["p1b"].strip() == "8"):  # One byte too many is a whole value.
            del data.events[expected:]
            return data
        errors.append(
            ValueError(
                f"{path} is inconsistent: it declares {data.event_count:,} events ($TOT), but its data offsets span "
                f"{len(data.events) / data.channel_count:,.6g}."
            )
        )
    raise errors[0]


def _read_fcs(path: Path, dataset: int | None) -> Sample:
    data = _read_events(path, _choose_dataset(path, dataset))
    keywords = {name: value.replace("\0", "").strip() for name, value in data.text.items()}
    if np.isnan(pd.to_numeric(keywords.get("timestep") or 1, errors="coerce")):
        logger.warning(f"{path.name}: $TIMESTEP is {data.text.pop('timestep')!r}, so time stays in clock ticks.")
    names, markers = ([label.strip() for label in labels] for labels in (data.pnn_labels, data.pns_labels))
    if len(names) != data.channel_count:
        raise ValueError(f"{path} declares {data.channel_count} channels ($PAR), but names {len(names)} ($PnN).")
    values = data.as_array()
    spillover = _spillover(path, keywords, names, markers)
    stained = set() if spillover is None else set(spillover.index)
    is_marker = [
        channels.is_marker(name, "" if name in stained else marker) for name, marker in zip(names, markers, strict=True)
    ]
    dtype = np.float32 if data.data_type.upper() == "F" else np.float64
    columns = [values[:, j].astype(dtype if is_marker[j] else np.float64) for j in range(len(names))]
    return Sample(path, columns, names, markers, is_marker, spillover=spillover, keywords=keywords)


def _spillover(path: Path, keywords: dict[str, str], names: list[str], markers: list[str]) -> pd.DataFrame | None:
    text = keywords.get("spillover") or keywords.get("spill")
    if not text:
        return None
    try:
        matrix = channels.parse_spillover(text)
    except ValueError as error:
        logger.warning(f"{path.name}: the spillover keyword is left out, because {error}.")
        return None
    # Some instruments list the channels by number or by marker.
    aliases = {str(number): name for number, name in enumerate(names, 1)} | dict(zip(markers, names, strict=True))
    aliases |= {name: name for name in names}
    return matrix.rename(index=aliases, columns=aliases)


def _read_table(path: Path, decimal: str | None) -> Sample:
    from ..text_table import read_text_table

    table = read_text_table(path, decimal=decimal)
    names = [name or f"column {j + 1}" for j, name in enumerate(table.columns)]
    # FlowJo exports its columns as "channel :: marker".
    pairs = [[part.strip() for part in name.partition("::")[::2]] for name in names]
    columns = [table.iloc[:, j] for j in range(len(names))]
    is_marker = [channels.is_marker(*pair) and _holds_numbers(c) for pair, c in zip(pairs, columns, strict=True)]
    return Sample(
        path,
        columns,
        [channel for channel, _ in pairs],
        [marker or channel for channel, marker in pairs],
        is_marker,
        event_names=None if pd.api.types.is_numeric_dtype(table.index) else table.index,
    )


def _holds_numbers(column: pd.Series) -> bool:
    """Whether most entries are numbers: a marker with a typing error must not pass for a label."""
    if column.dtype.kind != "O":
        return column.dtype.kind in "iuf" and column.notna().any()
    entries = column.dropna().iloc[:1000].astype(str).str.replace(",", ".")
    return pd.to_numeric(entries, errors="coerce").notna().mean() > 0.5
