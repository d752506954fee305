"""Two groups of independent values against each other."""

import math
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special, stats

from .._linear import CONFOUNDED, basis, standardized

Floats = NDArray[np.float64]


_DEPTH_RATIO = 1.5
_LARGEST_T = 5000  # SciPy's time grows with t, and beyond this the noncentrality is proportional to it
_NUMBERS = ("difference", "ci_low", "ci_high", "effect_size", "effect_low", "effect_high", "statistic", "p_value")


def compare_two(
    first: pd.Series,
    second: pd.Series,
    by_sample: bool,
    test: str,
    alpha: float,
    covariates: list[pd.DataFrame] | None = None,
    *,
    cautious: bool = False,
) -> dict[str, Any]:
    """Test two groups, in pairs if they share samples, and return a row of `tl.compare_groups`.

    A `cautious` t-test must also hold with equal variances. Among many tests, Welch's alone finds the small groups
    whose values agree by chance.
    """
    if covariates and test != "t":
        raise ValueError("A rank test cannot adjust for covariates. Pass test='t'.")
    shared = first.index.intersection(second.index) if by_sample else []
    paired, notes = len(shared) > 0, []
    if paired:
        if unpaired := len(first) + len(second) - 2 * len(shared):
            notes.append(
                f"{len(shared)} samples are in both groups, so the test is paired and leaves out {unpaired} others. "
                "If they are different animals, give them different names."
            )
        first, second = first.loc[shared], second.loc[shared]
        covariates = covariates and [columns.loc[shared] for columns in covariates]
    a, b = first.to_numpy(), second.to_numpy()
    row = {"n_group": len(a), "n_reference": len(b), "mean_group": first.mean(), "mean_reference": second.mean()}
    row |= {"test": {"t": ("Welch", "paired t"), "rank": ("Mann-Whitney", "Wilcoxon")}[test][paired]}
    row |= dict.fromkeys(_NUMBERS, np.nan) | {"difference": row["mean_group"] - row["mean_reference"]}
    counted = f"{len(a)} pairs" if paired else f"{len(a)} and {len(b)} {'samples' if by_sample else 'rows'}"
    if min(len(a), len(b)) < 2:
        return row | {"note": " ".join([*notes, f"Too few samples for any test: {counted}. Each group needs two."])}

    spread = np.std(a - b, ddof=1) if paired else np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / 2)
    varies = spread > 1e-12 * max(np.abs(a).max(), np.abs(b).max())
    if varies and covariates and (adjusted := _linear_model(a, b, covariates, paired, alpha, cautious)):
        return row | adjusted | {"note": " ".join([*notes, adjusted.get("note", "")]).strip()}
    if varies:
        row |= _t_test(a, b, paired, spread, alpha)
        if cautious and not paired:
            pooled = stats.ttest_ind_from_stats(a.mean(), a.std(ddof=1), len(a), b.mean(), b.std(ddof=1), len(b))
            row["p_value"] = max(row["p_value"], float(pooled.pvalue))
    if not varies and np.isclose(row["mean_group"], row["mean_reference"], rtol=1e-12, atol=0):
        row["p_value"] = 1.0
    elif test == "rank" or not varies:
        if test == "t":
            row["test"] = ("Mann-Whitney", "Wilcoxon")[paired]
            notes.append("The values do not vary within the groups, so a rank test replaces the t-test.")
        row["statistic"], row["p_value"] = _rank_test(a, b, paired)

    orders = 2 ** min(len(a), 60) if paired else math.comb(min(len(a), 60) + min(len(b), 60), min(len(a), 60))
    if 2 / orders > alpha:
        notes.append(
            f"Too few samples for a rank or permutation test to succeed: with {counted}, p ≥ {2 / orders:.2g}."
            + (" The t-test's p rests wholly on normality." if test == "t" and varies else "")
        )
    return row | {"note": " ".join(notes)}


def depth_note(depths: Mapping[Any, Any]) -> str:
    """Say if some groups' slides differ in depth enough to matter, given the depths of each group's samples."""
    means = {group: np.exp(np.mean(np.log(own))) for group, own in depths.items() if len(own)}
    if len(means) < 2 or (ratio := max(means.values()) / min(means.values())) < _DEPTH_RATIO:
        return ""
    deep, shallow = max(means, key=means.__getitem__), min(means, key=means.__getitem__)
    return (
        f"The slides of '{deep}' have {ratio:.1f} times the depth of those of '{shallow}'. Deeper slides show more "
        "cells of rare types, so a difference may be technical: thin their molecules to the same depth to check."
    )


def _t_test(a: Floats, b: Floats, paired: bool, spread: float, alpha: float) -> dict[str, float]:
    with warnings.catch_warnings():
        # One group of equal values, such as counts of zero, is no loss of precision.
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        outcome = stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False)
    error = spread / np.sqrt(len(a)) if paired else np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    freedom = len(a) - 1 if paired else len(a) + len(b) - 2
    return _estimates(a.mean() - b.mean(), error, outcome.df, spread, freedom, alpha)


def _estimates(
    difference: float, error: float, df: float, spread: float, spread_df: float, alpha: float
) -> dict[str, float]:
    """Return a difference and Hedges' g with their intervals, and the t-test."""
    t, margin = difference / error, error * stats.t.isf(alpha / 2, df)
    shrink = max(1, abs(t) / _LARGEST_T)
    low, high = shrink * special.nctdtrinc(df, [1 - alpha / 2, alpha / 2], t / shrink)
    effects = np.array([(1 - 3 / (4 * spread_df - 1)) * t, low, high]) * error / spread
    numbers = difference, difference - margin, difference + margin, *effects, t, 2 * stats.t.sf(abs(t), df)
    return dict(zip(_NUMBERS, map(float, numbers), strict=True))


def _linear_model(
    a: Floats, b: Floats, covariates: list[pd.DataFrame], paired: bool, alpha: float, cautious: bool
) -> dict[str, Any]:
    """Test the difference net of covariates. Return nothing if they do not vary, as a patient's age within pairs."""
    from statsmodels.regression.linear_model import OLS

    both, n = standardized(np.concatenate(covariates)), len(a)
    if paired:
        y, effect, others = a - b, np.ones(n), basis(both[:n] - both[n:])
    else:
        y, effect, others = np.r_[a, b], np.r_[np.ones(n), np.zeros(len(b))], basis(np.c_[np.ones(len(both)), both])
    if others.shape[1] == (not paired):
        return {}
    row = {"test": "paired linear model" if paired else "linear model", "difference": np.nan}
    if len(y) < others.shape[1] + 3:
        return row | {"note": f"Too few samples for so many covariates: {len(y)}."}
    if not (own := basis(effect[:, None], without=others)).size:
        return row | {"note": CONFOUNDED}
    fit = OLS(y, np.c_[effect, others]).fit()
    spread, leverage = np.sqrt(fit.scale), (np.c_[own, others] ** 2).sum(axis=1)
    if spread <= 1e-9 * np.abs(y).max():
        return row | {"note": "The groups and the covariates leave no variation to test against."}
    # HC3 by hand: statsmodels divides by zero for a sample that is alone in its category.
    variances = np.where(leverage < 1 - 1e-9, fit.resid / np.maximum(1 - leverage, 1e-9), spread) ** 2
    error = np.sqrt(own[:, 0] ** 2 @ variances) / abs(own[:, 0] @ effect)
    error = max(error, fit.bse[0]) if cautious else error
    return row | _estimates(fit.params[0], error, fit.df_resid, spread, fit.df_resid, alpha)


def _rank_test(a: Floats, b: Floats, paired: bool) -> tuple[float, float]:
    if paired:
        return tuple(stats.wilcoxon(a, b))
    # With ties SciPy would use the normal approximation, which is too bold for a handful of samples.
    few = len(a) + len(b) <= 15 and len(np.unique(np.r_[a, b])) < len(a) + len(b)
    return tuple(stats.mannwhitneyu(a, b, method=stats.PermutationMethod() if few else "auto"))


def adjust(p_values: Floats, correction: str | None) -> Floats:
    """Correct for the number of tests that were made."""
    from statsmodels.stats.multitest import multipletests

    adjusted, tested = p_values.copy(), ~np.isnan(p_values)
    if correction is not None and tested.sum() > 1:
        adjusted[tested] = multipletests(p_values[tested], method=correction)[1]
    return adjusted
