"""From confidence matrices to labels: the published rule, and the fall back to broader types."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from .._jit import kernel


class Labels(NamedTuple):
    """What is decided for each of some spots. The types come first among the labels, then the broader types.

    A number equal to the number of labels means none.
    """

    label: NDArray[np.int16]
    candidate: NDArray[np.int16]
    """The most likely type, even where it is not likely enough."""
    score: NDArray[np.float32]
    """The candidate's confidence."""
    radius: NDArray[np.float32]
    """The deciding radius, or NaN without a label."""
    unknown: NDArray[np.int8]
    """The number, from 1, of the label among the types that the reference lacks, or 0."""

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


class Rule(NamedTuple):
    """Labels each spot with the most likely type at the smallest radius where that type reaches the threshold.

    That is the published rule. A refined one also takes the narrowest broader type that reaches the threshold, where
    no type does or two tie.
    """

    radii: tuple[int, ...]
    threshold: float
    members: NDArray[np.bool_]
    """Labels × types. The broader types are in ascending size."""
    refined: bool
    n_lacking: int = 0
    """How many of the types, the last ones, the reference lacks."""

    def apply(self, confidence: NDArray[np.float16]) -> Labels:
        """Decide some spots from their matrices."""
        (none, n_types), least = self.members.shape, _least_bits(self.threshold)
        candidate, window, score_bits = _first_confident(_bits(confidence), least)
        score = score_bits.view(np.float16).astype(np.float32)
        candidate[candidate == n_types] = none
        label = np.where(score_bits >= least, candidate, np.int16(none))
        if self.refined:
            close = np.flatnonzero((score <= 0.5) & (label < none))
            label[close[(confidence[close, window[close]] == score[close, None]).sum(axis=1) > 1]] = none
            unsure = np.flatnonzero((label == none) & (candidate < none))
            if none > n_types and len(unsure):
                spots, *found = self._broader(confidence[unsure].astype(float))
                for column, values in zip((label, window, candidate, score), found, strict=True):
                    column[unsure[spots]] = values
        radius = np.where(label < none, np.array(self.radii, np.float32)[window], np.float32(np.nan))
        groups = np.zeros(none + 1, np.int8)
        groups[n_types - self.n_lacking : n_types] = np.arange(self.n_lacking) + 1
        return Labels(label, candidate, score, radius, groups[label])

    def _broader(self, confidence: NDArray[np.float64]) -> tuple[NDArray, ...]:
        """Return the spots that a broader type takes, and their labels, windows, likeliest members and scores."""
        n_spots, n_radii, n_types = confidence.shape
        # Sums of half-precision values are exact in double precision, so they do not depend on the order of adding.
        members = csr_matrix(self.members[n_types:], dtype=float)
        enough = (members @ confidence.T.reshape(n_types, -1) >= max(self.threshold, 1e-9)).reshape(-1, n_spots)
        spots = np.flatnonzero(enough.any(axis=0))
        number, window = np.divmod(enough[:, spots].argmax(axis=0), n_radii)
        own = confidence[spots, window] * self.members[n_types + number]
        return spots, n_types + number, window, own.argmax(axis=1), own.max(axis=1)


def _bits(confidence: NDArray[np.float16]) -> NDArray[np.uint16]:
    """Return the bit patterns, which are ordered as the non-negative values are."""
    return np.require(confidence, np.float16, ["C", "W"]).view(np.uint16)


def _least_bits(threshold: float) -> int:
    """Return the bit pattern of the least positive float16 that reaches the threshold."""
    nearest = np.float16(threshold)
    return max(1, int(nearest.view(np.uint16)) + (float(nearest) < threshold))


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
