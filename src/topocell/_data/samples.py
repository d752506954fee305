"""The one rule for samples: the rows of a sample are not independent, so it counts once, as their mean."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_matrix

from .._checks import check_key, examples
from .sections import section_columns
from .study import keys


def sample_column(table: pd.DataFrame, groupby: str | None, sample_key: str | bool | None, where: str) -> str | None:
    """Return the column of samples: the one that is given, none for `False`, or else that of samples or sections."""
    if sample_key is not None:
        if sample_key is not False:
            check_key("sample_key", sample_key, table.columns, where)
        return str(sample_key) if sample_key else None
    # The patches of one section are no more independent than those of one animal.
    named = sorted(section_columns(table.columns), key=lambda name: (name != keys.SAMPLE, not _names_samples(name)))
    found = next((name for name in named if _names_samples(name) or table[name].nunique() > 1), None)
    return None if found == groupby else found


def _names_samples(column: str) -> bool:
    return column.lower().startswith(keys.SAMPLE)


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
    def of(cls, table: Any, groupby: str, groups: Sequence[Any] | None, sample_key: Any, within: Any) -> "Grouping":
        """Check the columns, and choose those that are `None`. `False` stands for no column."""
        if not isinstance(table, pd.DataFrame):
            raise TypeError(f"table must be a DataFrame, as from get.cohort_table; got {type(table).__name__}.")
        sample_key = sample_column(table, groupby, sample_key, "the table")
        if within is None:
            within = keys.KIND in table and groupby != keys.KIND and keys.KIND
        for name, column in (("groupby", groupby), ("within", within)):
            if column is not False:
                check_key(name, column, table.columns, "the table")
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


def check_values(table: pd.DataFrame, value: str) -> None:
    """Refuse a column that is absent or does not hold finite numbers."""
    check_key("values", value, table.columns, "the table")
    if not pd.api.types.is_numeric_dtype(table[value]):
        raise ValueError(f"table[{value!r}] must hold numbers, but has {examples(table[value].unique())}.")
    if np.isinf(table[value].astype(float)).any():
        raise ValueError(f"table[{value!r}] has infinite values. Replace them, with NaN to leave them out.")


def _levels(column: pd.Series) -> list[Any]:
    return list(pd.Categorical(column).remove_unused_categories().categories)
