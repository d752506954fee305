"""Small made-up point clouds whose loops are known."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import check_choice, check_integer

_RADIUS = 50.0
# Each part of a cloud is an annulus: its share of the points, centre, inner radius and outer radius.
_KINDS = {
    "ring": [(1.0, 0, 0, 42, _RADIUS)],
    "small_rings": [(0.25, x, y, 13, 18) for x in (-23, 23) for y in (-23, 23)],
    "noisy_ring": [(0.94, 0, 0, 42, _RADIUS), (0.06, 0, 0, 0, 38)],
    "disc": [(1.0, 0, 0, 0, _RADIUS)],
}


def point_cloud(
    kind: str | Sequence[str] = tuple(_KINDS), *, n_points: int = 250, n_clouds: int = 1, rng: Any = 0
) -> AnnData:
    """Draw example clouds, each about 100 units wide and centred on the origin.

    Parameters
    ----------
    kind
        One or more of ``"ring"`` (one large ring), ``"small_rings"`` (four of them), ``"noisy_ring"`` (the
        large ring with mislabelled points inside) and ``"disc"`` (filled). All four by default.
    n_points
        The number of points in a cloud.
    n_clouds
        The number of clouds of each kind.
    rng
        A seed or a NumPy generator.

    Returns
    -------
    One row a point, with ``obsm["spatial"]``, ``obs["kind"]`` and ``obs["cloud"]``. The clouds lie on top of
    each other, so pass ``groupby="cloud"`` to :func:`topocell.tl.mph_landscape`.

    Examples
    --------
    >>> import topocell as tc
    >>> tc.datasets.point_cloud(["ring", "disc"], n_clouds=3).n_obs
    1500
    """
    kinds = [kind] if isinstance(kind, str) else list(dict.fromkeys(kind))
    for name in kinds or [""]:
        check_choice("kind", name, _KINDS)
    check_integer("n_points", n_points)
    check_integer("n_clouds", n_clouds)
    rng = np.random.default_rng(rng)
    xy = np.concatenate([_draw(name, n_points, rng) for name in kinds for _ in range(n_clouds)])
    names = kinds if n_clouds == 1 else [f"{name}_{number}" for name in kinds for number in range(n_clouds)]
    cloud = np.arange(len(xy)) // n_points
    obs = pd.DataFrame(
        {"kind": pd.Categorical.from_codes(cloud // n_clouds, kinds), "cloud": pd.Categorical.from_codes(cloud, names)},
        index=np.arange(len(xy)).astype(str),
    )
    adata = AnnData(obs=obs)
    adata.obsm["spatial"] = xy
    return adata


def _draw(kind: str, n_points: int, rng: np.random.Generator) -> np.ndarray:
    parts = np.array(_KINDS[kind])
    part = np.searchsorted(np.cumsum(parts[:, 0]), (np.arange(n_points) + 0.5) / n_points)
    _, x, y, inner, outer = parts[part].T
    # One point in each equal slice of its annulus, so that chance leaves no gap in a ring.
    turn = (np.arange(n_points) - np.searchsorted(part, part) + rng.random(n_points)) / np.bincount(part)[part]
    radius = np.sqrt(rng.uniform(inner**2, outer**2))
    return np.column_stack([x + radius * np.cos(2 * np.pi * turn), y + radius * np.sin(2 * np.pi * turn)])
