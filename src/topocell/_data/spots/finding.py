"""Finding a TopACT result in an object, under whatever names concatenating has left it."""

from typing import Any

from anndata import AnnData

from ..._checks import check_key, examples
from ..columns import as_labels, label_text
from ..records import DERIVED_FROM, PARAMS, OutOfDateError, Record, find, record_in, table_name, tables_of
from . import keys as names
from .keys import Keys
from .record import read_record
from .result import Result
from .table_result import TableResult


def homes(data: Any, key: str) -> dict[str, str | None]:
    """Return the table with the whole record of each result `key`, by the suffix of its elements."""
    records = {
        name: read_record(table, key) for name, table in find(data, key, *names.KINDS, what="TopACT result").items()
    }
    found: dict[str, list[Any]] = {}
    for name, record in records.items():
        start = {names.BINS: record[PARAMS].get("table_key"), names.SPOTS: key}.get(
            record[names.LAYOUT], Keys(key).types
        )
        suffix = name[len(start) :] if start and str(name).startswith(f"{start}-") else ""
        home = f"{record[PARAMS].get('table_key') or key}{suffix}" if record[names.LAYOUT] == names.POINTER else name
        if home in records and records[home][names.LAYOUT] != names.POINTER:
            # Of several tables that were labelled under one key, the table of types names the latest.
            found.setdefault(suffix, []).append(({Keys(key, suffix).types: 0, key + suffix: 1}.get(name, 2), home))
    if not found:
        raise KeyError(f"The result {key!r} has lost its table of spots. Run tl.topact again.")
    for ranked in found.values():
        if len(ranked) > 1 and all(rank == 2 for rank, _ in ranked):
            tables = examples(home for _, home in ranked)
            raise ValueError(f"Several tables hold a result {key!r}: {tables}. Label each with its own key_added=.")
    return {suffix: min(ranked, key=lambda pair: pair[0])[1] for suffix, ranked in found.items()}


def sections_in(data: Any, key: str) -> list[Any]:
    """Return what `section` can be for the result `key`: the concatenated objects, or the sections of its table."""
    found = homes(data, key)
    if len(found) > 1 or "" not in found:
        return [suffix[1:] or None for suffix in found]
    return list(_sections_of(tables_of(data)[found[""]], key)) or [None]


def _sections_of(table: AnnData, key: str) -> list[str]:
    record = read_record(table, key)
    if record[names.LAYOUT] != names.BINS or (sections := record.get(names.SECTIONS)) is None:
        return []
    labels = as_labels(table.obs.get(sections["key"], [])).remove_unused_categories().categories
    if not (present := [name for name in labels if name in sections["names"]]):
        cause = f"obs[{sections['key']!r}] no longer names its sections ({examples(sections['names'])})"
        raise OutOfDateError(f"The result {key!r}", cause, "tl.topact")
    return present


def open_results(data: Any, key: str) -> list[Result]:
    """Return every section of the result `key`."""
    return [open_result(data, key, section) for section in sections_in(data, key)]


def open_result(data: Any, key: str, section: Any = None, *, beside: str = "") -> Result:
    """Return one section of the result `key`. After concatenating, an element that lies `beside` it tells which."""
    found, section = homes(data, key), None if section is None else label_text(section)
    suffix = max((suffix for suffix in found if beside.endswith(suffix)), key=len, default=None)
    if f"-{section}" in found:
        suffix, section = f"-{section}", None
    elif suffix is None and len(found) > 1:
        raise ValueError(
            f"There are several results {key!r}, as after concatenating: {examples((s[1:] for s in found), 20)}. "
            "Choose one with section=."
        )
    keys = Keys(key, next(iter(found)) if suffix is None else suffix)
    table = tables_of(data)[found[keys.suffix]]
    record, present = read_record(table, key), _sections_of(table, key)
    if section is None and len(present) > 1:
        raise ValueError(f"The table holds the sections {examples(present, 20)}. Choose one with section=.")
    if present:
        section = present[0] if section is None else section
        check_key("section", section, present, f"obs[{record[names.SECTIONS]['key']!r}]")
    elif section is not None and record[PARAMS].get("section") != section:
        raise ValueError(f"section={section!r} was given, but the result {key!r} has no sections.")
    if record[names.LAYOUT] != names.STORE:
        return TableResult(data, keys, found[keys.suffix], record, section if present else None)
    from .store_result import StoreResult

    return StoreResult(data, keys, found[keys.suffix], record)


def renames_since(data: Any, name: str | None, record: Record, call: str, key: str | None = None) -> dict[str, str]:
    """Return the labels' new names since the result in the table `name` was derived from them, or refuse it.

    Without those labels in the object, it stands alone.
    """
    key, section = key or record[PARAMS]["key"], record[PARAMS].get("section")
    if not any(record_in(table, key, *names.KINDS) for table in tables_of(data).values()):
        return {}
    try:
        result = open_result(data, key, section, beside=name or "")
    except KeyError:
        return {}
    return result.renames_since(record[DERIVED_FROM].get("labels"), f"The result of {call} in {table_name(name)}", call)
