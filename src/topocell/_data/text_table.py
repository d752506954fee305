"""Delimited text as people save it: find the layout from the first lines, then let pyarrow parse the rows."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from isal import igzip, isal_zlib

from .._checks import check_choice, check_integer

_HEAD_BYTES = 1 << 20
_HEAD_LINES = 400
_NUMBER = re.compile(r"[-+]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
MAYBE_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}(?:(?:[.,\s']\d{3})+[.,]\d+|(?:[\xa0\u202f']\d{3})+)")
_TOTAL = re.compile(rb'(?i)[\r\n][ ,;|\t"]*(?:(?:grand )?totals?|sum):?"?[ ,;|\t][^\r\n]*\s*\Z')
_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
_FILLER = ' \t,;|"\r\n'

_IDENTIFIER = re.compile(
    r"(?i)(sample|section|slide|slice|library|patient|donor|subject|animal|mouse|batch|condition|group|image|roi|core)"
    r"[ _.]?(id|name|number)?|(.*[ _.])?id"
)

Row = list[str]
IsHeader = Callable[[Row], bool]


class LayoutError(ValueError):
    """The separator or the header of a table cannot be told."""


class TextFormat(NamedTuple):
    """What the user says of a text table. The rest is guessed."""

    sep: str | None = None
    header: int | None = None
    decimal: str | None = None


@dataclass(frozen=True)
class Layout:
    """Where the rows of a text table start and how they are written."""

    path: Path
    gzip: bool
    separator: str
    decimal: str
    columns: tuple[str, ...]  # "" where the header gives no name
    preamble: tuple[str, ...]  # the lines above the header
    data_start: int  # in uncompressed bytes


def is_gzip(path: Path) -> bool:
    """Go by the content, since browsers unpack downloads without renaming them."""
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


def is_parquet(path: Path) -> bool:
    """Go by the content, like `is_gzip`."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1"


@contextmanager
def open_bytes(path: Path) -> Iterator[tuple[Any, Any]]:
    """Open a plain or gzip file, as the stream of its text and the file under that stream."""
    with path.open("rb") as raw:
        if not is_gzip(path):
            yield raw, raw
            return
        try:
            with igzip.open(raw) as stream:
                yield stream, raw
        except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
            raise ValueError(f"{path} is a truncated or damaged gzip file ({error}).") from error


def find_layout(path: Path, given: TextFormat, is_header: IsHeader | None = None) -> Layout:
    """Find the separator, header and decimal mark of a table whose rows hold numbers.

    `is_header` recognises the header by its names; otherwise it is the row of names just above the numbers.
    """
    check_choice("decimal", given.decimal, (None, ".", ","))
    lines, ends = _first_lines(path)
    if given.header is not None:
        check_integer("header", given.header, 0)
        if given.header >= len(lines):
            raise ValueError(f"header must be below {len(lines)} for {path}, got {given.header}.")
    separator = _separator(lines[given.header :], given.sep)
    rows = [_cells(line, separator) for line in lines]
    header, names, body = _find_header(path, lines, rows, is_header, given.header)
    return Layout(
        path=path,
        gzip=is_gzip(path),
        separator=separator,
        decimal=given.decimal or _decimal_mark(path, separator, body),
        columns=tuple(names),
        preamble=tuple(lines[:header]),
        data_start=ends[header],
    )


def parse_rows(layout: Layout, text: bytes, types: Mapping[int, pa.DataType] | None = None) -> pa.Table:
    """Parse whole lines into columns named by position: those in `types`, or else all, with inferred types."""
    if layout.separator == " ":
        text = re.sub(rb"(?m)^ +| +(?=\r?$)|(\"[^\"\n]*\")|( ) +", rb"\1\2", text)
    if total := _TOTAL.search(text[-4096:]):
        raise ValueError(
            f"{layout.path} has a row of totals, {total[0].decode(errors='replace').strip()!r}. Remove it."
        )
    ragged = []

    def on_ragged_row(row: Any) -> str:
        if not row.text.strip(_FILLER) or row.text.lstrip(_FILLER).startswith("#"):
            return "skip"
        ragged.append(row)
        return "error"

    typed = {str(position): kind for position, kind in (types or {}).items()}
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(text if len(text) else b"\n"),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(len(layout.columns)))), use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=layout.separator, invalid_row_handler=on_ragged_row),
            pyarrow.csv.ConvertOptions(
                column_types=typed, include_columns=list(typed), decimal_point=layout.decimal, null_values=_MISSING
            ),
        )
    except pa.ArrowInvalid as error:
        if ragged:
            raise ValueError(_ragged_message(layout, ragged[0])) from None
        cause = re.sub(r"In CSV column #(\d+)", lambda m: f"column {layout.columns[int(m[1])]!r}", str(error))
        cause = re.sub(r"Row #\d+: ", "", cause)  # counted from the start of `text`, not of the file
        raise ValueError(f"{layout.path} cannot be read: {cause}.") from None


def read_table(
    path: Path, given: TextFormat, *, is_header: IsHeader | None = None, identifiers: Collection[str] = ()
) -> pd.DataFrame:
    """Read a parquet file, or a header of names above mostly numeric rows of text.

    Repeated names are kept, empty rows and unnamed empty columns are left out, and an unnamed first column
    becomes the index. A column that holds any text is text throughout, and so are identifiers such as 1.10 or 007.
    """
    if is_parquet(path):
        try:
            return pd.read_parquet(path).rename(columns=str)
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is a truncated or damaged parquet file ({error}).") from error
    layout = find_layout(path, given, is_header)
    with open_bytes(path) as (stream, _):
        stream.read(layout.data_start)
        # Rows of bare separators would turn integer columns into floats.
        text = re.sub(rb"\n[ \t,;|\"]+(?=[\r\n]|\Z)", b"", b"\n" + stream.read())
    table = parse_rows(layout, text)
    if pa.binary() in table.schema.types:
        raise _not_utf8(path)
    columns = {i: _tidy(table[i]) for i, name in enumerate(layout.columns) if name or table[i].null_count < len(table)}
    if named := [i for i in columns if layout.columns[i] in identifiers or _IDENTIFIER.fullmatch(layout.columns[i])]:
        written = parse_rows(layout, text, dict.fromkeys(named, pa.string()))
        columns |= {i: _as_written(columns[i], _tidy(written[str(i)])) for i in named}
    frame = pa.table({str(i): column for i, column in columns.items()}).to_pandas()
    names = [layout.columns[i] for i in columns]
    if len(names) > 1 and names[0] in ("", "Unnamed: 0"):
        frame, names = frame.set_index(frame.columns[0]).rename_axis(None), names[1:]
    return frame.set_axis(names, axis="columns")


def read_sheet(path: Path, is_header: IsHeader | None = None) -> pd.DataFrame:
    """Read a small table of text, such as a panel or a list of samples. By default its first row is the header."""
    if is_parquet(path):
        return read_table(path, TextFormat())
    with open_bytes(path) as (stream, _):
        try:
            text = stream.read().decode("utf-8-sig")
        except UnicodeDecodeError:
            raise _not_utf8(path) from None

    def split(mark: str) -> list[Row]:
        rows = csv.reader(io.StringIO(text, newline=""), delimiter=mark, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows if "".join(row).strip() and row[0][:2] != "# "]

    try:
        rows = max(map(split, "\t;,|"), key=lambda rows: sum(len(row) > 1 for row in rows))
    except csv.Error as error:
        raise ValueError(f"{path} cannot be read: {error}.") from None
    header = next((i for i, row in enumerate(rows) if is_header and is_header(row)), 0)
    if len(rows) < header + 2:
        raise ValueError(f"{path} has no rows under a header.")
    names, *body = rows[header:]
    if all(len(row) == len(names) + 1 and row[-1] for row in body):
        names.insert(0, "")  # R writes no name above its row names
    if long := next((row for row in body if any(row[len(names) :])), None):
        raise ValueError(f"In {path}, the row {long} has more fields than the header.")
    table = pd.DataFrame([(row + [""] * len(names))[: len(names)] for row in body], columns=names)
    return table.loc[:, [bool(name) for name in names]]


def _as_written(parsed: pa.ChunkedArray, written: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return identifiers as text, unless their numbers print just as they were written."""
    same = pc.equal(parsed.cast(pa.string()), pc.replace_substring_regex(written, r"^(\d+)\.0$", r"\1"))
    return parsed if pc.all(same, min_count=0).as_py() else pc.if_else(parsed.is_valid(), written, None)


def _tidy(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_string(column.type):
        return pc.utf8_trim_whitespace(column)
    return column.cast(pa.float64()) if pa.types.is_null(column.type) else column


def _not_utf8(path: Path) -> ValueError:
    return ValueError(f"{path} is not UTF-8 text. If it is a table, save it as 'CSV UTF-8'.")


def _ragged_message(layout: Layout, row: Any) -> str:
    if row.actual_columns < row.expected_columns:
        cause = f"ends before column {layout.columns[row.actual_columns]!r}. Is the file truncated?"
    else:
        cause = f"has {row.actual_columns} fields, not {row.expected_columns}. Is a {layout.separator!r} unquoted?"
    return f"In {layout.path}, the row {row.text[:200]!r} {cause}"


def _first_lines(path: Path) -> tuple[list[str], list[int]]:
    """Return the first lines and the byte offset at which each ends."""
    with open_bytes(path) as (stream, _):
        head = stream.read(_HEAD_BYTES)
    if b"\0" in head[:1024]:
        raise _not_utf8(path)
    raw = head.splitlines(keepends=True)[: -1 if len(head) == _HEAD_BYTES else None][:_HEAD_LINES]
    lines = [line.removeprefix(codecs.BOM_UTF8).decode(errors="replace").rstrip("\r\n") for line in raw]
    return lines, list(accumulate(map(len, raw)))


def _is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _count_numbers(row: Row) -> int:
    return sum(map(_is_number, row))


def _cells(line: str, separator: str) -> Row:
    line = line.strip(" ") if separator == " " else line
    row = next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in row]


def _separator(lines: list[str], given: str | None) -> str:
    """Return the separator that sets the most numbers free."""
    if given is not None:
        separator = {"tab": "\t", r"\t": "\t", r"\s+": " "}.get(given, given)
        if not isinstance(separator, str) or not re.fullmatch(r"[\t !#-~]", separator):
            raise ValueError(f"sep must be one character, such as ',' or '\\t'; got {given!r}.")
        return separator

    def score(separator: str) -> tuple[int, int]:
        rows = [row for line in lines[-50:] if len(row := _cells(line, separator)) > 1]
        return sum(map(_count_numbers, rows)), len(rows)

    separator = max("\t;,|", key=score)
    return " " if score(separator)[0] == 0 and score(" ")[0] > 0 else separator


def _find_header(
    path: Path, lines: list[str], rows: list[Row], is_header: IsHeader | None, header: int | None
) -> tuple[int, Row, list[Row]]:
    """Return the header's line index, one name for each column, and the rows of numbers under it."""
    filled = [i for i, row in enumerate(rows) if any(row) and i >= (header or 0)]
    remarks = {i for i in filled if rows[i][0].startswith("#")}
    for i in remarks:  # numpy.savetxt writes its header as a remark
        first = re.sub(r"^#\s+|^#(?=gene|x$)", "", rows[i][0], flags=re.IGNORECASE)
        rows[i] = rows[i][1:] if lines[i].startswith("# ") and first == "#" else [first, *rows[i][1:]]
    widths: Counter[int] = Counter()
    for i in set(filled) - remarks:
        widths[len(rows[i])] += _count_numbers(rows[i])
    if not widths.total():
        start = f"; it starts {lines[0][:200]!r}. If it has an unusual separator, pass sep=" if filled else ""
        raise LayoutError(f"{path} has no rows of numbers{start}.")
    width = widths.most_common(1)[0][0]
    body = [i for i in filled if i not in remarks and len(rows[i]) == width and _count_numbers(rows[i])]
    if header is None:
        header = next((i for i in filled if is_header and is_header(rows[i])), None)
    if header is None:
        header = _row_of_names(path, lines, rows, body, remarks)
    data = [rows[i] for i in body if i > header]
    names = list(rows[header])
    if "\ufffd" in lines[header]:
        raise _not_utf8(path)
    while names and not names[-1]:
        names.pop()
    used = max((j + 1 for row in data for j, cell in enumerate(row) if cell), default=0)
    if used == len(names) + 1 and len(rows[header]) < width and all(row[used - 1] for row in data if len(row) >= used):
        names.insert(0, "")  # R writes no name above its row names
    elif used > len(rows[header]):
        raise ValueError(f"The header of {path} has {len(names)} names, but its rows have {used} fields.")
    return header, names + [""] * (width - len(names)), data


def _row_of_names(path: Path, lines: list[str], rows: list[Row], body: list[int], remarks: set[int]) -> int:
    """Find the row that has names where the rows under it have numbers."""
    width = len(rows[body[0]])
    columns = zip(*(rows[i] for i in body[len(body) // 2 :]), strict=True)
    numeric = [j for j, cells in enumerate(columns) if 2 * sum(map(_is_number, cells)) > sum(map(bool, cells))]
    used = sum(any(rows[i][j] for i in body) for j in range(width))
    data = {i for i in body if all(_is_number(rows[i][j]) or rows[i][j] in _MISSING for j in numeric)}
    named: list[int] = []
    for i, row in enumerate(rows):
        if named and (i in data or (i in body and 2 * _count_numbers(row) > len(numeric))):
            break
        texts = [cell for cell in row if cell and not (cell in _MISSING and named)]
        if i not in data and len(texts) >= max(used - 1, min(used, 2) - (row[:1] == [""]), 1):
            named.append(i)
    plain = [i for i in named if i not in remarks]
    if not plain and 0 not in numeric and _numbers_the_columns(rows[body[0]]):
        return body[0]
    if not named or (named[-1] > body[-1] and len(body) > 1) or sum(i < named[0] for i in data) > len(data) / 2:
        raise LayoutError(
            f"{path} has no header: a row of column names must come before {lines[body[0]][:200]!r}. "
            f"If those are the names, pass header={body[0]}."
        )
    if len(plain) > 1 and sum(map(bool, rows[plain[-2]])) == used > 2:
        raise LayoutError(
            f"Lines {plain[-2] + 1} and {plain[-1] + 1} of {path} could both be its header. "
            f"Remove one, or pass header={plain[-1]} for the second."
        )
    header = (plain or named)[-1]
    if any(i < header and all(rows[i][j] for j in numeric) and sum(map(bool, rows[i])) == used > 2 for i in data):
        raise LayoutError(
            f"{path} has rows of numbers above line {header + 1}, which looks like its header. Pass header=."
        )
    return header


def _numbers_the_columns(row: Row) -> bool:
    """Tell whether a row such as ``gene,0,1,2`` names the columns by cluster number."""
    if not all(cell.isdecimal() for cell in row[1:]) or len(numbers := set(map(int, row[1:]))) < max(2, len(row) - 1):
        return False
    in_order = row[1:] == [str(min(numbers) + i) for i in range(len(numbers))] and min(numbers) <= 1
    return in_order or re.fullmatch(r"(?i)((gene|feature|symbol)s?([ _.]?(id|name|symbol))?)?", row[0]) is not None


def _decimal_mark(path: Path, separator: str, rows: list[Row]) -> str:
    cells = [cell for row in rows for cell in row]
    if grouped := next(filter(_GROUPED.fullmatch, cells), None):
        raise ValueError(f"{path} has numbers with thousands separators, such as {grouped!r}. Save it without them.")
    numbers = list(filter(_is_number, cells))
    mark = "," if any("," in number for number in numbers) else "."
    marked = [number for number in numbers if mark in number]
    # Spreadsheets write semicolons where the comma is the decimal mark, so only the other mark is in doubt.
    if marked and (mark == ",") != (separator == ";") and all(map(MAYBE_GROUPED.fullmatch, marked)):
        raise ValueError(
            f"In {path}, the {mark!r} of {marked[0]!r} could mark decimals or thousands. "
            f"Pass decimal={mark!r} or save the file without thousands separators."
        )
    return mark
