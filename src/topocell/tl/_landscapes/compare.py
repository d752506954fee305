"""Comparing groups of landscapes, and joining collections for it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_integer, examples
from ..._data.columns import names_of, storable, unique_names
from ..._data.landscapes import keys
from ..._data.landscapes.stored import Collection, Data, holder, load, store
from ..._data.records import PARAMS, seed_of
from ..._data.samples import covariate_columns
from ..._log import logger
from ..._topology.statistics import permutation_test, strata_of

_MUST_AGREE = ("degree", "function", "n_neighbors", "max_edge", "n_landscapes", "null")


def landscape_test(
    data: Data,
    groupby: str,
    *,
    groups: Sequence[Any] | None = None,
    sample_key: str | bool | None = None,
    covariates: str | Sequence[str] | None = None,
    k: int = 1,
    n_permutations: int = 9999,
    rng: Any = 0,
    key: str = keys.DEFAULT_KEY,
    table_key: str | None = None,
    copy: bool = False,
) -> "Data | None":
    r"""Test whether groups of clouds differ in their landscapes, and map where they do.

    At each point :math:`p` of the grid, :math:`B(p) = \sum_g n_g (\bar\lambda_g(p) - \bar\lambda(p))^2` is the sum
    of squares between groups. The overall test permutes the labels and compares :math:`\sum_p B(p)`; for two
    groups that is the :math:`L^2` distance between their means. The map compares :math:`B(p)`, as a share of the
    total sum of squares, with its maximum over the grid in each permutation, which controls the family-wise
    error rate (Westfall and Young).

    Parameters
    ----------
    data
        An object on which :func:`mph_landscape` has run.
    groupby
        A column of the table of clouds.
    groups
        Two or more groups to compare. All by default.
    sample_key
        As in :func:`topocell.get.landscape_means`: each sample's clouds of one group are averaged first. A sample
        with several groups is its own control, and exchanges labels only within itself. Subsamples of one
        cloud always count once. Where the independent units cannot be told, this must be given.
    covariates
        Columns of the clouds to adjust for, such as age, batch or ``n_points``. Numbers enter as they are, and other
        columns as categories. The residuals of a linear model on them are permuted (Freedman and Lane).
    k
        Which landscape, counted from 1.
    n_permutations
        The smallest possible p-value is 1 / (`n_permutations` + 1).
    rng
        The seed.
    key, table_key
        The result's key in ``uns`` and, if several tables have it, the table.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    `None`, or the copy. Sets ``uns[key]["test"]`` to a dict with

    ``p_value``, ``statistic``
        The overall test.
    ``p_adjusted``, ``explained``
        Codensity × radius: the corrected p-value, and the share of the variance that the groups explain.
    ``groups``, ``n``
        The groups, and how many clouds or samples each has.
    ``params``
        The arguments.

    Examples
    --------
    >>> import topocell as tc
    >>> adata = tc.datasets.point_cloud(["noisy_ring", "disc"], n_clouds=6)
    >>> tc.tl.mph_landscape(adata, groupby="cloud")
    >>> tc.tl.landscape_test(adata, "kind", n_permutations=999)
    >>> adata.uns["mph_landscape"]["test"]["p_value"] < 0.01
    True
    """
    check_integer("n_permutations", n_permutations)
    stored = load(data, key, table_key)
    labels = stored.groups(groupby, groups)
    if len(labels.categories) < 2:
        raise ValueError(f"A test needs two or more groups, but {groupby!r} has only {examples(labels.categories)}.")
    units = stored.units(stored.kth(k), labels, groupby, sample_key, testing=True)
    strata, given = strata_of(units.samples), None
    if covariates:
        columns = covariate_columns(stored.clouds[labels.codes >= 0], covariates, "the clouds' columns")
        numbers = columns.set_axis(np.flatnonzero(labels.codes >= 0)).reindex(range(len(labels))).to_numpy()
        given = stored.units(numbers, labels, groupby, units.sample_key or False).values
    generator = np.random.default_rng(seed := seed_of(rng))
    outcome = permutation_test(units.values, units.groups, strata, n_permutations, generator, given)

    sizes, unit = np.bincount(units.groups), "clouds" if units.sample_key is None else "samples"
    counted = ", ".join(f"{size} {name}" for size, name in zip(sizes, labels.categories, strict=True))
    logger.info(f"p = {outcome.p_value:.3g} over {unit} ({counted}).")
    if (n_labellings := _count_labellings(units.groups, strata)) < 40:
        logger.warning(f"So few {unit} can be labelled in only {n_labellings} ways, so p cannot be small.")
    params = {"groupby": groupby, "sample_key": units.sample_key, "k": int(k), "n_permutations": int(n_permutations)}
    test = outcome._asdict() | {
        "groups": labels.categories.to_numpy(dtype=object),
        "n": sizes,
        PARAMS: params | {"rng": seed} | ({"covariates": names_of(covariates)} if covariates else {}),
    }
    return store(data, key, replace(stored, test=test), table_key=holder(data, key, table_key)[0], copy=copy)


def _count_labellings(groups: np.ndarray, strata: np.ndarray) -> int:
    alike = np.unique([strata, groups], axis=1, return_counts=True)[1]
    return math.prod(map(math.factorial, np.bincount(strata))) // math.prod(map(math.factorial, alike))


def join_landscapes(
    collections: Mapping[str, Data] | Sequence[Data],
    *,
    label: str = keys.COLLECTION,
    key: str | Sequence[str] = keys.DEFAULT_KEY,
    table_key: str | None = None,
    key_added: str = keys.DEFAULT_KEY,
) -> AnnData:
    """Join landscapes that were computed separately on one grid.

    Parameters
    ----------
    collections
        Objects on which :func:`mph_landscape` has run with the same `radii`, `codensities` and other options:
        a list, or a dict that names them. Different grids are refused.
    label
        The new column of the table of clouds that holds each cloud's collection.
    key
        The results' key in ``uns``, or one key for each collection.
    table_key
        The table, if several tables of a SpatialData have that key.
    key_added
        Where the joined result goes.

    Returns
    -------
    An AnnData without rows, whose ``uns[key_added]`` is laid out as by :func:`mph_landscape`. It can be saved,
    and every function for landscapes accepts it.

    Examples
    --------
    >>> import numpy as np, topocell as tc
    >>> sections = {kind: tc.datasets.point_cloud(kind) for kind in ("ring", "disc")}
    >>> for adata in sections.values():
    ...     tc.tl.mph_landscape(adata, radii=np.arange(80), codensities=np.arange(60))
    >>> tc.get.landscapes(tc.tl.join_landscapes(sections)).obs["collection"].tolist()
    ['ring', 'disc']
    """
    if not isinstance(collections, Mapping | list | tuple) or not collections:
        raise TypeError("collections must be a list or a dict of one or more AnnData or SpatialData objects.")
    named = list(collections.items() if isinstance(collections, Mapping) else enumerate(collections))
    stored_keys = [key] * len(named) if isinstance(key, str) else list(key)
    if len(stored_keys) != len(named):
        raise ValueError(f"key has {len(stored_keys)} names for {len(named)} collections.")
    names = [str(name) for name, _ in named]
    parts = [load(data, stored_key, table_key) for (_, data), stored_key in zip(named, stored_keys, strict=True)]
    first = parts[0]
    for name, part in zip(names, parts, strict=True):
        _check_comparable(first, part, f"{names[0]!r} and {name!r}")
        if label in part.clouds:
            raise ValueError(f"The clouds of {name!r} already have a column {label!r}. Pass another label=.")

    subsampled = any(part.params.get("n_repeats") for part in parts)
    tables = [_labelled(part.clouds, name, label, subsampled) for name, part in zip(names, parts, strict=True)]
    clouds = pd.concat(tables)
    columns = {name: storable(column.array) for name, column in clouds.items()}
    columns[label] = pd.Categorical(clouds[label], categories=list(dict.fromkeys(names)))
    shared = {
        name: value
        for name, value in first.params.items()
        if all(np.array_equal(np.asarray(part.params.get(name)), value) for part in parts)
    }
    joined = Collection(
        np.concatenate([part.landscapes for part in parts]),
        first.codensity.copy(),
        first.radius.copy(),
        pd.DataFrame(columns, index=unique_names(list(clouds.index))),
        shared | {"joined": True, "n_repeats": max(part.params.get("n_repeats") or 0 for part in parts) or None},
        np.concatenate([part.points for part in parts]),
        np.concatenate([part.outlines for part in parts]),
        {},
    )
    result = AnnData()
    store(result, key_added, joined)
    return result


def _labelled(clouds: pd.DataFrame, name: str, label: str, subsampled: bool) -> pd.DataFrame:
    """Make the names of clouds, and of the clouds that they were drawn from, tell their collection."""
    clouds = clouds.assign(**{label: name})
    if subsampled:
        clouds[keys.SOURCE] = [f"{name}_{source}" for source in clouds.get(keys.SOURCE, clouds.index)]
    return clouds.set_axis([f"{name}_{cloud}" for cloud in clouds.index])


def _check_comparable(first: Collection, other: Collection, both: str) -> None:
    for name, a, b in (("codensities", first.codensity, other.codensity), ("radii", first.radius, other.radius)):
        if len(a) != len(b) or np.abs(a - b).max() > 1e-9 * (a[-1] - a[0]):
            spans = " and ".join(f"{len(axis)} from {axis[0]:.6g} to {axis[-1]:.6g}" for axis in (a, b))
            raise ValueError(
                f"{both} are on different grids ({name}: {spans}), so their landscapes cannot be compared. "
                "Compute both with the same radii= and codensities=."
            )
    units = [part.params.get("microns_per_unit") or 0 for part in (first, other)]
    if all(units) and not abs(np.diff(np.log(units))) < 0.01:
        raise ValueError(f"{both} have units of {units[0]:.3g} and {units[1]:.3g} µm, so they cannot share a grid.")
    for name in _MUST_AGREE:
        if (ours := first.params.get(name)) != (theirs := other.params.get(name)):
            raise ValueError(f"{both} differ in {name} ({ours} and {theirs}), so their landscapes cannot be compared.")
