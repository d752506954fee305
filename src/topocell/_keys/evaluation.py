"""The names that the evaluation tools read and store."""

TRUE_CELLS = "true_cells"  # the raster of `datasets.synthetic_tissue`
