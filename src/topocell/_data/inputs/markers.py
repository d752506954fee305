"""Marker lists as a reference."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._checks import examples
from ..._log import logger
from ..._spots.constants import CONSTANTS
from ..._spots.profiles import Floats, Types, normalised
from .genes import NAMES, Identifiers, Match, as_text, best_match
from .reference import type_names


class Markers(NamedTuple):
    """Some types, each with the genes that mark it."""

    cell_types: list[str]
    genes: list[list[str]]


def read_markers(lists: Mapping[Any, Any] | None) -> Markers:
    """Check a dict from each type to its genes."""
    if lists is None:
        return Markers([], [])
    if not lists:
        raise ValueError("The dict of marker lists is empty. Pass reference=None to learn the types from the slide.")
    genes = []
    for name, own in lists.items():
        if isinstance(own, Mapping | pd.DataFrame) or not isinstance(own, Iterable):
            raise TypeError(f"The markers of {name!r} must be a list of gene names, got {type(own).__name__}.")
        texts = as_text([own] if isinstance(own, str | bytes) else list(own)).to_pylist()
        genes.append(sorted(set(texts) - {""}))
    cell_types = type_names(pd.Index(list(lists), dtype=object, tupleize_cols=False), "the marker lists", fewest=1)
    if empty := [name for name, own in zip(cell_types, genes, strict=True) if not own]:
        raise ValueError(f"The marker lists of {examples(map(repr, empty), 20)} are empty.")
    return Markers(cell_types, genes)


def marker_model(markers: Markers, slide: Identifiers, totals: Floats, where: str) -> tuple[Types, Match]:
    """Return the types on a slide whose genes have these totals, and report the markers that it lacks."""
    panel = next(iter(slide.values()))
    listed = sorted(set().union(*markers.genes))
    if not listed:
        none, unshared = np.zeros((0, 0), np.float32), np.full(len(panel), -1, np.int32)
        return Types(none, none, unshared, none > 0), Match(unshared, unshared[:0], 0, NAMES)
    match = best_match(slide, {NAMES: as_text(listed)})
    numbers = dict(zip(listed, match.reference, strict=True))

    lists = np.zeros((len(markers.genes), match.n_shared + 1), np.float32)
    for row, own in zip(lists, markers.genes, strict=True):
        row[[numbers[gene] for gene in own]] = 1
    lacking = {
        name: f"{name!r} ({examples(absent, 10)})"
        for name, own in zip(*markers, strict=True)
        if (absent := [gene for gene in own if numbers[gene] < 0])
    }
    lists = lists[:, :-1]
    if bare := [lacking[name] for name, row in zip(markers.cell_types, lists, strict=True) if not row.any()]:
        raise ValueError(
            f"{where} has none of the markers of {examples(bare, 20)}. Its genes are named like "
            f"{examples(panel[:6].to_pylist())}. Give each type a marker that the slide has, or leave the type out."
        )
    if lacking:
        logger.warning(f"{where} lacks some markers of {examples(lacking.values(), 50)}.")
    # A list does not say how common a marker is. Half of that is taken from the slide, as for another platform.
    levels = (np.bincount(match.slide + 1, totals, match.n_shared + 1)[1:] + 1) ** CONSTANTS.platform
    profiles = normalised((lists + CONSTANTS.unlisted) * levels).astype(np.float32)
    return Types(profiles, 0 * profiles, match.slide, lists > 0), match
