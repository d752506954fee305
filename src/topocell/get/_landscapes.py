"""Landscapes as feature vectors, group means, integrals and profiles."""

from collections.abc import Sequence
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import check_choice, examples
from .._data.landscapes import keys
from .._data.landscapes.stored import Data, load
from .._data.records import PARAMS
from .._topology.statistics import integration_weights

if TYPE_CHECKING:
    from xarray import DataArray


def landscapes(
    data: Data, *, k: int | Sequence[int] | None = None, key: str = keys.DEFAULT_KEY, table_key: str | None = None
) -> AnnData:
    """Return the landscapes as an AnnData with one row a cloud, for scanpy and scikit-learn.

    Parameters
    ----------
    data
        An object on which :func:`topocell.tl.mph_landscape` has run.
    k
        Which landscapes to take, counted from 1. All by default.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.

    Returns
    -------
    ``X`` has each cloud's landscapes, flattened in the order k, codensity, radius. ``obs`` is the table of
    clouds. ``var`` has the columns ``k``, ``codensity`` and ``radius``; its names spell out the grid, so
    that columns of different grids never line up. ``uns["params"]`` has the parameters.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud()
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> tc.get.landscapes(adata, k=1).shape
    (4, 10000)
    """
    stored = load(data, key, table_key)
    ks = list(range(1, stored.landscapes.shape[1] + 1)) if k is None else np.atleast_1d(k).tolist()
    values = np.stack([stored.kth(rank) for rank in ks], axis=1)
    var = pd.MultiIndex.from_product([ks, stored.codensity, stored.radius], names=["k", keys.CODENSITY, keys.RADIUS])
    # The slope is part of a name because λ at one point depends on the direction of the grid's diagonal.
    parts = (
        [f"H{stored.params['degree']}_k{rank}" for rank in ks],
        [f"c{value:.12g}" for value in stored.codensity],
        [f"r{radius:.12g}_slope{stored.grid.slope:.9g}" for radius in stored.radius],
    )
    return AnnData(
        values.reshape(len(values), -1),
        obs=stored.clouds.copy(),
        var=var.to_frame(index=False).set_axis(list(map("_".join, product(*parts)))),
        uns={PARAMS: stored.params},
    )


def landscape_means(
    data: Data,
    groupby: str | None = None,
    *,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
) -> "DataArray":
    """Return the mean landscapes of each group of clouds.

    Parameters
    ----------
    data
        An object on which :func:`topocell.tl.mph_landscape` has run.
    groupby
        A column of the table of clouds. `None` averages all the clouds.
    groups
        The groups to take, in this order. All by default.
    sample_key
        The column of samples, each of which counts once, however many clouds it has. By default one named like
        `patient` or `mouse`, else like `sample`, else like `section` or `image`. `False` counts each cloud.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.

    Returns
    -------
    An array with the dimensions ``group``, ``k``, ``codensity`` and ``radius``. The coordinate ``n`` counts
    the clouds, or samples, of each group.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud(["ring", "disc"], n_clouds=3)
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> tc.get.landscape_means(adata, "kind").sel(group="ring", k=1).shape
    (100, 100)
    """
    import xarray

    stored = load(data, key, table_key)
    labels = stored.groups(groupby, groups)
    units = stored.units(stored.landscapes, labels, groupby, sample_key)
    axes = {
        "group": list(labels.categories),
        "k": np.arange(1, stored.landscapes.shape[1] + 1),
        keys.CODENSITY: stored.codensity,
        keys.RADIUS: stored.radius,
    }
    means = xarray.DataArray(units.group_means(), coords=axes, dims=list(axes), name="landscape")
    return means.assign_coords(n=("group", np.bincount(units.groups)))


def landscape_difference(
    data: Data,
    groupby: str,
    *,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
) -> "DataArray":
    """Return the mean landscapes of one group minus those of another.

    Parameters
    ----------
    data, groupby, sample_key, key, table_key
        As in :func:`landscape_means`.
    groups
        The first and the second group. Not needed if there are only two.

    Returns
    -------
    An array with the dimensions ``k``, ``codensity`` and ``radius``. ``attrs["groups"]`` names the two groups.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud(["ring", "disc"], n_clouds=3)
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> bool(tc.get.landscape_difference(adata, "kind").max() > 20)
    True
    """
    means = landscape_means(data, groupby, groups=groups, sample_key=sample_key, key=key, table_key=table_key)
    names = means["group"].to_numpy().tolist()
    if len(names) != 2:
        raise ValueError(f"A difference needs two groups, got {examples(names)}. Name them with groups=.")
    return (means.isel(group=0, drop=True) - means.isel(group=1, drop=True)).assign_attrs(groups=names)


def landscape_integral(
    data: Data,
    *,
    k: int = 1,
    codensity: tuple[float, float] | None = None,
    radius: tuple[float, float] | None = None,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
) -> pd.DataFrame:
    r"""Return each cloud's :math:`\iint \lambda_k \, dc \, dr` over a rectangle, interpolating linearly.

    Parameters
    ----------
    data
        An object on which :func:`topocell.tl.mph_landscape` has run.
    k
        Which landscape, counted from 1.
    codensity, radius
        The lower and upper limits, within the axes. `None`, for a pair or for one limit, is the axis's own.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.

    Returns
    -------
    The table of clouds, with the further column ``integral``.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud(["ring", "disc"])
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> tc.get.landscape_integral(adata, radius=(20, 60))["integral"].idxmax()
    'ring'
    """
    stored = load(data, key, table_key)
    by_radius = _weights(keys.CODENSITY, stored.codensity, codensity) @ stored.kth(k)
    return stored.clouds.assign(integral=by_radius @ _weights(keys.RADIUS, stored.radius, radius))


def landscape_profile(
    data: Data,
    *,
    along: str = "radius",
    limits: tuple[float, float] | None = None,
    k: int = 1,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
) -> pd.DataFrame:
    r"""Return each cloud's radius profile :math:`\int \lambda_k(c, r) \, dc`, which shows the sizes of its loops.

    Parameters
    ----------
    data, k, key, table_key
        As in :func:`landscape_integral`.
    along
        ``"radius"``, or ``"codensity"`` to integrate over the radius instead.
    limits
        Those of the integral, on the other axis.

    Returns
    -------
    One row a cloud, and one column for each value of the axis.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud()
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> peaks = tc.get.landscape_profile(adata).idxmax(axis=1)
    >>> bool(peaks["ring"] > 2 * peaks["small_rings"])
    True
    """
    check_choice("along", along, (keys.RADIUS, keys.CODENSITY))
    stored = load(data, key, table_key)
    if along == keys.RADIUS:
        axis, profiles = stored.radius, _weights("limits", stored.codensity, limits) @ stored.kth(k)
    else:
        axis, profiles = stored.codensity, stored.kth(k) @ _weights("limits", stored.radius, limits)
    return pd.DataFrame(profiles, index=stored.clouds.index, columns=pd.Index(axis, name=along))


def _weights(name: str, axis: np.ndarray, limits: tuple[float, float] | None) -> np.ndarray:
    if limits is not None and np.shape(limits) != (2,):
        raise ValueError(f"{name} must be a lower and an upper limit, got {limits!r}.")
    low, high = (None, None) if limits is None else limits
    low, high = axis[0] if low is None else low, axis[-1] if high is None else high
    slack = (axis[1] - axis[0]) * (1 + 1e-9)  # so that 0 is accepted for an axis that starts one step above it
    if not (axis[0] - slack <= low < high <= axis[-1] + slack):
        raise ValueError(f"{name} must be ascending limits from {axis[0]:.4g} to {axis[-1]:.4g}, got {limits!r}.")
    return integration_weights(axis, low, high)
