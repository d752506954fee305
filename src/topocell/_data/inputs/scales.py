"""Telling from the values what has been done to counts."""

from enum import IntEnum

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

_LARGEST_LOG = 20
_BASES = (np.e, 2, 10)


class Scale(IntEnum):
    """What values are once any logarithm is undone, the most useful first."""

    COUNTS = 0
    FRACTIONS = 1
    """Corrected counts, which still show each row's depth."""
    NORMALISED = 2
    UNCLEAR = 3
    """They may be logarithms, of an unknown base."""
    SCALED = 4


def undo_log(rows: csr_matrix, base: float | None) -> csr_matrix:
    """Undo ``log1p``, if there is a base."""
    if base is None:
        return rows
    return csr_matrix((np.expm1(rows.data * np.log(base)), rows.indices, rows.indptr), rows.shape)


def scale_of(rows: csr_matrix, declared_base: float | None, trusted: bool) -> tuple[Scale, float | None]:
    """Return the scale of some rows, none of them empty, and the base of their logarithm if they have one.

    What cannot be proved is guessed, unless the values are `trusted` to be counts.
    """
    values = rows.data
    if (values == np.rint(values)).all():
        # Normalised sparse rows may be whole too, but are never 1.
        return Scale.NORMALISED if len(values) and values.min() > 1 and _one_total(rows, 0.02) else Scale.COUNTS, None
    if values.min() < 0:
        return Scale.SCALED, None
    small = values.max() <= _LARGEST_LOG
    for base in (None, *_BASES) if small else (None,):
        if (scale := _proved(undo_log(rows, base))) is not None:
            return scale, base
    if small and declared_base:
        return Scale.NORMALISED, declared_base
    if trusted:
        return Scale.FRACTIONS, None
    if _depth_trend(rows)[0] < -0.3:
        return Scale.UNCLEAR if small else Scale.NORMALISED, None
    # Counts of many genes have a long tail, whereas their logarithms have none.
    short = small and rows.nnz > 50 * rows.shape[0] and values.max() < 6 * np.median(values)
    return Scale.UNCLEAR if short else Scale.FRACTIONS, None


def _proved(rows: csr_matrix) -> Scale | None:
    """Recognise counts of which each row has been multiplied by a number."""
    if rows.data.min() > 0.5 and np.allclose(rows.data, np.rint(rows.data), rtol=1e-5, atol=0) and rows.data.min() < 2:
        return Scale.COUNTS
    if _one_total(rows, 1e-3):
        return Scale.NORMALISED
    least = np.minimum.reduceat(rows.data, rows.indptr[:-1])
    multiples = rows.data / np.repeat(least, np.diff(rows.indptr))
    # Large multiples are lost in rounding.
    multiples = multiples[(multiples > 1.01) & (multiples < 100)]
    if not len(multiples) or (np.abs(multiples - np.rint(multiples)) < 2e-3).mean() <= 0.8:
        return None
    return Scale.NORMALISED if _depth_trend(rows)[1] < -0.5 or np.median(least) > 5 else Scale.FRACTIONS


def _one_total(rows: csr_matrix, tolerance: float) -> bool:
    totals = np.add.reduceat(rows.data, rows.indptr[:-1])
    return len(totals) > 2 and bool(np.ptp(totals) < tolerance * totals.mean())


def _depth_trend(rows: csr_matrix) -> tuple[float, float]:
    """Return the correlation and slope of the rows' mean values on their numbers of genes, both as logarithms.

    Normalising makes these negative, since it raises the values of shallow rows.
    """
    lengths = np.diff(rows.indptr)
    (xx, xy), (_, yy) = np.cov(np.log([lengths, np.add.reduceat(rows.data, rows.indptr[:-1]) / lengths]), ddof=0)
    return (xy / np.sqrt(xx * yy), xy / xx) if len(lengths) >= 20 and min(xx, yy) > 1e-9 else (0, 0)


def scale_of_profiles(means: NDArray[np.floating]) -> tuple[Scale, float | None]:
    """Return the scale of types × genes of means, and the base of their logarithm if it shows."""
    values = means[means > 0].astype(float)
    if means.shape[1] < 30 or not means.any(axis=1).all() or not 2 <= values.max() <= _LARGEST_LOG + 5:
        return Scale.FRACTIONS, None
    for base in (None, *_BASES):
        totals = undo_log(csr_matrix(means, dtype=float), base).sum(axis=1)
        if np.ptp(totals) < 2e-3 * totals.mean() and (base is None or len(means) > 2):
            return Scale.NORMALISED, base
    if len(np.unique(values)) < means.shape[1]:  # levels that someone wrote down
        return Scale.FRACTIONS, None
    # In real profiles a few genes tower over the rest, and more so the more genes there are.
    centred = [row[row > 0] - row[row > 0].mean() for row in means.astype(float)]
    skew = np.median([(row**3).mean() / max((row**2).mean(), 1e-30) ** 1.5 for row in centred])
    genes, middle = np.median([len(row) for row in centred]), np.median(values)
    like_log_cpm = middle > 1.5 and skew < 1
    like_mean_of_logs = genes >= 300 and skew < min(5, 0.15 * genes**0.5) and middle <= 1.5 and 4 < values.max() < 10
    return Scale.UNCLEAR if like_log_cpm or like_mean_of_logs else Scale.FRACTIONS, None
