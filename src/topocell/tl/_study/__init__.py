"""From labelled spots to a study: cells, patches, their measurements and comparisons of groups."""
