"""From confidence matrices to labels: the published rule, and the fall back to broader types."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .softmax import singles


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

    def apply(self, confidence: NDArray[np.float16], named: NDArray[np.intp] | None = None) -> Labels:
        """Decide some spots from their matrices, which may hold just the `named` types."""
        (none, n_types), least = self.members.shape, _least_bits(self.threshold)
        named = np.arange(n_types) if named is None else named
        broader = self.members[n_types : none if self.refined else 0, named]
        groups, members = np.nonzero(broader)
        label, candidate, window, score_bits = _decide(
            _bits(confidence),
            least,
            self.refined,
            np.searchsorted(groups, np.arange(len(broader) + 1)),
            members.astype(np.uint32),
            max(self.threshold, 1e-9),
            singles(),
        )
        numbers = np.concatenate([named, n_types + np.arange(len(broader)), [none]]).astype(np.int16)
        label, candidate, score = numbers[label], numbers[candidate], singles()[score_bits]
        radius = np.where(label < none, np.array(self.radii, np.float32)[window], np.float32(np.nan))
        unknown = np.zeros(none + 1, np.int8)
        unknown[n_types - self.n_lacking : n_types] = np.arange(self.n_lacking) + 1
        return Labels(label, candidate, score, radius, unknown[label])


def _bits(confidence: NDArray[np.float16]) -> NDArray[np.uint16]:
    """Return the bit patterns, which are ordered as the non-negative values are."""
    return np.require(confidence, np.float16, ["C", "W"]).view(np.uint16)


def _least_bits(threshold: float) -> int:
    """Return the bit pattern of the least positive float16 that reaches the threshold."""
    nearest = np.float16(threshold)
    return max(1, int(nearest.view(np.uint16)) + (float(nearest) < threshold))


@kernel
def _decide(
    bits: NDArray,
    least: int,
    refined: bool,
    starts: NDArray,
    members: NDArray,
    threshold: float,
    values: NDArray,
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    """Return the labels, candidates, windows and scores. Broader type i has ``members[starts[i]:starts[i + 1]]``."""
    (n, n_windows, n_types), none = bits.shape, bits.shape[2] + len(starts) - 1
    labels, candidates = np.empty(n, np.int16), np.empty(n, np.int16)
    windows, scores = np.empty(n, np.uint8), np.empty(n, np.uint16)
    for spot in range(n):
        candidate, window, best = none, 0, 0
        for i in range(n_windows):
            # The type rides in the low bits, so that one branchless maximum finds both.
            top: Any = np.int32(0)
            for t in range(n_types):
                top = max(top, np.int32((np.int32(bits[spot, i, t]) << 16) + 0xFFFF - t))
            if top >> 16 > best:
                candidate, window, best = 0xFFFF - (top & 0xFFFF), i, top >> 16
                if best >= least:
                    break
        label = candidate if best >= least else none
        if refined and label < none and values[best] <= 0.5:
            equals = 0
            for t in range(n_types):
                equals += bits[spot, window, t] == best
            label = none if equals > 1 else label
        for group in range(len(starts) - 1):
            if label < none or candidate == none:
                break
            for i in range(n_windows):
                # Sums of half-precision values are exact in double precision, so their order does not matter.
                total, top = 0.0, 0
                for member in range(starts[group], starts[group + 1]):
                    own = bits[spot, i, members[member]]
                    total += values[own]
                    top = max(top, (np.int64(own) << 16) + 0xFFFF - members[member])
                if total >= threshold:
                    label, candidate, window, best = n_types + group, 0xFFFF - (top & 0xFFFF), i, top >> 16
                    break
        labels[spot], candidates[spot], windows[spot], scores[spot] = label, candidate, window, best
    return labels, candidates, windows, scores
