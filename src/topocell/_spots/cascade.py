"""From the widest window to the narrowest: each step weighs a window's molecules against the beliefs around it.

Every step looks a fixed distance around a spot, so a tile padded by `Cascade.reach` gives the whole slide's result.
Beliefs cannot change much within a window, so they are computed once for each square of `grain` × `grain` spots. Here
a raster's pixels are those squares.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._jit import kernel
from .blur import blur, hann
from .constants import CONSTANTS
from .grid import centre
from .lanes import LANES, load, loadable, store
from .softmax import softmax_columns

Raster = NDArray[np.float32]
"""Indexed by (row, channel, column)."""

# After the components' evidence, a window's sums have these channels.
MOLECULES, SOLID_MOLECULES, SOLID_SPOTS = -3, -2, -1


class Step(NamedTuple):
    """A window's radius, and the weight of each term of a component's log-odds."""

    radius: int
    genes: float
    depth: float
    context: float
    share: float


class Cascade(NamedTuple):
    """The steps, and what they need to know of each component."""

    steps: tuple[Step, ...]
    context_radius: int
    log_shares: NDArray[np.float32]
    densities: NDArray[np.float32]
    """Molecules per spot."""
    no_type: float = 0
    """If above zero, the last component is the slide's average, and this is its prior at every step."""
    grain: int = 1

    @property
    def coarsest_grain(self) -> int:
        """The largest grain at which every window is still five pixels wide."""
        return max(1, min(self.steps[-1].radius // 2, self.context_radius))

    @property
    def reach(self) -> int:
        """How far from a pixel, in spots, the molecules can change its beliefs."""
        return self.grain * max(self._margin(i) + step.radius // self.grain for i, step in enumerate(self.steps))

    @property
    def margin(self) -> int:
        """How far around its result, in pixels, `run` needs windows."""
        return self._margin(0)

    def _margin(self, step: int) -> int:
        return (len(self.steps) - 1 - step) * (self.context_radius // self.grain)

    def run(self, sums_of: Callable[[int, int], Raster], tissue: NDArray[np.bool_]) -> Iterator[tuple[int, Raster]]:
        """Yield each radius with the components' probabilities after its last step.

        They are zero off the tissue and in empty windows.
        `sums_of(radius, margin)` gives the windows' sums that far around the result, and `tissue` extends by `margin`.
        """
        inside, context = tissue.astype(np.float32), None
        for i, step in enumerate(self.steps):
            margin, later = self._margin(i), self.steps[i + 1 :]
            if not i or step.radius != self.steps[i - 1].radius:
                sums = sums_of(step.radius, margin)
            shape = len(tissue) - 2 * self.margin, tissue.shape[1] - 2 * self.margin
            if not later or later[0].radius != step.radius:
                filled = (centre(sums, shape)[:, MOLECULES] > 0) * centre(inside, shape)
                yield step.radius, self.beliefs(step, sums, context, filled)
            if later:
                wider = centre(inside, (shape[0] + 2 * margin, shape[1] + 2 * margin))
                context = self.context(self.beliefs(step, sums, context, wider, bold=True))

    def beliefs(
        self, step: Step, sums: Raster, context: Raster | None, scale: NDArray, *, bold: bool = False
    ) -> Raster:
        """Return the probabilities times the raster `scale`, which the other rasters surround.

        Bold beliefs are those handed on to the next step. They favour the molecules more than the gain does, or the
        neighbours of a small cell would soon outvote it.
        """
        boldness = CONSTANTS.boldness if bold else 1
        # Neighbours shrink a small cell among larger ones. A bonus for rare types pays that back.
        prior = (step.share - CONSTANTS.rarity * step.context**2) * self.log_shares
        if self.no_type:
            prior[-1] = np.logaddexp.reduce(prior[:-1]) + np.log(self.no_type / (1 - self.no_type))
        per_component = [boldness * step.depth * np.log(self.densities), -boldness * step.depth * self.densities, prior]
        beliefs = np.empty((len(scale), len(prior), scale.shape[1]), np.float32)
        _beliefs(
            sums,
            sums if context is None else context,
            loadable(scale),
            np.array(per_component, np.float32),
            np.float32(boldness * step.genes),
            np.float32(0 if context is None else step.context),
            np.zeros((len(prior), scale.shape[1] + LANES), np.float32),
            beliefs,
        )
        return beliefs

    def context(self, beliefs: Raster) -> Raster:
        """Return the mean of the beliefs around each spot that is far enough from the edge."""
        weights = hann(self.context_radius, self.grain)
        shape = len(beliefs) - 2 * (len(weights) - 1), beliefs.shape[2] - 2 * (len(weights) - 1)
        return blur(beliefs, weights / (2 * weights.sum() - weights[0]), shape)


@kernel
def _beliefs(
    sums: NDArray,
    context: NDArray,
    scale: NDArray,
    per_component: NDArray,
    per_nat: np.float32,
    per_belief: np.float32,
    odds: NDArray,
    beliefs: NDArray,
) -> None:
    (height, width), n = scale.shape, per_component.shape[1]
    s, c = (len(sums) - height) // 2, (len(context) - height) // 2
    pitch, length = sums.shape[2], odds.shape[1]
    for y in range(height):
        own, around = (y + s) * sums.shape[1] * pitch + s, (y + c) * context.shape[1] * context.shape[2] + c
        for x in range(0, width, LANES):
            molecules = load(sums, own + (sums.shape[1] + SOLID_MOLECULES) * pitch + x)
            spots = load(sums, own + (sums.shape[1] + SOLID_SPOTS) * pitch + x)
            for k in range(n):
                store(
                    odds,
                    k * length + x,
                    per_nat * load(sums, own + k * pitch + x)
                    + per_component[0, k] * molecules
                    + per_component[1, k] * spots
                    + per_belief * load(context, around + k * context.shape[2] + x)
                    + per_component[2, k],
                )
        softmax_columns(odds, scale[y], beliefs[y])
