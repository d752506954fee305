"""Cytometry files as AnnData."""

from ._read import read_cytometry

__all__ = ["read_cytometry"]
