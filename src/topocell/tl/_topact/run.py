"""`tl.topact`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._cluster import cluster_map
from ..._data.columns import label_text, text_index
from ..._data.inputs.classifier import MULTINOMIAL, Classifier, check_training
from ..._data.inputs.masks import read_mask
from ..._data.inputs.priors import Training, on_slide, read_prior
from ..._data.inputs.source import Reading, read_source
from ..._data.platforms import MIN_QUALITY
from ..._data.records import seed_of
from ..._data.spots import keys as names
from ..._data.spots.fitted import describe_fit
from ..._data.spots.keys import Keys
from ..._data.spots.planning import plan_sections
from ..._data.spots.record import Grid, Run, describe_genes, spots_record
from ..._data.spots.to_table import label_in_memory
from ..._data.spots.workspace import open_workspace
from ..._parallel import on_threads, thread_count
from .arguments import check_data, check_options

if TYPE_CHECKING:
    from spatialdata import SpatialData


def topact(
    data: "SpatialData | AnnData",
    reference: AnnData | pd.DataFrame | Classifier | Mapping[str, Iterable[str]] | None = None,
    *,
    n_types: int | None = None,
    cell_type_key: str | Sequence[str] = "cell_type",
    classifier: Any = MULTINOMIAL,
    points_key: str | Sequence[str] | None = None,
    table_key: str | None = None,
    counts_layer: str | None = None,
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
    r"""Label every spot of a slide with a cell type: of a single-cell reference, of marker lists, or learnt.

    The counts within each radius :math:`r_1 < \dots < r_k` of a spot are summed and classified, which gives its
    confidence matrix :math:`C`. The published rule takes the label

    .. math:: \arg\max_t C_{it} \quad \text{at the least } i \text{ with } \max_t C_{it} \ge \theta.

    By default the classifier is a model that is fitted to the slide, and judged by how well its windows predict
    molecules that it has not seen. It chooses the radii, learns each type from all the slide's genes, and weighs each
    window against the beliefs around it. Noise stays unassigned, tissue that fits no type of the reference gets a type
    of its own, and where types cannot be told apart the label is a broader type. A reference that does not fit the
    slide gives a warning and few labels.
    The rule is that of Benjamin et al., Nature 630:943 (2024).

    Parameters
    ----------
    data
        A SpatialData with a points element (one row a molecule, or with a column `count`) or a table of bins; or an
        AnnData of bins with ``obsm["spatial"]``.
    reference
        Annotated single cells; a genes × types table of mean counts; a dict from each type to a few of its markers;
        or the result of :func:`~topocell.tl.train_classifier` or :func:`~topocell.tl.learn_types`. Without one, the
        types are learnt from the slide.
    n_types
        Without a reference, how many types to learn; by default as many as the slide shows, and at most 30. With one,
        the most types in all, so that its own number adds none.
    cell_type_key, classifier, layer, gene_key, n_top_genes
        How to train on the reference; see :func:`~topocell.tl.train_classifier`.
    points_key, table_key
        The element to read, if there are several. A list of points elements is read as one section, as CosMx's fields
        of view are by default. Of a vendor's tables of bins the finest is the default.
    counts_layer
        Where a table of bins has its counts: a layer, ``"X"`` or ``"raw"``. By default they are looked for. Normalised
        values are refused, since the depth of a bin is evidence.
    spot_size
        In the element's units. Spot `k` is centred on ``k * spot_size``. By default a chip's own pitch, or else a
        round size at which a spot holds nearly one molecule.
    radii
        In spots. By default those that predict best on this slide.
    neighborhood
        ``"disk"``, or ``"square"`` as in the authors' program. The default model's windows taper instead.
    threshold
        The confidence that a label needs: by default 0.4 with `refine`, and without it 0.9 for the multinomial and
        0.5 for other classifiers.
    refine
        Whether a window's probabilities also depend on the beliefs around it, and labels fall back to broader types.
        By default on for the multinomial. `False` gives exactly the published rule, on plain windows.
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
        The type, a broader type, or ``"unassigned"``.
    ``obs["topact_type_id"]``
        The same as a number from 1, or 0. Later steps tell from it which labels you have renamed.
    ``obs["topact_radius"]``
        The deciding radius, or NaN without a label.
    ``obs["topact_candidate"]``, ``obs["topact_score"]``
        The most likely type, and its confidence. Under a broader label, the most likely of its members.
    ``obs["topact_unknown"]``, ``obs["topact_unknown_group"]``
        Whether the label is a type that the reference lacks, and its group in :func:`~topocell.get.unknown_groups`.
    ``obsm["spatial"]``
        The spots' centres, in the element's units.
    ``obsm["topact_confidence"]``
        Spots × radii × types, in half precision. What a row lacks of one is the belief in no type at all. A
        large one, of more than 80 values a spot, is a dask array that is computed when it is read.
    ``uns["topact"]``, ``uns["topact_colors"]``
        The `labels`, the axes `cell_types` and `radii`, the `grid`, the `params`, and what was measured of the `genes`
        and `slide`.
        :func:`~topocell.get.types` and :func:`~topocell.get.profiles` give the fitted types.

    A SpatialData also gets ``labels["topact_spots"]`` (the spots' ids, which the table annotates),
    ``labels["topact_labels"]`` (the types from 1, 0 for none) and ``tables["topact_types"]`` (their names).

    With `store`, lazy elements replace the table of spots and their ids: ``images["topact_details"]``,
    ``images["topact_confidence"]`` and ``points["topact_counts"]``. :func:`~topocell.get.spots` makes a region's table.

    Examples
    --------
    >>> import topocell as tc
    >>> sdata = tc.datasets.synthetic_tissue(size=100)
    >>> tc.tl.topact(sdata, tc.datasets.synthetic_reference(n_cells=500))
    >>> sdata.tables["topact"].obs["topact"].mode()[0]
    'PT'
    """
    keys, threads, seed = Keys(key_added), thread_count(n_jobs), seed_of(rng)
    classifier = check_training(reference, classifier, n_top_genes)
    options = check_options(classifier, spot_size, radii, neighborhood, threshold, refine, tile_size)
    points, table_key = check_data(data, keys, points_key, table_key, store)
    params = {
        "n_types": n_types,
        "cell_type_key": cell_type_key,
        "points_key": points or None,
        "table_key": table_key,
        "counts_layer": counts_layer,
        "radii": options.radii,
        "neighborhood": neighborhood,
        "threshold": options.threshold,
        "refine": options.refine,
        "mask": mask if mask is None or mask is False or isinstance(mask, str) else "geometry",
        "layer": layer,
        "gene_key": gene_key,
        "n_top_genes": n_top_genes,
        "min_quality": min_quality,
        "section_key": section_key,
        "section": None if section is None else label_text(section),
        "rng": seed,
    }
    # The reference is read first, so that a bad one is refused before a long slide is.
    training = Training(cell_type_key, classifier, layer, gene_key, n_top_genes, n_types, seed)
    given = read_prior(reference, training, threads)

    with nullcontext() if store is None else open_workspace(store) as space:
        if space is not None:
            from ..._data.spots.to_store import check_destination, stream

            existing = check_destination(space, data, keys, params, overwrite)
        reading = Reading(min_quality, section_key, section, space.molecules if space else None, threads, counts_layer)
        source = read_source(data, points, table_key, reading)
        if space is not None and (n := len(source.sections)) > 1:
            raise ValueError(f"A store holds one section, but the table has {n}. Choose one with section=.")
        if mask is not None:
            options = options._replace(mask=read_mask(mask, data, source.frames))
        known = on_slide(given, source, training)
        model, match = known.model, known.match
        genes = describe_genes(source, match)

        mapper = partial(on_threads if space is None else cluster_map, n_jobs=threads)
        jobs = plan_sections(source.sections, model, options, in_memory=space is None, threads=threads, run=mapper)
        grids, radii = [Grid(job.extent, job.spot_to_units) for job in jobs], jobs[0].plan.windows.radii
        record = spots_record(
            names.DEFAULT,
            params | {"classifier": known.kind, "spot_size": jobs[0].spot_size, "radii": radii},
            source,
            grids,
            radii=radii,
            genes=genes,
            **describe_fit(source, known, jobs),
        )
        var = pd.DataFrame({names.SHARED: match.slide >= 0}, text_index(source.genes, unique=source.table is None))
        run = Run(source, grids[0], keys, record, var, threads)
        if space is None:
            return label_in_memory(data, run, jobs, tile_size, copy=copy)
        return stream(
            data, run, jobs[0], space, tile_size, keep_confidence=keep_confidence, existing=existing, copy=copy
        )
