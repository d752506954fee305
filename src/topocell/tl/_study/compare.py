"""`tl.compare_groups`."""

import math
import warnings
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from ..._checks import check_choice, check_positive, examples
from ..._data.samples import Grouping, check_values
from ..._data.study import keys
from ..._log import logger

Floats = NDArray[np.float64]
_NUMBERS = ("difference", "ci_low", "ci_high", "effect_size", "effect_low", "effect_high", "statistic", "p_value")


def compare_groups(
    table: pd.DataFrame,
    values: str | Sequence[str],
    *,
    groupby: str = keys.CONDITION,
    groups: Sequence[Any] | None = None,
    reference: Any = None,
    sample_key: str | bool | None = None,
    within: str | bool | None = None,
    test: str = "t",
    correction: str | None = "holm",
    alpha: float = 0.05,
) -> pd.DataFrame:
    r"""Test whether groups differ, with each sample as one observation.

    The patches of one animal are not independent, so each sample's rows of a group are averaged first. Samples that
    have rows in both groups, as when structures are compared with background, are their own controls in a paired test.
    The effect size is Hedges' :math:`g = J (\bar a - \bar b) / s`, where :math:`s^2` is the mean of the groups'
    variances (or the variance of the paired differences) and :math:`J` removes the bias of small samples.

    Parameters
    ----------
    table
        From :func:`~topocell.get.cohort_table`, or any other DataFrame, such as the ``obs`` of cells.
    values
        The column, or columns, to compare. Missing values are left out.
    groupby, groups, reference
        The column of groups, those to compare, and one to compare the others with. By default all pairs.
    sample_key
        The column of samples: by default `sample`, or else `section` if there are several. `False` takes each row as
        independent.
    within
        A column for each of whose values the groups are compared separately: by default `kind`. `False` pools them.
    test
        ``"t"`` for Welch's or the paired t-test, or ``"rank"`` for Mann and Whitney's or Wilcoxon's test. All are
        two-sided.
    correction
        For all the rows returned: ``"holm"``, ``"bonferroni"``, ``"fdr_bh"`` or `None`.
    alpha
        The level of significance. The intervals have confidence 1 − `alpha`, uncorrected.

    Returns
    -------
    A row for each value, level of `within` and pair of groups, with

    ``value``, ``group``, ``reference``, ``unit``, ``n_group``, ``n_reference``, ``mean_group``, ``mean_reference``
        What was compared, and whether the numbers count samples or rows.
    ``difference``, ``ci_low``, ``ci_high``, ``effect_size``, ``effect_low``, ``effect_high``
        Group minus reference, and Hedges' g, each with its interval from the t distribution.
    ``test``, ``statistic``, ``p_value``, ``p_adjusted``, ``significant``
        The test. With fewer than two samples in a group there is none, and the p-values are NaN.
    ``note``
        Says if there are too few samples for a test to succeed, which is also logged.

    Examples
    --------
    >>> import pandas as pd, topocell as tc
    >>> table = pd.DataFrame({"sample": list("aabcdefgh"), "condition": ["treated"] * 5 + ["control"] * 4})
    >>> table["IMMUNE"] = [9, 11, 12, 8, 10, 2, 3, 1, 2]
    >>> result = tc.tl.compare_groups(table, "IMMUNE", reference="control")
    >>> result[["n_group", "difference", "significant"]].values.tolist()
    [[4, 8.0, True]]
    """
    check_choice("test", test, ("t", "rank"))
    check_choice("correction", correction, ("holm", "bonferroni", "fdr_bh", None))
    check_positive("alpha", alpha)
    if alpha >= 1:
        raise ValueError(f"alpha must be below 1, got {alpha!r}.")
    grouping = Grouping.of(table, groupby, groups, sample_key, within)
    if len(grouping.groups) < 2:
        raise ValueError(f"A comparison needs two groups, but {groupby!r} has only: {examples(grouping.groups)}.")
    pairs = list(combinations(grouping.groups, 2))
    if reference is not None:
        check_choice("reference", reference, grouping.groups)
        pairs = [(group, reference) for group in grouping.groups if group != reference]

    rows = []
    for value in [values] if isinstance(values, str) else values:
        check_values(table, value)
        for level, stratum in grouping.strata(table):
            units = {group: grouping.units(stratum, value, group) for group in grouping.groups}
            for group, other in pairs:
                what = {"value": value} | ({} if grouping.within is None else {grouping.within: level})
                what |= {"group": group, "reference": other, "unit": grouping.sample_key or "row"}
                rows.append(what | _compare(units[group], units[other], grouping.sample_key is not None, test, alpha))
    if not rows:
        raise ValueError("There is nothing to compare: pass at least one column as values.")
    result = pd.DataFrame(rows)
    adjusted = adjust(result["p_value"].to_numpy(), correction)
    result.insert(len(result.columns) - 1, "p_adjusted", adjusted)
    result.insert(len(result.columns) - 1, "significant", adjusted <= alpha)
    for note in result["note"].unique():
        if note:
            logger.warning(note)
    return result


def _compare(first: pd.Series, second: pd.Series, by_sample: bool, test: str, alpha: float) -> dict[str, Any]:
    shared = first.index.intersection(second.index) if by_sample else []
    paired, notes = len(shared) > 0, []
    if paired:
        if unpaired := len(first) + len(second) - 2 * len(shared):
            notes.append(
                f"{len(shared)} samples are in both groups, so the test is paired and leaves out {unpaired} others. "
                "If they are different animals, give them different names."
            )
        first, second = first.loc[shared], second.loc[shared]
    a, b = first.to_numpy(), second.to_numpy()
    row = {"n_group": len(a), "n_reference": len(b), "mean_group": first.mean(), "mean_reference": second.mean()}
    row |= {"test": {"t": ("Welch", "paired t"), "rank": ("Mann-Whitney", "Wilcoxon")}[test][paired]}
    row |= dict.fromkeys(_NUMBERS, np.nan) | {"difference": row["mean_group"] - row["mean_reference"]}
    counted = f"{len(a)} pairs" if paired else f"{len(a)} and {len(b)} {'samples' if by_sample else 'rows'}"
    if min(len(a), len(b)) < 2:
        return row | {"note": " ".join([*notes, f"Too few samples for any test: {counted}. Each group needs two."])}

    spread = np.std(a - b, ddof=1) if paired else np.sqrt((a.var(ddof=1) + b.var(ddof=1)) / 2)
    varies = spread > 1e-12 * max(np.abs(a).max(), np.abs(b).max())
    if varies:
        row |= _t_test(a, b, paired, spread, alpha)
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


def _t_test(a: Floats, b: Floats, paired: bool, spread: float, alpha: float) -> dict[str, float]:
    with warnings.catch_warnings():
        # One group of equal values, such as counts of zero, is no loss of precision.
        warnings.filterwarnings("ignore", "Precision loss", RuntimeWarning)
        outcome = stats.ttest_rel(a, b) if paired else stats.ttest_ind(a, b, equal_var=False)
    error = spread / np.sqrt(len(a)) if paired else np.sqrt(a.var(ddof=1) / len(a) + b.var(ddof=1) / len(b))
    unbiased = 1 - 3 / (4 * (len(a) - 1 if paired else len(a) + len(b) - 2) - 1)
    low, high = (_noncentrality(outcome.statistic, outcome.df, level) for level in (1 - alpha / 2, alpha / 2))
    effects = np.array([unbiased * outcome.statistic, low, high]) * error / spread
    numbers = a.mean() - b.mean(), *outcome.confidence_interval(1 - alpha), *effects, outcome.statistic, outcome.pvalue
    return dict(zip(_NUMBERS, map(float, numbers), strict=True))


def _noncentrality(t: float, df: float, level: float) -> float:
    """Return the noncentrality at which a t statistic is at the quantile `level` of its distribution."""
    from scipy.optimize import brentq
    from scipy.special import ndtr

    # T = (Z + δ) / S, averaged over quantiles of S. SciPy's own distribution is NaN far in its tails.
    spreads = np.sqrt(stats.chi2.ppf((np.arange(500) + 0.5) / 500, df) / df)
    reach = abs(t) * spreads[-1] + 40
    return brentq(lambda shift: ndtr(t * spreads - shift).mean() - level, -reach, reach)


def _rank_test(a: Floats, b: Floats, paired: bool) -> tuple[float, float]:
    if paired:
        return tuple(stats.wilcoxon(a, b))
    # With ties SciPy would use the normal approximation, which is too bold for a handful of samples.
    few = len(a) + len(b) <= 15 and len(np.unique(np.r_[a, b])) < len(a) + len(b)
    return tuple(stats.mannwhitneyu(a, b, method=stats.PermutationMethod() if few else "auto"))


def adjust(p_values: Floats, correction: str | None) -> Floats:
    """Correct for the number of tests that were made."""
    adjusted, tested = p_values.copy(), np.flatnonzero(~np.isnan(p_values))
    if correction == "fdr_bh" and len(tested):
        adjusted[tested] = stats.false_discovery_control(p_values[tested])
    elif correction == "bonferroni":
        adjusted *= len(tested)
    elif correction == "holm":
        order = tested[np.argsort(p_values[tested])]
        adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
