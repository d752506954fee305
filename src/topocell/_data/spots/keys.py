"""Where TopACT keeps its results."""

from ..._colors import UNASSIGNED as UNASSIGNED

DEFAULT, FIXED_BINS = KINDS = "topact", "fixed_bins"

# The record, ``uns[key]``.
LAYOUT = "layout"
SPOTS, BINS, STORE = "spots", "bins", "store"
POINTER = "pointer"  # the table of types beside a table of spots or bins, which has the whole record
ID = "id"  # differs between runs whose results differ
LABELS = "labels"  # the names that label and candidate numbers refer to
CELL_TYPES = "cell_types"  # the axis of the confidence matrices, with which the labels begin
RADII = "radii"
GENES = "genes"
SLIDE = "slide"
UNKNOWN = "unknown"
MEMBERS = "members"  # labels × cell types
TYPES = "types"
PROFILES = "profiles"
FITS = "fits"
CONSTANTS = "constants"
SECTIONS = "sections"
GRID = "grid"

# In the grid.
SPOT_SIZE = "spot_size"
ORIGIN = "origin"
SHAPE = "shape"
PIXEL_TO_UNITS = "pixel_to_units"
N_ROWS = "n_rows"
LATTICE_TO_UNITS = "lattice_to_units"
MICRONS_PER_UNIT = "microns_per_unit"
UNIT = "unit"

# Columns of the tables.
SPOT_ID = "spot_id"
TYPE_ID = "type_id"
N_SPOTS = "n_spots"
SHARED = "in_reference"


class Keys:
    """The names that follow from `key_added`. Concatenating SpatialData objects gives each element a `suffix`."""

    def __init__(self, key: str, suffix: str = "") -> None:
        self.label, self.suffix = key, suffix  # the column of labels, and the record
        self.candidate, self.score, self.radius, self.group = map(
            self.column, ("candidate", "score", "radius", "unknown")
        )
        self.unknown, self.confidence, self.colors = f"{key}_unknown", f"{key}_confidence", f"{key}_colors"

        self.number = f"{key}_type_id"  # the label as its raster has it, which renaming leaves alone

        self.table = key + suffix
        self.spots = f"{key}_spots{suffix}"  # the raster of spot ids
        self.raster = f"{key}_labels{suffix}"  # the raster of labels
        self.types = f"{key}_types{suffix}"  # the table that annotates it
        # A store has these in place of the table of spots and their ids.
        self.details, self.planes, self.counts = (
            f"{key}_{name}{suffix}" for name in ("details", "confidence", "counts")
        )

    def column(self, field: str) -> str:
        """Return the `obs` column of a field of `Labels`."""
        return {"label": self.label, "unknown": f"{self.label}_unknown_group"}.get(field, f"{self.label}_{field}")

    def elements(self) -> dict[str, str]:
        """Return every element that a run may make, with its kind."""
        tables = {self.table: "tables", self.types: "tables", self.counts: "points"}
        return tables | {self.spots: "labels", self.raster: "labels", self.details: "images", self.planes: "images"}
