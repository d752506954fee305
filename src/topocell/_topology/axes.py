"""Axes that suit a set of clouds."""

from collections.abc import Sequence

import numpy as np

from .lines import barcode, lines_through
from .presentation import Presentation

AXIS_LENGTH = 100
# A loop shows only at values above that of its last point, so the axis goes on past the points.
_HEADROOM = 1.5
_SLICES = (0.5, 0.6, 0.7, 0.8, 0.9, 0.98)


def value_axis(values: np.ndarray, *, is_codensity: bool) -> np.ndarray:
    """Span the values of all points. Codensity starts at 0 and ignores the loneliest twentieth of the points."""
    values = values[np.isfinite(values)]
    if not len(values):
        return np.linspace(0, 1, AXIS_LENGTH)
    low, high = (0.0, np.quantile(values, 0.95) or values.max()) if is_codensity else (values.min(), values.max())
    return np.linspace(low, low + (_HEADROOM * (high - low) or max(1.0, abs(low))), AXIS_LENGTH)


def feature_size(module: Presentation, degree: int, last_value: float, max_edge: float) -> float:
    """Return the largest radius at which the longest bar dies, among a few shares of a cloud's first points."""
    values = module.values
    size = 0.0
    for value in {min(values[int(share * len(values))], last_value) for share in _SLICES if len(values)}:
        deaths = np.minimum(barcode(lines_through(module, value, 0.0, 0.0), degree)[1], max_edge)
        deaths = deaths[1:] if degree == 0 else deaths  # one component never dies
        size = max(size, deaths[0] if len(deaths) else 0.0)
    return size


def radius_axis(sizes: Sequence[float], modules: Sequence[Presentation]) -> np.ndarray:
    """Reach the largest feature of any cloud or, where there is none, the longest edge."""
    end = max(sizes, default=0.0) or max((module.edge_radii.max(initial=0.0) for module in modules), default=0.0)
    return np.linspace(0, end or 1.0, AXIS_LENGTH)
