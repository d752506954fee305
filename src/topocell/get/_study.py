"""Cells, patches and cohorts as tables."""

import pandas as pd

from .._data.columns import plain_columns
from .._data.objects import REGION
from .._data.study import keys
from .._data.study.cohort import Cohort, Design, naming, sections_of, with_facts
from .._data.study.patches import measured


def cohort_table(
    cohort: Cohort, design: Design = None, *, regions: str = keys.PATCHES, key: str | None = None
) -> pd.DataFrame:
    """Gather the patches of one section or many into one table.

    Parameters
    ----------
    cohort
        A dict or list of SpatialData objects, one a section. Or one SpatialData, whose sections are its TopACT results
        (each `key_added`, each section of a table of bins, and each concatenated object).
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
        obs = pd.DataFrame(table.obs).drop(columns=[REGION, keys.PATCH_ID])
        shapes = slide.sdata.shapes[slide.regions_name(regions)]
        own = plain_columns(shapes).columns.difference([keys.X, keys.Y, keys.AREA], sort=False)
        columns = {keys.PATCH: table.obs[keys.PATCH_ID].array} | {c: obs[c].array for c in obs}
        columns |= {c: shapes[c].array for c in own}
        for layer in (None, keys.DENSITY, keys.FRACTION):
            if table.n_vars and (layer is None or layer in table.layers):
                for cell_type, values in table.to_df(layer).items():
                    column = f"{cell_type}_{layer}" if layer else cell_type
                    columns[f"{column}_count" if column in columns else column] = values.to_numpy()
        parts.append(pd.DataFrame(columns))
    return with_facts(parts, facts)
