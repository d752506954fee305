"""Other people's data, downloaded once and checked."""

from .loaders import (
    flow_mouse,
    iss_hippocampus,
    iss_profiles,
    kidney_profiles,
    stereoseq_brain,
    tumour_clouds,
    tumour_region,
)

__all__ = [
    "flow_mouse",
    "iss_hippocampus",
    "iss_profiles",
    "kidney_profiles",
    "stereoseq_brain",
    "tumour_clouds",
    "tumour_region",
]
