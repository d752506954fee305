"""Checking a reference before a run, and scoring labels after it."""

from .score import score_labels

__all__ = ["score_labels"]
