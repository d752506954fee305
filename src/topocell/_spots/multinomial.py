"""The multinomial classifier: a window scores the sum of its molecules' weights, plus a log prior."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .slide import SpotCounts
from .softmax import softmax_columns, to_half_bits
from .windows import Windows, sum_row


@dataclass(frozen=True)
class Multinomial:
    """Log-likelihood ratios of each of a slide's genes."""

    weights: NDArray[np.float32]
    """Genes × (types, then groups that the reference lacks, then 1 for a gene that counts and 0 otherwise)."""
    log_prior: NDArray[np.float32]
    """One value a type."""
    sharpness: float = 1.0
    """The factor on a window's score. Below 1, it allows for molecules that are not independent."""

    def project(self, counts: SpotCounts) -> NDArray[np.float32]:
        """Return the summed weights of each spot's own molecules, as (row, column of `weights`, column)."""
        return _project(counts.starts, counts.genes, counts.counts, self.weights, *counts.box.shape)

    def confidence(
        self, projected: NDArray[np.float32], wanted: NDArray[np.bool_], windows: Windows
    ) -> NDArray[np.float16]:
        """Return (wanted spots, windows, types). `projected` is `wanted`'s box padded by `windows.reach` or more."""
        bits = np.empty((np.count_nonzero(wanted), len(windows.radii), len(self.log_prior)), np.uint16)
        _confidence(projected, wanted, windows.half_widths(), self.log_prior, np.float32(self.sharpness), bits)
        return bits.view(np.float16)


@kernel
def _project(starts: NDArray, genes: NDArray, counts: NDArray, weights: NDArray, height: int, width: int) -> NDArray:
    projected = np.zeros((height, weights.shape[1], width), np.float32)
    for y in range(height):
        row = projected[y]
        for x in range(width):
            for i in range(np.uint32(starts[y * width + x]), np.uint32(starts[y * width + x + 1])):
                gene, count = np.uint32(genes[i]), counts[i]
                for channel in range(weights.shape[1]):
                    row[channel, x] += count * weights[gene, channel]
    return projected


@kernel
def _confidence(
    projected: NDArray, wanted: NDArray, half_widths: NDArray, log_prior: NDArray, sharpness: np.float32, out: NDArray
) -> None:
    n_windows, n_types, width = len(half_widths), len(log_prior), wanted.shape[1]
    columns = np.empty((half_widths.shape[1], width + 2 * half_widths.shape[1] - 2), np.float32)
    sums, scratch = np.empty((n_windows, width), np.float32), np.empty((2, width), np.float32)
    scores = np.empty((n_windows, n_types, width), np.float32)
    bits = np.empty((n_windows * n_types, width), np.uint16)
    flat = out.reshape(len(out), n_windows * n_types)
    spot = 0
    for y in range(len(wanted)):
        if not wanted[y].any():
            continue
        for t in range(n_types):
            sum_row(projected, y, t, half_widths, columns, sums)
            for window in range(n_windows):
                score, total, prior = scores[window, t], sums[window], log_prior[t]
                for x in range(width):
                    score[x] = sharpness * total[x] + prior
        sum_row(projected, y, projected.shape[1] - 1, half_widths, columns, sums)
        for window in range(n_windows):
            filled = sums[window]
            for x in range(width):
                filled[x] = filled[x] > 0
            softmax_columns(scores[window], filled, scratch)
        to_half_bits(scores.reshape(-1), bits.reshape(-1))
        for x in range(width):
            if wanted[y, x]:
                target = flat[spot]
                for i in range(len(bits)):
                    target[i] = bits[i, x]
                spot += 1
