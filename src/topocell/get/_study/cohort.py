"""The sections of a cohort, and one table of all their patches."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import examples
from ..._keys import study as keys
from ..._keys import topact
from .._topact.result import holder
from .stored import Section, topact_keys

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
    facts = pd.DataFrame(own, index=list(sections))
    if design is not None:
        given = _design_table(design, list(sections))
        facts = pd.concat([facts.drop(columns=given.columns, errors="ignore"), given], axis=1)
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
    runs = [key] if key else topact_keys(sdata)
    for run in runs:
        for name in holder(sdata, run).uns[run].get(topact.SECTIONS, {}).get("names", [None]):
            label = run if name is None else str(name) if len(runs) == 1 else f"{run}_{name}"
            found[label] = Section(sdata, run, name)
    return found or {"all": Section(sdata)}


def _design_table(design: Design, names: list[str]) -> pd.DataFrame:
    table = design if isinstance(design, pd.DataFrame) else pd.DataFrame.from_dict(design, orient="index")
    table = table.rename(columns=lambda c: c.strip().lower() if str(c).strip().lower() in _KNOWN else c)
    table = (table.set_index(keys.SECTION) if keys.SECTION in table else table).rename(index=str)
    if lacking := [name for name in names if name not in table.index]:
        raise KeyError(f"design has no row for the sections {examples(lacking)}; its rows are {examples(table.index)}.")
    if len(table := table.loc[names]) > len(names):
        raise ValueError(f"design has several rows for {examples(table.index[table.index.duplicated()].unique())}.")
    return table


@contextmanager
def naming(section: str) -> Iterator[None]:
    """Say which section an error is about."""
    try:
        yield
    except (KeyError, ValueError) as error:
        kind = KeyError if isinstance(error, KeyError) else ValueError
        raise kind(f"Section {section!r}: {error.args[0]}") from error


def measured(slide: Section, regions: str) -> AnnData:
    """Return a section's table of patches."""
    if (table := slide.patch_table(regions)) is None:
        raise ValueError(
            f"shapes[{slide.regions_name(regions)!r}] has not been measured, or has changed since. "
            "Run tl.patch_counts or tl.ring_profile."
        )
    return table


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


def cohort_table(
    cohort: Cohort, design: Design = None, *, regions: str = keys.PATCHES, key: str | None = None
) -> pd.DataFrame:
    """Gather the patches of one section or many into one table.

    Parameters
    ----------
    cohort
        A dict or list of SpatialData objects, one a section. Or one SpatialData, whose sections are its TopACT results
        (each `key_added`, and each section of a table of bins).
    design
        A table with a row for each section, named by its index or a column `section`, and columns such as `sample` and
        `condition`; or a dict of such rows. By default those two come from each object's ``attrs``.
    regions
        The name of the shapes that :func:`~topocell.tl.patch_counts` or :func:`~topocell.tl.ring_profile` measured.
    key
        The `key_added` of the TopACT runs.

    Returns
    -------
    One row a patch, with its `section`, the columns of `design`, its name in `patch` and the ``obs`` columns of its
    table, such as `kind` and `ring_ratio`. Each type has its count, as in ``"IMMUNE"``, with ``"IMMUNE_density"`` and
    ``"IMMUNE_fraction"``. A type that was not called in a section is NaN there.

    Examples
    --------
    >>> import topocell as tc
    >>> cohort = tc.datasets.synthetic_cohort(["ring", "control"], n_samples=1, size=420)
    >>> for sdata in cohort.values():
    ...     tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    ...     tc.tl.cells(sdata)
    ...     tc.tl.patches(sdata, around="PODS", size=150)
    ...     tc.tl.patch_counts(sdata)
    >>> tc.get.cohort_table(cohort).columns[:3].tolist()
    ['section', 'sample', 'condition']
    """
    sections, facts = sections_of(cohort, design, key)
    parts = []
    for name, slide in sections.items():
        with naming(name):
            table = measured(slide, regions)
        # The shapes' own columns are read afresh, as users annotate them.
        obs = pd.DataFrame(table.obs).drop(columns=[topact.REGION, keys.PATCH_ID])
        shapes = slide.sdata.shapes[slide.regions_name(regions)]
        own = shapes.columns[shapes.dtypes != "geometry"].difference([keys.X, keys.Y, keys.AREA], sort=False)
        columns = {keys.PATCH: table.obs[keys.PATCH_ID].array} | {c: obs[c].array for c in obs}
        columns |= {c: shapes[c].array for c in own}
        for layer in (None, keys.DENSITY, keys.FRACTION):
            if table.n_vars and (layer is None or layer in table.layers):
                for cell_type, values in table.to_df(layer).items():
                    column = f"{cell_type}_{layer}" if layer else cell_type
                    columns[f"{column}_count" if column in columns else column] = values.to_numpy()
        parts.append(pd.DataFrame(columns))
    return with_facts(parts, facts)
