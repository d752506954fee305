"""Plots of TopACT's results."""

from .maps import topact, topact_radius, topact_score
from .spot import spot_confidence

__all__ = ["spot_confidence", "topact", "topact_radius", "topact_score"]
