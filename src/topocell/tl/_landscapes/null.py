"""Landscapes that chance alone would give."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData

from ..._cells.regions import spots_of_types
from ..._checks import check_choice, check_integer
from ..._data.columns import label_text
from ..._data.frames import rows_within
from ..._data.landscapes import keys
from ..._data.landscapes.gather import coordinates
from ..._data.landscapes.stored import Collection, Data, holder, load, store
from ..._data.records import seed_of
from ..._data.sections import rows_by
from ..._data.spots.finding import open_result
from ..._data.spots.keys import LAYOUT, STORE
from ..._data.spots.record import read_record
from ..._log import logger
from ..._parallel import progress, thread_map
from ..._topology.landscape import landscape
from ..._topology.presentation import codensity, presentation
from ..._topology.statistics import deviation_test, integration_weights

Draw = Callable[[np.random.Generator], np.ndarray]


def landscape_null(
    data: Data,
    *,
    n_draws: int = 99,
    source: str | None = None,
    subtract: bool = False,
    k: int = 1,
    rng: Any = 0,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
    key_added: str | None = None,
    n_jobs: int | None = None,
    copy: bool = False,
) -> "Data | None":
    r"""Compare each cloud with random clouds of as many points, drawn from its own region.

    A dense cloud has other loops than a sparse one by chance alone. A cloud's p-value is the share of
    landscapes, among the draws and its own, that lie at least as far in :math:`L^2` from their common mean.

    Parameters
    ----------
    data
        An object on which :func:`mph_landscape` has run.
    n_draws
        The number of random clouds for each cloud. The smallest possible p-value is 1 / (`n_draws` + 1).
    source
        ``"rows"`` draws from all the table's rows in the cloud's group and region, whatever their type, so
        holes in the tissue are part of the null. ``"uniform"`` draws from the region's area or, without
        regions, from the cloud's convex hull. The default is ``"rows"`` if the clouds were chosen by cell type
        or have a `function`, whose values are dealt out at random; otherwise, and for joined collections,
        ``"uniform"``.
    subtract
        Store each landscape minus its null mean, so that groups can be compared net of density.
    k
        Which landscape is tested, counted from 1.
    rng
        The seed.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.
    key_added
        Where the result goes; ``f"{key}_null"`` by default.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. Sets ``uns[key_added]``, laid out as by :func:`mph_landscape`. Its ``landscapes`` are
    each cloud's null mean, or the excess over it. Its ``clouds`` gains

    ``integral``, ``null_integral``, ``z_score``
        The integral of :math:`\lambda_k`, its mean over the draws, and their difference in standard deviations.
    ``p_value``, ``p_adjusted``
        The p-value, and its Benjamini-Hochberg correction over the clouds.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud("noisy_ring")
    >>> tc.tl.mph_landscape(adata)
    >>> tc.tl.landscape_null(adata, n_draws=19)
    >>> adata.uns["mph_landscape_null"]["clouds"]["p_value"].tolist()
    [0.05]
    """
    from ..._stats.groups import adjust

    check_integer("n_draws", n_draws, 2)
    check_choice("source", source, (None, "rows", "uniform"))
    table_key, table = holder(data, key, table_key)
    stored = load(data, key, table_key, observed=True)
    observed = stored.kth(k)
    in_store = (
        table_key is not None
        and all(stored.outlines)
        and read_record(table, str(stored.params.get("cell_type_key"))).get(LAYOUT) == STORE
    )
    if source is None:
        has_choice = any(stored.params.get(name) is not None for name in ("cell_type", "function"))
        source = "rows" if has_choice and (in_store or "spatial" in table.obsm) else "uniform"
        logger.info(f"Drawing random clouds with source={source!r}.")
    draws: list[Draw]
    if source == "uniform":
        draws = [_uniform(stored, i) for i in range(len(observed))]
    else:
        if in_store:
            spots = open_result(data, stored.params["cell_type_key"], beside=str(table_key))
            pools = spots_of_types(spots, None, shapely.from_wkt(stored.outlines))
        else:
            pools = _rows_around(stored, data, table)
        draws = [partial(_choose, pool, n) for pool, n in zip(pools, stored.clouds[keys.N_POINTS], strict=True)]

    weights = np.outer(*(integration_weights(axis, axis[0], axis[-1]) for axis in stored.grid))
    means, integrals, p_values = np.empty_like(stored.landscapes), np.empty((len(draws), n_draws)), np.empty(len(draws))
    generators = np.random.default_rng(seed := seed_of(rng)).spawn(len(draws))
    for cloud in progress(range(len(draws)), description="Null model"):
        random = _random_landscapes(stored, cloud, draws[cloud], generators[cloud].spawn(n_draws), n_jobs)
        means[cloud], integrals[cloud] = random.mean(axis=0), np.tensordot(random[:, k - 1], weights)
        p_values[cloud] = deviation_test(observed[cloud], random[:, k - 1])

    integral, expected, spread = np.tensordot(observed, weights), integrals.mean(axis=1), integrals.std(axis=1, ddof=1)
    clouds = stored.clouds.assign(
        integral=integral,
        null_integral=expected,
        z_score=(integral - expected) / np.where(spread > 1e-9 * expected, spread, np.nan),
        p_value=p_values,
        p_adjusted=adjust(p_values, "fdr_bh"),
    )
    params = stored.params | {
        "null": "excess" if subtract else "mean",
        "null_source": source,
        "null_k": int(k),
        "null_rng": seed,
        "n_draws": int(n_draws),
    }
    landscapes = stored.landscapes - means if subtract else means
    origin = {**stored.derived_from, "observed": {"key": key}}
    result = replace(stored, landscapes=landscapes, clouds=clouds, params=params, derived_from=origin, test=None)
    return store(data, f"{key}_null" if key_added is None else key_added, result, table_key=table_key, copy=copy)


def _random_landscapes(
    stored: Collection, cloud: int, draw: Draw, generators: list[np.random.Generator], n_jobs: int | None
) -> np.ndarray:
    params, grid, values = stored.params, stored.grid, stored.cloud_points(cloud)[1]
    landscapes = np.zeros((len(generators), *stored.landscapes.shape[1:]))

    def fill(index: int) -> None:
        xy = draw(generators[index])
        drawn_values = values if params.get("function") else codensity(xy, params["n_neighbors"])
        module = presentation(xy, drawn_values, min(stored.max_edge, grid.longest_edge), params["degree"])
        landscape(module, grid, params["degree"], landscapes[index])

    thread_map(fill, range(len(generators)), n_jobs=n_jobs, description="Draws")
    return landscapes


def _choose(pool: np.ndarray, n_points: int, rng: np.random.Generator) -> np.ndarray:
    return pool[rng.choice(len(pool), n_points, replace=False)]


def _rows_around(stored: Collection, data: Data, table: AnnData) -> list[np.ndarray]:
    """Return the positions of the table's rows in each cloud's group and region."""
    if stored.params.get("joined"):
        raise ValueError("A joined collection has no rows. Pass source='uniform', or draw before joining.")
    xy, groupby = coordinates(data, table, "The table"), stored.params.get("groupby")
    groups, positions = rows_by(table.obs, groupby), np.zeros(len(stored.clouds), int)
    if groupby is not None:
        # The group is the first column, under a name that storing may have changed.
        positions = pd.Index(map(label_text, groups)).get_indexer(list(map(label_text, stored.clouds.iloc[:, 0])))
    pools = [np.zeros(0, int)] * len(positions)
    for group, rows in enumerate(groups.values()):
        clouds, rows = np.flatnonzero(positions == group), rows[np.isfinite(xy[rows]).all(axis=1)]
        outlines = stored.outlines[clouds]
        found = rows_within(xy, rows, shapely.from_wkt(outlines)) if any(outlines) else [rows] * len(clouds)
        for cloud, pool in zip(clouds, found, strict=True):
            pools[cloud] = pool
    for number, pool in enumerate(pools):
        own = stored.cloud_points(number)[0]
        if len(own) > len(pool) or not np.isin(own[:, 0], xy[pool, 0]).all():
            raise ValueError(
                f"The table no longer has the rows of the cloud {stored.clouds.index[number]!r}. "
                "Run tl.mph_landscape again, or pass source='uniform'."
            )
    return [xy[pool] for pool in pools]


def _uniform(stored: Collection, cloud: int) -> Draw:
    """Draw a cloud from the area of its region, or of its convex hull."""
    own, outline = stored.cloud_points(cloud)[0], stored.outlines[cloud]
    region = shapely.from_wkt(outline) if outline else shapely.multipoints(own).convex_hull
    if not len(own) or region.area == 0:
        return lambda rng: rng.permutation(own)
    triangles = shapely.get_parts(shapely.constrained_delaunay_triangles(shapely.make_valid(region)))
    corners, areas = shapely.get_coordinates(triangles).reshape(-1, 4, 2)[:, :3], shapely.area(triangles)

    def draw(rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(areas), len(own), p=areas / areas.sum())
        return np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), len(own)), corners[chosen])

    return draw
