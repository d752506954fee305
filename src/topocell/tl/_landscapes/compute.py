"""From gathered clouds to their landscapes on one grid."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._checks import check_choice, check_integer, check_positive, examples
from ..._data.landscapes import keys
from ..._data.landscapes.gather import Clouds
from ..._data.landscapes.stored import Collection
from ..._log import logger
from ..._parallel import thread_count, thread_map
from ..._topology.axes import AXIS_LENGTH, feature_size, radius_axis, value_axis
from ..._topology.grid import Grid, step
from ..._topology.landscape import landscape
from ..._topology.presentation import Presentation, codensity, presentation

MAX_POINTS = 100_000
MAX_BYTES = 4 * 2**30
_POINTS_FOR_A_THREAD = 1_000


def compute(
    clouds: Clouds,
    *,
    n_neighbors: int = 5,
    radii: Any = None,
    codensities: Any = None,
    max_edge: float | None = None,
    degree: int = 1,
    n_landscapes: int = 3,
    n_jobs: int | None = None,
) -> Collection:
    """Compute every cloud's landscapes on one grid, with the options of :func:`topocell.tl.mph_landscape`."""
    check_integer("n_neighbors", n_neighbors)
    check_integer("n_landscapes", n_landscapes)
    check_choice("degree", degree, (0, 1))
    if max_edge not in (None, np.inf):
        check_positive("max_edge", max_edge)
    degree, n_jobs = int(degree), thread_count(n_jobs)
    radii, codensities = _axis("radii", radii, lowest=0), _axis("codensities", codensities, lowest=-np.inf)
    shape = (len(clouds.points), n_landscapes, *(AXIS_LENGTH if a is None else len(a) for a in (codensities, radii)))
    _check_size(clouds, shape)

    def for_each_cloud(function: Callable[[int], Any], description: str) -> list[Any]:
        if shape[0] == 1:
            return [function(0)]  # a progress bar would say nothing, and cost a tenth of a small cloud's time
        return thread_map(function, range(shape[0]), n_jobs=n_jobs, description=description)

    values = clouds.values
    if values is None:
        values = for_each_cloud(lambda cloud: codensity(clouds.points[cloud], n_neighbors), "Codensity")
        if few := [name for name, xy in zip(clouds.table.index, clouds.points, strict=True) if len(xy) <= n_neighbors]:
            logger.info(f"{len(few)} clouds have at most {n_neighbors} points, so zero landscapes: {examples(few)}.")
    all_values = np.concatenate(values)
    if codensities is None:
        codensities = value_axis(all_values, is_codensity=clouds.values is None)
        logger.info(f"Chose codensities from {codensities[0]:.4g} to {codensities[-1]:.4g}.")

    longest = np.inf if max_edge is None else float(max_edge)
    modules: Sequence[Presentation] | None = None
    if radii is None:

        def measure(cloud: int) -> tuple[Presentation, float]:
            module = presentation(clouds.points[cloud], values[cloud], longest, degree)
            return module, feature_size(module, degree, codensities[-1], longest)

        modules, sizes = zip(*for_each_cloud(measure, "Loops"), strict=True)
        radii = radius_axis(sizes, modules)
        logger.info(f"Chose radii from 0 to {radii[-1]:.4g}.")

    grid, landscapes = Grid(codensities, radii), np.zeros(shape)
    spare_threads = max(1, n_jobs // shape[0])

    def fill(cloud: int) -> None:
        xy = clouds.points[cloud]
        module = modules[cloud] if modules else presentation(xy, values[cloud], min(longest, grid.longest_edge), degree)
        landscape(module, grid, degree, landscapes[cloud], min(spare_threads, 1 + len(xy) // _POINTS_FOR_A_THREAD))

    for_each_cloud(fill, "Landscapes")

    table = clouds.table
    if not clouds.counted:
        table = table.assign(**{keys.N_POINTS: [len(xy) for xy in clouds.points]})
    options = {
        "n_neighbors": int(n_neighbors),
        "max_edge": None if longest == np.inf else longest,
        "degree": degree,
        "n_landscapes": int(n_landscapes),
    }
    return Collection(
        landscapes,
        codensities,
        radii,
        table,
        {**clouds.params, **options},
        np.column_stack([np.concatenate(clouds.points), all_values]),
        np.array([""] * len(table) if clouds.outlines is None else clouds.outlines, dtype=object),
        clouds.derived_from,
    )


def _axis(name: str, axis: Any, lowest: float) -> np.ndarray | None:
    """Check an axis, and remove the rounding that single precision leaves in its steps."""
    if axis is None:
        return None
    values = np.array(axis, dtype=np.float64)
    advice = f"such as np.linspace(0, 100, 101); got {examples(np.ravel(axis))}."
    if values.ndim != 1 or len(values) < 2 or not np.isfinite(values).all() or step(values) <= 0:
        raise ValueError(f"{name} must be two or more ascending numbers, {advice}")
    even = values[0] + step(values) * np.arange(len(values))
    error = np.abs(values - even).max() / step(values)
    if error > 1e-3:
        raise ValueError(f"{name} must be evenly spaced, {advice}")
    if values[0] < lowest:
        raise ValueError(f"{name} cannot be negative; got {examples(values)}.")
    return values if error < 1e-11 else even


def _check_size(clouds: Clouds, shape: tuple[int, ...]) -> None:
    for position, xy in enumerate(clouds.points):
        if len(xy) > MAX_POINTS:
            raise ValueError(
                f"The cloud {clouds.table.index[position]!r} has {len(xy):,} points, above the limit of "
                f"{MAX_POINTS:,}. Choose a cell_type=, split it with regions= or groupby=, or use "
                "tl.landscape_subsample."
            )
    if (size := 8 * np.prod(shape, dtype=float)) > MAX_BYTES:
        raise ValueError(
            f"The landscapes of {shape[0]:,} clouds would take {size / 2**30:.1f} GB, above the limit of "
            f"{MAX_BYTES // 2**30} GB. Use fewer radii=, codensities= or n_landscapes=, or fewer clouds."
        )
