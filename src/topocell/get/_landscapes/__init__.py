"""Reading stored landscapes."""

from ._summaries import landscape_difference, landscape_integral, landscape_means, landscape_profile, landscapes

__all__ = ["landscape_difference", "landscape_integral", "landscape_means", "landscape_profile", "landscapes"]
