"""Cytometry results as tables."""

from ._tables import mapper_nodes, populations

__all__ = ["mapper_nodes", "populations"]
