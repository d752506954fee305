"""Storing, finding and reading a collection of landscapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._checks import check_integer, check_key, check_key_added, examples
from ..._log import logger
from ..._topology.grid import Grid
from ..columns import as_labels, names_of
from ..objects import install, with_own_columns
from ..records import DERIVED_FROM, PARAMS, VERSION, OutOfDateError, Record, digest, find, make_record, record_in
from ..samples import sample_column, sample_means
from . import keys
from .source import compare_with_source, for_clouds

if TYPE_CHECKING:
    from spatialdata import SpatialData

Data: TypeAlias = "AnnData | SpatialData"
_ENTRIES = keys.LANDSCAPES, keys.CODENSITY, keys.RADIUS, keys.CLOUDS, PARAMS, keys.POINTS, keys.OUTLINES, keys.TEST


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
    derived_from: Mapping[str, Any]
    test: Mapping[str, Any] | None = None

    @property
    def id(self) -> str:
        """A name that changes with whatever decides the landscapes."""
        options = [self.params.get(name) for name in ("n_neighbors", "max_edge", "degree", "n_landscapes")]
        return digest(self.codensity, self.radius, self.points, options)

    def take(self, kept: NDArray[np.bool_]) -> "Collection":
        """Return some of the clouds, without a test."""
        points = self.points[np.repeat(kept, self.clouds[keys.N_POINTS])]
        source = for_clouds(self.derived_from, kept)
        return replace(
            self,
            landscapes=self.landscapes[kept],
            clouds=self.clouds[kept],
            points=points,
            outlines=self.outlines[kept],
            derived_from=source,
            test=None,
        )

    @property
    def grid(self) -> Grid:
        """Both axes."""
        return Grid(self.codensity, self.radius)

    @property
    def value_name(self) -> str:
        """What the second parameter is."""
        return self.params.get("function") or "codensity"

    def axis_label(self, name: str) -> str:
        """Return the name of an axis, with its unit if that is a known length."""
        microns = self.params.get("microns_per_unit")
        if not microns or name == self.params.get("function"):
            return name
        return f"{name} (µm)" if microns == 1 else f"{name} (units of {microns:.3g} µm)"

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
        labels = as_labels(self.clouds[groupby]).remove_unused_categories()
        if missing := int(labels.isna().sum()):
            logger.info(f"Left out {missing} clouds that have no {groupby!r}.")
        if groups is None:
            return labels
        chosen = names_of(groups)
        for group in chosen:
            check_key("groups", group, labels.categories, f"clouds[{groupby!r}]")
        return labels.set_categories(chosen)

    def units(
        self, values: np.ndarray, labels: pd.Categorical, groupby: str | None, sample_key: Any, testing: bool = False
    ) -> "Units":
        """Average `values`, which has a row for each cloud, over each sample's clouds of each group."""
        source = keys.SOURCE if self.params.get("n_repeats") else None  # subsamples of one cloud are not replicates
        columns = self.clouds if sample_key else self.clouds.drop(columns=keys.N_POINTS)
        sample_key = sample_column(columns, groupby, sample_key, "the clouds' columns", testing=testing, default=source)
        samples = np.arange(len(values)) if sample_key is None else pd.factorize(self.clouds[sample_key])[0]
        rows = np.flatnonzero(labels.codes >= 0)
        if not len(rows):
            raise ValueError("No cloud belongs to any group.")
        if (samples[rows] < 0).any():
            lacking = examples(self.clouds.index[rows][samples[rows] < 0])
            raise ValueError(f"The clouds {lacking} have no value of sample_key={sample_key!r}.")
        if sample_key is None:
            return Units(values[rows], labels.codes[rows].astype(int), rows, None)
        means = sample_means(values[rows], samples[rows] * len(labels.categories) + labels.codes[rows])
        samples, groups = np.divmod(means.index.to_numpy(), len(labels.categories))
        return Units(means.to_numpy().reshape(-1, *values.shape[1:]), groups, samples, sample_key)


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


def holder(data: Data, key: str, table_key: str | None) -> tuple[str | None, AnnData]:
    """Return the name of the table whose ``uns`` has the result `key`, and the table."""
    if len(found := find(data, key, keys.DEFAULT_KEY, table_key=table_key)) > 1:
        raise ValueError(f"The tables {examples(found)} all have uns[{key!r}]. Choose one with table_key=.")
    return next(iter(found.items()))


def _read(table: AnnData, key: str) -> Collection:
    stored = record_in(table, key, keys.DEFAULT_KEY)
    if len(stored[keys.CLOUDS]) != len(stored[keys.LANDSCAPES]):
        raise ValueError(
            f"uns[{key!r}] has {len(stored[keys.LANDSCAPES])} landscapes but {len(stored[keys.CLOUDS])} rows of "
            "clouds. Add columns to that table freely, but keep its rows."
        )
    stored[keys.OUTLINES] = np.asarray(stored[keys.OUTLINES], object)
    source = stored[DERIVED_FROM] or ({"format": 1} if stored[VERSION] == 1 else {})
    entries: Record = {name: stored.get(name) for name in _ENTRIES}
    return Collection(**entries, derived_from=source)


def load(data: Data, key: str, table_key: str | None, *, observed: bool = False) -> Collection:
    """Read the collection `key`, brought up to date with its table. With `observed`, refuse a null model."""
    name, table = holder(data, key, table_key)
    stored = _read(table, key)
    if observed and stored.params.get("null"):
        raise ValueError(f"uns[{key!r}] is a null model. Pass the key= of the observed landscapes.")
    kept, columns = compare_with_source(data, name, key, stored.params, stored.derived_from, stored.points)
    if kept is not None:
        stored = stored.take(kept)
    if columns:
        clouds = stored.clouds.assign(**columns).drop(
            columns=[name for name, values in columns.items() if values is None]
        )
        options = stored.test[PARAMS] if stored.test else {}
        tested = {options.get("groupby"), options.get("sample_key"), *options.get("covariates", ())}
        stored = replace(stored, clouds=clouds, test=None if tested & columns.keys() else stored.test)
    origin = stored.derived_from.get("observed", {}).get("key", key)
    if origin != key and record_in(table, origin, keys.DEFAULT_KEY) and load(data, origin, name).id != stored.id:
        raise OutOfDateError(f"uns[{key!r}]", f"the landscapes {origin!r} have changed since", "tl.landscape_null")
    return stored


def store(
    data: Any, key: str, collection: Collection, *, table_key: str | None = None, copy: bool = False
) -> "Data | None":
    """Put a collection in ``uns[key]``. The columns that the user gave an earlier one's clouds stay."""
    check_key_added(key)
    table_key = table_key or collection.params.get("table_key")
    old = record_in(data if isinstance(data, AnnData) else data.tables[table_key], key, keys.DEFAULT_KEY)
    clouds, made = collection.clouds, list(collection.clouds.columns)
    if keys.MADE_COLUMNS in old:
        own = old[keys.CLOUDS].drop(columns=old[keys.MADE_COLUMNS], errors="ignore")
        made = [name for name in made if name not in own or collection.test is None]
        if (own := own.drop(columns=clouds.columns, errors="ignore")).size:
            clouds = with_own_columns(own, clouds, own.index.get_indexer(clouds.index), f"uns[{key!r}]['clouds']")
    entries = {name: getattr(collection, name) for name in _ENTRIES}
    entries |= {keys.CLOUDS: clouds, keys.MADE_COLUMNS: np.array(made, object)}
    entries = {name: value for name, value in entries.items() if value is not None}
    record = make_record(keys.DEFAULT_KEY, entries.pop(PARAMS), collection.derived_from, **entries)
    return install(data, copy=copy, table_key=table_key, uns={key: record})
