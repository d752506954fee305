"""Barcodes, and the loop behind a bar."""

from typing import Any

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from ..._checks import check_choice, check_positive
from ..._data.landscapes import keys
from ..._data.landscapes.gather import gather, types_within
from ..._data.landscapes.stored import Data, holder, load
from ..._parallel import progress
from ..._topology import lines as line_bars
from ..._topology.loop import tight_loop
from ..._topology.presentation import presentation

MAX_RIPS_EDGES = 5_000_000


def barcode(
    data: Data,
    *,
    cloud: int | str | None = None,
    codensity: float | None = None,
    through: tuple[float, float] | None = None,
    degree: int | None = None,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return a cloud's barcode at one codensity, or along one diagonal of the grid.

    Parameters
    ----------
    data
        An object on which :func:`mph_landscape` has run.
    cloud
        The cloud's name or position. Not needed if there is only one.
    codensity
        Take the Rips filtration of the points whose codensity is at most this.
    through
        Take the diagonal through this (codensity, radius) instead. The default is the diagonal through the
        peak of the cloud's first landscape.
    degree
        1 for loops, 0 for clusters. By default, that of the landscapes.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.

    Returns
    -------
    One row a bar, longest first, with ``degree``, ``birth``, ``death`` and ``persistence`` in units of radius.
    ``attrs`` has the ``cloud`` and the line (``codensity`` or ``through``).

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud("small_rings")
    >>> tc.tl.mph_landscape(adata)
    >>> len(tc.tl.barcode(adata, codensity=50).query("birth < 10 and death > 20"))
    4
    """
    stored = load(data, key, table_key, observed=True)
    position = stored.position(cloud)
    degree = stored.params["degree"] if degree is None else degree
    check_choice("degree", degree, (0, 1))
    if codensity is not None and through is not None:
        raise ValueError("Pass either codensity= or through=, not both.")
    xy, values = stored.cloud_points(position)
    line: dict[str, Any]
    if codensity is None:
        through = stored.peak(position, 1) if through is None else _grade("through", through)
        line = {"through": through}
        module = presentation(xy, values, stored.max_edge, int(degree))
        lines = line_bars.lines_through(module, *through, stored.grid.slope)
    else:
        line = {"codensity": float(codensity)}
        lines = line_bars.rips_line(xy[(values <= codensity) & (values < np.inf)], stored.max_edge, int(degree))
    bars = _bar_table(degree, *line_bars.barcode(lines, int(degree))[:2])
    bars.attrs = {"cloud": stored.clouds.index[position], "value_name": stored.value_name, **line}
    return bars


def landscape_loop(
    data: Data,
    *,
    cloud: int | str | None = None,
    k: int = 1,
    at: tuple[float, float] | None = None,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
) -> pd.DataFrame:
    """Return the tight loop of points behind a landscape's peak, and what it encloses.

    The height of the landscape is set by one bar of that diagonal, which belongs to one void. These are the innermost
    points around that void, among those present at the peak, or earlier if they are then about as close to it.

    Parameters
    ----------
    data, cloud, key, table_key
        As in :func:`barcode`.
    k
        Which landscape, counted from 1.
    at
        The (codensity, radius) to explain, in place of the peak.

    Returns
    -------
    The loop's points in order, with ``x`` and ``y`` in the units of ``obsm["spatial"]``, and ``codensity``.
    ``attrs`` has

    ``cloud``, ``at``, ``height``
        The place that is explained, and the landscape there.
    ``birth``, ``death``, ``birth_codensity``
        The bar, and the codensity at which it starts.
    ``radius``, ``codensity``
        The longest edge and the sparsest point that the loop was allowed.
    ``area``, ``centre``, ``n_inside``
        Those of the loop, and the number of the cloud's points within it, which are strays.
    ``encloses``
        The number of the section's cells or spots of each type within it, the commonest first. Empty without types,
        and for joined collections.

    Examples
    --------
    >>> import numpy as np, topocell as tc
    >>> adata = tc.datasets.point_cloud("noisy_ring")
    >>> tc.tl.mph_landscape(adata)
    >>> loop = tc.tl.landscape_loop(adata)
    >>> bool(np.hypot(loop["x"], loop["y"]).min() > 30)
    True
    """
    stored = load(data, key, table_key, observed=True)
    position = stored.position(cloud)
    name = stored.clouds.index[position]
    if stored.params["degree"] != 1:
        raise ValueError("These landscapes are of clusters (degree=0), so they have no loops.")
    peak = stored.peak(position, k)
    value, radius = peak if at is None else _grade("at", at)
    module = presentation(*stored.cloud_points(position), stored.max_edge)
    lines = line_bars.lines_through(module, value, radius, stored.grid.slope)
    births, deaths, edges = line_bars.barcode(lines, 1)
    heights = np.minimum(radius - births, deaths - radius)
    if np.count_nonzero(heights > 0) < k:
        where = "everywhere" if at is None else f"at {at}"
        raise ValueError(f"Landscape {k} of the cloud {name!r} is zero {where}, so there is no loop to show.")
    bar = np.argsort(-heights, kind="stable")[k - 1]
    points, joined = tight_loop(module, lines, edges[bar], births[bar], radius, deaths[bar])
    outline = shapely.make_valid(shapely.Polygon(module.xy[points]), method="structure")
    loop = pd.DataFrame({"x": module.xy[points, 0], "y": module.xy[points, 1], keys.CODENSITY: module.values[points]})
    loop.attrs = {
        "cloud": name,
        "at": (value, radius),
        "height": float(heights[bar]),
        "birth": float(births[bar]),
        "death": float(deaths[bar]),
        "birth_codensity": float(value + (births[bar] - radius) * stored.grid.slope),
        "radius": float(joined),
        "codensity": float(value + (joined - radius) * stored.grid.slope),
        "area": outline.area,
        "centre": tuple(shapely.get_coordinates(outline.centroid)[0].tolist()),
        "n_inside": int(shapely.contains_xy(outline, *stored.cloud_points(position)[0].T).sum()),
        "encloses": types_within(data, holder(data, key, table_key)[0], stored, position, outline),
    }
    return loop


def persistence(
    data: Data,
    *,
    cell_type: Any = None,
    cell_type_key: str = "topact",
    table_key: str | None = None,
    groupby: str | None = None,
    regions: Any = None,
    filtration: str = "rips",
    max_edge: float | None = None,
) -> pd.DataFrame:
    """Return the plain, one-parameter persistence of each cloud.

    This is the baseline for :func:`mph_landscape`: a few stray points inside a loop cut its bar short.

    Parameters
    ----------
    data, cell_type, cell_type_key, table_key, groupby, regions
        As in :func:`mph_landscape`.
    filtration
        ``"rips"``, or gudhi's ``"alpha"``, which suits any number of points. Alpha values are diameters, so that
        both are on the scale of edge lengths.
    max_edge
        Stop the filtration here. Bars that are still alive never die.

    Returns
    -------
    One row a bar, with ``cloud``, ``degree`` (0 and 1), ``birth``, ``death`` and ``persistence``.
    ``attrs`` has the arguments.

    Examples
    --------
    >>> import topocell as tc
    >>> bars = tc.tl.persistence(tc.datasets.point_cloud(), groupby="cloud").query("degree == 1")
    >>> bars.loc[bars["persistence"].idxmax(), "cloud"]
    'ring'
    """
    check_choice("filtration", filtration, ("rips", "alpha"))
    if max_edge is not None:
        check_positive("max_edge", max_edge)
    longest = np.inf if max_edge is None else float(max_edge)
    clouds = gather(data, cell_type, cell_type_key, table_key, groupby, regions, None)
    named = dict(zip(clouds.table.index, clouds.points, strict=True))
    for name, xy in named.items():
        if filtration == "rips" and _count_edges(xy, longest) > MAX_RIPS_EDGES:
            raise ValueError(
                f"The Rips complex of the cloud {name!r} ({len(xy):,} points) has over {MAX_RIPS_EDGES:,} edges. "
                "Pass filtration='alpha', or a shorter max_edge=."
            )
    tables = [
        _bar_table(degree, *diagram.T).assign(cloud=name)
        for name, xy in progress(named.items(), description="Persistence")
        for degree, diagram in enumerate(_diagrams(xy, filtration, longest))
    ]
    bars = pd.concat(tables, ignore_index=True)
    bars.insert(0, "cloud", pd.Categorical(bars.pop("cloud"), categories=list(named)))
    bars.attrs = dict(clouds.params) | {"filtration": filtration, "max_edge": max_edge}
    return bars


def _count_edges(xy: np.ndarray, longest: float) -> float:
    """Count the edges, from a thousand of the points if there are more."""
    if len(xy) ** 2 / 2 <= MAX_RIPS_EDGES or longest == np.inf:
        return len(xy) * (len(xy) - 1) / 2
    return KDTree(xy).query_ball_point(xy[:: len(xy) // 1000], longest, return_length=True).mean() * len(xy) / 2


def _diagrams(xy: np.ndarray, filtration: str, longest: float) -> list[np.ndarray]:
    """Return the (birth, death) pairs of degrees 0 and 1."""
    if not len(xy):
        return [np.zeros((0, 2))] * 2
    if filtration == "rips":
        lines = line_bars.rips_line(xy, longest, 1)
        return [np.column_stack(line_bars.barcode(lines, degree)[:2]) for degree in (0, 1)]
    import gudhi

    tree = gudhi.AlphaComplex(points=xy).create_simplex_tree(max_alpha_square=(longest / 2) ** 2)
    tree.compute_persistence(homology_coeff_field=2, persistence_dim_max=True)
    return [2 * np.sqrt(tree.persistence_intervals_in_dimension(degree).reshape(-1, 2)) for degree in (0, 1)]


def _bar_table(degree: int, births: np.ndarray, deaths: np.ndarray) -> pd.DataFrame:
    bars = pd.DataFrame({"degree": int(degree), "birth": births, "death": deaths, "persistence": deaths - births})
    return bars[deaths > births].sort_values("persistence", ascending=False, kind="stable", ignore_index=True)


def _grade(name: str, point: Any) -> tuple[float, float]:
    if np.shape(point) != (2,) or not np.isfinite(point).all():
        raise ValueError(f"{name} must be a codensity and a radius, got {point!r}.")
    return float(point[0]), float(point[1])
