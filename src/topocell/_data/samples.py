"""The one rule for samples: the rows of a sample are not independent, so it counts once, as their mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from .._checks import check_key, examples
from .._log import logger
from .columns import names_of
from .sections import FIELD, IMAGE, PATIENT, SAMPLE, SECTION, level_of, lies_within
from .study import keys


def sample_column(
    table: pd.DataFrame,
    groupby: str | None,
    sample_key: str | bool | None,
    where: str,
    *,
    testing: bool = False,
    default: str | None = None,
) -> str | None:
    """Return the column of samples: the given one, or that of patients, else samples, else sections, else `default`.

    `False` stands for `default`. With `testing`, a table whose independent units cannot be told is refused.
    """
    if sample_key is not None:
        if sample_key is not False:
            check_key("sample_key", sample_key, table.columns, where)
        return str(sample_key) if sample_key else default

    def named(*levels: str) -> list[str]:
        """Return the columns that are filled in, the coarsest first."""
        found = [name for name in table if level_of(name) in levels and table[name].notna().any()]
        return sorted(found, key=lambda name: (table[name].nunique(), name != keys.SAMPLE))

    for level in (PATIENT, SAMPLE):
        if (found := named(level)) and groupby not in found:
            if testing and not all(lies_within(table, other, found[0]) for other in found):
                raise ValueError(f"The columns {examples(found)} may each name the {level}s. Choose with sample_key=.")
            if testing:
                logger.info(f"Each value of the column {found[0]!r} counts once.")
            return found[0]
    # The patches of one section are no more independent than those of one animal.
    sections, images = (
        [name for name in named(*levels) if table[name].nunique() > 1 and not _same(table, name, groupby)]
        for levels in ([SECTION], [IMAGE, FIELD])
    )
    unit = next(iter(sections + images), default)
    if testing and groupby is not None and level_of(groupby) != PATIENT:
        doubts = nested_columns(table.drop_duplicates(unit) if unit else table, groupby)
        if doubts or images:
            raise ValueError(
                f"There is no column named like 'patient' or 'sample', and rows that share "
                f"{' or '.join(map(repr, dict.fromkeys(doubts + sections + images)))} may not be independent. "
                "Pass sample_key= with the column of patients or animals, or False if each row is independent."
            )
    return unit


def _same(table: pd.DataFrame, column: str, other: str | None) -> bool:
    return other is not None and lies_within(table, column, other) and lies_within(table, other, column)


def nested_columns(table: pd.DataFrame, groupby: str) -> list[str]:
    """Return the columns of labels that gather the rows within groups, as patients under any name would."""
    table, found = table[table[groupby].notna()], []
    for name, column in table.items():
        if pd.api.types.is_float_dtype(column) and (column % 1 > 0).any():
            continue
        if not pd.api.types.is_hashable(next(iter(column), None)) or column.dtype.name == "geometry":
            continue
        sizes = column.value_counts().loc[lambda sizes: sizes > 0]
        # Counts repeat by chance, so numbers are labels only if nearly all of them do.
        repeats = (sizes > 1).mean() > (0.75 if pd.api.types.is_numeric_dtype(column) else 0)
        if repeats and len(sizes) > table[groupby].nunique() and lies_within(table[column.notna()], str(name), groupby):
            found.append(str(name))
    return found


def covariate_columns(table: pd.DataFrame, covariates: str | Sequence[str] | None, where: str) -> pd.DataFrame:
    """Return covariates as numbers, with an indicator for each category. A sample takes the mean of its rows."""
    parts = [np.zeros((len(table), 0))]
    for name in [] if covariates is None else names_of(covariates):
        check_key("covariates", name, table.columns, where)
        column = table[name]
        numbers = column if pd.api.types.is_numeric_dtype(column) else pd.get_dummies(column)
        parts.append(numbers.astype(float).to_numpy())
        if column.isna().any() or not np.isfinite(parts[-1]).all():
            raise ValueError(f"The covariate {name!r} is missing or infinite in some rows. Fill it in, or drop them.")
    return pd.DataFrame(np.column_stack(parts), table.index)


def sample_means(values: Any, samples: Any) -> pd.DataFrame:
    """Return the mean of each sample's rows, leaving out missing values."""
    numbers, names = pd.factorize(samples, sort=True)
    members = csr_matrix((np.ones(len(numbers)), (numbers, np.arange(len(numbers)))), (len(names), len(numbers)))
    values = np.asarray(values, float).reshape(len(numbers), np.prod(np.shape(values)[1:], dtype=int))
    sums, sizes = members @ values, np.bincount(numbers)[:, None]
    if np.isnan(sums.sum()):
        sums, sizes = members @ np.nan_to_num(values), members @ ~np.isnan(values)
    return pd.DataFrame(sums / np.where(sizes > 0, sizes, np.nan), names, copy=False)


class Grouping(NamedTuple):
    """How a table's rows are divided."""

    groupby: str
    groups: list[Any]
    sample_key: str | None
    within: str | None

    @classmethod
    def of(
        cls, table: Any, groupby: str, groups: Sequence[Any] | None, sample_key: Any, within: Any, tested: Any = ()
    ) -> "Grouping":
        """Check the columns, and choose those that are `None`. `False` stands for no column.

        A test names the columns of its values in `tested`.
        """
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"table must be a DataFrame, as from get.cohort_table; got {type(table).__name__}.")
        if within is None:
            within = keys.KIND in table and groupby != keys.KIND and keys.KIND
        for name, column in (("groupby", groupby), ("within", within)):
            if column is not False:
                check_key(name, column, table.columns, "the table")
        labels = table.drop(columns=[name for name in tested if name not in (groupby, sample_key)], errors="ignore")
        sample_key = sample_column(labels, groupby, sample_key, "the table", testing=bool(tested))
        present = _levels(table[groupby])
        chosen = present if groups is None else list(dict.fromkeys([groups] if isinstance(groups, str) else groups))
        for group in chosen:
            check_key("groups", group, present, f"table[{groupby!r}]")
        if sample_key and table.loc[table[groupby].isin(chosen), sample_key].isna().any():
            raise ValueError(f"Some rows have no {sample_key!r}. Fill it in, or drop them.")
        return cls(groupby, chosen, sample_key, within or None)

    def strata(self, table: pd.DataFrame) -> list[tuple[Any, pd.DataFrame]]:
        """Return each value of `within` with its rows."""
        if self.within is None:
            return [(None, table)]
        return [(level, table[table[self.within] == level]) for level in _levels(table[self.within])]

    def units(self, rows: pd.DataFrame, value: str, group: Any) -> pd.Series:
        """Return a group's values, averaged by sample if there are samples. Missing values are left out."""
        rows = rows[rows[self.groupby] == group]
        values = rows[value].astype(float)
        if self.sample_key is not None:
            values = sample_means(values, rows[self.sample_key].to_numpy())[0]
        return values.dropna()

    def covariates(self, rows: pd.DataFrame, value: str, pair: Sequence[Any], names: Any) -> list[pd.DataFrame]:
        """Return the covariates of the `units` of two groups."""
        rows = rows[rows[self.groupby].isin(pair) & rows[value].notna()]
        columns = covariate_columns(rows, names, "the table")
        members = [(rows[self.groupby] == group).to_numpy() for group in pair]
        if self.sample_key is None:
            return [columns[own] for own in members]
        return [sample_means(columns[own], rows[self.sample_key].to_numpy()[own]) for own in members]


def check_values(table: pd.DataFrame, value: str) -> None:
    """Refuse a column that is absent or does not hold finite numbers."""
    check_key("values", value, table.columns, "the table")
    if not pd.api.types.is_numeric_dtype(table[value]):
        raise ValueError(f"table[{value!r}] must hold numbers, but has {examples(table[value].unique())}.")
    if np.isinf(table[value].astype(float)).any():
        raise ValueError(f"table[{value!r}] has infinite values. Replace them, with NaN to leave them out.")


def _levels(column: pd.Series) -> list[Any]:
    return list(pd.Categorical(column).remove_unused_categories().categories)
