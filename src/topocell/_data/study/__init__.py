"""Cells, patches and cohorts, as they are stored."""
