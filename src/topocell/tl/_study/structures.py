"""`tl.structures`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import shapely

from ..._cells.structures import background_squares
from ..._checks import check_integer, check_positive, examples
from ..._data.columns import names_of
from ..._data.objects import copy_of
from ..._data.records import Seed, seed_of
from ..._data.spots import keys as topact
from ..._data.study import keys
from ..._data.study.patches import check_free_for_patches
from ..._data.study.section import Section
from ..._data.study.structures import (
    cell_columns,
    check_free_for_structures,
    find_structures,
    shapes_name,
    store_structures,
)
from ..._data.study.tissues import Tissues, tissues_of
from ..._log import logger


def structures(
    data: Any,
    *,
    of: str | Sequence[str],
    width: float | None = None,
    smoothing: float | None = None,
    min_share: float | None = None,
    min_cells: float | None = None,
    grow: float = 0,
    n_background: int = 0,
    cell_type_key: str = keys.CELL_TYPE,
    cells_key: str = keys.CELLS,
    section_key: str | bool | None = None,
    key: str | None = None,
    section: Any = None,
    key_added: str = keys.STRUCTURES,
    rng: Seed = 0,
    copy: bool = False,
) -> Any:
    """Outline the structures that some types form, and measure each cell's signed distance to their borders.

    A structure may have any shape: a nest, an islet, a duct or a glomerulus. It is a region where the types' smoothed
    share of the cells reaches `min_share`, and where they are more than chance would gather. So a section whose cells
    of these types are stray or scattered has none. A hole with fewer than 30 cells, such as a lumen, is filled.

    Lengths are in the units of ``obsm["spatial"]``. Their defaults follow the *spacing* of the cells, which is about
    10 µm in most tissues. All the sections of a call share one spacing and one `min_share`.

    Parameters
    ----------
    data
        An AnnData of typed cells from one image or many, a SpatialData, or a dict or list of either. TopACT's spots
        are used if there are no cells yet, or if :func:`cells` kept only some types.
    of
        The type, or types, that the structures are made of. Or the name of a shapes element with your own outlines.
    width
        That of the margin outside a border, for :func:`~topocell.get.structures`; by default five spacings.
    smoothing
        The σ of the Gaussian; by default one spacing, or 0.6 for spots. A larger one joins near structures.
    min_share
        By default halfway between the share deep in the structures and that outside, and at most 0.5.
    min_cells
        The fewest cells of the types in a structure; by default 4, or spots that cover 3.
    grow
        Widen the stored shapes and ``obs["structures"]`` by this much, so that counts and landscapes of a structure
        take in its surroundings. Distances are still to the border itself.
    n_background
        Add up to so many squares of about a structure's size to the shapes, beyond every structure's margin.
    cell_type_key, cells_key
        The column of types and, in a SpatialData, the table of cells.
    section_key
        The column of images; by default those named like `image`, `section` or `patient`. They are never pooled.
    key, section
        As in :func:`cells`. By default every TopACT result of the object.
    key_added
        Replaces ``structures`` in the names below.
    rng
        Chooses the background.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. The table of cells gets

    ``obs["structures_distance"]``
        The distance to the nearest border: negative inside, and NaN in a section without a structure.
    ``obs["structures"]``, ``obs["structures_nearest"]``
        The name of the structure that the cell lies in, if any, and of the nearest.
    ``uns["structures"]``
        The `params`, the `rule` that they gave, and the `outlines` as WKT.

    A SpatialData with one section to a table keeps the last two in ``tables["structures_table"].uns["patches"]``.
    It also gets ``shapes["structures"]``, if there are any, which serve as `regions` wherever patches do.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement("ring", n_samples=1)
    >>> tc.tl.structures(adata, of="tumour")
    >>> adata.obs["structures"].nunique()
    4
    """
    from geopandas import GeoDataFrame

    of, seed = names_of(of), seed_of(rng)
    if not of:
        raise ValueError("of must name at least one cell type.")
    if not isinstance(key_added, str) or key_added != keys.valid(key_added):
        raise ValueError(f"key_added must hold only letters, digits, '_', '.' and '-', got {key_added!r}.")
    if grow != 0:
        check_positive("grow", grow)
    check_integer("n_background", n_background, 0)
    if copy and isinstance(data, Mapping):
        data = {name: copy_of(each) for name, each in data.items()}
    elif copy:
        data = list(map(copy_of, data)) if isinstance(data, list | tuple) else copy_of(data)
    source = data if section is None else Section(data, key or topact.DEFAULT, section)
    where: dict[str, Any] = {"cell_type_key": cell_type_key, "cells_key": cells_key, "section_key": section_key}
    tissues = tissues_of(source, key=key, **where)[0]
    tables: dict[Any, Tissues] = {}
    for name, tissue in tissues.items():
        tables.setdefault(name if tissue.table is None else id(tissue.table), {})[name] = tissue
        check_free_for_structures(tissue, key_added)
        if tissue.slide is not None and (element := shapes_name(tissue, key_added)):
            check_free_for_patches(tissue.slide, element, keys.STRUCTURES)
        elif n_background:
            raise ValueError("Background squares are shapes, which need a SpatialData for each section.")

    options = {"width": width, "smoothing": smoothing, "min_share": min_share, "min_cells": min_cells}
    rule, found = find_structures(tissues, of, "of", **options)
    areas = shapely.area(np.concatenate(list(found.values())))
    side = np.sqrt(np.median(areas)) + 2 * grow if len(areas) else 2 * rule.width
    shapes = {}
    for name, tissue in tissues.items():
        if shapes_name(tissue, key_added):
            polygons, squares = found[name], np.empty(0, object)
            if n_background:
                free = background_squares(polygons, tissue.sites(rule.spacing), side, max(grow, rule.width), rule)
                squares = free[np.sort(np.random.default_rng(seed).permutation(len(free))[:n_background])]
            kinds = pd.Categorical.from_codes(np.repeat([0, 1], [len(polygons), len(squares)]), keys.KINDS)
            geometry = np.r_[shapely.buffer(polygons, grow) if grow else polygons, squares]
            shapes[name] = GeoDataFrame({keys.KIND: kinds}, geometry=geometry)
    columns = [cell_columns(own, key_added, rule, found, grow) for own in tables.values()]

    params = {"of": of, **options, "grow": grow, "n_background": n_background, **where}
    for own, obs in zip(tables.values(), columns, strict=True):
        store_structures(own, key_added, params | {"key_added": key_added, "rng": seed}, rule, found, shapes, obs)
    _report(" or ".join(of), found, rule)
    return data if copy else None


def _report(of: str, found: Mapping[str, Any], rule: Any) -> None:
    empty, total = [name for name, own in found.items() if not len(own)], sum(map(len, found.values()))
    settings = f"smoothing={rule.smoothing:g} and min_share={rule.min_share:g}"
    if not total:
        logger.warning(f"Found no structure of {of} with {settings}. For looser ones, pass a larger smoothing=.")
    else:
        lacking = f" {len(empty):,} of the {len(found):,} sections have none: {examples(empty)}." * bool(empty)
        logger.info(f"Found {total:,} structures of {of} with {settings}.{lacking}")
