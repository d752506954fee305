"""TopACT's speed and memory on the paper's tissue, with all 26,917 genes.

python benchmarks/topact_speed.py {sainsc,svm,scaling}
"""

import argparse
import logging
import threading
import time
from functools import cache

import numpy as np
import pandas as pd
import psutil
from topact_data import kidney_profiles, kidney_reference, marker_signatures, run_sainsc

import topocell as tc

RADII = range(3, 10)


@cache
def tissue(size):
    return tc.datasets.synthetic_tissue(kidney_profiles(), size=size, rng=1000)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def with_peak_memory(call):
    """Return the call's seconds, and the greatest resident bytes of this process while it ran."""
    process, peaks, done = psutil.Process(), [0], threading.Event()

    def watch():
        while not done.wait(0.002):
            peaks[0] = max(peaks[0], process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        return seconds(call), peaks[0]
    finally:
        done.set()
        watcher.join()


def against_sainsc():
    sdata, signatures = tissue(1000), marker_signatures(kidney_profiles())
    molecules = pd.DataFrame(sdata.points["transcripts"].compute())
    markers = molecules[molecules["gene"].isin(signatures.index)]
    markers = markers.assign(gene=markers["gene"].cat.remove_unused_categories())
    # Taking turns, so that a slow spell of the machine falls on both thread counts.
    ours = np.median(
        [[seconds(lambda n=n: tc.tl.topact(sdata, kidney_reference(), n_jobs=n)) for n in (1, 2)] for _ in range(9)],
        axis=0,
    )
    for threads in (1, 2):
        theirs = min(seconds(lambda n=threads: run_sainsc(markers, signatures, n_threads=n)) for _ in range(2))
        own = ours[threads - 1]
        print(f"{threads} thread(s): topocell {own:.2f} s, Sainsc {theirs:.2f} s, {theirs / own:.1f}×")
    print(f"two threads against one: {ours[0] / ours[1]:.2f}×")


def against_the_loop():
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler, normalize
    from sklearn.svm import LinearSVC
    from threadpoolctl import threadpool_limits

    sdata = tissue(1000)
    # The cost of a prediction does not depend on how many cells the model was trained on.
    cells = tc.datasets.synthetic_reference(kidney_profiles(), n_cells=300)
    classifier = tc.tl.train_classifier(cells, classifier="svm")

    def ours():
        tc.tl.topact(sdata, classifier, radii=RADII, neighborhood="square", n_jobs=1)

    def features(counts):
        return (normalize(counts, norm="l1") * 1e5).log1p()

    ours()
    our_rate = 1000**2 / min(seconds(ours) for _ in range(2))
    table = sdata.tables["topact"]
    model = CalibratedClassifierCV(make_pipeline(StandardScaler(with_mean=False), LinearSVC(dual=False)))
    model.fit(features(cells.X.astype(float)), cells.obs["cell_type"].cat.codes)
    counts = table.X @ selection(cells.var_names.get_indexer(table.var_names), cells.n_vars)
    spots = np.random.default_rng(0).integers(9, 991, (200, 2))
    grid = np.arange(1000**2).reshape(1000, 1000)

    found = []

    def loop():
        for y, x in spots:
            windows = [grid[y - r : y + r + 1, x - r : x + r + 1].ravel() for r in RADII]
            members = selection(np.concatenate(windows), 1000**2, [len(window) for window in windows])
            found.append(model.predict_proba(features(members @ counts)))

    with threadpool_limits(1):
        their_rate = len(spots) / seconds(loop)
    error = np.abs(table.obsm["topact_confidence"][grid[tuple(spots.T)]] - np.array(found)).max()
    print(
        f"spots a second: topocell {our_rate:,.0f}, loop {their_rate:,.0f}, {our_rate / their_rate:,.0f}×; "
        f"largest difference {error:.1e}"
    )


def selection(columns, n_columns, lengths=None):
    from scipy.sparse import csr_matrix

    starts = np.append(0, np.cumsum(np.ones(len(columns), int) if lengths is None else lengths))
    return csr_matrix((np.ones(len(columns)), columns, starts), (len(starts) - 1, n_columns))


def scaling():
    for size in (500, 1000, 2000):
        sdata = tissue(size)
        before = psutil.Process().memory_info().rss
        _, peak = with_peak_memory(lambda sdata=sdata: tc.tl.topact(sdata, kidney_reference(), n_jobs=2))
        table = sdata.tables["topact"]
        arrays = [table.X.data, table.X.indices, table.X.indptr, *table.obsm.values()]
        result = sum(array.nbytes for array in arrays) + table.obs.memory_usage(deep=True).sum() + 5 * size**2
        times = [
            min(seconds(lambda sdata=sdata, n=n: tc.tl.topact(sdata, kidney_reference(), n_jobs=n)) for _ in range(3))
            for n in (1, 2)
        ]
        print(
            f"{size**2:,} spots: {times[0]:.2f} s and {times[1]:.2f} s on 1 and 2 threads; "
            f"memory rose by {(peak - before) / 1e6:.0f} MB for a result of {result / 1e6:.0f} MB"
        )


if __name__ == "__main__":
    benchmarks = {"sainsc": against_sainsc, "svm": against_the_loop, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    chosen = benchmarks[parser.parse_args().benchmark]
    logging.getLogger("topocell").setLevel(logging.ERROR)
    tc.tl.topact(tissue(100), kidney_reference())
    chosen()
