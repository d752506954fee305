"""The record of `tl.rare_populations`, under the names that its populations have now, and the batches of events."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import examples
from ..._log import logger
from ..columns import as_labels, names_of
from ..records import PARAMS, record_in
from ..sections import BATCH, SAMPLE, level_of
from . import keys
from .events import groups
from .stored import cluster_numbers, read_result


def ranking(events: AnnData, key: str) -> pd.DataFrame | None:
    """Return the stored row of each present label, if the labels are ranked. One that was merged since has none."""
    if not record_in(events, key, "rare_populations"):
        return None
    labels, table = groups(events, key, "key"), read_result(events, key, "rare_populations")["table"]
    numbers = cluster_numbers(labels, table["size"].to_numpy(), list(table["name"]) if "name" in table else None)
    ranked = table.reset_index(drop=True).reindex(numbers).set_axis(labels.categories)
    renamed = {table.index[number]: name for number, name in zip(numbers, ranked.index, strict=True) if number >= 0}
    nearest = [renamed.get(name, name) for name in ranked["nearest"]]
    return ranked.assign(nearest=nearest).drop(columns="name", errors="ignore")


def nearest_of(events: AnnData, key: str, population: Any) -> str | None:
    """Return the label of the population that one was compared with, if it is still there."""
    names, ranked = names_of(population), ranking(events, key)
    nearest = None if ranked is None or len(names) > 1 else ranked.loc[names[0], "nearest"]
    return str(nearest) if ranked is not None and nearest in ranked.index and nearest != names[0] else None


def lineage_column(adata: AnnData, key: str) -> str:
    """Name the column for the lineages of some populations, which is never one of the user's."""
    earlier = record_in(adata, key, "rare_populations").get(PARAMS, {}).get("lineage_key")
    name = earlier or keys.lineage(key)
    while (
        name != earlier and name in adata.obs and not as_labels(adata.obs[name]).categories.str.fullmatch(r"L\d+").all()
    ):
        logger.warning(f"obs[{name!r}] is your own column, so the lineages go to obs['{key}_{name}'].")
        name = f"{key}_{name}"
    return name


def source_column(adata: AnnData, level: str) -> str | None:
    """Return the column that is named like samples or batches."""
    return next((str(name) for name in adata.obs.columns if level_of(name) == level), None)


def sources(events: AnnData, batch_key: str | bool | None) -> tuple[str | None, dict[str, pd.Categorical]]:
    """Return the column of batches to align, and each event's sample and batch where there are several."""
    aligned = source_column(events, BATCH) if batch_key is None else str(batch_key) if batch_key else None
    found = {}
    for level, name in ((SAMPLE, source_column(events, SAMPLE)), (BATCH, aligned or source_column(events, BATCH))):
        if name is not None and (name not in events.obs or events.obs[name].nunique() > 1):
            labels = groups(events, name, "batch_key")
            if (labels.codes >= 0).all():
                found[level] = labels
            elif level == BATCH and aligned:
                raise ValueError(f"obs[{name!r}] is missing for some events. Fill it in, or pass batch_key=False.")
    if aligned is None or BATCH not in found:
        return None, found
    logger.info(f"Aligning the batches of obs[{aligned!r}] for the search: {examples(found[BATCH].categories)}.")
    return aligned, found


def majority(labels: pd.Categorical, other: pd.Categorical) -> np.ndarray:
    """Return the commonest value of another column in each label."""
    return pd.crosstab(labels, other).idxmax(axis=1).reindex(labels.categories).to_numpy(object)
