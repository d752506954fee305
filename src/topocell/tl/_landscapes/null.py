"""Landscapes that chance alone would give."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely
from anndata import AnnData
from scipy.spatial import cKDTree

from ..._cells.regions import spots_of_types
from ..._cells.scatter import scattering
from ..._checks import check_choice, check_integer
from ..._data.columns import label_text
from ..._data.frames import rows_within
from ..._data.landscapes import keys
from ..._data.landscapes.gather import coordinates
from ..._data.landscapes.stored import Collection, Data, holder, load, store
from ..._data.records import seed_of
from ..._data.sections import rows_by
from ..._data.spots.finding import open_result
from ..._data.spots.keys import BINS, DEFAULT, LAYOUT, SPOTS, STORE
from ..._data.spots.record import read_record
from ..._log import logger
from ..._parallel import progress, thread_map
from ..._topology.axes import AXIS_LENGTH, feature_size, radius_axis, value_axis
from ..._topology.grid import Grid
from ..._topology.landscape import landscape
from ..._topology.presentation import Presentation, codensity, presentation
from ..._topology.statistics import ENOUGH, deviation_test, integration_weights

Draw = Callable[[np.random.Generator], np.ndarray]

_FIRST_DRAWS = 99
_LEVEL = 0.05
_PILOTS = 19  # random clouds that choose neutral axes


def landscape_null(
    data: Data,
    *,
    n_draws: int | None = None,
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

    A dense cloud has other loops than a sparse one by chance alone. The statistic is the cube root of the integral of
    :math:`\lambda_k`, as a z-score among the draws. For loops (``degree=1``) it is positive if the cloud has more or
    larger loops than chance, and negative if its points clump. The p-value is that of this score, on both sides.

    The spots of one cell lie together whatever the cells do. So in a cloud of TopACT's spots each blob is moved as a
    whole, after chains of cells are cut into pieces. Cells that touch in a clump move together, so only the table of
    :func:`cells` shows such clumps.

    Parameters
    ----------
    data
        An object on which :func:`mph_landscape` has run.
    n_draws
        The number of random clouds for each cloud; the smallest possible p-value is 1 / (`n_draws` + 1). By default
        99, and more for the clouds that stand out, until they can be significant at 0.05 after correction.
    source
        ``"rows"`` draws from all the table's rows in the cloud's group and region, whatever their type, so
        holes in the tissue are part of the null. ``"uniform"`` draws from the region's area or, without
        regions, from the cloud's convex hull, stretching each draw to the hull's area.
        The default is ``"rows"`` if the clouds were chosen by cell type or have a `function`, whose values are dealt
        out at random; otherwise, and for joined collections, ``"uniform"``.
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

    ``integral``, ``null_integral``, ``n_draws``
        The integral of :math:`\lambda_k`, its mean over the draws, and their number. The cloud whose loop set the end
        of a default radius axis is integrated over axes that random clouds give, since its own would favour it.
    ``z_score``, ``p_value``, ``p_adjusted``
        The statistic, its p-value, and the Benjamini-Hochberg correction over the clouds.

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

    if n_draws is not None:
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
    if of_spots := _are_spots(stored, table):
        for cloud, outline in enumerate(stored.outlines):
            region = shapely.from_wkt(outline) if outline else None
            if region is None and source == "rows" and len(pools[cloud]) > 1:
                region = shapely.linestrings(pools[cloud]).convex_hull
            draws[cloud] = scattering(stored.cloud_points(cloud)[0], draws[cloud], region)

    n_clouds, n_first = len(draws), n_draws or _FIRST_DRAWS
    generators = np.random.default_rng(seed := seed_of(rng)).spawn(n_clouds)
    chances = [_Chance(stored, cloud, draw, of_spots, k) for cloud, draw in enumerate(draws)]
    for chance in chances:
        chance.choose_grid(np.random.default_rng([seed, chance.cloud, 1]))
    integral = np.array([chance.observed() for chance in chances])
    means, integrals = np.zeros_like(stored.landscapes), [np.zeros(0)] * n_clouds
    scores, p_values, settled = np.full(n_clouds, np.nan), np.full(n_clouds, np.nan), np.zeros(n_clouds, bool)
    done, wanted = 0, n_first
    while done < wanted:
        for cloud in progress(np.flatnonzero(~settled) if done else range(n_clouds), description="Null model"):
            for start in range(done, wanted, _FIRST_DRAWS):
                batch = generators[cloud].spawn(min(_FIRST_DRAWS, wanted - start))
                random, own = zip(
                    *thread_map(chances[cloud].random, batch, n_jobs=n_jobs, description="Draws"), strict=True
                )
                means[cloud] += np.sum(random, axis=0)
                integrals[cloud] = np.r_[integrals[cloud], own]
            scores[cloud], p_values[cloud], settled[cloud] = deviation_test(integral[cloud], integrals[cloud], n_first)
        done = wanted
        if n_draws is None and not settled.all():
            # With this many draws, all the clouds that are still open would pass the correction.
            wanted = min(2 * done, math.ceil(ENOUGH * n_clouds / np.count_nonzero(~settled) / _LEVEL) - 1)

    sizes, adjusted = np.array(list(map(len, integrals))), adjust(p_values, "fdr_bh")
    means /= sizes[:, None, None, None]
    if n_draws and (capped := np.count_nonzero((p_values <= 1 / (n_draws + 1)) & (adjusted > _LEVEL))):
        logger.warning(f"{capped} clouds exceed all their draws, which are too few for significance. Omit n_draws=.")
    clouds = stored.clouds.assign(
        integral=integral,
        null_integral=list(map(np.mean, integrals)),
        n_draws=sizes,
        z_score=scores,
        p_value=p_values,
        p_adjusted=adjusted,
    )
    params = stored.params | {
        "null": "excess" if subtract else "mean",
        "null_source": source,
        "null_k": int(k),
        "null_rng": seed,
        "n_draws": n_draws and int(n_draws),
    }
    landscapes = stored.landscapes - means if subtract else means
    origin = {**stored.derived_from, "observed": {"key": key}}
    result = replace(stored, landscapes=landscapes, clouds=clouds, params=params, derived_from=origin, test=None)
    return store(data, f"{key}_null" if key_added is None else key_added, result, table_key=table_key, copy=copy)


def _are_spots(stored: Collection, table: AnnData) -> bool:
    """Tell whether the points are spots that TopACT labelled."""
    if stored.params.get("cell_type") is None and not stored.params.get("joined"):
        return False
    if table.n_obs:
        records = (read_record(table, str(name)) for name in (stored.params.get("cell_type_key"), DEFAULT))
        return any(record.get(LAYOUT) in (SPOTS, BINS, STORE) for record in records)
    # A cohort's or a joined collection has no table to ask. Most spots have two neighbours at one step of a lattice.
    for cloud in range(len(stored.clouds)):
        if len(xy := stored.cloud_points(cloud)[0]) > 3:
            gaps = cKDTree(xy).query(xy, 3)[0]
            if np.isclose(gaps[:, 2], gaps[:, 1].min(), rtol=1e-3, atol=0).mean() > 0.5:
                return True
    return False


@dataclass
class _Chance:
    """The random clouds that one cloud is compared with."""

    stored: Collection
    cloud: int
    draw: Draw
    of_spots: bool
    k: int
    neutral: Grid | None = None

    def choose_grid(self, rng: np.random.Generator) -> None:
        """Test on axes that random clouds give, if this cloud's loop set the stored ones, which favour it."""
        stored, grid = self.stored, self.stored.grid

        def radii(modules: list[Presentation], last: float) -> np.ndarray:
            return radius_axis(
                [feature_size(m, stored.params["degree"], last, stored.max_edge) for m in modules], modules
            )

        if len(grid.radii) == AXIS_LENGTH and np.allclose(radii([self._own()], grid.values[-1]), grid.radii, atol=0):
            pilots = [self._drawn(rng, np.inf) for _ in range(_PILOTS)]
            values = np.concatenate([module.values for module in pilots])
            values = grid.values if stored.params.get("function") else value_axis(values, is_codensity=True)
            self.neutral = Grid(values, radii(pilots, values[-1]))

    def observed(self) -> float:
        """Return the cloud's own integral."""
        if self.neutral is None:
            return self._integral(self.stored.landscapes[self.cloud], self.stored.grid)
        return self._integral(self._landscapes(self._own(), self.neutral), self.neutral)

    def random(self, rng: np.random.Generator) -> tuple[np.ndarray, float]:
        """Return a random cloud's landscapes on the stored grid, and its integral."""
        grid = self.neutral or self.stored.grid
        found = self._landscapes(
            module := self._drawn(rng, max(grid.longest_edge, self.stored.grid.longest_edge)), self.stored.grid
        )
        return found, self._integral(self._landscapes(module, grid) if self.neutral else found, grid)

    def _own(self) -> Presentation:
        return presentation(*self.stored.cloud_points(self.cloud), self.stored.max_edge, self.stored.params["degree"])

    def _drawn(self, rng: np.random.Generator, longest: float) -> Presentation:
        params, xy = self.stored.params, self.draw(rng)
        kept = params.get("function") or self.of_spots
        values = self.stored.cloud_points(self.cloud)[1] if kept else codensity(xy, params["n_neighbors"])
        return presentation(xy, values, min(self.stored.max_edge, longest), params["degree"])

    def _landscapes(self, module: Presentation, grid: Grid) -> np.ndarray:
        landscape(module, grid, self.stored.params["degree"], out := np.zeros(self.stored.landscapes.shape[1:]))
        return out

    def _integral(self, landscapes: np.ndarray, grid: Grid) -> float:
        across, along = (integration_weights(axis, axis[0], axis[-1]) for axis in grid)
        return float(across @ landscapes[self.k - 1] @ along)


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
        xy = np.einsum("nc,ncx->nx", rng.dirichlet(np.ones(3), len(own)), corners[chosen])
        # A cloud fills its own hull, whereas a draw falls short of it and would have smaller loops.
        return xy if outline else xy * np.sqrt(region.area / shapely.linestrings(xy).convex_hull.area)

    return draw
