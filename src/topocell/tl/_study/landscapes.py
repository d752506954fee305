"""`tl.cohort_landscapes`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd
from anndata import AnnData

from ..._cells.regions import spots_of_types
from ..._checks import examples
from ..._data.columns import names_of, plain_columns, storable, unique_names
from ..._data.landscapes import keys as landscapes
from ..._data.landscapes.gather import Clouds
from ..._data.landscapes.stored import store
from ..._data.spots import keys as topact
from ..._data.study import keys
from ..._data.study.cohort import Cohort, Design, naming, sections_of, with_facts
from ..._data.study.section import Section
from ..._log import logger
from ..._stats.groups import depth_note
from .._landscapes.compute import compute


def cohort_landscapes(
    cohort: Cohort,
    design: Design = None,
    *,
    cell_type: str | Sequence[str],
    regions: str = keys.PATCHES,
    kind: str | None = None,
    key: str | None = None,
    key_added: str = landscapes.DEFAULT_KEY,
    n_jobs: int | None = None,
    **options: Any,
) -> AnnData:
    """Compute the landscape of a type's spots in every patch of a cohort, on one grid.

    Parameters
    ----------
    cohort, design, key
        As in :func:`~topocell.get.cohort_table`. Of a store, only the patches are read.
    cell_type
        The type, or types, whose spots are the points.
    regions
        The name of each section's shapes: the patches, or your own.
    kind
        Take only the patches of this kind, such as ``"structure"``.
    key_added
        Where the result goes in ``uns``.
    n_jobs
        The number of threads; by default all cores.
    **options
        `n_neighbors`, `radii`, `codensities`, `max_edge`, `degree` and `n_landscapes`, as in :func:`mph_landscape`.

    Returns
    -------
    An AnnData without rows, whose ``uns[key_added]`` is laid out as by :func:`mph_landscape`. Its table of clouds has
    each patch's `section`, the columns of `design`, its `region` and the columns of the shapes. It can be saved, and
    every function for landscapes accepts it.

    Examples
    --------
    >>> import topocell as tc
    >>> cohort = tc.datasets.synthetic_cohort(["ring", "scattered"], n_samples=1, size=210)
    >>> for sdata in cohort.values():
    ...     tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    ...     tc.tl.patches(sdata, around="PODS", size=150)
    >>> result = tc.tl.cohort_landscapes(cohort, cell_type="IMMUNE", kind="structure")
    >>> result.uns["mph_landscape"]["clouds"]["condition"].tolist()
    ['ring', 'scattered']
    """
    sections, facts = sections_of(cohort, design, key)
    cell_types = names_of(cell_type)
    _check_units(sections)
    if keys.CONDITION in facts:
        depths = pd.Series([slide.depth for slide in sections.values()], facts.index, float).dropna()
        if note := depth_note(dict(list(depths.groupby(facts[keys.CONDITION], observed=True)))):
            logger.warning(note)
    points, outlines, parts = [], [], []
    for name, slide in sections.items():
        with naming(name):
            shapes = slide.shapes(regions)
            if kind is not None:
                if keys.KIND not in shapes:
                    raise KeyError(f"kind={kind!r} was given, but the shapes have no column {keys.KIND!r}.")
                shapes = shapes[shapes[keys.KIND] == kind]
            numbers = slide.result.numbers_of(cell_types, "cell_type")
            points += spots_of_types(slide.result, numbers, shapes.geometry.to_numpy(), n_jobs)
        outlines += list(shapes.geometry.to_wkt(rounding_precision=-1))
        columns = plain_columns(shapes)
        parts.append(columns.assign(**{landscapes.REGION: shapes.index.to_flat_index()}))
    if not points:
        raise ValueError(f"No section has a patch of kind={kind!r}.")

    rows = with_facts(parts, facts)
    names = [f"{section}_{region}" for section, region in zip(rows[keys.SECTION], rows[landscapes.REGION], strict=True)]
    table = pd.DataFrame({keys.valid(c): storable(rows[c].array) for c in rows}, index=unique_names(names))
    params = {"cell_type": cell_types, "regions": regions, "kind": kind}
    result = AnnData()
    store(result, key_added, compute(Clouds(points, table, None, outlines, params=params), n_jobs=n_jobs, **options))
    return result


def _check_units(sections: dict[str, Section]) -> None:
    """Refuse sections whose lengths are known to differ in meaning."""
    microns = {}
    for name, slide in sections.items():
        with naming(name):
            if (length := slide.result.grid.get(topact.MICRONS_PER_UNIT)) is not None:
                microns[f"{length:.3g} µm"] = name
    if len(microns) > 1:
        units = examples(f"{length} in {name!r}" for length, name in microns.items())
        raise ValueError(f"The sections' units differ ({units}), so their landscapes cannot share a grid.")
