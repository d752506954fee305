"""FCS files as instruments write them. Where they depart from the standard, the values are flowCore's."""

import io
import math
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._checks import examples
from ..._log import logger

_HEADER_BYTES = 58
_BYTE_ORDERS = {"1,2,3,4": "<", "1,2": "<", "4,3,2,1": ">", "2,1": ">"}
_BITS = {"I": (8, 16, 24, 32, 64), "F": (32,), "D": (64,)}
# FlowIO stops at a placeholder such as NA in these, and would look for the ANALYSIS segment.
_UNUSABLE = re.compile(rb"(?is)\$(?:(?:BEGIN|END)ANALYSIS\n.*|P\d+[EG]\n\D*)")
_NO_RANGE = re.compile(rb"(?is)\$P\d+R\n\D*")


class DataSet(NamedTuple):
    """What the HEADER and TEXT of a data set say."""

    head: Any
    """FlowIO's reading of the keywords."""
    offset: int
    spans: list[tuple[int, int]]
    """The first and last byte of its events, according to TEXT and to HEADER."""


def read_fcs(path: Path, dataset: int | None) -> tuple[dict[str, str], list[NDArray[np.floating]]]:
    """Return the keywords, in lower case and without ``$``, and the scaled values of each channel."""
    from flowio.exceptions import FlowIOException

    try:
        chosen = _choose(path, dataset)
        keywords = {name.strip(): value.replace("\0", "").strip() for name, value in chosen.head.text.items()}
        return keywords, _channels(path, chosen, keywords)
    except KeyError as error:
        cause = f"the required keyword ${str(error.args[0]).upper()} is missing"
    except (ValueError, OverflowError, re.error, FlowIOException) as error:
        cause = str(error)
    raise ValueError(f"{path} cannot be read as FCS: {cause}.")


def _choose(path: Path, dataset: int | None) -> DataSet:
    found = [_data_set(path, 0)]
    while len(found) - 1 != dataset and (step := int(found[-1].head.text.get("nextdata", 0))) > 0:
        found.append(_data_set(path, found[-1].offset + step))
    counts = [head.event_count for head, *_ in found]
    if dataset is None and len(set(counts)) > 1:
        raise ValueError(
            f"it holds {len(counts)} data sets with different event counts ({examples(counts)}). "
            "Choose one with dataset=0, 1, .."
        )
    if (dataset or 0) >= len(counts):
        raise ValueError(f"dataset must be below {len(counts)}, the number of its data sets; got {dataset}")
    if dataset is None and len(counts) > 1:
        logger.info(f"{path.name} holds {len(counts)} data sets of {counts[0]:,} events. Reading dataset=0.")
    return found[dataset or 0]


def _data_set(path: Path, offset: int) -> DataSet:
    """Have FlowIO read a mended copy of the TEXT segment."""
    import flowio

    with path.open("rb") as file:
        file.seek(min(offset, size := path.stat().st_size))
        header = file.read(_HEADER_BYTES)
        if not re.match(rb"FCS\d\.\d[ \d]{36}", header):
            raise ValueError(f"there is no whole HEADER at byte {offset:,}, so it is truncated or damaged")
        start, stop, *span = (int(header[at : at + 8].strip() or 0) for at in range(10, 42, 8))
        if not start < stop <= size - offset:
            raise ValueError("it ends before its TEXT segment does, so it is truncated")
        file.seek(offset + start)
        text = _mended(file.read(stop - start + 1))
    copy = header[:10] + b"%8d" * 6 % (_HEADER_BYTES, _HEADER_BYTES + len(text) - 1, 0, 0, 0, 0) + text
    head = flowio.FlowData(io.BytesIO(copy), only_text=True, use_header_offsets=True, nextdata_offset=0)
    spans = [(int(head.text.get("begindata", 0)), int(head.text.get("enddata", 0))), (span[0], span[1])]
    return DataSet(head, offset, [span for span in spans if span[0] > 0])


def _mended(text: bytes) -> bytes:
    """Leave out empty values, which FlowIO would take for escaped delimiters, and end with a delimiter."""
    mark = text[:1]

    def mend(pair: re.Match[bytes]) -> bytes:
        name, value = pair[1].strip(), pair[2].strip(mark)
        if _NO_RANGE.fullmatch(name + b"\n" + value):
            value = b"0"
        usable = name and value.strip(b" \0") and not _UNUSABLE.fullmatch(name + b"\n" + value)
        return name + mark + value + mark if usable else b""

    pairs = rb"([^D]*+)D?((?:[^D]|DD)*+)D?".replace(b"D", b"\\x%02x" % mark[0])
    return mark + re.sub(pairs, mend, text[1:])


def _channels(path: Path, data_set: DataSet, keywords: dict[str, str]) -> list[NDArray[np.floating]]:
    """Decode the events with NumPy, since FlowIO knows neither 24 bits nor a type for each channel."""
    head = data_set.head
    if keywords.get("mode", "L").upper() != "L":
        raise ValueError(f"it has $MODE {keywords['mode']}, and only lists of events (L) can be read")
    if (order := _BYTE_ORDERS.get(keywords["byteord"].replace(" ", ""))) is None:
        raise ValueError(f"its byte order, $BYTEORD {keywords['byteord']}, is neither little- nor big-endian")
    if not 0 < head.channel_count == len(head.channels):
        raise ValueError(f"it declares {head.channel_count} channels ($PAR), but names {len(head.channels)} ($PnN)")
    types = [_stored_type(keywords, n, order) for n in range(1, head.channel_count + 1)]
    event = np.dtype([("", kind) for kind in types])
    events = np.fromfile(path, event, head.event_count, offset=_start(path, data_set, event.itemsize))

    columns = []
    for n, field in enumerate(event.names or (), 1):
        values, channel = events[field], head.channels[n]
        if values.ndim == 2:  # three bytes
            values = values @ (256 ** np.arange(3, dtype="u4"))[:: 1 if order == "<" else -1]
        columns.append(_scaled(values, channel, n))
        if channel["pnn"].strip().lower() == "time":
            columns[-1] = columns[-1].astype(float) * _time_step(path, keywords)
    return columns


def _stored_type(keywords: dict[str, str], n: int, order: str) -> np.dtype:
    name = f"p{n}datatype" if f"p{n}datatype" in keywords else "datatype"
    if (kind := keywords[name].upper()) not in _BITS:
        raise ValueError(f"it has ${name.upper()} {keywords[name]}, and only {examples(_BITS)} can be read")
    bits = int(keywords[f"p{n}b"]) if keywords[f"p{n}b"].isdecimal() else 0
    if (kind, bits) == ("I", 10):  # Coulter's CXP software gives the bits in use, but stores two bytes
        bits = 16
    if bits not in _BITS[kind]:
        raise ValueError(f"it has $P{n}B {keywords[f'p{n}b']}, but type {kind} takes {examples(_BITS[kind])} bits")
    return np.dtype("3u1" if bits == 24 else f"{order}{'u' if kind == 'I' else 'f'}{bits // 8}")


def _start(path: Path, data_set: DataSet, event_bytes: int) -> int:
    """Return where the events start, by offsets that span them all. Many programs end them one byte late."""
    n_events, size = data_set.head.event_count, path.stat().st_size - data_set.offset
    if n_events == 0:
        return 0
    for start, stop in data_set.spans:
        if n_events * event_bytes in (stop - start + 1, stop - start) and 0 < n_events * event_bytes <= size - start:
            return data_set.offset + start
    start, stop = data_set.spans[0] if data_set.spans else (0, -1)
    if stop >= size:
        raise ValueError("it ends before its events do, so it is truncated")
    raise ValueError(
        f"it declares {n_events:,} events ($TOT), but its data offsets span {(stop - start + 1) / event_bytes:,.6g}"
    )


def _scaled(values: NDArray, channel: dict[str, Any], n: int) -> NDArray[np.floating]:
    """Undo a channel's amplifier, which is logarithmic only for integers."""
    (decades, least), steps, gain = channel["pne"], channel["pnr"], channel["png"]
    if values.dtype.kind == "u":
        if not 1 <= steps < math.inf:
            raise ValueError(f"its integers need a range, but $P{n}R is no positive number")
        # Bits above the range hold the instrument's flags.
        values = values & ((1 << min(math.ceil(math.log2(steps)), 8 * values.itemsize)) - 1)
        if decades > 0:
            if not (0 < least < math.inf and decades < 100):
                raise ValueError(f"$P{n}E {decades:g},{least:g} describes no amplifier")
            return least * 10 ** (decades / steps * values)
    values = values.astype(np.float32 if values.dtype.str[1:] == "f4" else float)
    return values if gain in (0, 1) else values / gain


def _time_step(path: Path, keywords: dict[str, str]) -> float:
    try:
        return float(keywords.get("timestep", 1))
    except ValueError:
        logger.warning(f"{path.name}: $TIMESTEP is {keywords['timestep']!r}, so time stays in clock ticks.")
        return 1
