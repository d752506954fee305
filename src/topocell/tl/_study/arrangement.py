"""`tl.compare_arrangement`."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._checks import check_choice, check_key, examples
from ..._data.columns import label_text, names_of
from ..._data.records import Seed, make_record, seed_of
from ..._data.samples import Grouping, covariate_columns, sample_means
from ..._data.study import keys
from ..._data.study.cohort import Design
from ..._data.study.structures import OPTIONS, find_structures, stored_params
from ..._data.study.tissues import Tissues, tissues_of, types_of
from ..._log import logger
from ..._stats.groups import adjust, compare_two, depth_note
from .measures import measure

_FEWEST_SAMPLES = 3
_COLUMNS = (
    *("cell_type", "measure", "group", "reference", "effect", "effect_low", "effect_high", "p_value", "q_value"),
    *("mean_group", "mean_reference", "difference", "n_group", "n_reference", "test"),
    *("section_group", "section_reference", "note"),
)


def compare_arrangement(
    data: Any,
    groupby: str,
    design: Design = None,
    *,
    around: str | Sequence[str] | None = None,
    cell_type_key: str = keys.CELL_TYPE,
    sample_key: str | bool | None = None,
    cell_types: str | Sequence[str] | None = None,
    groups: Sequence[Any] | None = None,
    reference: Any = None,
    covariates: str | Sequence[str] | None = None,
    section_key: str | bool | None = None,
    cells_key: str = keys.CELLS,
    key: str | None = None,
    rng: Seed = 0,
    n_jobs: int | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Find which types differ between groups of patients, in number or in how they are arranged.

    Each image is measured by itself, and each patient counts once. Having more or fewer cells of a type changes its
    abundance, and none of its other measures.

    ``abundance``
        log₂ of the cells in a million square units of tissue, which is a mm² if the units are µm. A difference must
        also hold for the type's share of the cells.
    ``infiltration``
        log₂(1 + the type's density inside the structures over that outside): 0 if it stays out, 1 if it is even.
    ``overlap``
        The same, over the density in the whole tissue. Unlike infiltration, it also rises as the structures fill the
        tissue and leave the type less room outside.
    ``margin``
        Its density in the margins around the structures, over that in all the tissue outside them.
    ``enclosure``
        The share of the borders that the type's cells outside line, less what random places outside would. Every image
        is thinned to the same density.
    ``clustering``, ``landscape``
        How much closer the type's cells are to each other (log₂), and how much higher the landscape of their loops is,
        than for as many random cells of the image. Every image is thinned to the same number. A difference must also
        hold against random places in the tissue.

    The test is that of :func:`compare_groups`: Welch's, paired for patients who are in both groups, or a linear model
    with `covariates`. Its p-value is raised to that of equal variances if that is larger, since a small group whose
    values agree by chance would otherwise give false findings. Of more than two groups, a row shows the pair that
    differs most clearly, and its p-value is multiplied by the number of pairs.

    Parameters
    ----------
    data
        An AnnData of typed cells with ``obsm["spatial"]``, a SpatialData, or a dict or list of either.
    groupby
        The column of groups: in ``obs``, in `design`, or `condition` in each SpatialData's ``attrs``.
    design
        A table with a row for each section or object, as in :func:`~topocell.get.cohort_table`.
    around
        The type, or types, whose structures are outlined as by :func:`structures`, or the name of your own shapes.
        Without it there are only abundance, clustering and landscape.
    cell_type_key, cells_key, section_key, key
        As in :func:`structures`.
    sample_key, groups, reference, covariates
        As in :func:`compare_groups`. By default the reference is the earlier of two groups.
    cell_types
        Test only these. Fewer tests leave more power for each.
    rng
        The seed of the thinning.
    n_jobs
        The number of threads; by default all cores.
    **options
        `width`, `smoothing`, `min_share` and `min_cells`. By default those that :func:`structures` was given for the
        same types, if it has run.

    Returns
    -------
    A row for each type and measure, the clearest first, with

    ``cell_type``, ``measure``, ``group``, ``reference``
        What was compared.
    ``effect``, ``effect_low``, ``effect_high``
        Hedges' g with its 95% interval: positive if `group` has more.
    ``p_value``, ``q_value``
        The test, and the false discovery rate over the whole table (Benjamini and Hochberg).
    ``mean_group``, ``mean_reference``, ``difference``, ``n_group``, ``n_reference``, ``test``
        In the measure's own units, over the patients who have a value.
    ``section_group``, ``section_reference``
        A typical image of each group, which :func:`topocell.pl.arrangement` draws.
    ``note``
        Why there is no test, or what limits it. A patient needs ten cells of a type for a measure of arrangement.

    ``pandas.DataFrame(result.attrs["values"])`` has each patient's values, and ``attrs["params"]`` the arguments.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.synthetic_arrangement(["clumps", "ring"], n_samples=4)
    >>> result = tc.tl.compare_arrangement(adata, "condition", around="tumour", cell_types="immune")
    >>> result.set_index("measure").loc[["abundance", "enclosure"], "q_value"].lt(0.05).tolist()
    [False, True]
    """
    for name in options:
        check_choice("An option", name, OPTIONS)
    seed, of = seed_of(rng), [] if around is None else names_of(around)
    if options and not of:
        raise ValueError(f"{examples(options)} describes structures, so it needs around=.")
    if of and set(names_of((earlier := stored_params(data, keys.STRUCTURES)).get("of", []))) == set(of):
        options = {name: earlier.get(name) for name in OPTIONS} | options
    where: dict[str, Any] = {"cell_type_key": cell_type_key, "cells_key": cells_key, "section_key": section_key}
    where |= {"key": key, "also": [name for name in (sample_key, groupby) if isinstance(name, str)]}
    tissues, facts = tissues_of(data, design, **where)
    tissues, facts, grouping = _grouped(tissues, facts, groupby, groups, sample_key)
    pairs = [(later, first) for first, later in combinations(grouping.groups, 2)]
    if reference is not None:
        check_choice("reference", reference, grouping.groups)
        pairs = [(group, reference) for group in grouping.groups if group != reference]
    adjusted = covariate_columns(facts, covariates, "the columns that are constant in each section")
    types = types_of(tissues, cell_types)

    rule, found = find_structures(tissues, of, "around", **options)
    if of and (lacking := [name for name in tissues if not len(found[name])]):
        (logger.warning if len(lacking) == len(tissues) else logger.info)(
            f"{len(lacking):,} of the {len(tissues):,} sections have no structure of {' or '.join(of)}, and so no "
            f"measures at a border: {examples(lacking)}."
        )
    measured = measure(tissues, types, rule, found, seed, n_jobs)
    column = facts.index if grouping.sample_key is None else facts[grouping.sample_key]
    samples, names = pd.factorize(column.to_numpy(), sort=True)
    inside = {group: (facts[groupby] == group).to_numpy() for group in grouping.groups}
    half_cell = measured.half_cell(samples)
    values = {group: measured.values(np.where(own, samples, -1), half_cell) for group, own in inside.items()}
    given = {group: sample_means(adjusted[own], samples[own]) for group, own in inside.items()} if covariates else None
    by_section = measured.values(np.arange(len(samples)), half_cell)[..., 0]

    rows, table = [], []
    for number, which in np.ndindex(len(types), len(keys.MEASURES)):
        row: dict[str, Any] = {"cell_type": types[number], "measure": keys.MEASURES[which]}
        if row["measure"] in keys.AT_BORDERS and (not of or row["cell_type"] in of):
            rows += [row | {"note": "The structures are made of this type."}] * bool(of)
            continue
        own = {group: pd.DataFrame(each[:, number, which]).dropna() for group, each in values.items()}
        row |= _test(own, pairs, given, row["measure"])
        at = by_section[:, number, which], measured.cells[:, number, which] * bool(which)
        for side in ("group", "reference"):
            shown = inside[row[side]] & (measured.weights[:, number, which] > 0)
            row[f"section_{side}"] = _typical(facts.index[shown], at[0][shown], at[1][shown], row[f"mean_{side}"])
        rows.append(row)
        table += [(types[number], row["measure"], g, names[s], v) for g in own for s, v in own[g][0].items()]

    result = pd.DataFrame(rows).rename(columns={"effect_size": "effect"}).reindex(columns=_COLUMNS)
    result["q_value"] = adjust(result["p_value"].to_numpy(float), "fdr_bh")
    result[["n_group", "n_reference"]] = result[["n_group", "n_reference"]].fillna(0).astype(int)
    _say_limits(result, {group: [tissues[name] for name in facts.index[own]] for group, own in inside.items()})
    result = result.sort_values("p_value", kind="stable", ignore_index=True)
    params = where | {"groupby": groupby, "around": of, "sample_key": grouping.sample_key, "rng": seed}
    params |= {"groups": list(map(label_text, grouping.groups)), "covariates": covariates and names_of(covariates)}
    # Plain lists, which pandas can compare and save.
    result.attrs = make_record("compare_arrangement", {}, rule=rule._asdict()) | {"params": params}
    result.attrs["values"] = {
        name: [(float if name == "value" else label_text)(entry[position]) for entry in table]
        for position, name in enumerate(("cell_type", "measure", "group", "sample", "value"))
    }
    return result


def _grouped(
    tissues: Tissues, facts: pd.DataFrame, groupby: str, groups: Any, sample_key: Any
) -> tuple[Tissues, pd.DataFrame, Grouping]:
    """Return the sections of the groups to compare, and how they are grouped."""
    check_key("groupby", groupby, facts.columns, "the columns of obs, design and attrs that describe sections")
    grouping = Grouping.of(facts, groupby, groups, sample_key, False, tested=[""])
    if len(grouping.groups) < 2:
        raise ValueError(f"A comparison needs two groups, but {groupby!r} has only: {examples(grouping.groups)}.")
    if missing := int(facts[groupby].isna().sum()):
        logger.info(f"Left out {missing:,} sections that have no {groupby!r}.")
    facts = facts[facts[groupby].isin(grouping.groups)]
    return {name: tissues[name] for name in facts.index}, facts, grouping


def _test(values: dict[Any, pd.DataFrame], pairs: list[tuple], covariates: Any, measure: str) -> dict[str, Any]:
    """Return the clearest of the pairs' tests, corrected for their number."""
    tests = []
    for pair in pairs:
        given = covariates and [covariates[group].loc[values[group].index] for group in pair]
        versions = range(1 + (measure not in keys.AT_BORDERS))
        first, second = (values[group] for group in pair)
        row, *others = (compare_two(first[v], second[v], True, "t", 0.05, given, cautious=True) for v in versions)
        for other in others:
            agrees = row["difference"] * other["difference"] > 0 or np.isnan(row["p_value"])
            row["p_value"] = np.maximum(row["p_value"], other["p_value"]) if agrees else 1.0
        if min(row["n_group"], row["n_reference"]) < _FEWEST_SAMPLES:
            row |= dict.fromkeys(("p_value", "effect_size", "effect_low", "effect_high"), np.nan)
            row["note"] = f"Too few samples have a value: a test needs {_FEWEST_SAMPLES} in each group."
        tests.append(row | {"group": pair[0], "reference": pair[1]})
    p_values = np.array([row["p_value"] for row in tests])
    best = tests[int(np.argmin(np.nan_to_num(p_values, nan=2)))]
    return best | {"p_value": float(np.minimum(best["p_value"] * np.count_nonzero(~np.isnan(p_values)), 1))}


def _typical(names: pd.Index, values: NDArray, counts: NDArray, mean: float) -> str | None:
    """Return the section nearest to its group's mean, among the half with more cells to see."""
    if not len(names) or np.isnan(mean):
        return None
    distances = np.nan_to_num(np.abs(values - mean), nan=np.inf)
    return str(names[np.lexsort((-counts, distances, counts < np.median(counts)))[0]])


def _say_limits(result: pd.DataFrame, members: dict[Any, list[Any]]) -> None:
    depths = {
        group: [depth for each in own if each.slide is not None and (depth := each.slide.depth)]
        for group, own in members.items()
    }
    if note := depth_note(depths):
        result["note"] = (result["note"] + f" {note}").str.strip()
        logger.warning(note)
    if result["p_value"].isna().all():
        logger.warning(f"Nothing could be tested. {result['note'].iloc[0]}")
    elif (fewest := result[["n_group", "n_reference"]].min(axis=1).max()) <= _FEWEST_SAMPLES:
        logger.warning(f"With {fewest} samples in a group, the p-values rest wholly on normality.")
