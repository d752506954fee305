"""Putting cells and patches into a SpatialData."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from anndata import AnnData

from ..._affine import Frames
from ..landscapes.describe import storable
from ..objects import copy_of
from ..spots.tables import link
from . import keys
from .section import Section, geometry_columns, read_record


def record(params: Mapping[str, Any], **entries: Any) -> dict[str, Any]:
    """Return a record for ``uns``."""
    given = {name: np.array(v, object) if isinstance(v, list) else v for name, v in params.items() if v is not None}
    return {keys.VERSION: keys.FORMAT_VERSION, keys.PARAMS: given, **entries}


def origin(section: Section) -> dict[str, Any]:
    """Return the parameters that say which labels a result came from."""
    return {"key": section.key, "section": None if section.section is None else str(section.section)}


def check_free(sdata: Any, table: str, shapes: str | None, record_name: str, entry: str = keys.PARAMS) -> None:
    """Refuse names whose elements would replace anything but an earlier result, whose record has `entry`."""
    from spatialdata._core.validation import check_valid_name

    wanted = {name: kind for name, kind in ((table, "tables"), (shapes, "shapes")) if name is not None}
    for name in wanted:
        check_valid_name(name)
    earlier = table in sdata.tables and entry in read_record(sdata.tables[table], record_name)
    for kind, name, _ in sdata.gen_elements():
        if name.lower() in map(str.lower, wanted) and not (earlier and wanted.get(name) == kind):
            raise ValueError(f"The result would replace {kind}[{name!r}]. Choose another key_added, or rename that.")


def shapes_element(frame: Any, frames: Frames) -> Any:
    """Return a GeoDataFrame as a shapes element."""
    from spatialdata.models import ShapesModel

    from ..frames import transformations

    return ShapesModel.parse(frame, transformations=transformations(frames))


def install(
    sdata: Any, *, copy: bool, tables: Mapping[str, AnnData], shapes: Mapping[str, Any] | None = None
) -> Any | None:
    """Set elements of the object or of a copy, removing shapes that are `None`, and undo it all if anything fails."""
    target = copy_of(sdata) if copy else sdata

    def put(new: list[tuple[Any, str, Any]]) -> None:
        for elements, name, _ in new:
            elements.pop(name, None)
        for elements, name, element in new:
            if element is not None:
                elements[name] = element

    new = [(target.shapes, *pair) for pair in (shapes or {}).items()]
    new += [(target.tables, *pair) for pair in tables.items()]
    earlier = [(elements, name, elements.get(name)) for elements, name, _ in new]
    try:
        put(new)
    except BaseException:
        put(earlier)
        raise
    return target if copy else None


def new_patch_table(name: str, shapes: Any, patches_record: dict[str, Any]) -> AnnData:
    """Return the table that annotates the shapes `name`, given as polygons in the section's units."""
    if not shapes.index.is_unique:
        raise ValueError(f"The index of shapes[{name!r}] repeats a value. Give each shape its own, as by reset_index.")
    obs = geometry_columns(shapes)
    for column in shapes.columns[shapes.dtypes != "geometry"]:
        if keys.valid(str(column)).lower() not in (*obs.columns.str.lower(), "region", keys.PATCH_ID):
            obs[keys.valid(str(column))] = storable(shapes[column].array)
    obs[keys.PATCH_ID] = shapes.index
    table = AnnData(obs=obs, uns={keys.PATCHES: patches_record})
    link(table, name, keys.PATCH_ID)
    return table


def editable_patch_table(section: Section, regions: str) -> tuple[str, AnnData]:
    """Return the name of the table of some shapes, and a copy of it. Shapes that are new or changed get a new table."""
    name = section.regions_name(regions)
    check_free(section.sdata, keys.patch_table(name), None, keys.PATCHES)
    if (table := section.patch_table(regions)) is not None:
        return keys.patch_table(name), table.copy()
    earlier = section.sdata.tables.get(keys.patch_table(name))
    kept = record(origin(section)) if earlier is None else earlier.uns[keys.PATCHES]
    return keys.patch_table(name), new_patch_table(name, section.shapes(regions), kept)
