"""Rare populations in one call."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._checks import check_integer, check_key_added
from ..._cytometry.rare import MAX_MARKERS, find_populations
from ..._cytometry.scores import contrasts, phenotypes
from ..._data.cytometry import keys
from ..._data.cytometry.events import marker_values
from ..._data.cytometry.stored import record_of, store_clusters
from ..._data.records import Seed, seed_of
from ..._log import logger


def rare_populations(
    adata: AnnData,
    *,
    layer: str | None = None,
    markers: Sequence[str] | None = None,
    min_size: int = 5,
    n_runs: int = 5,
    key_added: str = keys.POPULATION,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    r"""Divide the events into populations, without labels or tuning, and rank the rare and distinct ones first.

    Each marker is measured in units of its own noise. The events are cut into many small cells, which are merged
    wherever one Gaussian is better supported than two, and the events that fit worst seed further populations. So a
    population stands by its evidence, whatever its share of the events. The search runs from several seeds, and once
    more from the groups on which they agree. The rank follows

    .. math:: \text{score} = \log_{10} \frac{1}{\text{fraction}} \times
              \frac{1 - e^{-\text{distinctness}^2 / 8} + \text{valley}}{2} \times \text{stability}.

    Parameters
    ----------
    adata
        Events × markers, after :func:`topocell.pp.arcsinh` or a like transformation.
    layer
        The layer to use instead of `X`. TopS values brought no gain on the data that we measured.
    markers
        The markers to use, at most 100. By default all but time, scatter and the like.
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
        Sets ``obs["population"]``, where ``"0"`` ranks first; ``obs["population_stability"]``, the share of runs that
        put the event in its population; ``uns["population_colors"]``; and ``uns["population"]``, whose ranked ``table``
        (see :func:`topocell.get.populations`) has

        - ``size`` and ``fraction``.
        - ``markers``: those that differ most from all other events, as in ``CD34+ CD38-``.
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
    values, names = marker_values(adata, layer, markers, distances=True)
    if len(names) > MAX_MARKERS:
        raise ValueError(
            f"rare_populations takes at most {MAX_MARKERS} markers, got {len(names)}. Choose with markers=."
        )
    seed = seed_of(rng)
    found = find_populations(values, n_runs=n_runs, min_size=min_size, rng=np.random.default_rng(seed), n_jobs=n_jobs)
    sizes = np.bincount(found.labels)
    table = pd.DataFrame(
        {
            "size": sizes,
            "fraction": sizes / adata.n_obs,
            "markers": phenotypes(contrasts(values, found.labels)[2], names),
            "nearest": found.nearest.astype(str),
            "versus_nearest": phenotypes(contrasts(values, found.labels, found.nearest)[2], names),
            "distinctness": found.distinctness,
            "valley": found.valley,
            "stability": found.stability,
            "score": found.score,
        },
        index=np.arange(len(sizes)).astype(str),
    )
    logger.info(f"Found {len(table)} populations, {(table['fraction'] < 0.01).sum()} of them under 1% of the events.")

    params = {"layer": layer, "markers": names, "min_size": min_size, "n_runs": n_runs, "rng": seed}
    record = record_of(adata, "rare_populations", params, table=table)
    obs = {keys.stability(key_added): found.event_stability}
    return store_clusters(adata, key_added, found.labels, record, copy=copy, obs=obs)
