"""CPU seconds of cells, patches and structures beside tl.topact on the same slide.

python benchmarks/study_speed.py --size 2000 [--store FOLDER] [--repeats 3]
"""

import argparse
import logging
import time
from collections import defaultdict
from pathlib import Path

import pandas as pd
import spatialdata
from topact_data import kidney_profiles, kidney_reference

import topocell as tc

STEPS = {
    "cells": tc.tl.cells,
    "patches": lambda sdata: tc.tl.patches(sdata, around="PODS", size=150),
    "patch_counts": tc.tl.patch_counts,
    "ring_profile": lambda sdata: tc.tl.ring_profile(sdata, cell_type="IMMUNE"),
    "structures": lambda sdata: tc.tl.structures(sdata, of="PODS"),
    "nearest_distance": tc.tl.nearest_distance,
}


def seconds(function, *args, **options):
    start = time.process_time()
    function(*args, **options)
    return time.process_time() - start


def measure(size, store, repeats):
    classifier, times = tc.tl.train_classifier(kidney_reference()), defaultdict(list)
    section = tc.datasets.synthetic_cohort("ring", n_samples=1, size=size, reference=kidney_profiles(), rng=1000)
    for repeat in range(repeats):
        sdata = section["ring_1"].subset(["transcripts"])
        path = store and store / f"slide_{size}_{repeat}.zarr"
        times["topact"].append(seconds(tc.tl.topact, sdata, classifier, store=path))
        sdata = spatialdata.read_zarr(path) if path else sdata
        for name, step in STEPS.items():
            times[name].append(seconds(step, sdata))
    print(f"{size**2:,} spots, {sdata['cells'].n_obs:,} cells, {len(sdata['patches']):,} patches; store: {bool(store)}")
    print(pd.DataFrame(times).agg(["min", "max"]).round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs="+", default=[630, 2000])
    parser.add_argument("--store", type=Path, help="An empty folder. The slides are then also streamed to it.")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    logging.getLogger("topocell").setLevel(logging.ERROR)
    for size in args.size:
        for store in dict.fromkeys([None, args.store]):
            measure(size, store, args.repeats)
