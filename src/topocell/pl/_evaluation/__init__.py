"""Plots of a reference's check and of scored labels."""

from .matrices import confusion, reference_check

__all__ = ["confusion", "reference_check"]
