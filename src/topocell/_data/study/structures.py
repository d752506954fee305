"""Structures: finding them in a cohort, and how they are stored."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from ..._cells.arrangement import rows_by_type
from ..._cells.borders import Borders, Places
from ..._cells.structures import Rule, outlines
from ..._parallel import progress
from ..frames import placed, shapes_in_units
from ..objects import install
from ..records import DERIVED_FROM, PARAMS, OutOfDateError, Record, make_record, record_in
from . import keys
from .cohort import Design, naming, with_facts
from .patches import store_patches
from .section import cells_stamp, check_regions, stamp_holds
from .tissues import Tissue, Tissues, rule_for, tissues_of, types_of

OPTIONS = "width", "smoothing", "min_share", "min_cells"
_NO_RING = {"enclosure": np.nan, "widest_gap": np.nan, "ring": False}
Outlines = dict[str, NDArray[np.object_]]


def find_structures(tissues: Tissues, of: Sequence[str], argument: str, **options: Any) -> tuple[Rule, Outlines]:
    """Return the rule and each section's polygons: those of some types, or of the user's shapes of that name."""
    if not of or _are_drawn(tissues, of):
        rule = rule_for(tissues, [], argument, **options)[0]
        return rule, outlines_by(tissues, of, rule)
    rule, covers = rule_for(tissues, of, argument, **options)
    return rule, {name: outlines(cover, rule) for name, cover in progress(covers.items(), description="Structures")}


def outlines_by(tissues: Tissues, of: Sequence[str], rule: Rule) -> Outlines:
    """Return each section's polygons by a rule that is known."""
    if not of:
        return dict.fromkeys(tissues, np.empty(0, object))
    if _are_drawn(tissues, of):
        return {name: _drawn(name, each, of[0]) for name, each in tissues.items()}
    return {name: outlines(each.cover(of, rule.spacing), rule) for name, each in tissues.items()}


def _are_drawn(tissues: Tissues, of: Sequence[str]) -> bool:
    is_type = any(of[0] in each.known_types for each in tissues.values())
    return len(of) == 1 and not is_type and any(of[0] in getattr(each.data, "shapes", ()) for each in tissues.values())


def _drawn(section: str, tissue: Tissue, name: str) -> NDArray[np.object_]:
    with naming(section):
        if not _is_whole(tissue):
            raise ValueError(f"Its table holds several sections, so shapes[{name!r}] could be of any.")
        check_regions(tissue.data, name)
        polygons = shapes_in_units(tissue.data, name, _frames(tissue)).geometry.to_numpy()
        parts = shapely.get_parts(shapely.union_all(shapely.make_valid(polygons)))
        if not len(parts := parts[shapely.area(parts) > 0]):
            raise ValueError(f"shapes[{name!r}] must hold polygons or circles.")
    return parts


def _is_whole(tissue: Tissue) -> bool:
    """Tell whether a section is all that its SpatialData has under its names, so that it can have shapes."""
    return tissue.slide is not None and (tissue.table is None or len(tissue.rows) == tissue.table.n_obs)


def _frames(tissue: Tissue) -> Any:
    if tissue.slide is not None and tissue.by_spots:
        return tissue.slide.result.frames
    return placed(tissue.data, tissue.table, tissue.xy)[1]


def shapes_name(tissue: Tissue, key: str) -> str | None:
    """Return the name of a section's shapes, if it can have any."""
    return None if tissue.slide is None or not _is_whole(tissue) else tissue.slide.name(key)


def check_free_for_structures(tissue: Tissue, key: str) -> None:
    """Refuse a key whose entries would replace anything but earlier structures."""
    if (table := tissue.table) is not None and not record_in(table, key, keys.STRUCTURES):
        # Concatenation keeps the columns, and drops the record.
        taken = [name for name in keys.structure_columns(key) if name in table.obs]
        if key in table.uns or 0 < len(taken) < len(keys.structure_columns(key)):
            raise ValueError(f"The result would replace your {[*taken, key][0]!r}. Choose another key_added.")


def store_structures(
    tissues: Tissues, key: str, params: Record, rule: Rule, found: Outlines, shapes: dict[str, Any], columns: Any
) -> None:
    """Store the sections of one table: their outlines, their `shapes` if there is only one, and the cells' columns."""
    name, first = next(iter(tissues.items()))
    entries: Record = {
        "rule": rule._asdict(),
        "outlines": np.array([wkt for each in tissues for wkt in shapely.to_wkt(found[each], -1)], object),
        "names": np.array(_names(tissues, found), object),
        "n_structures": np.array([len(found[each]) for each in tissues]),
    }
    stamps = {"cells": np.array([cells_stamp(each.xy, each.types, params["of"]) for each in tissues.values()], object)}
    if first.slide is not None and (element := shapes_name(first, key)):
        record = first.slide.record(keys.STRUCTURES, params, **entries)
        if not first.by_spots:
            record[DERIVED_FROM] = record.get(DERIVED_FROM, {}) | stamps | {"table": first.table_key}
        store_patches(first.slide, element, shapes[name], record, _frames(first) or {"global": np.eye(3)}, copy=False)
        entries = {}
    if first.table is not None:
        record = make_record(keys.STRUCTURES, params, stamps, **entries)
        install(first.data, table_key=first.table_key, obs=columns, uns={key: record})


def record_of(tissue: Tissue, key: str) -> Record:
    """Return the record that holds a section's outlines, if there is one."""
    if tissue.slide is not None and (name := shapes_name(tissue, key)):
        table = tissue.data.tables.get(tissue.slide.beside(name, "table"))
        if record := record_in(table, keys.PATCHES, keys.STRUCTURES):
            return record
    return record_in(tissue.table, key, keys.STRUCTURES)


def stored_params(data: Any, key: str) -> Record:
    """Return the arguments with which the structures `key` of an object, or of a cohort's first, were found."""
    if isinstance(data, dict | list | tuple) and data:
        return stored_params(next(iter(data.values() if isinstance(data, dict) else data)), key)
    tables = list(data.tables.values()) if hasattr(data, "tables") else [data] * hasattr(data, "uns")
    records = [record_in(table, name, keys.STRUCTURES) for table in tables for name in (key, keys.PATCHES)]
    return next((dict(record[PARAMS]) for record in records if record and record[PARAMS]["key_added"] == key), {})


def load_structures(tissue: Tissue, key: str) -> tuple[Rule, NDArray[np.object_], NDArray[np.object_]]:
    """Return a section's rule, polygons and their names, unless its cells have changed since."""
    if "outlines" not in (record := record_of(tissue, key)):
        raise KeyError(f"There are no structures under {key!r}. Run tl.structures first.")
    number = 0
    if tissue.slide is not None and (name := shapes_name(tissue, key)) and "key" in record[PARAMS]:
        check_regions(tissue.data, name, tissue.slide.beside(name, "table"))
    else:
        now = cells_stamp(tissue.xy, tissue.types, record[PARAMS]["of"])
        stamps = record[DERIVED_FROM]["cells"]
        if (number := next((i for i, stamp in enumerate(stamps) if stamp_holds(stamp, now)), -1)) < 0:
            raise OutOfDateError(f"uns[{key!r}]", "the cells have changed since", "tl.structures")
    start = int(np.sum(record["n_structures"][:number]))
    own = slice(start, start + int(record["n_structures"][number]))
    texts, names = (np.asarray(record[entry], object)[own] for entry in ("outlines", "names"))
    return Rule(**{name: float(value) for name, value in record["rule"].items()}), shapely.from_wkt(texts), names


def _names(tissues: Tissues, found: Outlines) -> list[str]:
    """Name the structures of a table: by number, after the section's name if it holds several."""
    return [f"{name}_" * (len(tissues) > 1) + str(number) for name in tissues for number in range(len(found[name]))]


def cell_columns(tissues: Tissues, key: str, rule: Rule, found: Outlines, grow: float) -> dict[str, Any]:
    """Return the structure that each row of a table lies in, its nearest, and its signed distance."""
    n_rows = sum(len(each.rows) for each in tissues.values())
    distance, nearest, count = np.full(n_rows, np.nan), np.full(n_rows, -1), 0
    for section, tissue in tissues.items():
        if len(polygons := found[section]):
            places = Borders(polygons, np.zeros((0, 2)), rule).locate(tissue.xy)
            distance[tissue.rows], nearest[tissue.rows] = places.distance, count + places.structure
            count += len(polygons)
    codes = np.where(distance <= grow, nearest, -1), nearest
    columns = [pd.Categorical.from_codes(each, pd.Index(_names(tissues, found), dtype=object)) for each in codes]
    return dict(zip(keys.structure_columns(key), [*columns, distance], strict=True))


def stored_tissues(data: Any, design: Design, structures_key: str, key: str | None) -> tuple[Tissues, pd.DataFrame]:
    """Return the sections as `tl.structures` took them."""
    if not (params := stored_params(data, structures_key)):
        raise KeyError(f"There are no structures under {structures_key!r}. Run tl.structures first.")
    where = {name: params[name] for name in ("cell_type_key", "cells_key")}
    section_key = params.get("section_key")
    section_key = bool(section_key) if isinstance(section_key, np.bool_) else section_key
    return tissues_of(data, design, key=key, section_key=section_key, **where)


def described_structures(
    data: Any,
    design: Design,
    cell_types: Any,
    structures_key: str,
    key: str | None,
    describe: Callable[[Borders, Places], dict[str, NDArray]],
) -> pd.DataFrame:
    """Return a table of what `describe` says of each type in each section, in equally many rows for each structure."""
    tissues, facts = stored_tissues(data, design, structures_key, key)
    types, of, parts = types_of(tissues, cell_types), list(stored_params(data, structures_key)["of"]), {}
    for name, tissue in progress(tissues.items(), description="Structures"):
        with naming(name * (len(tissues) > 1)):
            rule, polygons, names = load_structures(tissue, structures_key)
        listed = [label for label, known in zip(types, tissue.lists(types), strict=True) if known]
        if not len(polygons) or not listed:
            continue
        borders = Borders(polygons, tissue.sites(rule.spacing), rule)
        cells, members = borders.locate(tissue.xy), rows_by_type(tissue.codes(listed), len(listed))
        found = [describe(borders, cells.take(rows)) for rows in members]
        for label, each in zip(listed, found, strict=True):
            if label in of:  # which lines the border by definition
                each.update({c: np.full_like(each[c], blank) for c, blank in _NO_RING.items() if c in each})
        columns = {column: np.concatenate([each[column] for each in found]) for column in found[0]}
        size = len(next(iter(found[0].values())))
        labels = {
            keys.STRUCTURE: np.tile(np.repeat(names, size // len(names)), len(listed)),
            keys.CELL_TYPE: pd.Categorical(listed, types).repeat(size),
        }
        parts[name] = pd.DataFrame(labels | columns)
    if not parts:
        raise ValueError("No section has a structure.")
    facts = facts.drop(columns=[*keys.structure_columns(structures_key), *parts[next(iter(parts))]], errors="ignore")
    facts = facts.rename(columns={keys.SECTION: f"obs_{keys.SECTION}"}).loc[list(parts)]
    facts.insert(0, keys.SECTION, pd.Categorical(facts.index, facts.index))
    return with_facts(list(parts.values()), facts)
