"""`tl.compare_groups`."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import pandas as pd

from ..._checks import check_choice, check_positive, examples
from ..._data.samples import Grouping, check_values
from ..._data.study import keys
from ..._log import logger
from ..._stats.groups import adjust, compare_two, depth_note


def compare_groups(
    table: pd.DataFrame,
    values: str | Sequence[str],
    *,
    groupby: str = keys.CONDITION,
    groups: Sequence[Any] | None = None,
    reference: Any = None,
    sample_key: str | bool | None = None,
    within: str | bool | None = None,
    covariates: str | Sequence[str] | None = None,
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
        The column of independent units: by default one named like `patient` or `mouse`, else `sample`, else `section`.
        Where that cannot be told, it must be given. `False` takes each row as independent.
    within
        A column for each of whose values the groups are compared separately: by default `kind`. `False` pools them.
    covariates
        Columns to adjust for, such as age or batch. The t-test is then that of a linear model of the samples' means,
        with robust (HC3) errors. Numbers enter as they are, and other columns as categories.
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
        Says if there are too few samples for a test to succeed, or if the groups' `slide_depth` differs by half or
        more. It is also logged.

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
    values = [values] if isinstance(values, str) else list(values)
    grouping = Grouping.of(table, groupby, groups, sample_key, within, values)
    if len(grouping.groups) < 2:
        raise ValueError(f"A comparison needs two groups, but {groupby!r} has only: {examples(grouping.groups)}.")
    pairs = list(combinations(grouping.groups, 2))
    if reference is not None:
        check_choice("reference", reference, grouping.groups)
        pairs = [(group, reference) for group in grouping.groups if group != reference]

    rows = []
    for value in values:
        check_values(table, value)
        for level, stratum in grouping.strata(table):
            units = {group: grouping.units(stratum, value, group) for group in grouping.groups}
            for group, other in pairs:
                what = {"value": value} | ({} if grouping.within is None else {grouping.within: level})
                what |= {"group": group, "reference": other, "unit": grouping.sample_key or "row"}
                given = grouping.covariates(stratum, value, (group, other), covariates) if covariates else None
                by_sample = grouping.sample_key is not None
                row = what | compare_two(units[group], units[other], by_sample, test, alpha, given)
                if keys.DEPTH in table and value != keys.DEPTH:
                    depths = {name: grouping.units(stratum, keys.DEPTH, name) for name in (group, other)}
                    row["note"] = f"{row['note']} {depth_note(depths)}".strip()
                rows.append(row)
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
