"""TopACT's stored results."""

from .public import confidence, spots, unknown_groups

__all__ = ["confidence", "spots", "unknown_groups"]
