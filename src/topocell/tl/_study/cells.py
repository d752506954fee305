"""`tl.cells`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ..._affine import length_factor
from ..._cells.calling import call_cells
from ..._cells.segments import missed, sum_segments
from ..._cells.size import cell_widths
from ..._cells.verdict import judge
from ..._checks import check_integer, check_positive, examples
from ..._data.records import Seed, seed_of
from ..._data.spots import keys as topact
from ..._data.spots.result import Result
from ..._data.study import keys
from ..._data.study.cells import cells_table, check_free_for_cells, label_profiles, store_cells
from ..._data.study.given import read_given
from ..._data.study.section import Section
from ..._log import logger
from ..._parallel import thread_count

if TYPE_CHECKING:
    from spatialdata import SpatialData

_FEWEST_MOLECULES = 3


def cells(
    sdata: "SpatialData",
    *,
    nuclei: str | None = None,
    segmentation: str | None = None,
    fdr: float = 0.05,
    cell_types: str | Sequence[str] | None = None,
    cell_area: float | Mapping[str, float] | None = None,
    min_area: float | None = None,
    min_counts: float | None = None,
    smooth: int | None = None,
    key: str = topact.DEFAULT,
    section: Any = None,
    key_added: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "SpatialData | None":
    r"""Call cells, each with its outline, its counts and the evidence for its type.

    Cells are placed by k-means on the molecules' positions and labels, at a size that is measured from the tissue's
    pattern. A cell's candidate type is the likeliest of the labels that it lies on. Its evidence is
    :math:`\sum \log p_t(g) / p_{\neg t}(g)` over its molecules. Decoys with shuffled genes give its q-value.

    Parameters
    ----------
    sdata
        An object labelled by :func:`~topocell.tl.topact`, or a reopened store, which is read a tile at a time.
    nuclei
        Grow a cell from each nucleus, and add the cells without one whose type passes `fdr`. The name of a shapes,
        labels or points element, or of a column of the molecules: ids of nuclei, ``"overlaps_nucleus"`` or
        ``"CellComp"``.
    segmentation
        Type these cells, and add those that they miss and whose type passes `fdr`. The name of a shapes or labels
        element, or of the molecules' column of cell ids.
    fdr
        The share of false cells to accept among those of each type. The others stay, as ``"unassigned"``.
    cell_types
        Keep only the cells of these types. They do not depend on which others are kept.
    cell_area
        The room that a cell takes up, in the element's units squared: one number, or a dict for some types. By default
        it is measured, and kept from 81 to 225 µm² where the scale is known.
    min_area, min_counts
        Cells that were not given are left out if they are smaller, or have fewer molecules: by default 3.
    smooth
        Has no effect.
    key, section
        The `key_added` of the run, and the section of a table of bins that holds several.
    key_added
        The name of the table. By default ``"cells"``, preceded by any `key` or `section`, as in ``"left_cells"``.
    rng
        The seed of the decoys.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. Adds ``shapes["cells_outlines"]``, and ``tables["cells"]``, which annotates it and has

    ``X``, ``layers["clean"]``
        The sparse counts, and those without the molecules that are likelier to have spilled in from another type.
    ``obs["cell_type"]``, ``obs["candidate"]``, ``obs["evidence"]``, ``obs["q_value"]``
        The type; and the type that was tested, with its log likelihood ratio and its q-value.
    ``obs["purity"]``
        The share of the molecules that are not such spill, if the cell is of the candidate type.
    ``obs["origin"]``, ``obs["cell_id"]``
        ``"nucleus"`` or ``"segmentation"`` for a given cell, which keeps its id, and otherwise ``"molecules"``.
    ``obs["area"]``, ``obs["confidence"]``, ``obs["n_counts"]``, ``obsm["spatial"]``
        The area and the centroid in the element's units, the mean score of the spots, and the number of molecules.
    ``varm["cell_type_weights"]``
        The evidence of one molecule of each gene for each of the record's `labels`.
    ``uns["cells"]``, ``uns["cell_type_colors"]``
        The `params`, the `cell_types` with the `cell_area` of each, and what that was measured on in `size_from`.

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
    result, threads, seed = slide.result, thread_count(n_jobs), seed_of(rng)
    name = slide.name(keys.CELLS) if key_added is None else key_added
    check_free_for_cells(slide, name, [str(nuclei), str(segmentation)])
    chosen = np.unique(result.numbers_of(cell_types)).astype(int)
    _check(result, fdr, min_area, min_counts, smooth)
    fewest = _FEWEST_MOLECULES if min_counts is None else min_counts
    ambient = result.measured("ambient") if "ambient" in result.record[topact.SLIDE] else 0
    widths, size_from = _widths(result, cell_area, ambient, threads)
    spot, given = length_factor(result.pixel_to_units), read_given(result, nuclei, segmentation, threads)

    found = call_cells(result, widths, given.centroids, n_genes=len(result.genes), n_jobs=threads)
    if segmentation is not None:
        others = missed(found.polygons[found.given < 0], given.polygons)
        found = sum_segments(given.molecules(), given.polygons, others, (len(result.genes), len(widths)))
    given.check_used(found)
    found = found.take((found.given >= 0) | ((found.sums.totals >= fewest) & (found.areas >= (min_area or 0))))
    verdict, weights = judge(found, label_profiles(result), ambient, widths * spot, fdr, seed)
    kept = (found.given >= 0) | (verdict.label > 0) | (given.origin == keys.MOLECULES)
    if not (kept := kept & (cell_types is None or np.isin(verdict.label - 1, chosen))).all():
        found, verdict = found.take(kept), verdict.take(kept)

    labels, table = (
        np.array(result.labels, object),
        cells_table(result, found, verdict, weights, given.ids, given.origin),
    )
    if table.n_obs:
        added = f", {np.count_nonzero(found.given < 0):,} of them in addition to those given" * (given.ids is not None)
        logger.info(
            f"Called {table.n_obs:,} cells with a median area of {np.median(found.areas):.4g}{added}. "
            f"{np.count_nonzero(verdict.label):,} have a type at fdr={fdr:g}."
        )
    if len(absent := labels[np.setdiff1d(chosen, verdict.label - 1)]):
        (logger.info if verdict.label.any() else logger.warning)(f"Found no cell of {examples(absent, 10)}.")
    params = {"nuclei": nuclei, "segmentation": segmentation, "fdr": fdr, "min_area": min_area, "min_counts": fewest}
    table.uns[keys.CELLS] = slide.record(
        keys.CELLS,
        params | {"rng": seed},
        cell_types=labels[chosen],
        absent=absent,
        labels=labels,
        cell_area=(widths[1:][chosen] * spot) ** 2,
        size_from=size_from,
    )
    return store_cells(slide, name, table, found.polygons, copy=copy)


def _check(result: Result, fdr: float, min_area: float | None, min_counts: float | None, smooth: int | None) -> None:
    check_positive("fdr", fdr)
    if fdr > 1:
        raise ValueError(f"fdr must be at most 1, got {fdr!r}.")
    for option, value in (("min_area", min_area), ("min_counts", min_counts)):
        if value not in (None, 0):
            check_positive(option, value)
    if smooth is not None:
        check_integer("smooth", smooth, 0)
        logger.warning("smooth has no effect, since cells are no longer regions of one label. Leave it out.")
    result.measured("scale")  # which refuses the result of another method
    result.check_whole(labelled_only=True)
    if min_counts is None and len(result.genes) < (n_genes := result.record[topact.GENES]["n_slide"]):
        raise ValueError(
            f"The spots have a subset of their genes ({len(result.genes):,} of {n_genes:,}), so real cells would be "
            "lost. Call cells before removing genes. Pass min_counts= to call them on these genes alone."
        )


def _widths(result: Result, cell_area: Any, ambient: float, n_jobs: int) -> tuple[NDArray[np.float64], str]:
    """Return the width in spots of a cell without a label and with each label, and what told it."""
    spot, widths = length_factor(result.pixel_to_units), np.full(len(result.labels) + 1, np.nan)
    if cell_area is not None:
        for cell_type, area in cell_area.items() if isinstance(cell_area, Mapping) else [(None, cell_area)]:
            check_positive("cell_area", area)
            if area < 2 * spot**2:
                raise ValueError(
                    f"cell_area={area:g} is less than two spots, which have {spot**2:g} square units each."
                )
            rows = slice(None) if cell_type is None else np.add(result.numbers_of(cell_type, "cell_area"), 1)
            widths[rows] = np.sqrt(area) / spot
    if not np.isnan(widths).any():
        return widths, "cell_area"
    microns = result.grid.get(topact.MICRONS_PER_UNIT)
    measured, source = cell_widths(result, microns and float(microns) * spot, ambient, n_jobs)
    if source == "default" and not microns:
        logger.warning(
            "Neither the molecules nor the labels show the size of a cell, so it is taken as "
            f"{(measured[0] * spot) ** 2:.4g} square units. Pass cell_area=, or read the slide with microns_per_unit=."
        )
    return np.where(np.isnan(widths), measured, widths), source
