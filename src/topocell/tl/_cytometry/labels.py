"""Naming populations, and giving them to new events."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_key, check_key_added, examples
from ..._cytometry.rare import MAX_MARKERS, transfer
from ..._data.columns import colors_of, label_text
from ..._data.cytometry import keys
from ..._data.cytometry.events import check_adata, clustered_markers, for_all_events, groups, marker_values, passed
from ..._data.cytometry.populations import lineage_column, majority, ranking, source_column
from ..._data.cytometry.preprocessing import cofactors_of, has_run, raw_values
from ..._data.cytometry.stored import derived_from_labels, record_of
from ..._data.objects import install
from ..._data.records import PARAMS, Seed, record_in, seed_of
from ..._data.sections import BATCH
from ..._log import logger

_UNASSIGNED, _MANY_UNASSIGNED = "unassigned", 0.05
_SPREAD_RATIO = 5


def rename_populations(
    adata: AnnData, mapping: Mapping[Any, str], *, key: str = keys.POPULATION, copy: bool = False
) -> AnnData | None:
    """Name and merge populations or lineages. They keep their order and colours.

    Parameters
    ----------
    adata
        Clustered or gated events.
    mapping
        From present names to new ones. Those that get the same name are merged, and have no score any more.
    key
        The column of `obs` with the labels.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Replaces ``obs[key]``.

    Examples
    --------
    >>> import anndata, pandas as pd
    >>> import topocell as tc
    >>> adata = anndata.AnnData(obs=pd.DataFrame({"population": ["0", "1", "2"]}, index=list("abc")))
    >>> tc.tl.rename_populations(adata, {"0": "stem", "1": "T", "2": "T"})
    >>> adata.obs["population"].tolist()
    ['stem', 'T', 'T']
    """
    labels = groups(adata, key, "key")
    mapping = {label_text(old): new for old, new in mapping.items()}
    for old, new in mapping.items():
        check_key("mapping", old, labels.categories, f"adata.obs[{key!r}]")
        if not isinstance(new, str) or not new:
            raise ValueError(f"mapping must give each population a name as text, got {new!r} for {old!r}.")
    renamed = {old: mapping.get(old, old) for old in labels.categories}
    numbers, names = pd.factorize(np.array(list(renamed.values()), object))
    column = pd.Categorical.from_codes(np.append(numbers, -1)[labels.codes], list(names))
    first = np.unique(numbers, return_index=True)[1]
    uns: dict[str, Any] = {keys.colors(key): np.array(colors_of(adata, key, list(labels.categories)))[first]}
    if (ranked := ranking(passed(adata), key)) is not None:
        ranked = ranked.reindex(labels.categories[first]).set_axis(np.arange(len(names)).astype(str))
        ranked = ranked.where(np.broadcast_to((np.bincount(numbers) == 1)[:, None], ranked.shape))
        number_of = dict(zip(labels.categories, numbers.astype(str), strict=True))
        ranked["nearest"] = ranked["nearest"].map(number_of)
        texts = {
            name: ranked[name].astype(object).fillna("").astype(str) for name in ranked.select_dtypes(exclude="number")
        }
        table = ranked.assign(size=pd.Series(column).value_counts(sort=False).to_numpy(), name=names, **texts)
        uns[key] = {**adata.uns[key], "table": table}
    return install(adata, copy=copy, obs={key: column}, uns=derived_from_labels(adata, key, column) | uns)


def assign_populations(
    adata: AnnData,
    reference: AnnData,
    *,
    key: str = keys.POPULATION,
    batch_key: str | bool | None = None,
    key_added: str | None = None,
    rng: Seed = 0,
    copy: bool = False,
) -> AnnData | None:
    """Give new events the populations of earlier ones, under the names that those have now.

    The events are assigned by the likelihood of :func:`rare_populations`, on the markers that it used. They are
    transformed with the reference's cofactors for this, whether or not they have been with their own.

    Parameters
    ----------
    adata
        New events of the same panel, compensated and checked as the reference was.
    reference
        Clustered or gated events.
    key
        The reference's column of labels.
    batch_key
        The column of batches, in both objects, to align first. By default the one named like `batch`. `False` aligns
        nothing.
    key_added
        The name of the result; by default `key`.
    rng
        The seed.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``obs["population"]``, which is ``"unassigned"`` for an event that is like none of the reference's, and
        ``obs["lineage"]`` if the reference has it.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> reference = anndata.AnnData(np.random.default_rng(0).normal(np.repeat([[4, 0], [0, 4]], 50, axis=0), 0.3))
    >>> reference.obs["population"] = ["T"] * 50 + ["B"] * 50
    >>> new = anndata.AnnData(np.array([[4.1, 0.2], [0.1, 3.8], [4, 4]]))
    >>> tc.tl.assign_populations(new, reference)
    >>> new.obs["population"].tolist()
    ['T', 'B', 'unassigned']
    """
    check_adata(adata)
    check_key_added(key_added := key if key_added is None else key_added)
    known, events = passed(reference), passed(adata)
    if (labels := groups(known, key, "key")).isna().any():
        known, labels = known[labels.notna()], labels[labels.notna()]
    fitted = record_in(reference, key, "rare_populations", "assign_populations").get(PARAMS, {})
    values, names = marker_values(known, None, clustered_markers(reference, key, None))
    if len(names) > MAX_MARKERS:
        raise ValueError(f"assign_populations takes at most {MAX_MARKERS} markers, and the reference has {len(names)}.")
    if missing := [name for name in names if name not in adata.var_names]:
        raise ValueError(
            f"adata lacks the reference's markers {examples(missing)}. It has {examples(adata.var_names)}."
        )
    new = _on_the_scale_of(reference, events, names, values)
    if has_run(reference, keys.COMPENSATE) != has_run(adata, keys.COMPENSATE):
        logger.warning("Only one of adata and the reference has been through pp.compensate.")
    batches = _batches(known, events, batch_key)

    seed = seed_of(rng)
    codes = transfer(values, labels.codes, new, batches, np.random.default_rng(seed))
    if (share := np.mean(codes < 0)) > _MANY_UNASSIGNED:
        logger.warning(f"{share:.0%} of the events are like none of the reference's. Compare their preparation.")
    taken = {key_added: (key, labels.categories.to_numpy(object))}
    if (lineage := fitted.get("lineage_key")) in reference.obs:
        taken[lineage_column(adata, key_added)] = lineage, majority(labels, groups(known, lineage))
    obs: dict[str, Any] = {keys.stability(key_added): None}
    uns: dict[str, Any] = {}
    for name, (source, each) in taken.items():
        order = list(dict.fromkeys([*groups(known, source).categories, *[_UNASSIGNED] * bool(share)]))
        numbers = pd.Index(order).get_indexer([*each, _UNASSIGNED])[codes]
        obs[name] = pd.Categorical.from_codes(for_all_events(adata, numbers, -1), order)
        uns[keys.colors(name)] = np.array(colors_of(reference, source, order))
    params = {"key": key, "markers": names, "batch_key": batch_key, "lineage_key": dict(enumerate(taken)).get(1)}
    uns[key_added] = record_of(adata, "assign_populations", params | {"rng": seed})
    return install(adata, copy=copy, obs=obs, uns=derived_from_labels(adata, key_added, obs[key_added]) | uns)


def _on_the_scale_of(reference: AnnData, events: AnnData, names: list[str], known: np.ndarray) -> np.ndarray:
    values, cofactors = marker_values(events, None, names)[0], cofactors_of(reference)
    is_raw = has_run(events, keys.ARCSINH) or abs(values).max() > _SPREAD_RATIO * abs(known).max()
    if is_raw and all(name in cofactors for name in names):
        raw = raw_values(events)[:, events.var_names.get_indexer(names)]
        values = np.arcsinh(raw / np.array([cofactors[name] for name in names], raw.dtype))
    low, high = sorted(float(np.quantile(abs(part[:: 1 + len(part) // 10_000]), 0.99)) for part in (values, known))
    if high > _SPREAD_RATIO * low and len(values) > 100:
        raise ValueError("adata and the reference are on different scales. Transform both in the same way.")
    return values


def _batches(known: AnnData, events: AnnData, batch_key: str | bool | None) -> np.ndarray | None:
    name = source_column(known, BATCH) if batch_key is None else batch_key
    if not name or (batch_key is None and name not in events.obs):
        return None
    labels = np.concatenate([groups(part, str(name), "batch_key").astype(object) for part in (known, events)])
    return codes if (codes := pd.factorize(labels, use_na_sentinel=False)[0]).any() else None
