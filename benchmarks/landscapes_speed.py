"""Time tl.mph_landscape beside multipers, one thread each, and measure it on large clouds.

    python benchmarks/landscapes_speed.py peer --multipers-python PATH
    python benchmarks/landscapes_speed.py scale

TOPOCELL_DATA names the folder of public data. MULTIPERS_PYTHON can stand in for --multipers-python.
"""

import argparse
import logging
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

import topocell as tc
from topocell._log import logger

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "tests"))
from landscapes import landscape_data as data  # noqa: E402

ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


def axis_to(end):
    return np.linspace(end / 100, end, 100)


def window(region, n):
    """The n cells of the square at the middle of the region."""
    return region[np.sort(np.argsort(np.abs(region - np.median(region, axis=0)).max(axis=1))[:n])]


def lattice(n, width, rng):
    return np.column_stack(np.divmod(np.sort(rng.choice(width * width, n, replace=False)), width)).astype(float)


def peer_cases(data_dir, tumours):
    """Yield a name, the points and the axis of both parameters."""
    rng, region = np.random.default_rng(0), data.hypoxic_region(data_dir)
    for name in data.ORACLE_CLOUDS[:4]:
        yield f"Published `{name}`", data.oracle_cloud(data_dir, name), data.ORACLE_AXIS
    for n in (200, 300, 600):
        yield "Tumour cloud", next(cloud.xy for cloud in tumours if len(cloud.xy) >= n), axis_to(1)
    for n, parts in ((200, 3), (500, 3), (1000, 3), (200, 10), (500, 10), (1000, 10), (2000, 10), (5000, 10)):
        xy = window(region, n)
        yield f"Hypoxic window, radii to 1/{parts} of it", xy, axis_to(np.ptp(xy, axis=0).max() / parts)
    for n, width, end in ((200, 40, 20), (1000, 100, 20), (2000, 100, 10), (5000, 150, 12)):
        yield f"Spots of a {width}² lattice, radii to {end}", lattice(n, width, rng), axis_to(end)
    for width in (15, 45, 70):
        yield "Full lattice, radii to 8", lattice(width**2, width, rng), axis_to(8)


def best_time(call, repeats=3):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def compare(data_dir, python):
    tumours = sorted(data.tumour_clouds(data_dir), key=lambda cloud: len(cloud.xy))
    rows, inputs = [], []
    for name, xy, axis in peer_cases(data_dir, tumours):
        adata = data.table(xy)
        options = {"radii": axis, "codensities": axis, "max_edge": axis[-1], "n_jobs": 1}
        call = partial(tc.tl.mph_landscape, adata, **options)
        seconds = best_time(call)
        stored = adata.uns["mph_landscape"]
        rows.append((name, len(xy), seconds, call, stored["landscapes"][0]))
        inputs.append({"xy": xy, "codensity": stored["points"][:, 2], "axis": axis})

    study, axis = data.tumour_table(tumours), data.TUMOUR_AXIS
    options = {"groupby": "cloud", "function": "f", "radii": axis, "codensities": axis, "max_edge": 1, "n_jobs": 1}
    study_seconds = best_time(lambda: tc.tl.mph_landscape(study, **options), 2)
    inputs += [{"xy": cloud.xy, "codensity": cloud.values, "axis": axis} for cloud in tumours[-5:]]

    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{index}.npz" for index in range(len(inputs))]
        for path, arrays in zip(paths, inputs, strict=True):
            np.savez(path, **arrays)
        subprocess.run([python, HERE / "landscapes_multipers.py", *paths], check=True, env=os.environ | ONE_THREAD)
        peers = [dict(np.load(path.with_suffix(".peer.npz"))) for path in paths]

    print(f"| Cloud | Points | multipers {peers[0]['version']} (ms) | topocell (ms) | Ratio |\n|---|--:|--:|--:|--:|")
    error = 0
    for (name, n, before, call, landscapes), peer in zip(rows, peers[:-5], strict=True):
        # All our calls fit in one second, so a moment's disturbance would spoil every one. Time them again.
        seconds = min(before, best_time(call))
        print(
            f"| {name} | {n:,} | {1e3 * peer['seconds']:,.0f} | {1e3 * seconds:.1f} | {peer['seconds'] / seconds:.0f} |"
        )
        error = max(error, np.abs(landscapes - peer["landscapes"]).max())
    print(f"\nLargest difference between the two: {error:.1e}")
    print(f"All {len(tumours)} tumour clouds: {study_seconds:.2f} s")
    print(f"multipers on the five largest: {sum(peer['seconds'] for peer in peers[-5:]):.1f} s")


def measure(name, xy, options):
    """Runs in a new process, so that the peak memory is its own."""
    logger.setLevel(logging.WARNING)
    tc.tl.mph_landscape(data.table(xy[:50]))
    seconds = best_time(lambda: tc.tl.mph_landscape(data.table(xy), n_jobs=1, **options), 1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"| {name} | {len(xy):,} | {seconds:.2f} | {peak:,.0f} |", flush=True)


def scale(data_dir):
    rng, region = np.random.default_rng(0), data.hypoxic_region(data_dir)
    axis = axis_to(np.ptp(region[:, 0]) / 20)
    angles = rng.uniform(0, 2 * np.pi, 20_000)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    ring = circle * rng.normal(1, 0.01, (len(circle), 1))
    print("| Cloud | Points | Seconds | Peak memory (MB) |\n|---|--:|--:|--:|", flush=True)
    for case in (
        ("Hypoxic region, radii to 1/20 of its width", region, {"radii": axis, "codensities": axis}),
        ("Hypoxic region, default axes", region, {}),
        ("Uniform", rng.random((10_000, 2)), {}),
        ("Uniform", rng.random((100_000, 2)), {}),
        ("Full lattice", lattice(316**2, 316, rng), {}),
        ("Thin ring", ring[:5000], {}),
        ("Thin ring", ring, {}),
        ("Exact circle", circle[:5000], {}),
    ):
        process = multiprocessing.get_context("spawn").Process(target=measure, args=case)
        process.start()
        process.join()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=["peer", "scale"])
    parser.add_argument("--multipers-python", default=os.environ.get("MULTIPERS_PYTHON", sys.executable))
    arguments = parser.parse_args()
    logger.setLevel(logging.WARNING)
    folder = Path(os.environ["TOPOCELL_DATA"])
    compare(folder, arguments.multipers_python) if arguments.part == "peer" else scale(folder)
