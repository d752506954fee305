"""What ``tl.mph_landscape`` and its statistics store in ``uns``."""

FORMAT_VERSION = 1
DEFAULT_KEY = "mph_landscape"

# Entries of uns[key]
VERSION = "format_version"
LANDSCAPES = "landscapes"
CODENSITY = "codensity"
RADIUS = "radius"
CLOUDS = "clouds"
PARAMS = "params"
POINTS = "points"
OUTLINES = "outlines"
TEST = "test"

# Columns of uns[key]["clouds"]
N_POINTS = "n_points"
REGION = "region"
COLLECTION = "collection"
SOURCE = "source_cloud"
REPEAT = "repeat"
