"""`tl.topact`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_choice, check_positive
from ..._copy import copy_of
from ..._keys import topact as names
from ..._keys.topact import Keys
from ..._parallel import thread_count, thread_map
from ..._platforms import MIN_QUALITY
from ..._spots.windows import NEIGHBORHOODS
from . import in_memory
from .bins import read_bins
from .classifier import MULTINOMIAL, Classifier, check_classifier, model_for, train
from .cluster import cluster_map
from .limits import MAX_RADII, MAX_RADIUS
from .masks import read_mask
from .planning import Job, Options, plan_sections
from .record import describe_genes, make_record
from .relabel import choose_threshold
from .source import Reading, Source, choose_elements, units_of
from .tables import annotate_bins, gene_table

if TYPE_CHECKING:
    from spatialdata import SpatialData


def topact(
    data: "SpatialData | AnnData",
    reference: AnnData | pd.DataFrame | Classifier,
    *,
    cell_type_key: str = "cell_type",
    classifier: Any = MULTINOMIAL,
    points_key: str | Sequence[str] | None = None,
    table_key: str | None = None,
    spot_size: float | None = None,
    radii: Iterable[int] | None = None,
    neighborhood: str = "disk",
    threshold: float | None = None,
    refine: bool | None = None,
    mask: Any = None,
    store: str | os.PathLike[str] | None = None,
    keep_confidence: bool = True,
    overwrite: bool = False,
    layer: str | None = None,
    gene_key: str | None = None,
    n_top_genes: int | None = None,
    min_quality: float | None = MIN_QUALITY,
    section_key: str | bool | None = None,
    section: Any = None,
    tile_size: int | None = None,
    key_added: str = names.DEFAULT,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
    copy: bool = False,
) -> "SpatialData | AnnData | None":
    r"""Label every spot of a slide with a cell type from a single-cell reference.

    The counts within each radius :math:`r_1 < \dots < r_k` of a spot are summed and classified, which gives its
    confidence matrix :math:`C`. The published rule takes the label

    .. math:: \arg\max_t C_{it} \quad \text{at the least } i \text{ with } \max_t C_{it} \ge \theta.

    Refinement then moves the boundaries between labels to where the molecules put them, calibrates the confidence and
    flags tissue that fits no type. The method is that of Benjamin et al., Nature 630:943 (2024).

    Parameters
    ----------
    data
        A SpatialData with a points element (one row a molecule, or with a column `count`) or a table of bins; or an
        AnnData of bins with ``obsm["spatial"]``.
    reference
        Annotated single cells, a genes × types table of mean counts, or the result of
        :func:`~topocell.tl.train_classifier`.
    cell_type_key, classifier, layer, gene_key, n_top_genes
        How to train on the reference; see :func:`~topocell.tl.train_classifier`.
    points_key, table_key
        The element to read, if there are several. A list of points elements is read as one section, as CosMx's fields
        of view are by default. Of a vendor's tables of bins the finest is the default.
    spot_size
        In the element's units. Spot `k` is centred on ``k * spot_size``. By default a chip's own pitch, or else a
        round size at which a spot holds nearly one molecule.
    radii
        In spots. By default 3 to 9, stretched so that the windows hold as much evidence as the paper's did.
    neighborhood
        ``"disk"``, or ``"square"`` as in the authors' program.
    threshold
        The confidence that a label needs: by default 0.3 after refinement, and without it 0.9 for the multinomial and
        0.5 for other classifiers.
    refine
        By default on for the multinomial. `False` gives exactly the published rule.
    mask
        Which spots get a result: the name of a shapes or labels element, a shapely geometry or GeoDataFrame in the
        element's units, or `False` for all. By default those with enough molecules around them. Windows always see
        the molecules outside the mask.
    store
        A path to stream the result to, as a SpatialData zarr store, in bounded memory. The tiles run on the open
        ``dask.distributed`` client, or else on threads. The same call resumes a run that was killed.
    keep_confidence
        Whether a store keeps the confidence matrices, which are most of its size.
    overwrite
        Whether to replace a store that holds another result.
    min_quality
        The least `qv` of a molecule, where that column exists. Control probes are always left out.
    section_key, section
        The column that tells sections apart (by default one named like ``section``, ``sample`` or ``library_id``;
        `False` for none), and the one to label. All the sections of a table of bins are labelled, each on its own.
    tile_size
        In spots. It affects speed and memory, never the result.
    key_added
        Replaces ``topact`` in the names below.
    n_jobs
        The number of threads; by default all cores.
    rng
        Seeds an estimator whose ``random_state`` is not set. Nothing else is random.
    copy
        Return a copy with the result, and leave `data` alone.

    Returns
    -------
    `None`, or the copy. Adds ``tables["topact"]``, with one row a spot and its sparse counts in `X`. A table of bins
    gets these entries itself:

    ``obs["topact"]``
        The type, or ``"unassigned"``.
    ``obs["topact_radius"]``
        The deciding radius, or NaN without a label.
    ``obs["topact_candidate"]``, ``obs["topact_score"]``
        The most likely type, and its confidence.
    ``obs["topact_unknown"]``, ``obs["topact_unknown_group"]``
        Whether the spot fits no type, and its group in :func:`~topocell.get.unknown_groups`.
    ``obsm["spatial"]``
        The spots' centres, in the element's units.
    ``obsm["topact_confidence"]``
        Spots × radii × types, in half precision. An empty window has zeros.
    ``uns["topact"]``, ``uns["topact_colors"]``
        The axes `cell_types` and `radii`, the `grid`, the `params`, and what was measured of the `genes` and `slide`.

    A SpatialData also gets ``labels["topact_spots"]`` (the spots' ids, which the table annotates),
    ``labels["topact_labels"]`` (the types from 1, 0 for none) and ``tables["topact_types"]`` (their names).

    With `store`, lazy elements replace the table of spots and their ids: ``images["topact_details"]``,
    ``images["topact_confidence"]`` and ``points["topact_counts"]``. :func:`~topocell.get.spots` makes a region's table.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.synthetic_reference(n_cells=500))
    >>> sdata.tables["topact"].obsm["topact_confidence"].shape
    (10000, 7, 9)
    """
    keys, threads = Keys(key_added), thread_count(n_jobs)
    if isinstance(reference, Classifier):
        if classifier not in (MULTINOMIAL, reference.kind) or n_top_genes is not None:
            raise ValueError(
                f"The reference is already a trained {reference.kind} classifier. Drop classifier= and n_top_genes=."
            )
        classifier = reference.kind
    else:
        check_classifier(classifier)
    check_choice("refine", refine, (None, True, False))
    refine = classifier == MULTINOMIAL if refine is None else bool(refine)
    check_choice("neighborhood", neighborhood, NEIGHBORHOODS)
    for name, value in (("spot_size", spot_size), ("tile_size", tile_size)):
        if value is not None:
            check_positive(name, value)
    options = Options(
        spot_size, _checked_radii(radii), neighborhood, choose_threshold(threshold, refine, classifier), refine, None
    )
    points, table_key = _check_data(data, keys, points_key, table_key, store)
    params = {
        "cell_type_key": cell_type_key, "points_key": np.array(points, object) if points else None, "table_key": table_key,
        "mask": mask if mask is None or mask is False or isinstance(mask, str) else "geometry", "layer": layer,
        "gene_key": gene_key, "n_top_genes": n_top_genes, "min_quality": min_quality, "section_key": section_key,
        "section": None if section is None else str(section), "rng": int(rng) if isinstance(rng, Integral) else None,
    }  # fmt: skip
    target = copy_of(data) if copy else data

    if store is not None:
        from . import streaming
        from .workspace import open_workspace
    with nullcontext() if store is None else open_workspace(store) as space:
        if space is not None:
            asked = params | {
                "radii": options.radii,
                "neighborhood": neighborhood,
                "threshold": options.threshold,
                "refine": refine,
            }
            existing = streaming.check_destination(space, data, keys, asked, overwrite)
        # A bad reference is refused before a long slide is read, where the training does not need the slide's genes.
        fit = partial(
            train, reference, cell_type_key=cell_type_key, layer=layer, gene_key=gene_key, n_jobs=threads, rng=rng
        )
        trained = (
            reference if isinstance(reference, Classifier) else fit(None, "", classifier=MULTINOMIAL, n_top_genes=None)
        )
        source = _read(
            target, points, table_key, Reading(min_quality, section_key, section, space and space.molecules, threads)
        )
        if space is not None and len(source.sections) > 1:
            raise ValueError(
                f"A store holds one section, but {source.where} has {len(source.sections)}. Choose one with section=."
            )
        if mask is not None:
            options = options._replace(mask=read_mask(mask, data, source.frames))
        if trained is not reference and (classifier != MULTINOMIAL or n_top_genes is not None):
            trained = fit(source.identifiers, source.where, classifier=classifier, n_top_genes=n_top_genes)
        model, match = model_for(trained, source.identifiers, source.where)
        genes = describe_genes(source, match)

        run = partial(_thread_map if space is None else cluster_map, n_jobs=threads)
        jobs = plan_sections(source.sections, model, options, in_memory=space is None, threads=threads, run=run)
        record = make_record(source, trained, match, genes, jobs, units_of(data, points), params)
        var = gene_table(source, match)
        if space is None:
            _keep_in_memory(target, source, jobs, keys, record, var, tile_size, threads)
        else:
            from .elements import replace_result

            size = int(tile_size or streaming.tile_size(jobs[0]))
            elements = streaming.stream(
                jobs[0],
                source,
                keys,
                record,
                var,
                space,
                size=size,
                keep_confidence=keep_confidence,
                existing=existing,
                n_jobs=threads,
            )
            replace_result(target, keys, {name: elements[name] for name in keys.elements() if name in elements})
    return target if copy else None


def _checked_radii(radii: Any) -> tuple[int, ...] | None:
    if radii is None:
        return None
    values = list(radii) if isinstance(radii, Iterable) else [radii]
    whole = all(
        isinstance(r, Real) and not isinstance(r, bool) and 0 <= float(r) <= MAX_RADIUS and r == int(r) for r in values
    )
    if not whole or not 0 < len(values) <= MAX_RADII:
        raise ValueError(
            f"radii must be 1 to {MAX_RADII} whole numbers of spots from 0 to {MAX_RADIUS}, got {radii!r}. "
            "For longer reach, pass a larger spot_size=."
        )
    return tuple(sorted({int(r) for r in values}))


def _check_data(
    data: Any, keys: Keys, points_key: Any, table_key: str | None, store: Any
) -> tuple[list[str], str | None]:
    """Return the elements to read."""
    if not isinstance(keys.label, str) or not keys.label or "/" in keys.label:
        raise ValueError(f"key_added must be a name without '/', got {keys.label!r}.")
    if isinstance(data, AnnData):
        if points_key is not None or table_key is not None or store is not None:
            raise ValueError(
                "points_key=, table_key= and store= need a SpatialData. Wrap the AnnData: SpatialData(tables={'bins': adata})."
            )
        return [], None
    from spatialdata import SpatialData

    from .elements import check_names

    if not isinstance(data, SpatialData):
        raise TypeError(
            f"data must be a SpatialData or an AnnData, got {type(data).__name__}. Read a file of molecules with io.read_transcripts."
        )
    points, table_key = choose_elements(data, points_key, table_key)
    check_names(data, keys, points or [str(table_key)])
    return points, table_key


def _read(data: Any, points: list[str], table_key: str | None, reading: Reading) -> Source:
    if isinstance(data, AnnData):
        return read_bins(data, None, "adata", reading)
    if table_key is not None:
        return read_bins(data.tables[table_key], data, f"tables[{table_key!r}]", reading)
    from .points import read_points

    return read_points(data, points, reading)


def _thread_map(function: Any, items: Sequence[Any], description: str, *, n_jobs: int) -> list[Any]:
    return thread_map(function, items, n_jobs=n_jobs, description=description)


def _keep_in_memory(
    data: Any,
    source: Source,
    jobs: list[Job],
    keys: Keys,
    record: dict[str, Any],
    var: pd.DataFrame,
    tile_size: int | None,
    n_jobs: int,
) -> None:
    sizes = [int(tile_size or in_memory.tile_size(job, n_jobs)) for job in jobs]
    if source.table is None:
        table, spots, types = in_memory.classify_points(jobs[0], keys, record, var, sizes[0], n_jobs)
        labels, annotate = table.obs[keys.label].cat.codes.to_numpy(), lambda: None
    else:
        rows = in_memory.Rows.unassigned(source.table.n_obs, jobs[0])
        types, *_ = [in_memory.classify_bins(job, rows, size, n_jobs) for job, size in zip(jobs, sizes, strict=True)]
        labels, annotate = rows.labels.label, partial(annotate_bins, source, keys, record, rows.labels, rows.confidence)
    if isinstance(data, AnnData):
        return annotate()

    from ..._elements import preceded
    from .elements import labels_element, lazy_raster, replace_result, types_table

    elements: dict[str, Any] = {}
    if len(jobs) == 1:  # sections that overlap have no common raster
        n_types, extent = jobs[0].plan.n_types, jobs[0].extent
        frames = preceded(source.frames, record[names.GRID][names.PIXEL_TO_UNITS])
        elements[keys.raster] = labels_element(lazy_raster(types, extent, np.min_scalar_type(n_types)), frames)
        elements[keys.types] = types_table(keys, record, np.bincount(labels, minlength=n_types))
        if source.table is None:
            elements |= {
                keys.label: table,
                keys.spots: labels_element(lazy_raster(spots, extent, np.uint32), frames, many_ids=True),
            }
    return replace_result(data, keys, elements, annotate)
