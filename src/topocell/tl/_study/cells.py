"""`tl.cells`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._affine import length_factor
from ..._cells.calling import FEWEST_MOLECULES, SMOOTHING, call_cells
from ..._cells.sizes import SMALLEST_CELL
from ..._checks import check_integer, check_positive, examples
from ..._data.records import PARAMS
from ..._data.spots import keys as topact
from ..._data.spots.result import Result
from ..._data.study import keys
from ..._data.study.cells import check_free_for_cells, store_cells
from ..._data.study.section import Section
from ..._log import logger
from ..._parallel import thread_count

if TYPE_CHECKING:
    from spatialdata import SpatialData


def cells(
    sdata: "SpatialData",
    *,
    cell_types: str | Sequence[str] | None = None,
    cell_area: float | Mapping[str, float] | None = None,
    min_area: float | None = None,
    min_counts: float | None = None,
    smooth: int | None = None,
    key: str = topact.DEFAULT,
    section: Any = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "SpatialData | None":
    r"""Call cells from the spots' labels, with their outlines and summed counts.

    A connected region of one type is one cell if it has no neck and is no larger than that type's lone cells get.
    Any other region of area :math:`A` is split into :math:`\operatorname{round}(A / a)` compact cells, and at least one
    for each lobe, where :math:`a` is the type's usual area. Within a sheet of one type the labels show no borders, so
    cells there have the right size but not their true outlines.

    Parameters
    ----------
    sdata
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store, which is read a tile at a time.
    cell_types
        The types to call; all by default. A type's cells do not depend on which others are called.
    cell_area
        The usual area of a cell in the element's units squared: one number, or a dict for some types. By default it
        is learnt for each type from the cells that lie alone.
    min_area
        Smaller regions are left out. By default those that the slide's depth cannot resolve are, and small ones with a
        low confidence.
    min_counts
        Cells with fewer molecules are left out. By default half of what the smallest resolvable cell should hold.
    smooth
        First give each spot the commonest type within this many spots. By default only unrefined labels are smoothed.
    key, section
        The `key_added` of the run, and the section of a table of bins that holds several.
    key_added
        The name of the table. By default ``"cells"``, preceded by any `key` or `section`, as in ``"left_cells"``.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. Adds ``shapes["cells_outlines"]``, and ``tables["cells"]``, which annotates it and has

    ``X``
        The sparse counts of each cell's spots, summed.
    ``obs["cell_type"]``, ``obs["area"]``, ``obs["confidence"]``, ``obs["n_counts"]``
        The type, the area in the element's units squared, the mean score of the spots, and the number of molecules.
    ``obsm["spatial"]``
        The centroids, in the element's units.
    ``uns["cells"]``, ``uns["cell_type_colors"]``
        The `params`, and the called `cell_types` with the `cell_area` of each.

    Without any cell the table is empty and there are no outlines.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=200)
    >>> tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    >>> tc.tl.cells(sdata)
    >>> sdata.tables["cells"].obs["cell_type"].mode()[0]
    'PT'
    """
    slide = Section(sdata, key, section)
    result, scale = slide.result, slide.scale
    name = slide.name(keys.CELLS) if key_added is None else key_added
    check_free_for_cells(slide, name)
    chosen = sorted(set(result.numbers_of(cell_types)))
    spot_area, params = length_factor(result.pixel_to_units) ** 2, result.record[PARAMS]
    given = _given_areas(result, cell_area, spot_area)
    for option, value in (("min_area", min_area), ("min_counts", min_counts)):
        if value not in (None, 0):
            check_positive(option, value)
    if smooth is None:
        smooth = 0 if params["refine"] else max(1, round(SMOOTHING * scale))
    check_integer("smooth", smooth, 0)
    result.check_whole(labelled_only=not smooth)
    if min_counts is None:
        if len(result.genes) < (n_genes := result.record[topact.GENES]["n_slide"]):
            raise ValueError(
                f"The spots have a subset of their genes ({len(result.genes):,} of {n_genes:,}), so the default "
                "min_counts would drop real cells. Pass min_counts=, or call cells before removing genes."
            )
        min_counts = float(FEWEST_MOLECULES * SMALLEST_CELL * scale**2 * result.measured("molecules_per_spot"))

    found = call_cells(
        result,
        chosen,
        given,
        n_genes=len(result.genes),
        scale=scale,
        threshold=params["threshold"],
        smooth=int(smooth),
        min_area=None if min_area is None else round(min_area / spot_area, 9),
        min_counts=min_counts,
        n_jobs=thread_count(n_jobs),
    )
    if n_cells := len(found.types):
        logger.info(f"Called {n_cells:,} cells, with a median area of {np.median(found.areas) * spot_area:.4g}.")
    labels = np.array(result.labels, object)
    if len(absent := labels[np.setdiff1d(chosen, found.types).astype(int)]):
        (logger.info if n_cells else logger.warning)(f"Found no cell of {examples(absent, 10)}.")
    record = slide.record(
        keys.CELLS,
        {"min_area": min_area, "min_counts": min_counts, "smooth": int(smooth)},
        cell_types=labels[chosen],
        absent=absent,
        cell_area=found.usual_areas[chosen] * spot_area,
    )
    return store_cells(slide, name, found, record, copy=copy)


def _given_areas(result: Result, cell_area: Any, spot_area: float) -> NDArray[np.float64]:
    """Return the area in spots that the caller set for each type, or NaN."""
    areas = np.full(len(result.labels), np.nan)
    if cell_area is not None:
        for cell_type, area in cell_area.items() if isinstance(cell_area, Mapping) else [(None, cell_area)]:
            check_positive("cell_area", area)
            if area < 2 * spot_area:
                raise ValueError(
                    f"cell_area={area:g} is less than two spots, which have {spot_area:g} square units each."
                )
            areas[result.numbers_of(cell_type, "cell_area")] = area / spot_area
    return areas
