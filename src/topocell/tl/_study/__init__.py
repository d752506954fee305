"""From labelled spots to a study: cells, patches, their measurements and comparisons of groups."""

from .cells import cells
from .compare import compare_groups
from .landscapes import cohort_landscapes
from .measure import nearest_distance, patch_counts
from .patches import patches
from .rings import ring_profile

__all__ = [
    "cells",
    "cohort_landscapes",
    "compare_groups",
    "nearest_distance",
    "patch_counts",
    "patches",
    "ring_profile",
]
