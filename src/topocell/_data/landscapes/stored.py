"""Finding and reading a stored collection of landscapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_integer, check_key, examples
from ..._log import logger
from ..._topology.grid import Grid
from . import keys

if TYPE_CHECKING:
    from spatialdata import SpatialData

Data: TypeAlias = "AnnData | SpatialData"


@dataclass(frozen=True)
class Collection:
    """The landscapes of some clouds on one grid, as stored in ``uns``."""

    landscapes: np.ndarray
    codensity: np.ndarray
    radius: np.ndarray
    clouds: pd.DataFrame
    params: dict[str, Any]
    points: np.ndarray  # (x, y, value) of each cloud in turn
    outlines: np.ndarray  # each cloud's region as WKT, or ""
    test: Mapping[str, Any] | None = None

    def to_uns(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            keys.VERSION: keys.FORMAT_VERSION,
            keys.LANDSCAPES: self.landscapes,
            keys.CODENSITY: self.codensity,
            keys.RADIUS: self.radius,
            keys.CLOUDS: self.clouds,
            keys.PARAMS: self.params,
            keys.POINTS: self.points,
            keys.OUTLINES: self.outlines,
        } | ({} if self.test is None else {keys.TEST: self.test})

    @property
    def grid(self) -> Grid:
        """Both axes."""
        return Grid(self.codensity, self.radius)

    @property
    def value_name(self) -> str:
        """What the second parameter is."""
        return self.params.get("function") or "codensity"

    @property
    def max_edge(self) -> float:
        """The length above which edges were left out."""
        return float(self.params.get("max_edge") or np.inf)

    def kth(self, k: int) -> np.ndarray:
        """Return λ_k of every cloud, counting k from 1."""
        check_integer("k", k)
        if k > self.landscapes.shape[1]:
            raise ValueError(f"k={k}, but only {self.landscapes.shape[1]} landscapes were kept. Raise n_landscapes=.")
        return self.landscapes[:, k - 1]

    def position(self, cloud: int | str | None) -> int:
        """Return the position of a cloud given by name or position; `None` stands for the only one."""
        names = self.clouds.index
        if cloud is None and len(names) > 1:
            raise ValueError(f"There are {len(names)} clouds ({examples(names)}). Choose one with cloud=.")
        if cloud is None or isinstance(cloud, Integral):
            if not -len(names) <= (cloud or 0) < len(names):
                raise IndexError(f"cloud={cloud} is out of range for {len(names)} clouds.")
            return int(cloud or 0) % len(names)
        check_key("cloud", cloud, names, "the clouds")
        return names.get_loc(cloud)

    def cloud_points(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the coordinates and the values of a cloud's points."""
        sizes = self.clouds[keys.N_POINTS].to_numpy()
        points = self.points[sizes[:position].sum() :][: sizes[position]]
        return points[:, :2], points[:, 2]

    def peak(self, position: int, k: int) -> tuple[float, float]:
        """Return the codensity and the radius at which a cloud's λ_k is highest."""
        row, column = np.unravel_index(self.kth(k)[position].argmax(), self.landscapes.shape[2:])
        return float(self.codensity[row]), float(self.radius[column])

    def groups(self, groupby: str | None, groups: Sequence[Any] | None = None) -> pd.Categorical:
        """Return each cloud's group as text, missing outside `groups`. Without `groupby` there is one group."""
        if groupby is None:
            return pd.Categorical(["all"] * len(self.clouds))
        check_key("groupby", groupby, self.clouds.columns, "the clouds' columns")
        labels = pd.Categorical(self.clouds[groupby]).remove_unused_categories().rename_categories(str)
        if missing := int(labels.isna().sum()):
            logger.info(f"Left out {missing} clouds that have no {groupby!r}.")
        if groups is None:
            return labels
        chosen = [groups] if isinstance(groups, str) else [str(group) for group in groups]
        for group in chosen:
            check_key("groups", group, labels.categories, f"clouds[{groupby!r}]")
        return labels.set_categories(list(dict.fromkeys(chosen)))

    def units(self, values: np.ndarray, labels: pd.Categorical, sample_key: str | None) -> "Units":
        """Average `values`, which has a row for each cloud, over each sample's clouds of each group."""
        if sample_key is None and self.params.get("n_repeats"):
            sample_key = keys.SOURCE  # subsamples of one cloud are not replicates
        samples = np.arange(len(values))
        if sample_key is not None:
            check_key("sample_key", sample_key, self.clouds.columns, "the clouds' columns")
            samples = pd.factorize(self.clouds[sample_key])[0]
        rows = np.flatnonzero(labels.codes >= 0)
        if not len(rows):
            raise ValueError("No cloud belongs to any group.")
        if (samples[rows] < 0).any():
            lacking = examples(self.clouds.index[rows][samples[rows] < 0])
            raise ValueError(f"The clouds {lacking} have no value of sample_key={sample_key!r}.")
        members = pd.Series(rows).groupby([samples[rows], labels.codes[rows]]).indices
        means = np.array([values[rows[member]].mean(axis=0) for member in members.values()])
        samples, groups = np.array(list(members)).T
        return Units(means, groups, samples, sample_key)


@dataclass(frozen=True)
class Units:
    """What is averaged or permuted: clouds, or the means of each sample in each group."""

    values: np.ndarray
    groups: np.ndarray
    samples: np.ndarray
    sample_key: str | None

    def group_means(self) -> np.ndarray:
        """Return the mean of each group."""
        return np.array([self.values[self.groups == group].mean(axis=0) for group in range(self.groups.max() + 1)])


def tables_of(data: Data) -> Mapping[str, AnnData]:
    """Return the tables of a SpatialData, and refuse anything else."""
    if not hasattr(data, "tables"):
        raise TypeError(f"data must be an AnnData or a SpatialData, got {type(data).__name__}.")
    return data.tables


def holder(data: Data, key: str, table_key: str | None) -> tuple[str | None, AnnData]:
    """Return the name of the table whose ``uns`` has the result `key`, and the table."""
    if isinstance(data, AnnData):
        found: dict[str | None, AnnData] = {None: data} if key in data.uns else {}
    else:
        tables = tables_of(data)
        if table_key is not None:
            check_key("table_key", table_key, list(tables), "sdata.tables")
        found = {name: table for name, table in tables.items() if key in table.uns and table_key in (None, name)}
    if not found:
        raise KeyError(f"There are no landscapes in uns[{key!r}]. Run tl.mph_landscape first, or pass its key=.")
    if len(found) > 1:
        raise ValueError(f"The tables {examples(found)} all have uns[{key!r}]. Choose one with table_key=.")
    return next(iter(found.items()))


def load(data: Data, key: str, table_key: str | None) -> Collection:
    """Read the collection that is stored under `key`."""
    stored = holder(data, key, table_key)[1].uns[key]
    if not isinstance(stored, Mapping) or keys.LANDSCAPES not in stored:
        raise ValueError(f"uns[{key!r}] is not a result of tl.mph_landscape.")
    if stored[keys.VERSION] > keys.FORMAT_VERSION:
        raise ValueError(f"uns[{key!r}] has format {stored[keys.VERSION]}, from a later topocell. Please upgrade.")
    if len(stored[keys.CLOUDS]) != len(stored[keys.LANDSCAPES]):
        raise ValueError(
            f"uns[{key!r}] has {len(stored[keys.LANDSCAPES])} landscapes but {len(stored[keys.CLOUDS])} rows of "
            "clouds. Add columns to that table freely, but keep its rows."
        )
    return Collection(
        stored[keys.LANDSCAPES],
        stored[keys.CODENSITY],
        stored[keys.RADIUS],
        stored[keys.CLOUDS],
        dict(stored[keys.PARAMS]),
        stored[keys.POINTS],
        np.asarray(stored[keys.OUTLINES], dtype=object),
        stored.get(keys.TEST),
    )


def load_observed(data: Data, key: str, table_key: str | None) -> Collection:
    """Read a collection whose landscapes are those of its points."""
    stored = load(data, key, table_key)
    if stored.params.get("null"):
        raise ValueError(f"uns[{key!r}] is a null model. Pass the key= of the observed landscapes.")
    return stored
