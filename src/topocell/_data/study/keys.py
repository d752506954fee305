"""Where cells, patches and their measurements are kept."""

from typing import Any

# The default names of the table of cells and of the shapes of patches, and their records in ``uns``.
CELLS = "cells"
PATCHES = "patches"
COUNTS = "patch_counts"
DISTANCES = "nearest_distance"
STRUCTURES = "structures"

# Columns of the table of cells.
CELL_TYPE = "cell_type"
CELL_ID = "cell_id"
AREA = "area"
CONFIDENCE = "confidence"
N_COUNTS = "n_counts"
CANDIDATE, EVIDENCE, Q_VALUE, PURITY = "candidate", "evidence", "q_value", "purity"
ORIGIN = "origin"
MOLECULES, NUCLEUS, SEGMENTATION = "molecules", "nucleus", "segmentation"  # its values
NEAREST_TYPE = "nearest_type"
# Its layer, and its genes × labels.
CLEAN = "clean"
WEIGHTS = "cell_type_weights"

# Columns of the patches and of their table.
KIND = "kind"
KINDS = STRUCTURE, BACKGROUND = "structure", "background"
PATCH_ID = "patch_id"
X, Y = "x", "y"
TISSUE_AREA = "tissue_area"
# Layers of the table of patches.
DENSITY, FRACTION = "density", "fraction"

# The ring check.
RING = "ring"
RADIUS = "radius"

# Columns of a cohort's table. A section's sample and condition may also be in its ``attrs``.
SECTION, SAMPLE, CONDITION, PATCH = "section", "sample", "condition", "patch"
DEPTH = "slide_depth"

# The measures of tl.compare_arrangement.
AT_BORDERS = "overlap", "infiltration", "margin", "enclosure"
MEASURES = "abundance", *AT_BORDERS, "clustering", "landscape"


def structure_columns(key: str) -> list[str]:
    """Return the `obs` columns of the structure that a cell lies in, of the nearest, and of the distance to it."""
    return [key, f"{key}_nearest", f"{key}_distance"]


def ring_ratio(key: str) -> str:
    """Return the `obs` column of a ring check's ratio."""
    return f"{key}_ratio"


def ring_profile(key: str) -> str:
    """Return the `obsm` entry of a ring check's profiles."""
    return f"{key}_profile"


def distance_to(cell_types: list[str] | None) -> str:
    """Return the `obs` column of the distance to some types, or to any other type."""
    return valid(f"distance_to_{'_'.join(cell_types or ['other'])}")


def valid(name: Any) -> str:
    """Replace the characters that SpatialData refuses in a name."""
    from spatialdata import sanitize_name

    return sanitize_name(name)
