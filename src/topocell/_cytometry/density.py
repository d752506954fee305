"""The humps and valleys of one variable."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

_STEPS_PER_BANDWIDTH, _MAX_BINS = 4, 4096
_STANDARD_ERRORS = 4.0


class Humps(NamedTuple):
    """The modes in ascending order, and the lowest point between each two."""

    modes: np.ndarray
    valleys: np.ndarray


def center_and_spread(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's median, and the standard deviation that its median deviation implies."""
    center = np.median(values, axis=0)
    return center, 1.4826 * np.median(abs(values - center), axis=0)


def humps(values: np.ndarray, bandwidth: float, depth: float = 0.1) -> Humps:
    """Find the modes that stand above their valley by a share `depth`, and by more than chance allows."""
    low, high = float(values.min()) - 3 * bandwidth, float(values.max()) + 3 * bandwidth
    if not bandwidth > 0:
        return Humps(np.array([np.median(values)]), np.empty(0))
    n_bins = int(min(_MAX_BINS, _STEPS_PER_BANDWIDTH * (high - low) / bandwidth))
    counts, edges = np.histogram(values.astype(float), n_bins, (low, high))
    width = max(bandwidth / (edges[1] - edges[0]), 1)
    # Scaled to the number of events whose Poisson noise the smoothed curve has.
    density = gaussian_filter1d(counts.astype(float), width, mode="constant") * width * 2 * np.sqrt(np.pi)
    peaks, found = find_peaks(np.r_[0, density, 0], prominence=0)
    heights, rises = density[peaks - 1], found["prominences"]
    real = (rises > depth * heights) & (rises > _STANDARD_ERRORS * np.sqrt(2 * heights - rises))
    peaks = peaks[real | (heights == heights.max())] - 1
    centers = (edges[1:] + edges[:-1]) / 2
    lowest = [a + np.flatnonzero(density[a:b] == density[a:b].min()) for a, b in pairwise(peaks)]
    return Humps(centers[peaks], np.array([centers[flat[len(flat) // 2]] for flat in lowest]))
