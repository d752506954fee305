"""Plots of landscapes, and of the clouds behind them."""

from ._clouds import barcode, bifiltration, landscape_loop
from ._maps import landscape_difference, landscape_profile, mph_landscape

__all__ = ["barcode", "bifiltration", "landscape_difference", "landscape_loop", "landscape_profile", "mph_landscape"]
