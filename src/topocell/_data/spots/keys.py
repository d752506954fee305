"""Where TopACT keeps its results."""

from typing import NamedTuple

FORMAT_VERSION = 1
CLASSIFIER_FORMAT_VERSION = 1
DEFAULT = "topact"
UNASSIGNED = "unassigned"

# The record, ``uns[key]`` of the table of spots and of the table of types.
VERSION = "format_version"
CELL_TYPES = "cell_types"
RADII = "radii"
PARAMS = "params"
GENES = "genes"
SLIDE = "slide"
UNKNOWN = "unknown"
SECTIONS = "sections"
FINGERPRINT = "fingerprint"  # of a store only
GRID = "grid"
# In the grid.
SPOT_SIZE = "spot_size"
ORIGIN = "origin"
SHAPE = "shape"
PIXEL_TO_UNITS = "pixel_to_units"
MICRONS_PER_UNIT = "microns_per_unit"
UNIT = "unit"

# The columns that link a table to its raster.
REGION = "region"
SPOT_ID = "spot_id"
TYPE_ID = "type_id"
N_SPOTS = "n_spots"
# Whether a gene was used, in the table of spots.
SHARED = "in_reference"
SPATIAL = "spatial"

DETAILS = ("candidate", "score", "radius", "unknown")
"""The channels of a store's image of details. The candidate is 1 + its number, and 0 outside the tissue."""


class Keys(NamedTuple):
    """The names that follow from `key_added`, which also names the label, the record and the table of spots."""

    label: str

    @property
    def candidate(self) -> str:
        """The `obs` column of the most likely type."""
        return f"{self.label}_candidate"

    @property
    def score(self) -> str:
        """The `obs` column of the candidate's confidence."""
        return f"{self.label}_score"

    @property
    def radius(self) -> str:
        """The `obs` column of the deciding radius."""
        return f"{self.label}_radius"

    @property
    def unknown(self) -> str:
        """The `obs` column that flags spots which fit no type."""
        return f"{self.label}_unknown"

    @property
    def group(self) -> str:
        """The `obs` column of a flagged spot's group."""
        return f"{self.label}_unknown_group"

    @property
    def confidence(self) -> str:
        """The `obsm` entry, or a store's image, of the confidence matrices."""
        return f"{self.label}_confidence"

    @property
    def colors(self) -> str:
        """The `uns` entry of the labels' colours."""
        return f"{self.label}_colors"

    @property
    def spots(self) -> str:
        """The raster of spot ids."""
        return f"{self.label}_spots"

    @property
    def raster(self) -> str:
        """The raster of types."""
        return f"{self.label}_labels"

    @property
    def types(self) -> str:
        """The table that annotates the raster of types."""
        return f"{self.label}_types"

    @property
    def details(self) -> str:
        """A store's image of `DETAILS`."""
        return f"{self.label}_details"

    @property
    def counts(self) -> str:
        """A store's points: each spot's counts."""
        return f"{self.label}_counts"

    def elements(self) -> dict[str, str]:
        """Return every element that a run may make, with its kind."""
        return {
            self.label: "tables",
            self.types: "tables",
            self.spots: "labels",
            self.raster: "labels",
            self.details: "images",
            self.confidence: "images",
            self.counts: "points",
        }


FIXED_BINS = "fixed_bins"
MODAL = "modal"  # the classifier recorded for bins that take their modal true type
