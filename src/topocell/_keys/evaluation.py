"""The names that the evaluation tools read and store. `tl.fixed_bins` stores in TopACT's format."""

TRUE_CELLS = "true_cells"  # the raster of `datasets.synthetic_tissue`
FIXED_BINS = "fixed_bins"
MODAL = "modal"  # the classifier recorded for bins that take their modal true type
GOOD_RECALL = 0.9  # from which a type counts as told apart
