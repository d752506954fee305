"""Plots of cytometry results."""

from ._graphs import embedding, mapper, xshift_layout, xshift_tree
from ._markers import marker_correlation, marker_dendrogram, populations
from ._selection import marker_panel, xshift_elbow

__all__ = [
    "embedding",
    "mapper",
    "marker_correlation",
    "marker_dendrogram",
    "marker_panel",
    "populations",
    "xshift_elbow",
    "xshift_layout",
    "xshift_tree",
]
