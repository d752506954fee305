"""Multiparameter persistence landscapes and their statistics."""

from ._bars import barcode, landscape_loop, persistence
from ._compare import join_landscapes, landscape_test
from ._mph import mph_landscape
from ._null import landscape_null
from ._subsample import landscape_subsample

__all__ = [
    "barcode",
    "join_landscapes",
    "landscape_loop",
    "landscape_null",
    "landscape_subsample",
    "landscape_test",
    "mph_landscape",
    "persistence",
]
