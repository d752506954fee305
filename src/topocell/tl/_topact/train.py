"""`tl.train_classifier`."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._data.inputs.classifier import MULTINOMIAL, Classifier, check_training, train
from ..._data.inputs.genes import NAMES, as_text
from ..._data.inputs.reference import read_reference


def train_classifier(
    reference: AnnData | pd.DataFrame,
    *,
    cell_type_key: str | Sequence[str] = "cell_type",
    classifier: Any = MULTINOMIAL,
    genes: Iterable[str] | None = None,
    layer: str | None = None,
    gene_key: str | None = None,
    n_top_genes: int | None = None,
    n_jobs: int | None = None,
    rng: int | np.random.Generator | None = 0,
) -> Classifier:
    r"""Train the local classifier of :func:`~topocell.tl.topact`, to use on many slides or to save.

    The multinomial classifier gives a window with counts :math:`x` the probabilities
    :math:`P(t \mid x) \propto \pi_t \prod_g p_{tg}^{x_g}`. The SVM is the published one: a linear SVM on
    :math:`\log(1 + 10^5 x_g / \sum_h x_h)`, with Platt scaling in five folds.

    Parameters
    ----------
    reference
        Annotated single cells, or a genes × types table of mean counts (for the multinomial only).
    cell_type_key
        The column of ``reference.obs`` with the types. Cells without one are left out. A list of columns, from fine to
        broad, also gives the broader types that a label can fall back to.
    classifier
        ``"multinomial"``, ``"svm"``, or a scikit-learn estimator with ``predict_proba``. A copy of the estimator is
        trained on counts and given windows' counts, so put any normalisation in a ``Pipeline``.
    genes
        The genes that the spatial assay measures. The multinomial adapts to any panel without it; the others need it.
    layer
        Where the counts are: a layer, ``"X"`` (also for a table of profiles) or ``"raw"``. By default they are looked
        for. Naming them overrules the guesses about their scale and their zeros.
    gene_key
        The column of ``reference.var`` with gene names. By default the index or column that overlaps best is used.
    n_top_genes
        Keep only this many genes, those that most set some type apart.
    n_jobs
        The number of threads; by default all cores.
    rng
        Seeds an estimator whose ``random_state`` is not set.

    Returns
    -------
    The classifier. The reference is not changed.

    Examples
    --------
    >>> import topocell as tc
    >>> reference = tc.datasets.synthetic_reference(n_cells=200)
    >>> tc.tl.train_classifier(reference, n_top_genes=100)
    Classifier(multinomial, 9 cell types, 100 genes)
    """
    if isinstance(genes, str):
        raise TypeError(f"genes must be a list of gene names, got the single name {genes!r}.")
    panel = None if genes is None else {NAMES: as_text(genes)}
    check_training(reference, classifier, n_top_genes)
    source = read_reference(reference, cell_type_key, layer, gene_key, n_jobs)
    return train(source, panel, "genes", classifier, n_top_genes, rng)
