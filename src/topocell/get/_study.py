"""Cells, patches and cohorts as tables."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import shapely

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
from .._data.transcripts.keys import X, Y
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
    return with_facts(parts, facts)
