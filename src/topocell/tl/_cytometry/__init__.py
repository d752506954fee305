"""TopS, clustering and marker selection on an AnnData of events × markers."""

from ._mapper import mapper
from ._markers import gate_scores, marker_correlation, marker_panel, rank_markers
from ._rare import rare_populations
from ._tops import tops
from ._tsne import tsne_kmeans
from ._xshift import xshift, xshift_layout

__all__ = [
    "gate_scores",
    "mapper",
    "marker_correlation",
    "marker_panel",
    "rank_markers",
    "rare_populations",
    "tops",
    "tsne_kmeans",
    "xshift",
    "xshift_layout",
]
