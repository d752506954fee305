"""Multiparameter persistence landscapes and their statistics."""

from ._mph import mph_landscape

__all__ = ["mph_landscape"]
