"""TopACT on arrays: the grid, windows, classifiers, labelling and tiles."""
