"""Cells, patches and cohorts."""

from .cohort import cohort_table

__all__ = ["cohort_table"]
