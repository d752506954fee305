"""What ``tl.mph_landscape`` and its statistics store in ``uns``."""

DEFAULT_KEY = "mph_landscape"

LANDSCAPES = "landscapes"
CODENSITY = "codensity"
RADIUS = "radius"
CLOUDS = "clouds"
POINTS = "points"
OUTLINES = "outlines"
TEST = "test"
MADE_COLUMNS = "made_columns"  # those of the clouds that the user did not add

# Columns of uns[key]["clouds"]
N_POINTS = "n_points"
REGION = "region"
COLLECTION = "collection"
SOURCE = "source_cloud"
REPEAT = "repeat"
