"""Tests between groups of samples, on arrays."""
