"""The typed cells of each section of a cohort, whatever holds them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import length_factor, moved
from ..._cells.raster import coarse_squares
from ..._cells.structures import (
    FOR_CELLS,
    FOR_SPOTS,
    WIDTH,
    Cover,
    Rule,
    cell_spacing,
    halfway_share,
    tissue_sites,
)
from ..._checks import check_key, check_positive, examples
from ..columns import label_text, names_of, storable
from ..frames import between, placed, positions
from ..records import record_in, table_name, tables_of
from ..samples import nested_columns
from ..sections import dividing_columns, is_mosaic, overlap
from ..spots import keys as topact
from ..units import microns_of_table
from . import keys
from .cohort import Design, naming, sections_of, with_design
from .section import Section, types_in

_SMALLEST_IMAGE = 20  # cells


@dataclass
class Tissue:
    """One section. Its spots stand for the tissue where there is no table of cells, or one of a few types only."""

    data: Any
    table_key: str | None
    rows: NDArray[np.intp]
    xy: NDArray[np.float64]
    types: pd.Categorical
    microns: float | None
    slide: Section | None = None
    by_spots: bool = False

    @property
    def table(self) -> AnnData | None:
        """The table of cells, which may hold other sections too."""
        return tables_of(self.data).get(self.table_key)

    @cached_property
    def _spots(self) -> Any:
        return self.slide.whole_result if self.slide and self.by_spots else None

    @property
    def known_types(self) -> list[str]:
        """The types that structures can be made of."""
        return self._spots.labels if self.by_spots else list(self.types.categories)

    def codes(self, types: Sequence[str]) -> NDArray[np.intp]:
        """Return each cell's number among some types, or -1."""
        return np.append(pd.Index(types).get_indexer(self.types.categories), -1)[self.types.codes]

    def lists(self, types: Sequence[str]) -> list[bool]:
        """Tell of which types the section would show any cells. TopACT's cells are of the types that were called."""
        called = bool(record_in(self.table, keys.CELLS, keys.CELLS))
        return [not called or name in self.types.categories for name in types]

    @cached_property
    def spots_spacing(self) -> float:
        """The width of a cell, as the spots show it."""
        from ..._cells.size import cell_widths

        spots, spot = self._spots, length_factor(self._spots.pixel_to_units)
        ambient = spots.measured("ambient") if "ambient" in spots.record.get(topact.SLIDE, ()) else 0
        return spot * float(cell_widths(spots, self.microns and self.microns * spot, ambient, 1)[0][0])

    def cover(self, of: Sequence[str], spacing: float) -> Cover:
        """Return where the tissue is, and where these types are."""
        if not self.by_spots:
            return Cover(self.xy, self.types.isin(of).astype(float), np.ones(len(self.xy)))
        spots = self._spots
        width = spacing / length_factor(spots.pixel_to_units)
        step = max(1, int(width / 3))
        squares = coarse_squares(spots, spots.numbers_of([name for name in of if name in spots.labels]), step, 1)
        xy = moved(spots.pixel_to_units, step * (squares.bins + 0.5))
        return Cover(xy, *((step / width) ** 2 * share for share in squares[1:]))

    def sites(self, spacing: float) -> NDArray[np.float64]:
        """Return a lattice over the tissue."""
        return tissue_sites(self.cover([], spacing).xy, spacing)


Tissues = dict[str, Tissue]


def tissues_of(
    data: Any,
    design: Design = None,
    *,
    cell_type_key: str,
    cells_key: str,
    section_key: str | bool | None = None,
    key: str | None = None,
    also: Sequence[Any] = (),
) -> tuple[Tissues, pd.DataFrame]:
    """Return the sections by name, and a row for each with all that is constant in it.

    The rows of a table that differ in one of the columns `also` are different sections too.
    """
    if isinstance(data, Mapping | list | tuple):
        members = {str(name): each for name, each in (data.items() if isinstance(data, Mapping) else enumerate(data))}
    else:
        members = {"": data}
    if cell_type_key in also:
        raise ValueError(f"{cell_type_key!r} is the column of types. Groups and samples must be columns of patients.")
    if not members:
        raise ValueError("The cohort has no sections.")
    tissues: Tissues = {}
    facts, owners = [], []
    for member, each in members.items():
        if not isinstance(each, AnnData | Section) and not hasattr(each, "tables"):
            raise TypeError(
                f"data must be an AnnData, a SpatialData, or a dict or list of them; got {type(each).__name__}."
            )
        if isinstance(each, AnnData | Section):
            slides = {"": each if isinstance(each, Section) else None}
        else:
            slides = dict(sections_of(each, None, key)[0])
        for label, slide in slides.items():
            start = [member] * bool(member) + [label] * (len(slides) > 1)
            with naming("_".join(start)):
                parts, own = _split(each, slide, cell_type_key, cells_key, section_key, also)
            if slide is not None:
                own = own.assign(**{c: v for c, v in slide.sdata.attrs.items() if c in (keys.SAMPLE, keys.CONDITION)})
            names = ["_".join(start + [name] * bool(name)) or "all" for name in own.index]
            tissues |= dict(zip(names, parts, strict=True))
            facts.append(own.set_axis(names))
            owners += [member or label] * len(names)
    table = pd.concat(facts) if len(facts) > 1 else facts[0]
    if len(tissues) < len(table):
        raise ValueError(f"Several sections would be named {examples(table.index[table.index.duplicated()])}.")
    if len(units := {f"{each.microns:.3g} µm" for each in tissues.values() if each.microns}) > 1:
        raise ValueError(f"The sections' units differ ({examples(sorted(units))}). Bring them to one first.")
    return tissues, with_design(table, design, owners)


def _split(
    data: Any, slide: Section | None, cell_type_key: str, cells_key: str, section_key: Any, also: Sequence[Any]
) -> tuple[list[Tissue], pd.DataFrame]:
    """Return the sections of one table of cells."""
    data, name, by_spots = data if slide is None else slide.sdata, None, False
    if slide is not None:
        name = _table_of_cells(slide, cells_key, cell_type_key)
        called = record_in(data.tables.get(name), keys.CELLS, keys.CELLS)
        some = len(called.get(topact.CELL_TYPES, ())) < len(called.get("labels", ()))
        by_spots = slide.labelled and (name is None or some)
        if name is None:
            microns = slide.result.grid.get(topact.MICRONS_PER_UNIT)
            nothing = np.zeros(0, np.intp), np.zeros((0, 2)), pd.Categorical([])
            return [Tissue(data, None, *nothing, microns, slide, True)], pd.DataFrame(index=[""])
    table, where = tables_of(data)[name], table_name(name)
    if not table.n_obs and not by_spots:
        raise ValueError(f"{where} has no cells.")
    xy, types, obs = positions(table, where), types_in(data, name, cell_type_key), table.obs
    if topact.UNASSIGNED in types.categories:
        types = types.remove_categories(topact.UNASSIGNED)
    if is_mosaic(data, table):
        xy = placed(data, table, xy)[0]
    elif slide and by_spots and slide.result.moved and (frames := placed(data, table, xy)[1]):
        xy = moved(between(frames, slide.result.frames, where), xy)
    columns = dividing_columns(data, table, section_key, where)
    columns += [column for column in also if isinstance(column, str) and column in obs and column not in columns]
    number = np.zeros(len(obs), np.intp)
    for column in columns:
        if obs[column].isna().any() and column not in also:
            raise ValueError(f"Some rows of {where} have no {column!r}. Fill it in, or drop them.")
        codes = pd.factorize(storable(obs[column].array), sort=True)[0] + 1
        number = np.unique(number * (codes.max(initial=0) + 1) + codes, return_inverse=True)[1]
    order = np.argsort(number, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(number[order])) + 1)
    microns = microns_of_table(data, name)
    parts = [Tissue(data, name, rows, xy[rows], types[rows], microns, slide, by_spots) for rows in groups]
    if not table.n_obs:
        return parts, pd.DataFrame(index=[""])
    if section_key is None:
        _check_apart(table, number, columns, cell_type_key, where)
    facts = _constant_columns(obs.drop(columns=cell_type_key), number, np.array([rows[0] for rows in groups]))
    if record_in(table, keys.CELLS, keys.CELLS):  # whose own columns say nothing of a section
        facts = facts.drop(columns=[keys.CANDIDATE, keys.ORIGIN, "region"], errors="ignore")
    return parts, facts.set_axis(_names(facts, columns))


def _table_of_cells(slide: Section, cells_key: str, cell_type_key: str) -> str | None:
    """Return the name of a section's cells: those called, or the only table with types. Spots need none."""
    try:
        return slide.cells(cells_key, cell_type_key).name
    except KeyError:
        tables = slide.sdata.tables
        if cells_key != keys.CELLS or slide.name(cells_key) in tables:
            raise
        typed = [name for name, table in tables.items() if cell_type_key in table.obs and "spatial" in table.obsm]
        if slide.labelled and cell_type_key == keys.CELL_TYPE:
            return None
        if len(typed) == 1:
            return typed[0]
        raise KeyError(
            f"Of the tables ({examples(tables) or 'none'}), {len(typed)} have obs[{cell_type_key!r}] and "
            "obsm['spatial']. Name the cells with cells_key= and their types with cell_type_key=."
        ) from None


def _check_apart(table: AnnData, number: NDArray, columns: list[str], cell_type_key: str, where: str) -> None:
    """Refuse images under a name that says nothing: a column that divides the sections, and whose parts overlap."""
    obs = table.obs.drop(columns=[cell_type_key, *columns])
    if number.max():
        suspects, otherwise = nested_columns(obs.assign(_section=number), "_section"), repr(columns[0])
    else:
        suspects, otherwise = [name for name in obs if _in_blocks(obs[name], table.obs[cell_type_key])], "False"
    for column in sorted(suspects, key=lambda name: -obs[name].nunique()):
        if overlap(table, column, columns):
            raise ValueError(
                f"The values of {where}.obs[{column!r}] lie over each other, as images do. Pass section_key= with the "
                f"column of images: {column!r} or, if that is something else, {otherwise}."
            )


def _in_blocks(column: pd.Series, types: pd.Series) -> bool:
    """Tell whether the rows come in a block for each value, and the blocks share their types, as joined images do."""
    if pd.Series(storable(column.array[:_SMALLEST_IMAGE])).nunique() > 1:
        return False
    codes, values = pd.factorize(storable(column.array))
    if not 1 < len(values) == 1 + np.count_nonzero(np.diff(codes)):
        return False
    return bool(((pd.crosstab(codes, types.to_numpy()) > 0).sum() > 1).sum() > 1)


def _constant_columns(obs: pd.DataFrame, number: NDArray, first: NDArray) -> pd.DataFrame:
    found, some = {}, np.flatnonzero(number == 0)[:64]
    for name, column in obs.items():
        # Most columns vary within a few rows, and need not be read in full.
        if len(pd.unique(storable(column.array.take(some)))) == 1:
            codes = pd.factorize(storable(column.array))[0]
            if (codes == codes[first][number]).all():
                found[name] = column.array.take(first)
    return pd.DataFrame(found, index=range(len(first)))


def _names(facts: pd.DataFrame, columns: list[str]) -> list[str]:
    """Name the sections by as few of the columns as tell them apart."""
    names = [""] * len(facts)
    for column in columns:
        if len(set(names)) < len(names):
            names = [
                f"{name}_{label_text(value)}".lstrip("_") for name, value in zip(names, facts[column], strict=True)
            ]
    return names


def types_of(tissues: Tissues, wanted: Any) -> list[str]:
    """Return the types that are wanted, by default all that have a cell."""
    if lacking := [name for name, each in tissues.items() if each.table is None]:
        raise ValueError(f"The sections {examples(lacking)} have spots but no cells. Run tl.cells first.")
    present = [each.types.remove_unused_categories().categories for each in tissues.values()]
    known = list(dict.fromkeys(name for each in tissues.values() for name in each.types.categories))
    for name in [] if wanted is None else names_of(wanted):
        check_key("cell_types", name, known, "the cell types")
    types = sorted(set().union(*present), key=known.index) if wanted is None else names_of(wanted)
    if not any(map(len, present)):
        raise ValueError("There are no typed cells.")
    return types


def rule_for(
    tissues: Tissues,
    of: Sequence[str],
    name: str,
    *,
    width: float | None = None,
    smoothing: float | None = None,
    min_share: float | None = None,
    min_cells: float | None = None,
) -> tuple[Rule, dict[str, Cover]]:
    """Return one rule for the structures of all the sections, and what each has of the types, the argument `name`."""
    for option, value in {
        "width": width,
        "smoothing": smoothing,
        "min_share": min_share,
        "min_cells": min_cells,
    }.items():
        if value is not None:
            check_positive(option, value)
    if min_share is not None and min_share >= 1:
        raise ValueError(f"min_share is a share of the cells, below 1; got {min_share!r}.")
    known = list(dict.fromkeys(label for each in tissues.values() for label in each.known_types))
    for label in of:
        check_key(name, label, known, "the cell types")
    spacings = [each.spots_spacing if each.by_spots else cell_spacing(each.xy) for each in tissues.values()]
    if not (spacings := [spacing for spacing in spacings if spacing > 0]):
        raise ValueError("No section has enough cells, at different places in obsm['spatial'], to measure.")
    spacing = float(f"{np.median(spacings):.3g}")
    factor, fewest = FOR_SPOTS if all(each.by_spots for each in tissues.values()) else FOR_CELLS
    smoothing = float(f"{factor * spacing:.3g}") if smoothing is None else smoothing
    if not spacing / 4 <= smoothing <= 1000 * spacing:
        raise ValueError(f"smoothing={smoothing:g} does not suit cells {spacing:g} apart. It is in the same units.")
    covers = {section: each.cover(of, spacing) for section, each in tissues.items()} if of else {}
    min_share = halfway_share(list(covers.values()), spacing, smoothing) if min_share is None else min_share
    width = WIDTH * spacing if width is None else width
    return Rule(*map(float, (spacing, width, smoothing, min_share, min_cells or fewest))), covers
