"""`tl.learn_types`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import pandas as pd
from anndata import AnnData

from ..._data.inputs.classifier import MULTINOMIAL, Classifier
from ..._data.inputs.priors import Training, on_slide, read_prior
from ..._data.inputs.source import Reading, read_source
from ..._data.platforms import MIN_QUALITY
from ..._data.spots.cohort import SlideTypes, pooled_types
from ..._data.spots.fitted import warn_of_misfit
from ..._data.spots.keys import Keys
from ..._data.spots.planning import plan_sections, summary_of
from ..._parallel import on_threads, thread_count
from .arguments import check_data, check_options

if TYPE_CHECKING:
    from spatialdata import SpatialData


def learn_types(
    slides: "Iterable[SpatialData | AnnData] | Mapping[str, SpatialData | AnnData]",
    reference: AnnData | pd.DataFrame | Classifier | Mapping[str, Iterable[str]] | None = None,
    *,
    n_types: int | None = None,
    cell_type_key: str | Sequence[str] = "cell_type",
    points_key: str | Sequence[str] | None = None,
    table_key: str | None = None,
    spot_size: float | None = None,
    layer: str | None = None,
    counts_layer: str | None = None,
    gene_key: str | None = None,
    min_quality: float | None = MIN_QUALITY,
    section_key: str | bool | None = None,
    n_jobs: int | None = None,
) -> Classifier:
    """Learn one set of types from several slides, so that their labels can be compared.

    The model of :func:`~topocell.tl.topact` is fitted to a sample of each slide in turn. Learnt types whose genes
    agree become one, and a type that only one slide has is kept.

    Parameters
    ----------
    slides
        Slides of one gene panel, each as for :func:`~topocell.tl.topact`. A generator can read them in turn.
    reference, n_types
        As for :func:`~topocell.tl.topact`. The reference's types keep their names and are refitted to the slides.
    cell_type_key, points_key, table_key, spot_size, layer, counts_layer, gene_key, min_quality, section_key, n_jobs
        As for :func:`~topocell.tl.topact`.

    Returns
    -------
    A classifier to pass as the reference of each slide. It gives every slide these types, and no others. The slides
    are not changed.

    Examples
    --------
    >>> import topocell as tc
    >>> slides = [tc.datasets.synthetic_tissue(size=150, rng=seed) for seed in (0, 1)]
    >>> types = tc.tl.learn_types(slides, n_types=4)
    >>> for slide in slides:
    ...     tc.tl.topact(slide, types)
    >>> [tc.get.types(slide).index.tolist() == types.cell_types for slide in slides]
    [True, True]
    """
    threads, training = thread_count(n_jobs), Training(cell_type_key, MULTINOMIAL, layer, gene_key, None, n_types, 0)
    if isinstance(reference, Classifier) and reference.kind != MULTINOMIAL:
        raise ValueError(f"Types cannot be added to a trained {reference.kind}. Pass its reference instead.")
    options = check_options(MULTINOMIAL, spot_size, None, "disk", None, None, None)
    given, run, found = read_prior(reference, training, threads), partial(on_threads, n_jobs=threads), []
    if isinstance(slides, AnnData) or hasattr(slides, "tables"):
        slides = [slides]  # type: ignore[list-item]
    for slide in slides.values() if isinstance(slides, Mapping) else slides:
        elements = check_data(slide, Keys("learn_types"), points_key, table_key, None)
        with TemporaryDirectory() as folder:  # a whole slide's molecules need not fit into memory
            reading = Reading(min_quality, section_key, None, Path(folder), threads, counts_layer)
            source = read_source(slide, *elements, reading)
            known = on_slide(given, source, training)
            jobs = plan_sections(source.sections, known.model, options, in_memory=False, threads=threads, run=run)
            warn_of_misfit(jobs, decides=True)
            found.append(SlideTypes(source.genes.to_pylist(), summary_of(jobs, known.model)))
    if not found:
        raise ValueError("slides is empty.")
    return pooled_types(found, known)
