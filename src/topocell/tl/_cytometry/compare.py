"""`tl.compare_populations`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_choice, check_key, examples
from ..._cytometry.groups import moments
from ..._cytometry.scores import overlaps
from ..._data.columns import label_text, names_of
from ..._data.cytometry import events as events_of
from ..._data.cytometry import keys
from ..._data.cytometry.populations import ranking
from ..._data.samples import covariate_columns, sample_column, sample_means
from ..._data.sections import level_of
from ..._log import logger
from ..._stats.counts import compare_shares
from ..._stats.groups import adjust, compare_two

_CONTROL = r"(?i)(healthy ?)?(control|ctrl|ref(erence)?|unstim\w*|untreated|vehicle|baseline|healthy|wt|before|pre)"
_ALPHA, _FEWEST_EVENTS = 0.05, 5
_COLUMNS = "group reference effect ci_low ci_high p_value mean_group mean_reference n_group n_reference test note"


def compare_populations(
    adata: AnnData,
    groupby: str,
    *,
    key: str = keys.POPULATION,
    markers: bool | str | Sequence[str] = False,
    groups: Sequence[Any] | None = None,
    reference: Any = None,
    sample_key: str | bool | None = None,
    covariates: str | Sequence[str] | None = None,
    layer: str | None = None,
) -> pd.DataFrame:
    """Test which populations differ between conditions, in abundance or in marker levels, with each donor counted once.

    A donor's events of one condition are pooled. Donors that have both conditions are their own controls. Abundance is
    the log odds of a population among the events that pass :func:`topocell.pp.qc`, and its error is never less than
    that of counting them.

    Parameters
    ----------
    adata
        Clustered or gated events of several samples.
    groupby
        The column of `obs` with the conditions.
    key
        The column of `obs` with the labels, such as ``"population"`` or ``"lineage"``.
    markers
        Test the mean levels of these markers, or with `True` of all, in place of abundance. A donor needs 5 events of
        the population.
    groups, reference
        The conditions to use, and the one to compare the others with. By default one that is named like a control, or
        else the first.
    sample_key
        The column of independent units: by default one named like `donor` or `patient`, else `sample`. `False` counts
        each sample.
    covariates
        Columns to adjust for, such as age or batch, as in :func:`compare_groups`.
    layer
        The layer of the markers, instead of `X`.

    Returns
    -------
    pandas.DataFrame
        A row for each ``population``, ``marker`` (if any) and ``group``, with

        - ``effect``, ``ci_low`` and ``ci_high``: the log2 odds ratio against ``reference``, or the difference in a
          marker's mean, with its 95% interval.
        - ``p_value``, and ``q_value``, by Benjamini and Hochberg over all rows.
        - ``mean_group`` and ``mean_reference``: the mean share of the events, or the mean level.
        - ``n_group``, ``n_reference``, ``test`` and ``note``.

    Examples
    --------
    >>> import anndata, numpy as np, pandas as pd
    >>> import topocell as tc
    >>> activated = [10, 14, 8, 11, 60, 75, 52, 66]
    >>> obs = pd.DataFrame({"donor": np.repeat(list("abcdabcd"), 500), "stim": np.repeat(["no", "yes"], 2000)})
    >>> obs["population"] = np.where(np.tile(np.arange(500), 8) < np.repeat(activated, 500), "activated", "resting")
    >>> result = tc.tl.compare_populations(anndata.AnnData(obs=obs.rename(str)), "stim")
    >>> result.loc["activated", "test"], round(float(result.loc["activated", "effect"]), 1)
    ('paired t', 2.7)
    """
    events = events_of.passed(adata, key)
    labels, conditions = events_of.groups(events, key, "key"), events_of.groups(events, groupby)
    ranking(events, key)  # which refuses populations that are out of date
    chosen = list(conditions.categories) if groups is None else names_of(groups)
    for group in chosen:
        check_key("groups", group, conditions.categories, f"adata.obs[{groupby!r}]")
    if len(chosen) < 2:
        raise ValueError(f"A comparison needs two groups, but {groupby!r} has only: {examples(chosen)}.")
    if reference is None:
        reference = next((group for group in chosen if re.fullmatch(_CONTROL, group)), chosen[0])
        logger.info(f"Comparing with reference={reference!r}.")
    check_choice("reference", reference := label_text(reference), chosen)

    used = np.asarray(conditions.isin(chosen)) & (labels.codes >= 0)
    obs = pd.DataFrame(events.obs)[used]
    donors = events_of.groups(events, unit := _unit(obs, groupby, sample_key))[used]
    if donors.isna().any():
        raise ValueError(f"Some events have no {unit!r}. Fill it in, or drop them.")
    # A cell of the design is one donor in one condition.
    cells, found = pd.factorize(
        donors.codes.astype(np.int64) * len(conditions.categories) + conditions.codes[used], sort=True
    )
    donor_of, condition_of = np.divmod(found, len(conditions.categories))
    counts = overlaps(cells, labels.codes[used], (len(found), len(labels.categories)))
    design = sample_means(covariate_columns(obs, covariates, "adata.obs"), cells).to_numpy() if covariates else None
    if markers is not False:
        values, names = events_of.marker_values(events, layer, None if markers is True else markers)
        parts = np.full(len(used), -1)
        parts[used] = cells * counts.shape[1] + labels.codes[used]
        levels = moments(values, parts, counts.size).means.reshape(*counts.shape, -1)

    rows = []
    for group in (group for group in chosen if group != reference):
        pair = [np.flatnonzero(conditions.categories[condition_of] == name) for name in (group, reference)]
        for k, population in enumerate(labels.categories):
            sides = pair if markers is False else [side[counts[side, k] >= _FEWEST_EVENTS] for side in pair]
            given = None if design is None else [pd.DataFrame(design[side], donor_of[side]) for side in sides]
            what = {"population": population, "group": group, "reference": reference}
            if markers is False:
                own, totals = (
                    [pd.Series(n[side], donor_of[side]) for side in sides] for n in (counts[:, k], counts.sum(axis=1))
                )
                rows.append(what | compare_shares(own, totals, _ALPHA, given))
                continue
            for j, name in enumerate(names):
                first, second = (pd.Series(levels[side, k, j], donor_of[side]) for side in sides)
                rows.append(
                    what | {"marker": name} | compare_two(first, second, True, "t", _ALPHA, given, cautious=True)
                )
    result = pd.DataFrame(rows, [row["population"] for row in rows]).rename(columns={"difference": "effect"})
    result = result[["population", *["marker"] * (markers is not False), *_COLUMNS.split()]]
    result.insert(list(result).index("p_value") + 1, "q_value", adjust(result["p_value"].to_numpy(float), "fdr_bh"))
    if result["note"].all():
        logger.warning(result["note"].mode()[0])
    return result


def _unit(obs: pd.DataFrame, groupby: str, sample_key: str | bool | None) -> str:
    """Return the column of donors. Events are never independent units."""
    if isinstance(sample_key, str):
        check_key("sample_key", sample_key, obs.columns, "adata.obs")
    named = obs[[name for name in obs if level_of(name) or name in (groupby, sample_key)]].drop_duplicates()
    default = keys.SAMPLE if keys.SAMPLE in obs else None
    unit = sample_column(named, groupby, sample_key, "adata.obs", testing=True, default=default)
    if unit is None or unit == groupby:
        raise ValueError(
            "The events of one sample are not independent, and no other column names the donors or samples. "
            "Pass sample_key= with one that does, or read the files with a sheet as samples=."
        )
    return unit
