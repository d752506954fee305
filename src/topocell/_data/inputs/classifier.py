"""Training, saving and loading local classifiers."""

import os
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from ..._checks import check_integer, examples
from ..._log import logger
from ..._spots.confidence import Local
from ..._spots.estimator import Estimator, train_estimator
from ..._spots.plan import Model
from ..._spots.profiles import Types, informative_genes, normalised, shrinkage, smoothed
from ..._spots.svm import FOLDS, Svm, train_svm
from ..outputs import replacing
from ..records import check_version, seed_of
from .genes import Identifiers, Match, match_genes, numbered
from .reference import Reference

MULTINOMIAL, SVM = "multinomial", "svm"
CLASSIFIER_FORMAT_VERSION = 2


@dataclass(frozen=True, repr=False, eq=False)
class Classifier:
    """A local classifier trained by :func:`~topocell.tl.train_classifier`, to pass as a reference.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.tl.train_classifier(tc.datasets.made_up_profiles())
    Classifier(multinomial, 9 cell types, 2,000 genes)
    """

    cell_types: list[str]
    """The names of the types."""
    _identifiers: Identifiers
    _means: NDArray[np.float32]
    _detections: NDArray[np.float32]
    _errors: NDArray[np.float32]
    _broader: dict[str, NDArray[np.bool_]]
    _local: Svm | Estimator | None
    _complete: bool = False
    """Whether the types were learnt for a cohort, so that no slide may add its own."""

    @property
    def kind(self) -> str:
        """``"multinomial"``, ``"svm"`` or the name of the estimator's class."""
        if isinstance(self._local, Estimator):
            return type(self._local.fitted).__name__
        return MULTINOMIAL if self._local is None else SVM

    @property
    def genes(self) -> list[str]:
        """The genes that it was trained on."""
        return next(iter(self._identifiers.values())).to_pylist()

    @property
    def profiles(self) -> pd.DataFrame:
        """Each gene's share of a type's molecules, as genes × types."""
        return pd.DataFrame(normalised(self._means).T, index=self.genes, columns=self.cell_types)

    def __repr__(self) -> str:
        return f"Classifier({self.kind}, {len(self.cell_types)} cell types, {self._means.shape[1]:,} genes)"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write to a NumPy ``.npz`` file, without pickle."""
        if isinstance(self._local, Estimator):
            raise TypeError(
                f"A {self.kind} cannot be saved without pickle. Only 'multinomial' and 'svm' classifiers can."
            )
        arrays: dict[str, Any] = {
            "format_version": CLASSIFIER_FORMAT_VERSION,
            "cell_types": self.cell_types,
            "identifier_names": list(self._identifiers),
            "identifiers": [names.to_pylist() for names in self._identifiers.values()],
            "means": self._means,
            "detections": self._detections,
            "errors": self._errors,
            "complete": self._complete,
            "broader_names": np.array(list(self._broader), str),
            "broader_members": np.array(list(self._broader.values()), bool),
        }
        if self._local is not None:
            arrays |= {"slopes": self._local.slopes, "offsets": self._local.offsets}
        with replacing([Path(path)]) as (draft,), draft.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Classifier":
        """Read a file written by :meth:`save`."""
        try:
            with Path(path).open("rb") as file:
                saved = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            version = int(saved["format_version"])
            if version <= CLASSIFIER_FORMAT_VERSION:
                names = dict(
                    zip(saved["identifier_names"].tolist(), map(pa.array, saved["identifiers"].tolist()), strict=True)
                )
                local = Svm(saved["slopes"], saved["offsets"]) if "slopes" in saved else None
                # Format 1 has neither errors nor broader types.
                errors = saved.get("errors", np.zeros_like(saved["means"]))
                broader = dict(
                    zip(map(str, saved.get("broader_names", [])), saved.get("broader_members", []), strict=True)
                )
                types, complete = saved["cell_types"].tolist(), bool(saved.get("complete"))
                classifier = cls(types, names, saved["means"], saved["detections"], errors, broader, local, complete)
        except (KeyError, ValueError, zipfile.BadZipFile) as error:
            raise ValueError(f"{path} is not a saved topocell classifier, or is damaged ({error}).") from error
        check_version(version, str(path), CLASSIFIER_FORMAT_VERSION)
        return classifier


def train(
    source: Reference, panel: Identifiers | None, where: str, classifier: Any, n_top_genes: int | None, rng: Any
) -> Classifier:
    """Train on the genes that the reference shares with a panel, which is called `where` in messages."""
    if panel is None and n_top_genes is None and classifier == MULTINOMIAL:
        _check_expressed(source.cell_types, source.means)
        return Classifier(
            source.cell_types, source.identifiers, source.means, source.detections, source.errors, source.broader, None
        )

    primary = next(iter(source.identifiers.values()))
    numbers = numbered(primary)[0] if panel is None else match_genes(panel, source.identifiers, where).reference
    merge = merging(numbers)
    means, detections = source.means @ merge, source.detections @ merge
    _check_expressed(source.cell_types, means)
    if n_top_genes is not None:
        kept = informative_genes(smoothed(means, detections.sum(axis=1)), n_top_genes)
        merge, means, detections = merge[:, kept], means[:, kept], detections[:, kept]
        _check_expressed(source.cell_types, means)
    first = merge.tocsc().indices[merge.tocsc().indptr[:-1]]
    identifiers = {name: names.take(first) for name, names in source.identifiers.items()}

    local: Svm | Estimator | None = None
    if classifier == SVM:
        counts, types = source.cell_counts(merge, "The SVM")
        _check_cells(source.cell_types, types, FOLDS, f"The SVM is calibrated in {FOLDS} folds")
        local = train_svm(counts, types)
    elif classifier != MULTINOMIAL:
        counts, types = source.cell_counts(merge, "An estimator")
        try:
            local = train_estimator(classifier, counts, types, int(np.random.default_rng(seed_of(rng)).integers(2**31)))
        except ValueError as error:
            _check_cells(source.cell_types, types, FOLDS, f"{type(classifier).__name__} failed ({error})")
            raise
    return Classifier(source.cell_types, identifiers, means, detections, source.errors @ merge, source.broader, local)


def check_training(reference: Any, classifier: Any, n_top_genes: Any) -> Any:
    """Return the classifier that will be used: a name, or an estimator of probabilities."""
    if isinstance(reference, Classifier):
        if classifier not in (MULTINOMIAL, reference.kind) or n_top_genes is not None:
            raise ValueError(f"The reference is already a trained {reference.kind}. Drop classifier= and n_top_genes=.")
        return reference.kind
    if classifier not in (MULTINOMIAL, SVM) and (
        isinstance(classifier, type) or not hasattr(classifier, "predict_proba")
    ):
        raise ValueError(
            "classifier must be 'multinomial', 'svm' or a scikit-learn estimator with predict_proba, "
            f"got {classifier!r}."
        )
    if n_top_genes is not None:
        check_integer("n_top_genes", n_top_genes, 2)
    return classifier


def model_for(classifier: Classifier, slide: Identifiers, where: str) -> tuple[Model, Match]:
    """Return the classifier on the genes that it shares with a slide."""
    match = match_genes(slide, classifier._identifiers, where)
    merge = merging(match.reference)
    means = classifier._means @ merge
    _check_expressed(classifier.cell_types, means)
    measured = match.reference >= 0
    detections = classifier._detections @ measured.astype(np.float32)
    profiles = smoothed(np.ascontiguousarray(means), detections)
    units = (1 - shrinkage(means.shape[1], detections)) / means.sum(axis=1, keepdims=True)
    types = Types(profiles, (classifier._errors @ merge * units**2).astype(np.float32), match.slide)
    broader = np.array(list(classifier._broader.values()), bool).reshape(-1, len(profiles))
    if classifier._local is None:
        return Model(types, broader, None), match

    if (missing := 1 - float((normalised(classifier._means) @ measured).mean())) > 0.1:
        message = (
            f"The {classifier.kind} classifier was trained on {(~measured).sum():,} genes that {where} lacks, "
            f"which hold {missing:.0%} of the reference's counts. Train it with genes= set to the slide's genes."
        )
        if missing > 0.5:
            raise ValueError(message)
        logger.warning(message)
    columns = np.append(merge.tocsc().indices[merge.tocsc().indptr[:-1]], -1).astype(np.int32)
    return Model(types, broader, Local(classifier._local, columns[match.slide], len(measured))), match


def merging(numbers: NDArray[np.int32]) -> csr_matrix:
    """Return the genes × shared genes matrix that sums the genes of one number and drops those of -1."""
    kept = numbers >= 0
    return csr_matrix(
        (np.ones(kept.sum(), np.float32), numbers[kept], np.append(0, np.cumsum(kept))),
        (len(numbers), numbers.max() + 1),
    )


def _check_expressed(cell_types: list[str], means: NDArray[np.float32]) -> None:
    if silent := [name for name, total in zip(cell_types, means.sum(axis=1), strict=True) if not total > 0]:
        raise ValueError(
            f"The reference's types {examples(map(repr, silent))} have no counts in the {means.shape[1]:,} genes used. "
            "Remove them from the reference."
        )


def _check_cells(cell_types: list[str], types: NDArray[np.int32], least: int, reason: str) -> None:
    sizes = np.bincount(types, minlength=len(cell_types))
    if small := [f"{name!r} ({size})" for name, size in zip(cell_types, sizes, strict=True) if size < least]:
        raise ValueError(
            f"{reason}, and these types have fewer than {least} cells with counts: {examples(small, 20)}. "
            "Merge or remove them, or use classifier='multinomial'."
        )
