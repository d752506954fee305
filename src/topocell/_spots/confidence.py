"""The confidence matrices of a tile's spots under a fitted model, or under another classifier."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .blur import blur, hann
from .cascade import MOLECULES, SOLID_MOLECULES, SOLID_SPOTS, Cascade, Raster, Step
from .cores import Core
from .fit import Fit
from .grid import centre, coarsened
from .slide import SpotCounts
from .softmax import to_half_bits
from .windows import Windows, window_sums

# How much the neighbours count beside a classifier that we cannot calibrate: all of them together, 20 to 1.
_OTHERS_CONTEXT = 3.0
# The fitted weight allows for windows that straddle cells. The rule meets those by trying a smaller window first.
_PLAIN_BOLDNESS = 1.5
_PLAIN_NAMING = 4


class WindowClassifier(Protocol):
    """A classifier of windows other than the fitted model."""

    def confidence(self, counts: SpotCounts, wanted: NDArray[np.bool_], windows: Windows) -> NDArray[np.float32]:
        """Return (wanted spots, windows, types). `counts` is of `wanted`'s box padded by `windows.reach`."""


class Scorer(NamedTuple):
    """The part of a fit that a tile needs."""

    weights: NDArray[np.float32]
    """The slide's genes × components, and last 1 for each gene that the model knows."""
    names: NDArray[np.float32]
    cascade: Cascade
    core: Core

    @classmethod
    def of(cls, fit: Fit, core: Core, n_genes: int, grain: int) -> "Scorer":
        """Lay a fit out on all of a slide's genes."""
        weights = np.zeros((n_genes, len(fit.names) + 1), np.float32)
        weights[fit.genes] = np.column_stack([fit.model.weights, np.ones(len(fit.genes))])
        # Names too unlikely to show in half precision would only cost time.
        return cls(
            weights,
            np.where(fit.names > 1e-4, fit.names, 0).astype(np.float32),
            fit.cascade._replace(grain=grain),
            core._replace(squares=core.squares[:0]),
        )

    def only(self, kept: NDArray[np.bool_]) -> "Scorer":
        """Drop some components."""
        cascade = self.cascade
        return self._replace(
            weights=np.ascontiguousarray(self.weights[:, np.append(kept, True)]),
            names=self.names[kept],
            cascade=cascade._replace(log_shares=cascade.log_shares[kept], densities=cascade.densities[kept]),
        )

    def refined(
        self,
        counts: SpotCounts,
        tissue: NDArray[np.bool_],
        solid: NDArray[np.bool_],
        wanted: NDArray[np.bool_],
        radii: tuple[int, ...],
    ) -> NDArray[np.float16]:
        """Return the matrices of the cascade's wanted pixels. The rest is of spots, and extends by its reach."""
        grain = self.cascade.grain
        projected = self.project(counts, solid, grain)

        def sums_of(radius: int, margin: int) -> Raster:
            return blur(projected, hann(radius, grain), _around(wanted, margin))

        rows = self.cascade.run(sums_of, centre(coarsened(tissue, grain), _around(wanted, self.cascade.margin)))
        return _matrices(rows, self.names, wanted, radii)

    def confidence(self, counts: SpotCounts, wanted: NDArray[np.bool_], windows: Windows) -> NDArray[np.float16]:
        """Classify plain windows, each on its own. `counts` extends by at least their reach."""
        sums = window_sums(self.project(counts, np.zeros(_around(wanted, windows.reach), bool), 1), windows)
        step = self.cascade.steps[0]._replace(genes=_PLAIN_BOLDNESS * self.cascade.steps[0].genes, depth=0)
        rows = (
            (radius, self.cascade.beliefs(step, own, None, (own[:, MOLECULES] > 0).astype(np.float32)))
            for radius, own in zip(windows.radii, map(np.ascontiguousarray, np.moveaxis(sums, 2, 0)), strict=True)
        )
        # With no broader type to fall back on, a component's likeliest name must be able to reach a high threshold.
        names = self.names**_PLAIN_NAMING
        names *= self.names.sum(axis=1, keepdims=True) / np.maximum(names.sum(axis=1, keepdims=True), 1e-30)
        return _matrices(rows, names, wanted, windows.radii)

    def project(self, counts: SpotCounts, solid: NDArray[np.bool_], grain: int) -> Raster:
        """Sum the weights of the molecules in each pixel, for the middle spots that `solid` covers."""
        discounted = self.core.discounted(counts.counts)
        return _project(counts.starts, counts.genes, discounted, counts.box.shape[1], self.weights, solid, grain)


class Local(NamedTuple):
    """Another classifier, on a slide's genes."""

    classifier: WindowClassifier
    numbers: NDArray[np.int32]
    """For each gene of the slide, its column in the classifier, or -1."""
    n_genes: int

    def confidence(self, counts: SpotCounts, wanted: NDArray[np.bool_], windows: Windows) -> NDArray[np.float16]:
        """Classify plain windows, each on its own. `counts` extends by at least their reach."""
        spare = (counts.box.shape[0] - len(wanted)) // 2 - windows.reach
        confidence = self.classifier.confidence(
            counts.renumbered(self.numbers, self.n_genes), np.pad(wanted, spare), windows
        )
        bits = np.empty(confidence.shape, np.uint16)
        to_half_bits(confidence.reshape(-1), bits.reshape(-1))
        return bits.view(np.float16)

    def refined(
        self,
        counts: SpotCounts,
        tissue: NDArray[np.bool_],
        wanted: NDArray[np.bool_],
        windows: Windows,
        cascade: Cascade,
    ) -> NDArray[np.float16]:
        """Run `plain_cascade` on the classifier's log-probabilities, and on nothing else."""
        tissue = centre(tissue, _around(wanted, cascade.margin))
        needed = tissue | np.pad(wanted, cascade.margin)
        plain = self.confidence(counts, needed, windows)

        def sums_of(radius: int, margin: int) -> Raster:
            own = plain[:, windows.radii.index(radius)].astype(np.float32)
            sums = np.zeros((len(needed), own.shape[1] + 3, needed.shape[1]), np.float32)
            by_spot = sums.transpose(0, 2, 1)
            by_spot[needed, :-3], by_spot[needed, MOLECULES] = np.log(own + np.float32(1e-4)), own.max(axis=1)
            return sums

        return _matrices(cascade.run(sums_of, tissue), np.eye(plain.shape[2], dtype=np.float32), wanted, windows.radii)


def plain_cascade(radii: tuple[int, ...], n_types: int) -> Cascade:
    """Return the steps for another classifier, which know nothing of the types."""
    steps = tuple(Step(radius, 1, 0, _OTHERS_CONTEXT, 0) for radius in radii[::-1])
    return Cascade(steps, max(1, radii[0]), np.zeros(n_types, np.float32), np.ones(n_types, np.float32))


def _around(wanted: NDArray[np.bool_], margin: int) -> tuple[int, int]:
    return wanted.shape[0] + 2 * margin, wanted.shape[1] + 2 * margin


def _matrices(
    rows: Iterable[tuple[int, Raster]], names: NDArray[np.float32], wanted: NDArray[np.bool_], radii: tuple[int, ...]
) -> NDArray[np.float16]:
    """Turn the components' probabilities at some of the radii into (wanted spots, radii, types)."""
    bits = np.zeros((np.count_nonzero(wanted), len(radii), names.shape[1]), np.uint16)
    for radius, beliefs in rows:
        _name(beliefs, names, wanted, radii.index(radius), bits)
    return bits.view(np.float16)


@kernel
def _project(
    starts: NDArray, genes: NDArray, counts: NDArray, width: int, weights: NDArray, solid: NDArray, grain: int
) -> NDArray:
    pad, n = (width - solid.shape[1]) // 2, weights.shape[1]
    projected = np.zeros((len(solid) // grain, n + 2, solid.shape[1] // grain), np.float32)
    for y in range(len(solid)):
        row, own = projected[y // grain], starts[(y + pad) * width + pad :]
        for pixel in range(row.shape[1]):
            for x in range(pixel * grain, (pixel + 1) * grain):
                row[SOLID_SPOTS, pixel] += solid[y, x]
                for i in range(np.uint32(own[x]), np.uint32(own[x + 1])):
                    gene, count = np.uint32(genes[i]), counts[i]
                    for channel in range(n):
                        row[channel, pixel] += count * weights[gene, channel]
                    row[SOLID_MOLECULES, pixel] += count * weights[gene, n - 1] * solid[y, x]
    return projected


@kernel
def _name(beliefs: NDArray, names: NDArray, wanted: NDArray, window: int, out: NDArray) -> None:
    n_components, n_types, width = len(names), names.shape[1], wanted.shape[1]
    named, bits = np.empty((n_types, width), np.float32), np.empty((n_types, width), np.uint16)
    spot = 0
    for y in range(len(wanted)):
        named[:] = 0
        for k in range(n_components):
            for t in range(n_types):
                if names[k, t] > 0:
                    share, total, own = names[k, t], named[t], beliefs[y, k]
                    for x in range(width):
                        total[x] += share * own[x]
        to_half_bits(named.reshape(-1), bits.reshape(-1))
        for x in range(width):
            if wanted[y, x]:
                target = out[spot, window]
                for t in range(n_types):
                    target[t] = bits[t, x]
                spot += 1
