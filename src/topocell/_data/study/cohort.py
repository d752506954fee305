"""The sections of a cohort, and one table of all their patches."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from ..._checks import examples
from ..records import OutOfDateError, keys_of
from ..spots import keys as topact
from ..spots.finding import sections_in
from . import keys
from .section import Section

if TYPE_CHECKING:
    from spatialdata import SpatialData

Cohort: TypeAlias = "Mapping[str, SpatialData] | Sequence[SpatialData] | SpatialData"
_KNOWN = (keys.SECTION, keys.SAMPLE, keys.CONDITION)
Design: TypeAlias = pd.DataFrame | Mapping[str, Mapping[str, Any]] | None


def sections_of(cohort: Cohort, design: Design, key: str | None) -> tuple[dict[str, Section], pd.DataFrame]:
    """Return the sections by name, and a row for each with its `section` and what else is known of it."""
    if isinstance(cohort, Mapping | list | tuple):
        named = cohort.items() if isinstance(cohort, Mapping) else enumerate(cohort)
        sections = {str(name): Section(sdata, key or topact.DEFAULT) for name, sdata in named}
    else:
        sections = _sections_within(Section(cohort).sdata, key)
    if not sections:
        raise ValueError("The cohort has no sections.")
    own = [
        {name: slide.sdata.attrs[name] for name in (keys.SAMPLE, keys.CONDITION) if name in slide.sdata.attrs}
        for slide in sections.values()
    ]
    facts = with_design(pd.DataFrame(own, index=list(sections)), design, list(sections))
    for column in facts.columns.intersection([keys.SAMPLE, keys.CONDITION]):
        if len(lacking := facts.index[facts[column].isna()]):
            raise ValueError(
                f"The sections {examples(lacking)} have no {column}. Give it in design= or in their attrs."
            )
    facts.insert(0, keys.SECTION, facts.index)
    for column in facts:
        if not pd.api.types.is_numeric_dtype(facts[column]) or column in (keys.SAMPLE, keys.CONDITION):
            ordered = isinstance(facts[column].dtype, pd.CategoricalDtype)
            facts[column] = facts[column] if ordered else pd.Categorical(facts[column], facts[column].dropna().unique())
    return sections, facts


def _sections_within(sdata: Any, key: str | None) -> dict[str, Section]:
    found = {}
    runs = (
        [key]
        if key
        else list(dict.fromkeys(run for table in sdata.tables.values() for run in keys_of(table, topact.DEFAULT)))
    )
    for run in runs:
        for name in sections_in(sdata, run):
            label = run if name is None else str(name) if len(runs) == 1 else f"{run}_{name}"
            found[label] = Section(sdata, run, name)
    return found or {"all": Section(sdata)}


def with_design(facts: pd.DataFrame, design: Design, objects: list[str]) -> pd.DataFrame:
    """Add the design's columns to the sections' rows. It names the sections, or else the `objects` that hold them."""
    if design is None:
        return facts
    table = design if isinstance(design, pd.DataFrame) else pd.DataFrame.from_dict(design, orient="index")
    table = table.rename(columns=lambda c: c.strip().lower() if str(c).strip().lower() in _KNOWN else c)
    table = (table.set_index(keys.SECTION) if keys.SECTION in table else table).rename(index=str)
    names = objects if set(objects) <= set(table.index) else list(facts.index)
    if lacking := [name for name in names if name not in table.index]:
        raise KeyError(f"design has no row for the sections {examples(lacking)}; its rows are {examples(table.index)}.")
    if len(repeated := table.index[table.index.duplicated()].intersection(names)):
        raise ValueError(f"design has several rows for {examples(repeated)}.")
    given = table.loc[names].set_axis(facts.index)
    return pd.concat([facts.drop(columns=given.columns, errors="ignore"), given], axis=1)


@contextmanager
def naming(section: str) -> Iterator[None]:
    """Say which section an error is about, if it has a name."""
    try:
        yield
    except (KeyError, ValueError) as error:
        if not section:
            raise
        kind = next(kind for kind in (KeyError, OutOfDateError, ValueError) if isinstance(error, kind))
        raise kind(f"Section {section!r}: {error.args[0]}") from error


def with_facts(parts: Sequence[pd.DataFrame], facts: pd.DataFrame) -> pd.DataFrame:
    """Stack the sections' rows, each after what is known of its section."""
    rows = pd.concat(parts, ignore_index=True)
    for column in rows:
        if all(column in part and isinstance(part[column].dtype, pd.CategoricalDtype) for part in parts):
            categories = dict.fromkeys(name for part in parts for name in part[column].cat.categories)
            rows[column] = pd.Categorical(rows[column], list(categories))
    repeated = facts.iloc[np.repeat(np.arange(len(parts)), [len(part) for part in parts])].reset_index(drop=True)
    rows = rows.rename(columns={column: f"{column}_of_patch" for column in facts})
    return pd.concat([repeated, rows], axis=1)
