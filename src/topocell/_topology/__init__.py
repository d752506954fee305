"""Persistence landscapes of the Rips bifiltration of points in the plane, on plain arrays.

`lunes` and `chords` find the few edges and cycles that matter, `presentation` makes a minimal set of them,
`lines` gives the barcode along a line, and `landscape` samples the barcodes of a grid's diagonals.
"""
