"""Landscapes of repeated subsamples."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..._checks import check_integer, examples
from ..._data.columns import unique_names
from ..._data.landscapes import keys
from ..._data.landscapes.gather import Clouds, gather
from ..._data.landscapes.source import for_clouds
from ..._data.landscapes.stored import Data, store
from ..._data.records import seed_of
from ..._log import logger
from .compute import compute


def landscape_subsample(
    data: Data,
    *,
    n_points: int,
    n_repeats: int = 20,
    rng: Any = 0,
    cell_type: Any = None,
    cell_type_key: str = "topact",
    table_key: str | None = None,
    groupby: str | None = None,
    regions: Any = None,
    function: str | None = None,
    key_added: str = keys.DEFAULT_KEY,
    copy: bool = False,
    **options: Any,
) -> "Data | None":
    """Compute the landscapes of repeated random subsamples of each cloud.

    This serves clouds of any size, and compares clouds of unequal size on equal numbers of points.
    Codensity is measured within each subsample.

    Parameters
    ----------
    data, cell_type, cell_type_key, table_key, groupby, regions, function, key_added, copy
        As in :func:`mph_landscape`.
    n_points
        The size of a subsample, drawn without replacement. A cloud with no more points is taken whole, once.
    n_repeats
        The number of subsamples of each cloud.
    rng
        The seed.
    **options
        The other options of :func:`mph_landscape`, such as `radii` and `n_jobs`.

    Returns
    -------
    `None`, or the copy. Sets ``uns[key_added]`` as :func:`mph_landscape` does, with one cloud for each
    subsample and the further columns ``source_cloud`` and ``repeat`` in ``clouds``. Means and tests count
    the subsamples of one source cloud once.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud("ring", n_points=2000)
    >>> tc.tl.landscape_subsample(adata, n_points=200, n_repeats=5)
    >>> adata.uns["mph_landscape"]["clouds"]["n_points"].tolist()
    [200, 200, 200, 200, 200]
    """
    check_integer("n_points", n_points)
    check_integer("n_repeats", n_repeats)
    whole = gather(data, cell_type, cell_type_key, table_key, groupby, regions, function)
    params = {"n_points": int(n_points), "n_repeats": int(n_repeats), "rng": seed_of(rng)}
    clouds = _subsamples(whole, n_points, n_repeats, np.random.default_rng(params["rng"]))
    return store(data, key_added, compute(replace(clouds, params={**whole.params, **params}), **options), copy=copy)


def _subsamples(whole: Clouds, n_points: int, n_repeats: int, rng: np.random.Generator) -> Clouds:
    sizes, names = np.array([len(xy) for xy in whole.points]), whole.table.index
    if (sizes < n_points).any():
        logger.warning(
            f"These clouds have under {n_points:,} points, so are whole: {examples(names[sizes < n_points])}."
        )
    sources = np.repeat(np.arange(len(sizes)), np.where(sizes > n_points, n_repeats, 1)).tolist()
    repeats = np.arange(len(sources)) - np.searchsorted(sources, sources)
    draws = [(source, np.sort(rng.choice(sizes[source], min(sizes[source], n_points), False))) for source in sources]
    table = whole.table.iloc[sources].assign(
        **{keys.SOURCE: pd.Categorical.from_codes(sources, names), keys.REPEAT: repeats}
    )
    return Clouds(
        [whole.points[source][rows] for source, rows in draws],
        table.set_axis(unique_names([f"{name}_{repeat}" for name, repeat in zip(table.index, repeats, strict=True)])),
        None if whole.values is None else [whole.values[source][rows] for source, rows in draws],
        None if whole.outlines is None else [whole.outlines[source] for source in sources],
        derived_from=for_clouds(whole.derived_from, sources),
    )
