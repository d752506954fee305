"""Where the cytometry functions keep their results."""

# Written by the reader and the preprocessing.
SOURCE = "cytometry"
SAMPLE = "sample"
CHANNEL = "channel"
MARKER = "marker"
COMPENSATE = "compensate"
ARCSINH = "arcsinh"
STEPS = (COMPENSATE, ARCSINH)
RAW = "raw"
QC, PASS = "qc", "pass"

# Default values of `key_added`.
TOPS = "tops"
XSHIFT = "xshift"
MAPPER = "mapper"
TSNE_KMEANS = "tsne_kmeans"
MARKER_CORRELATION = "marker_correlation"
RANK_MARKERS = "rank_markers"
MARKER_PANEL = "marker_panel"
POPULATION = "population"
LINEAGE = "lineage"


def arcsinh(layer: str | None) -> str:
    """Name the `uns` entry that says that X or a layer is transformed."""
    return ARCSINH if layer is None else f"{ARCSINH}_{layer}"


def steps(layer: str | None) -> str:
    """Name the `obsm` entry that says which of `STEPS` each event has been through, since concatenation drops `uns`."""
    return "preprocessed" if layer is None else f"preprocessed_{layer}"


def sweep(key: str) -> str:
    """Name the `obsm` entry with X-shift's labels for every K."""
    return f"{key}_sweep"


def layout(key: str) -> str:
    """Name the `uns` entry of a clustering's force-directed layout."""
    return f"{key}_layout"


def layout_basis(key: str) -> str:
    """Name the `obsm` entry of a clustering's force-directed layout."""
    return f"X_{key}_layout"


def lens(key: str) -> str:
    """Name the `obsm` entry of a Mapper graph's lens."""
    return f"X_{key}_lens"


def tsne(key: str) -> str:
    """Name the `obsm` entry of the t-SNE embedding behind a clustering."""
    return "X_tsne" if key == TSNE_KMEANS else f"X_{key}"


def stability(key: str) -> str:
    """Name the `obs` column that says how firmly each event belongs to its population."""
    return f"{key}_stability"


def lineage(key: str) -> str:
    """Name the `obs` column with the lineages above some populations."""
    return LINEAGE if key == POPULATION else f"{key}_{LINEAGE}"


def colors(key: str) -> str:
    """Name the `uns` entry with the colours of a categorical column."""
    return f"{key}_colors"
