"""t-SNE followed by k-means."""

from collections.abc import Sequence

import numpy as np
from anndata import AnnData
from threadpoolctl import threadpool_limits

from ..._checks import check_integer, check_key_added, check_positive
from ..._cytometry import xshift
from ..._cytometry.groups import by_size
from ..._cytometry.layout import principal_components
from ..._cytometry.neighbors import nearest
from ..._data.cytometry import keys
from ..._data.cytometry.events import for_all_events, marker_values, passed
from ..._data.cytometry.stored import is_current, record_of, store_clusters
from ..._data.records import PARAMS, Seed, record_in, seed_of
from ..._log import logger
from ..._parallel import progress, thread_count

_EARLY_STEPS, _STEPS, _STEPS_PER_UPDATE = 250, 500, 25
_MIN_EVENTS = 4


def tsne_kmeans(
    adata: AnnData,
    *,
    layer: str | None = None,
    n_clusters: int | None = None,
    perplexity: float = 30,
    markers: Sequence[str] | None = None,
    key_added: str = keys.TSNE_KMEANS,
    rng: Seed = 0,
    n_jobs: int | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Embed the events with t-SNE (openTSNE), and cluster the embedding with k-means.

    Parameters
    ----------
    adata
        Transformed events × markers.
    layer
        The layer to embed instead of `X`, such as ``"tops"``.
    n_clusters
        By default X-shift's number of clusters: that of ``obs["xshift"]`` if it was made from the same layer and
        markers, or else of a sweep that is run for the purpose.
    perplexity
        The effective number of neighbours. It is lowered to a third of the events if there are few.
    markers
        The markers to use. By default all but time, scatter and the like.
    key_added
        The name of the results. With another name the embedding is ``obsm["X_{key_added}"]``.
    rng
        The seed.
    n_jobs
        The number of threads; by default all cores.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``obsm["X_tsne"]``, ``obs["tsne_kmeans"]`` (numbered from the largest cluster), ``uns["tsne_kmeans"]`` and
        ``uns["tsne_kmeans_colors"]``.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> centers = np.repeat([[4, 1, 1], [1, 4, 1]], [60, 40], axis=0)
    >>> adata = anndata.AnnData(np.random.default_rng(0).normal(centers, 0.3))
    >>> tc.tl.tsne_kmeans(adata, n_clusters=2)
    >>> adata.obs["tsne_kmeans"].value_counts().tolist()
    [60, 40]
    """
    from sklearn.cluster import KMeans

    check_key_added(key_added)
    check_positive("perplexity", perplexity)
    values, names = marker_values(passed(adata), layer, markers, distances=True)
    if len(values) < _MIN_EVENTS:
        raise ValueError(f"t-SNE needs at least {_MIN_EVENTS} events, got {len(values)}.")
    if n_clusters is None:
        n_clusters = _xshift_count(adata, values, layer, names, n_jobs)
        logger.info(f"Using X-shift's number of clusters, {n_clusters}.")
    check_integer("n_clusters", n_clusters)
    if n_clusters > len(values):
        raise ValueError(f"n_clusters must be at most the number of events, {len(values)}; got {n_clusters}.")
    seed, perplexity = seed_of(rng), min(perplexity, (len(values) - 1) / 3)
    embedding = _embed(values, perplexity, seed, n_jobs)
    with threadpool_limits(1):  # Threads would add up the centres in a varying order.
        labels = KMeans(n_clusters, n_init=10, random_state=seed % 2**32).fit_predict(embedding)

    params = {"layer": layer, "markers": names, "n_clusters": n_clusters, "perplexity": perplexity, "rng": seed}
    record, obsm = record_of(adata, "tsne_kmeans", params), {keys.tsne(key_added): for_all_events(adata, embedding)}
    return store_clusters(adata, key_added, for_all_events(adata, by_size(labels), -1), record, copy=copy, obsm=obsm)


def _xshift_count(adata: AnnData, values: np.ndarray, layer: str | None, names: list[str], n_jobs: int | None) -> int:
    for key in sorted(adata.obs.columns, key=lambda key: key != keys.XSHIFT):
        if (record := record_in(adata, key, "xshift")) and is_current(adata, record):
            used = record[PARAMS]
            if used.get("layer") == layer and list(used["markers"]) == names:
                return adata.obs[key].nunique()
    ks = xshift.default_sweep(len(values))
    counts = xshift.sweep(values, ks, n_jobs=n_jobs).max(axis=1) + 1
    return int(counts[xshift.elbow(np.array(ks), counts)])


def _embed(values: np.ndarray, perplexity: float, seed: int, n_jobs: int | None) -> np.ndarray:
    """Run openTSNE with its defaults, on our neighbour search, which is several times faster."""
    from openTSNE import TSNE
    from openTSNE.affinity import PerplexityBasedNN
    from openTSNE.nearest_neighbors import PrecomputedNeighbors

    threads = min(thread_count(n_jobs), 1 + len(values) // 2000)  # On few events threads only wait for each other.
    neighbors, distances = nearest(values - values.mean(axis=0), max(1, int(3 * perplexity)), n_jobs=n_jobs)
    index = PrecomputedNeighbors(neighbors, distances.astype(np.float64))
    affinities = PerplexityBasedNN(knn_index=index, perplexity=perplexity, n_jobs=threads)
    start = principal_components(values)
    start = 1e-4 * (start / (start[:, 0].std() or 1) + np.random.default_rng(seed).normal(0, 0.01, start.shape))
    with progress(description="t-SNE", total=_EARLY_STEPS + _STEPS) as bar:

        def advance(*_: object) -> None:
            bar.update(_STEPS_PER_UPDATE)

        tsne = TSNE(
            early_exaggeration_iter=_EARLY_STEPS,
            n_iter=_STEPS,
            n_jobs=threads,
            callbacks=advance,
            callbacks_every_iters=_STEPS_PER_UPDATE,
        )
        return np.array(tsne.fit(affinities=affinities, initialization=start))
