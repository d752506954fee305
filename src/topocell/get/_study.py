"""Cells, structures, patches and cohorts as tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

from .._cells.borders import Borders, Places
from .._cells.segments import holding
from .._data.columns import plain_columns
from .._data.objects import REGION
from .._data.records import PARAMS
from .._data.spots import keys as topact
from .._data.study import keys
from .._data.study.cohort import Cohort, Design, naming, sections_of, with_facts
from .._data.study.given import Column, columns_of
from .._data.study.molecules import at_spots, molecules_of, spot_counts
from .._data.study.patches import measured
from .._data.study.section import Section
from .._data.study.structures import described_structures
from .._data.transcripts.keys import X, Y
from .._log import logger
from .._spots.grid import Box

if TYPE_CHECKING:
    from spatialdata import SpatialData


def molecules(
    sdata: "SpatialData",
    region: Sequence[float] | None = None,
    *,
    cells_key: str = keys.CELLS,
    key: str = topact.DEFAULT,
    section: Any = None,
) -> pd.DataFrame:
    """Return each molecule's type and cell.

    Parameters
    ----------
    sdata
        An object on which :func:`topocell.tl.cells` has run.
    region
        ``(x_min, y_min, x_max, y_max)`` in the element's units. By default the whole slide, which must fit in memory.
    cells_key, key, section
        As in :func:`topocell.tl.patch_counts`.

    Returns
    -------
    The `x`, `y`, `gene` and `count` of the molecules that were labelled, with the index of their element; or of the
    spots' counts, where the input was bins. And

    ``label``
        The type of the spot that the molecule lies on.
    ``cell``, ``cell_type``
        The name of its cell in the table and that cell's type, or nothing.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.cells(sdata)
    >>> tc.get.molecules(sdata).columns.tolist()
    ['x', 'y', 'gene', 'count', 'label', 'cell', 'cell_type']
    """
    slide = Section(sdata, key, section)
    cells, result = slide.cells(cells_key, keys.CELL_TYPE), slide.result
    obs, polygons, box = cells.table.obs, slide.outlines(cells), result.box_of(region, "region")
    segmentation = cells.table.uns.get(keys.CELLS, {}).get(PARAMS, {}).get("segmentation")
    named = segmentation is not None and segmentation not in sdata and segmentation in columns_of(result)
    column = Column.of(result, segmentation) if named else None
    # A column says itself which molecules are its cells', whose hulls may overlap.
    outlined = np.flatnonzero(obs[keys.ORIGIN] != keys.SEGMENTATION) if column else np.arange(len(obs))
    tree, labels = shapely.STRtree(polygons[outlined]), [topact.UNASSIGNED, *result.labels]
    types = cells.types.add_categories(topact.UNASSIGNED).fillna(topact.UNASSIGNED)

    def described(frame: pd.DataFrame) -> pd.DataFrame:
        xy = frame[[X, Y]].to_numpy()
        # Called cells are made of whole spots.
        rows = np.append(outlined, -1)[holding(tree, xy if segmentation else result.centres(*result.pixels(xy)))]
        if column and len(frame):
            own = column.numbers(frame, pd.Index(obs[keys.CELL_ID].astype(str)))
            rows, frame = np.where(own < 0, rows, own), frame.drop(columns=column.names)
        label = pd.Categorical.from_codes(at_spots(result, "label", xy), labels)
        cell = pd.Categorical.from_codes(rows, obs.index)
        return frame.assign(label=label, cell=cell, cell_type=types.take(rows, allow_fill=True))

    parts = [described(frame) for frame in molecules_of(result, column.names if column else [], box) if len(frame)]
    return pd.concat(parts or [described(spot_counts(result, Box(0, 1, 0, 1))[:0])])


def cohort_table(
    cohort: Cohort, design: Design = None, *, regions: str = keys.PATCHES, key: str | None = None
) -> pd.DataFrame:
    """Gather the patches of one section or many into one table.

    Parameters
    ----------
    cohort
        A dict or list of SpatialData objects, one a section. Or one SpatialData, whose sections are its TopACT results
        (each `key_added`, each section of a table of bins, and each concatenated object).
    design
        A table with a row for each section, named by its index or a column `section`, and columns such as `sample` and
        `condition`; or a dict of such rows. By default those two come from each object's ``attrs``.
    regions
        The name of the shapes that :func:`~topocell.tl.patch_counts` or :func:`~topocell.tl.ring_profile` measured.
    key
        The `key_added` of the TopACT runs.

    Returns
    -------
    One row a patch, with its `section`, the columns of `design`, its name in `patch` and the ``obs`` columns of its
    table, such as `kind` and `ring_ratio`. Each type has its count, as in ``"IMMUNE"``, with ``"IMMUNE_density"`` and
    ``"IMMUNE_fraction"``. A type that was not called in a section is NaN there. `slide_depth` is the section's
    molecules in a µm² of tissue, or in a square unit where the scale is not known.

    Examples
    --------
    >>> import topocell as tc
    >>> cohort = tc.datasets.synthetic_cohort(["ring", "control"], n_samples=1, size=420)
    >>> for sdata in cohort.values():
    ...     tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    ...     tc.tl.cells(sdata)
    ...     tc.tl.patches(sdata, around="PODS", size=150)
    ...     tc.tl.patch_counts(sdata)
    >>> tc.get.cohort_table(cohort).columns[:3].tolist()
    ['section', 'sample', 'condition']
    """
    sections, facts = sections_of(cohort, design, key)
    parts = []
    for name, slide in sections.items():
        with naming(name):
            table = measured(slide, regions)
        if not table.n_obs:
            logger.info(f"The section {name!r} has no structures, and so no rows.")
            facts = facts.drop(name)
            continue
        # The shapes' own columns are read afresh, as users annotate them.
        obs = pd.DataFrame(table.obs).drop(columns=[REGION, keys.PATCH_ID])
        shapes = slide.sdata.shapes[slide.regions_name(regions)]
        own = plain_columns(shapes).columns.difference([keys.X, keys.Y, keys.AREA], sort=False)
        columns = {keys.PATCH: table.obs[keys.PATCH_ID].array} | {c: obs[c].array for c in obs}
        columns |= {c: shapes[c].array for c in own}
        for layer in (None, keys.DENSITY, keys.FRACTION):
            if table.n_vars and (layer is None or layer in table.layers):
                for cell_type, values in table.to_df(layer).items():
                    column = f"{cell_type}_{layer}" if layer else cell_type
                    columns[f"{column}_count" if column in columns else column] = values.to_numpy()
        parts.append(pd.DataFrame(columns | ({keys.DEPTH: slide.depth} if slide.depth else {})))
    if not parts:
        raise ValueError("No section has a structure.")
    return with_facts(parts, facts)


def structures(
    data: Any,
    design: Design = None,
    *,
    cell_types: str | Sequence[str] | None = None,
    structures_key: str = keys.STRUCTURES,
    key: str | None = None,
) -> pd.DataFrame:
    """Return how each type lies in and around each structure, and whether it closes a ring.

    A cell belongs to the structure whose border is nearest. It *lines* that border, at the nearest point, if it is in
    the margin or within a spacing inside. Border that faces no tissue, as at the edge of an image, is left out.

    Parameters
    ----------
    data
        An object, or a dict or list of them, on which :func:`topocell.tl.structures` has run.
    design, key
        As in :func:`cohort_table`.
    cell_types
        By default all.
    structures_key
        The `key_added` of the structures.

    Returns
    -------
    A row for each structure and type, after its `section` and all the columns that are constant in that, with

    ``structure``, ``cell_type``, ``area``, ``border``
        The structure's name, its area, and the length of its border that faces tissue.
    ``n_inside``, ``n_margin``, ``density_inside``, ``density_margin``
        The type's cells, and their number in a square unit of tissue.
    ``enclosure``
        The share of the border that lining cells cover. Each covers the margin's width, or a twelfth of the border if
        that is less.
    ``widest_gap``
        The longest stretch of the outer border that no cell lines.
    ``ring``
        Whether that gap is at most twice the margin's width and a sixth of the border, at least 80% of which faces
        tissue, and the margin holds more of the type than the tissue beyond explains (p ≤ 0.01).

    The last three are blank for the types that the structures are made of. All grow with a type's abundance, whereas
    :func:`topocell.tl.compare_arrangement` tests measures that do not.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement(["ring", "clumps"], n_samples=1, n_immune=250)
    >>> tc.tl.structures(adata, of="tumour")
    >>> tc.get.structures(adata, cell_types="immune").groupby("condition", observed=True)["enclosure"].mean().idxmax()
    'ring'
    """

    def describe(borders: Borders, cells: Places) -> dict[str, Any]:
        counts, sites = (borders.tally(each, borders.zones(each), 3).T for each in (cells, borders.tissue))
        densities = counts / np.where(sites > 0, sites * borders.rule.spacing**2, np.nan)
        gaps, border = borders.widest_gaps(cells), borders.seen_lengths
        columns = {"area": shapely.area(borders.polygons), "border": border, "n_inside": counts[0]}
        columns |= {"n_margin": counts[1], "density_inside": densities[0], "density_margin": densities[1]}
        columns["enclosure"] = borders.covered(cells) / np.where(border > 0, border, np.nan)
        return columns | {"widest_gap": gaps, "ring": borders.rings(cells, gaps)}

    return described_structures(data, design, cell_types, structures_key, key, describe)


def infiltration(
    data: Any,
    design: Design = None,
    *,
    cell_types: str | Sequence[str] | None = None,
    bins: Sequence[float] | None = None,
    structures_key: str = keys.STRUCTURES,
    key: str | None = None,
) -> pd.DataFrame:
    """Return each type's density across the border of each structure.

    Parameters
    ----------
    data, design, cell_types, structures_key, key
        As in :func:`structures`.
    bins
        The ascending edges of the bands, as signed distances. By default fifteen bands, from one margin's width
        inside to two outside.

    Returns
    -------
    A row for each `structure`, `cell_type` and band, after its `section` and the columns that are constant in that. It
    has the band's middle `distance`, negative inside, its `area` of tissue, its `n_cells` and their `density`. What
    lies nearest to a border that faces no tissue is left out, since its depth is not known.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement("ring", n_samples=1)
    >>> tc.tl.structures(adata, of="tumour")
    >>> profile = tc.get.infiltration(adata, cell_types="immune", bins=[-40, 0, 40, 80])
    >>> float(profile.groupby("distance")["density"].mean().idxmax())
    20.0
    """
    if bins is not None and (np.ndim(bins) != 1 or len(bins) < 2 or not (np.diff(bins) > 0).all()):
        raise ValueError(f"bins must be two or more ascending distances, got {bins!r}.")

    def describe(borders: Borders, cells: Places) -> dict[str, Any]:
        edges = borders.rule.width * np.arange(-5, 11) / 5 if bins is None else np.asarray(bins, float)
        counts, sites = (borders.profile(each, edges).ravel() for each in (cells, borders.tissue))
        area, middles = sites * borders.rule.spacing**2, np.tile((edges[:-1] + edges[1:]) / 2, len(borders.polygons))
        return {"distance": middles, "area": area, "n_cells": counts, "density": counts / np.where(area, area, np.nan)}

    return described_structures(data, design, cell_types, structures_key, key, describe)
