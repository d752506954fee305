"""Cells, structures and their measurements, on rasters of labels."""
