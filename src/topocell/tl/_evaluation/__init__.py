"""Checking a reference before a run, and scoring labels and their baselines after it."""

from .baselines import fixed_bins
from .reference_check import ReferenceCheck, check_reference
from .score import score_labels
from .tally import LabelScores

__all__ = ["LabelScores", "ReferenceCheck", "check_reference", "fixed_bins", "score_labels"]
