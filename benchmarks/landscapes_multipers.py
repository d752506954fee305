"""The multipers side of landscapes_speed.py, which runs this with the interpreter that has multipers.

    python landscapes_multipers.py CLOUD.npz ...

Each file holds `xy`, `codensity` and `axis`. Its landscapes and best CPU time go to CLOUD.peer.npz.
"""

import sys
import time
from pathlib import Path

import multipers as mp
import numpy as np
from multipers.filtrations import RipsLowerstar
from multipers.invariants import persistence_landscape
from multipers.ops import minimal_presentation

# Above this size of presentation, reducing each line afresh beats vineyard updates.
VINEYARD_LIMIT = 3000


def timed_landscapes(xy, codensity, axis):
    start = time.process_time()
    rips = RipsLowerstar(points=xy, function=codensity, threshold_radius=axis[-1])
    rips.collapse_edges(num=3)
    rips.expansion(2)
    minimal = minimal_presentation(mp.Slicer(rips), degree=1, full_resolution=False)
    use_vineyard = len(minimal) < VINEYARD_LIMIT
    by_radius = persistence_landscape(minimal, degree=1, ks=[0, 1, 2], grid=(axis, axis), vineyard=use_vineyard)
    return time.process_time() - start, np.swapaxes(by_radius, 1, 2)


def main(paths):
    timed_landscapes(np.random.default_rng(0).random((50, 2)), np.zeros(50), np.linspace(0, 1, 10))
    for path in paths:
        cloud = dict(np.load(path))
        seconds, landscapes = timed_landscapes(**cloud)
        if seconds < 2:
            seconds = min(seconds, *(timed_landscapes(**cloud)[0] for _ in range(2)))
        np.savez(path.with_suffix(".peer.npz"), seconds=seconds, landscapes=landscapes, version=mp.__version__)


if __name__ == "__main__":
    main(map(Path, sys.argv[1:]))
