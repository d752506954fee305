"""The types of several slides as one classifier."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._checks import examples
from ..._spots.new_types import new_types
from ..._spots.profiles import normalised
from ..._spots.summary import Summary, chief_genes
from ..inputs.classifier import MULTINOMIAL, Classifier, train
from ..inputs.priors import Known
from ..inputs.reference import read_reference
from .fitted import with_new_names

# With less, the genes that a slide lacks would set its types apart from those of the others.
_LEAST_SHARED = 0.7


class SlideTypes(NamedTuple):
    """What the fits of one slide found."""

    genes: list[str]
    summary: Summary


def pooled_types(slides: list[SlideTypes], known: Known) -> Classifier:
    """Average the reference's types over the slides, and merge the learnt ones that are alike. Slides count equally."""
    averages = _by_gene(slides, [own.summary.average[None] for own in slides])
    _check_one_panel(averages)
    genes, average = averages.index.to_numpy(object), averages.fillna(0).mean(axis=1).to_numpy()
    profiles = _by_gene(slides, [own.summary.profiles for own in slides]).fillna(0).to_numpy().T
    shares = np.concatenate([own.summary.shares for own in slides]) + 1e-9

    n_given, numbers = len(known.cell_types), np.concatenate([np.arange(len(own.summary.shares)) for own in slides])
    learnt = new_types(profiles[numbers >= n_given], shares[numbers >= n_given], average, known.model.n_new)
    members = np.pad(np.equal.outer(numbers, np.arange(n_given)), [(0, 0), (0, learnt.shape[1])]).astype(float)
    members[numbers >= n_given, n_given:] = learnt
    if members.shape[1] < 2:
        raise ValueError("The slides show only one type: no window predicts its molecules better than their average.")
    means = normalised(members.T * shares @ profiles)

    cell_types = with_new_names(known.cell_types, [genes[own] for own in chief_genes(means[n_given:], average)])
    table = pd.DataFrame(means.T, genes, cell_types)[means.any(axis=0)]
    classifier = train(read_reference(table, "", "X", None, 1), None, "", MULTINOMIAL, None, 0)
    broader = np.pad(known.model.broader, [(0, 0), (0, learnt.shape[1])])
    return replace(classifier, _broader=dict(zip(known.broader, broader, strict=True)), _complete=True)


def _by_gene(slides: list[SlideTypes], values: list[np.ndarray]) -> pd.DataFrame:
    """Join the slides' rows × genes as genes × rows, which are missing where a slide lacks the gene."""
    tables = [
        pd.DataFrame(own.T, slide.genes).groupby(level=0).sum() for slide, own in zip(slides, values, strict=True)
    ]
    return pd.concat(tables, axis=1, ignore_index=True).sort_index()


def _check_one_panel(averages: pd.DataFrame) -> None:
    shared = averages.fillna(0).T @ averages.notna().astype(float)
    first, second = np.unravel_index(shared.to_numpy().argmin(), shared.shape)
    if (share := shared.iloc[first, second]) < _LEAST_SHARED:
        lacking = averages[first][averages[second].isna()].nlargest(5).index
        raise ValueError(
            f"The slides must be of one gene panel, but slide {second + 1} lacks genes ({examples(lacking)}) that hold "
            f"{1 - share:.0%} of the molecules of slide {first + 1}. Keep only the genes that they share."
        )
