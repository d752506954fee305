"""TopACT's speed and memory, on real slides and on the paper's tissue with all 26,917 genes.

python benchmarks/topact_speed.py {sainsc,types,save,first,svm,scaling}
"""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import threading
import time
import tracemalloc
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import topact_data as sets
from topact_data import kidney_profiles, kidney_reference, marker_signatures, print_table, run_sainsc

import topocell as tc

RADII = range(3, 10)
# With Sainsc's pixel, in the slide's units.
REAL = {
    "Xenium pancreas": (sets.xenium_pancreas, 1),
    "Visium HD kidney": (sets.visiumhd_kidney, 1),
    "MERFISH ileum": (sets.merfish_ileum, 1 / 0.109),
    "ISS coronal": (sets.iss_coronal, 10),
}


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
    """One thread each. Sainsc gets only the molecules of the reference's genes, already on its pixels."""
    paper = sets.RealSet(tissue(1000), kidney_reference(), None, {})
    rows = []
    for title, (load, pixel) in (REAL | {"The paper's tissue": (lambda: paper, 1)}).items():
        data = load()
        molecules = pd.DataFrame(data.sdata.points["transcripts"].compute())
        profiles = tc.tl.train_classifier(data.reference).profiles
        profiles = marker_signatures(kidney_profiles()) if data is paper else profiles[profiles.any(axis=1)]
        shared = molecules[molecules["gene"].isin(profiles.index)]
        table = ((shared[["x", "y"]] - shared[["x", "y"]].min()) / pixel).round().astype(int)
        table["gene"] = shared["gene"].cat.remove_unused_categories()
        table["count"] = np.asarray(shared.get("count", np.ones(len(shared))), np.uint32)
        calls = (
            partial(tc.tl.topact, data.sdata, data.reference, n_jobs=1, copy=True),
            partial(run_sainsc, table, profiles),
        )
        # Taking turns, so that a slow spell of the machine falls on both.
        ours, theirs = np.median([list(map(seconds, calls)) for _ in range(3)], axis=0)
        rows.append(
            {
                "Slide": title,
                "Rows": f"{len(molecules):,}",
                "Types": profiles.shape[1],
                "topocell": f"{ours:.2f} s",
                "Sainsc": f"{theirs:.2f} s",
                "Ratio": f"{theirs / ours:.1f}×",
            }
        )
    print_table(rows)


def perturbed(profiles, n_types):
    """The first types of a table, and beyond them copies with a random factor on each gene."""
    n, random = profiles.shape[1], np.random.default_rng(0)
    copies = {f"copy {i}": profiles.iloc[:, i % n] * random.lognormal(0, 0.7, len(profiles)) for i in range(n, n_types)}
    return pd.concat([profiles.iloc[:, :n_types], pd.DataFrame(copies, profiles.index)], axis=1)


def many_types():
    pancreas, rows = sets.xenium_pancreas(), []
    slides = {"Xenium pancreas": pancreas[:2], "The paper's tissue": (tissue(1000), kidney_profiles())}
    for title, (sdata, profiles) in slides.items():
        rows.append({"Slide": title})
        for n_types in (10, 200):
            call = partial(tc.tl.topact, sdata, perturbed(profiles, n_types), n_jobs=1, copy=True)
            elapsed = min(seconds(call) for _ in range(2))
            tracemalloc.start()
            call()
            rows[-1][f"{n_types} types"] = f"{elapsed:.1f} s, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB"
            tracemalloc.stop()
    print_table(rows)
    profiles = kidney_profiles().loc[lambda table: table.sum(axis=1).nlargest(18_000).index]
    for n_types in (30, 300):
        elapsed = seconds(partial(tc.tl.check_reference, perturbed(profiles, n_types), depth=100, n_jobs=1))
        print(f"check_reference, {n_types} types × 18,000 genes: {elapsed:.1f} s")


def saving():
    data = sets.xenium_pancreas()
    tc.tl.topact(data.sdata, data.reference)
    with tempfile.TemporaryDirectory() as folder:
        elapsed = min(seconds(partial(data.sdata.write, Path(folder, f"{i}.zarr"))) for i in range(3))
        print(f"{elapsed:.1f} s, {sum(file.stat().st_size for file in Path(folder).rglob('*')) / 3e6:.0f} MB")


def first_call():
    program = """
import numba.core.event, topocell as tc
sdata, profiles = tc.datasets.synthetic_tissue(size=200), tc.datasets.made_up_profiles()
with numba.core.event.install_timer("numba:compile", lambda seconds: print(f"{seconds:.1f} s compiling")):
    tc.tl.topact(sdata, profiles, n_jobs=1)
    tc.tl.cells(sdata, n_jobs=1)
"""
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True)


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
    benchmarks = {"sainsc": against_sainsc, "types": many_types, "save": saving, "first": first_call}
    benchmarks |= {"svm": against_the_loop, "scaling": scaling}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    chosen = benchmarks[parser.parse_args().benchmark]
    logging.getLogger("topocell").setLevel(logging.ERROR)
    tc.tl.topact(tissue(100), kidney_reference())
    chosen()
