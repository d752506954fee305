"""Rare populations in one call."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_integer, check_key_added
from ..._colors import palette
from ..._cytometry import ranking
from ..._cytometry.rare import MAX_MARKERS, find_populations, lineages
from ..._cytometry.scores import contrasts, full_phenotypes, phenotypes
from ..._data.cytometry import keys
from ..._data.cytometry.events import for_all_events, marker_values, passed
from ..._data.cytometry.populations import lineage_column, sources
from ..._data.cytometry.quality import Channels, seem_dead
from ..._data.cytometry.stored import record_of, store_clusters
from ..._data.records import Seed, seed_of
from ..._data.sections import BATCH
from ..._log import logger


def rare_populations(
    adata: AnnData,
    *,
    layer: str | None = None,
    markers: Sequence[str] | None = None,
    batch_key: str | bool | None = None,
    min_size: int = 5,
    n_runs: int = 5,
    key_added: str = keys.POPULATION,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    r"""Divide the events into populations, without labels or tuning, and rank the rare and distinct ones first.

    A mixture of Student's t is fitted from several seeds, with as many components as the evidence supports. The pieces
    of one skewed hump are united, and the ends of continua, such as activated cells, are cut out. That gives at most
    100 populations, in at most 12 lineages. For :math:`n` events of a population, the rank follows

    .. math:: \text{score} = \log_{10} \left(1 + \frac{0.1}{\text{fraction}}\right) \times
              \frac{1 - e^{-\text{distinctness}^2 / 8} + \text{valley}}{2} \times \text{stability} \times
              \frac{n}{n + 40 (1 - \text{valley})},

    and a population with a flag gets a quarter of that.

    Parameters
    ----------
    adata
        Events × markers, after :func:`topocell.pp.arcsinh` or a like transformation. Those that fail
        :func:`topocell.pp.qc` get no label.
    layer
        The layer to use instead of `X`. TopS values brought no gain on the data that we measured.
    markers
        The markers to use, at most 100. By default all but time, scatter and the like.
    batch_key
        The column of `obs` with the batches, whose shifts are taken out for the search; `X` does not change. By default
        the one named like `batch`. `False` aligns nothing.
    min_size
        The events of a smaller population go to the likeliest larger one.
    n_runs
        The number of seeds.
    key_added
        The name of the results.
    rng
        The seed of the seeds.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``obs["population"]``, where ``"0"`` ranks first; ``obs["lineage"]``, where ``"L0"`` is the largest;
        ``obs["population_stability"]``, the share of runs that put the event in its population; their colours; and
        ``uns["population"]``, whose ranked ``table`` (see :func:`topocell.get.populations`) has

        - ``size`` and ``fraction``.
        - ``markers``: all that it is bright in, and those that it most clearly lacks, as in ``CD34+ CD38-``.
        - ``flags``: whether it looks like doublets of two others or like dead cells, or is only in one sample or batch.
        - ``nearest``: the most similar larger population, and ``versus_nearest``: the markers that differ from it.
        - ``distinctness``: the Mahalanobis distance from `nearest`, in standard deviations.
        - ``valley``: how far the density falls on the way there, from 0 (a shoulder or tail) to 1 (an empty gap).
        - ``stability``: the mean Jaccard index with its best match in each run.
        - ``score``.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> centers = np.repeat([[4, 0, 0], [0, 4, 0], [0, 4, 3]], [1200, 780, 20], axis=0)
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(centers, 0.3))
    >>> adata.var_names = ["CD3", "CD19", "CD34"]
    >>> tc.tl.rare_populations(adata)
    >>> tc.get.populations(adata).loc["0", ["size", "versus_nearest"]].to_dict()
    {'size': 20, 'versus_nearest': 'CD34+'}
    """
    check_key_added(key_added)
    check_integer("min_size", min_size)
    check_integer("n_runs", n_runs, 2)
    events = passed(adata)
    values, names = marker_values(events, layer, markers, distances=True)
    if len(names) > MAX_MARKERS:
        raise ValueError(
            f"rare_populations takes at most {MAX_MARKERS} markers, got {len(names)}. Choose with markers=."
        )
    if events.n_obs < adata.n_obs:
        logger.info(f"Leaving out the {adata.n_obs - events.n_obs:,} events that fail the quality checks.")
    aligned, origins = sources(events, batch_key)
    seed, batches = seed_of(rng), origins[BATCH].codes if aligned else None
    found = find_populations(
        values, batches, n_runs=n_runs, min_size=min_size, rng=np.random.default_rng(seed), n_jobs=n_jobs
    )

    sizes, channels = np.bincount(found.labels), Channels(events, with_x=False)
    doublets = ranking.doublet_parents(found, channels[channels.size()] if channels.size() else None)
    flags = _flags(events, found.labels, origins)
    scores = ranking.scores(found, np.array([bool(own) or k in doublets for k, own in enumerate(flags)]))
    rank = np.argsort(order := np.argsort(-scores, kind="stable"))
    for k, (a, b) in doublets.items():
        flags[k].insert(0, f"doublet of {rank[a]} and {rank[b]}")
    table = pd.DataFrame(
        {
            "size": sizes,
            "fraction": sizes / events.n_obs,
            "markers": full_phenotypes(values, found.labels, names),
            "flags": ["; ".join(own) for own in flags],
            "nearest": rank[found.nearest].astype(str),
            "versus_nearest": phenotypes(contrasts(values, found.labels, found.nearest)[2], names),
            "distinctness": found.distinctness,
            "valley": found.valley,
            "stability": found.stability,
            "score": scores,
        }
    )
    table = table.iloc[order].set_axis(np.arange(len(sizes)).astype(str))
    coarse, lineage_key = lineages(found), lineage_column(adata, key_added)
    titles = [f"L{number}" for number in range(coarse.max() + 1)]
    logger.info(
        f"Found {len(table)} populations in {len(titles)} lineages: {(table['fraction'] < 0.01).sum()} under 1% of the "
        f"events, and {sum(map(bool, flags))} with a flag."
    )

    params = {"layer": layer, "markers": names, "batch_key": aligned, "min_size": min_size, "n_runs": n_runs}
    record = record_of(adata, "rare_populations", params | {"lineage_key": lineage_key, "rng": seed}, table=table)
    obs = {
        keys.stability(key_added): for_all_events(adata, found.event_stability),
        lineage_key: pd.Categorical.from_codes(for_all_events(adata, coarse[found.labels], -1), titles),
    }
    labels, colors = (
        for_all_events(adata, rank[found.labels], -1),
        {keys.colors(lineage_key): np.array(palette(len(titles)))},
    )
    return store_clusters(adata, key_added, labels, record, copy=copy, obs=obs, uns=colors)


def _flags(events: AnnData, labels: np.ndarray, origins: dict[str, pd.Categorical]) -> list[list[str]]:
    """Say of each population whether it seems dead, or comes from one sample or batch."""
    stain, dead = seem_dead(events)
    flags = [
        [f"dead, if {stain} stains dead cells"] * bool(share > 0.5)
        for share in np.bincount(labels, dead) / np.bincount(labels)
    ]
    for level, own in origins.items():
        for k, source in ranking.single_sources(labels, own.codes).items():
            flags[k].append(f"only in {level} {own.categories[source]}")
    return flags
