"""What a run knows of the types beforehand: a reference, marker lists, or nothing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..._checks import check_integer
from ..._spots.plan import Model
from .classifier import MULTINOMIAL, Classifier, model_for, train
from .genes import Match
from .markers import Markers, marker_model, read_markers
from .reference import Reference, read_reference
from .source import Source

MAX_NEW_TYPES = 100


class Known(NamedTuple):
    """The types that were given, on a slide's genes."""

    model: Model
    match: Match
    cell_types: list[str]
    broader: list[str]
    kind: str
    """Of the classifier."""


class Training(NamedTuple):
    """The arguments that say how to use the reference."""

    cell_type_key: Any
    classifier: Any
    layer: str | None
    gene_key: str | None
    n_top_genes: int | None
    n_types: int | None
    seed: int


def read_prior(reference: Any, training: Training, n_jobs: int | None) -> Classifier | Reference | Markers:
    """Read and check the reference. Nothing at all is an empty set of marker lists."""
    given: Classifier | Reference | Markers
    if reference is None or isinstance(reference, Mapping):
        if training.classifier != MULTINOMIAL or training.n_top_genes is not None:
            raise ValueError("classifier= and n_top_genes= need annotated cells or mean profiles as the reference.")
        given = read_markers(reference)
    elif isinstance(reference, Classifier):
        given = reference
    else:
        given = read_reference(reference, training.cell_type_key, training.layer, training.gene_key, n_jobs)
    if training.n_types is not None:
        n_given = len(given.cell_types)
        check_integer("n_types", training.n_types, max(n_given, 1), n_given + MAX_NEW_TYPES)
    return given


def on_slide(given: Classifier | Reference | Markers, source: Source, training: Training) -> Known:
    """Match the genes, and train the classifier if that is still to do."""
    n_new = None if training.n_types is None else training.n_types - len(given.cell_types)
    if isinstance(given, Markers):
        types, match = marker_model(given, source.identifiers, source.totals, source.where)
        model = Model(types, np.zeros((0, len(types.profiles)), bool), None, n_new)
        return Known(model, match, given.cell_types, [], MULTINOMIAL)
    if not isinstance(given, Classifier):
        panel = source.identifiers if training.classifier != MULTINOMIAL or training.n_top_genes is not None else None
        given = train(given, panel, source.where, training.classifier, training.n_top_genes, training.seed)
    model, match = model_for(given, source.identifiers, source.where)
    n_new = 0 if n_new is None and given._complete else n_new
    return Known(model._replace(n_new=n_new), match, given.cell_types, list(given._broader), given.kind)
