"""The published rule, from confidence matrices to labels."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel

SEED_THRESHOLD = 0.9


class Labels(NamedTuple):
    """What is decided for each of some spots. A type number equal to the number of types means none."""

    label: NDArray[np.int16]
    candidate: NDArray[np.int16]
    """The most likely type, even where it is not likely enough."""
    score: NDArray[np.float32]
    """The candidate's confidence."""
    radius: NDArray[np.float32]
    """The deciding radius, or NaN without a label."""
    unknown: NDArray[np.int8]
    """The number, from 1, of the group that the reference lacks, or 0."""

    @classmethod
    def blank(cls, n_spots: int, n_labels: int) -> "Labels":
        """Return spots without a label. Each field becomes a column of their table, with the dtype that it has here."""
        return cls(
            label=np.full(n_spots, n_labels, np.int16),
            candidate=np.full(n_spots, n_labels, np.int16),
            score=np.zeros(n_spots, np.float32),
            radius=np.full(n_spots, np.nan, np.float32),
            unknown=np.zeros(n_spots, np.int8),
        )


def multiscale_rule(confidence: NDArray[np.float16], radii: tuple[int, ...], threshold: float) -> Labels:
    """Label each spot with the most likely type at the smallest radius where that type reaches the threshold."""
    n_types = confidence.shape[2]
    candidate, window, score_bits = _first_confident(_bits(confidence), _least_bits(threshold))
    score = score_bits.view(np.float16).astype(np.float32)
    assigned = score_bits >= _least_bits(threshold)
    label = np.where(assigned, candidate, np.int16(n_types))
    return Labels(label, candidate, score, _radius(radii, window, assigned), np.zeros(len(label), np.int8))


def accept(
    confidence: NDArray[np.float16],
    radii: tuple[int, ...],
    threshold: float,
    candidate: NDArray[np.int16],
    score: NDArray[np.float32],
    unknown: NDArray[np.int8],
) -> Labels:
    """Label each spot with its refined candidate, if that reaches the threshold and the spot is not flagged."""
    n_types = confidence.shape[2]
    assigned = (score >= np.float64(threshold)) & (candidate < n_types) & (unknown == 0)
    label = np.where(assigned, candidate, np.int16(n_types))
    window = _supporting_window(_bits(confidence), label, _least_bits(SEED_THRESHOLD))
    return Labels(label, candidate, score, _radius(radii, window, assigned), unknown)


def seeds(confidence: NDArray[np.float16]) -> NDArray[np.int16]:
    """Return the types that refinement starts from: the rule's, or else the most likely at any radius."""
    return _first_confident(_bits(confidence), _least_bits(SEED_THRESHOLD))[0]


def _bits(confidence: NDArray[np.float16]) -> NDArray[np.uint16]:
    """Return the bit patterns, which are ordered as the non-negative values are."""
    return np.require(confidence, np.float16, ["C", "W"]).view(np.uint16)


def _least_bits(threshold: float) -> int:
    """Return the bit pattern of the least positive float16 that reaches the threshold."""
    nearest = np.float16(threshold)
    return max(1, int(nearest.view(np.uint16)) + (float(nearest) < threshold))


def _radius(radii: tuple[int, ...], window: NDArray[np.uint8], assigned: NDArray[np.bool_]) -> NDArray[np.float32]:
    return np.where(assigned, np.array(radii, np.float32)[window], np.float32(np.nan))


@kernel
def _first_confident(bits: NDArray, threshold: int) -> tuple[NDArray, NDArray, NDArray]:
    n, n_windows, n_types = bits.shape
    types, windows, scores = np.empty(n, np.int16), np.empty(n, np.uint8), np.empty(n, np.uint16)
    for spot in range(n):
        best_type, best_window, best = n_types, 0, 0
        for window in range(n_windows):
            # The type rides in the low bits, so that one branchless maximum finds both.
            top: Any = 0
            for t in range(n_types):
                top = max(top, (np.int64(bits[spot, window, t]) << 16) + 0xFFFF - t)
            if top >> 16 > best:
                best_type, best_window, best = 0xFFFF - (top & 0xFFFF), window, top >> 16
                if best >= threshold:
                    break
        types[spot], windows[spot], scores[spot] = best_type, best_window, best
    return types, windows, scores


@kernel
def _supporting_window(bits: NDArray, label: NDArray, threshold: int) -> NDArray:
    """Find the first window in which each spot's label reaches the threshold, or else comes closest."""
    windows = np.zeros(len(bits), np.uint8)
    for spot in range(len(bits)):
        best = 0
        if label[spot] < bits.shape[2]:
            for window in range(bits.shape[1]):
                if bits[spot, window, label[spot]] > best:
                    windows[spot], best = window, bits[spot, window, label[spot]]
                    if best >= threshold:
                        break
    return windows
