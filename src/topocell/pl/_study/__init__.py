"""Plots of cells, patches, rings and comparisons of groups."""

from .groups import compare_groups, ring_profile
from .maps import cells, patch_gallery, patches

__all__ = ["cells", "compare_groups", "patch_gallery", "patches", "ring_profile"]
