"""Time the cytometry tools beside their peers, and at up to a million events.

python benchmarks/cytometry_speed.py tops
python benchmarks/cytometry_speed.py peers      # needs kmapper
python benchmarks/cytometry_speed.py scale 1000000
python benchmarks/cytometry_speed.py flowsom    # needs flowsom
"""

import argparse
import logging
import resource
import time
import timeit
import tracemalloc

import anndata
import cytometry_data
import numpy as np

import topocell as tc
from topocell._log import logger


def best_time(function, repeats):
    return min(timeit.repeat(function, number=1, repeat=repeats))


def report(name, ours, peer_name, theirs):
    print(f"{name}: {ours:.4g} s; {peer_name}: {theirs:.4g} s; ours / theirs = {ours / theirs:.3g}", flush=True)


def warm_up():
    small = anndata.AnnData(cytometry_data.simulated("mass", 500, 30, 0)[0])
    for tool in (tc.tl.tops, tc.tl.xshift, tc.tl.mapper, tc.tl.rare_populations):
        tool(small)


def tops():
    values = cytometry_data.marrow()[0]
    for dtype in (np.float32, np.float64):
        adata = anndata.AnnData(values.astype(dtype))
        positive = abs(adata.X) + 1
        ours = best_time(lambda adata=adata: tc.tl.tops(adata), 200)
        report(f"TopS, {dtype.__name__}", ours, "np.log", best_time(lambda x=positive: np.log(x), 200))
    tracemalloc.start()
    tc.tl.tops(adata)
    print(f"TopS's peak memory, result included: {tracemalloc.get_traced_memory()[1] / adata.X.nbytes:.2f} matrices")
    tracemalloc.stop()


def peers():
    import kmapper
    from sklearn.cluster import DBSCAN, AgglomerativeClustering
    from sklearn.neighbors import NearestNeighbors
    from sklearn.preprocessing import normalize

    adata = anndata.AnnData(cytometry_data.marrow()[0].astype(float))
    tc.tl.tops(adata)
    for layer in (None, "tops"):
        points = adata.to_df(layer).to_numpy()
        units = points / np.linalg.norm(points, axis=1, keepdims=True)
        searches = {
            algorithm: NearestNeighbors(n_neighbors=150, algorithm=algorithm, n_jobs=-1).fit(units)
            for algorithm in ("brute", "kd_tree")
        }
        times = {name: best_time(lambda s=search, u=units: s.kneighbors(u), 2) for name, search in searches.items()}
        fastest = min(times, key=times.get)
        ours = best_time(lambda layer=layer: tc.tl.xshift(adata, layer=layer), 2)
        report(f"X-shift sweep, layer={layer}", ours, f"scikit-learn search ({fastest})", times[fastest])

    print(f"Mapper with its lens: {best_time(lambda: tc.tl.mapper(adata), 2):.3g} s")
    lens = adata.obsm["X_mapper_lens"]
    ours = best_time(lambda: tc.tl.mapper(adata, lens=lens), 5)
    # KeplerMapper has no first-gap rule, so it gets two fixed-height forms of single linkage. Correlation is undefined
    # for the fully clipped events, so it gets the equivalent Euclidean distance between centred unit vectors.
    units = normalize(adata.X - adata.X.mean(axis=1, keepdims=True))
    for clusterer in (
        AgglomerativeClustering(None, linkage="single", distance_threshold=0.3),
        DBSCAN(eps=0.3, min_samples=1),
    ):
        cover = kmapper.Cover(n_cubes=51, perc_overlap=0.5)
        start = time.perf_counter()
        kmapper.KeplerMapper().map(lens, units, cover=cover, clusterer=clusterer)
        report("Mapper, lens given", ours, f"KeplerMapper, {type(clusterer).__name__}", time.perf_counter() - start)
    print(f"rare_populations: {best_time(lambda: tc.tl.rare_populations(adata), 2):.3g} s")


def scale(n_events, platform):
    values, gates = cytometry_data.simulated(platform, n_events, 30, seed=10, rare=(0.0005,))
    adata = anndata.AnnData(values)
    adata.obs["planted"] = gates == "rare 12"
    for tool, key in ((tc.tl.tops, None), (tc.tl.xshift, "xshift"), (tc.tl.rare_populations, "population")):
        start = time.perf_counter()
        tool(adata)
        line = f"{n_events:,} events, {tool.__name__}: {time.perf_counter() - start:.3g} s"
        if key:
            found = tc.tl.gate_scores(adata, key, "planted").loc["True"]
            line += f"; F1 {found['f1']:.3f} in cluster {found['cluster']} of {adata.obs[key].nunique()}"
        print(line, flush=True)
    print(f"Peak memory of the process: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")


def beside_flowsom(n_events, platform):
    """Compare the CPU seconds of one thread each. Set OMP_NUM_THREADS and NUMBA_NUM_THREADS to 1."""
    from flowsom.models import FlowSOMEstimator

    values = cytometry_data.simulated(platform, n_events, 30, seed=10, rare=(0.0005,))[0]
    seconds = []
    for tool, given in (
        (lambda x: tc.tl.rare_populations(anndata.AnnData(x), n_jobs=1), values),
        (lambda x: FlowSOMEstimator(xdim=10, ydim=10, n_clusters=40, seed=0).fit_predict(x), values.astype(float)),
    ):
        tool(given[:2000])
        start = time.process_time()
        tool(given)
        seconds.append(time.process_time() - start)
    report("rare_populations", seconds[0], "FlowSOM", seconds[1])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("benchmark", choices=["tops", "peers", "scale", "flowsom"])
    parser.add_argument("n_events", type=int, nargs="?", default=1_000_000)
    parser.add_argument("--platform", choices=["mass", "flow"], default="mass")
    arguments = parser.parse_args()
    logger.setLevel(logging.WARNING)
    if arguments.benchmark == "flowsom":
        beside_flowsom(arguments.n_events, arguments.platform)
    else:
        warm_up()
        {"tops": tops, "peers": peers, "scale": lambda: scale(arguments.n_events, arguments.platform)}[
            arguments.benchmark
        ]()
