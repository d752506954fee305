"""Where TopACT keeps its results."""

GRID = "grid"
