"""Fitting the model to one section, or to one core of it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .calibrate import calibrate, ladder
from .cascade import Cascade, Step
from .components import Components
from .mixture import Mixture
from .profiles import Floats
from .sample import Sample
from .support import Support
from .tissue import TissueRule


class Fit(NamedTuple):
    """The `Components` of a core, and how a spot is weighed."""

    genes: NDArray[np.intp]
    """The slide's numbers of the genes that the model knows."""
    model: Mixture
    names: Floats
    new: NDArray[np.bool_]
    ties: NDArray[np.int32]
    side: float
    support: Support
    fits: bool
    cascade: Cascade
    beliefs: Floats
    """Molecules × components: the cascade's last beliefs at a sample of the molecules."""

    @property
    def confidence(self) -> Floats:
        """Molecules × types, of that sample."""
        return self.beliefs @ self.names


def fit_core(sample: Sample, components: Components, rule: TissueRule, radii: tuple[int, ...] | None) -> Fit:
    """Choose the windows, unless `radii` does, and their weights."""
    model, names, new, ties, side, densities, support, no_type = components
    if support.is_noise:
        steps = tuple(Step(radius, 0, 0, 0, 0) for radius in (radii or ladder(side)[-1:])[::-1])
        cascade, beliefs = Cascade(steps, 0, 0 * densities, densities), np.ones((1, 1), np.float32)
    else:
        cascade, beliefs = calibrate(sample, model, densities, rule, side, radii)
    if no_type:
        densities = np.append(cascade.densities, np.float32(model.shares @ cascade.densities))
        cascade = cascade._replace(log_shares=np.pad(cascade.log_shares, (0, 1)), densities=densities, no_type=no_type)
        model, new = model.with_average(no_type), np.pad(new, (0, 1))
        names, beliefs = np.pad(names, [(0, 1), (0, 0)]), np.pad(beliefs, [(0, 0), (0, 1)])
    return Fit(sample.genes, model, names, new, ties, side, support, components.fits, cascade, beliefs)
