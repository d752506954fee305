"""Plots of cells, patches, rings and comparisons of groups."""
