"""What the names, keywords and values of a cytometer's channels say about them."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

import numpy as np
import pandas as pd

_ACQUISITION = re.compile(
    r"(hdr-t|time|time[ _.(].*|time(stamp|msw|lsw)"
    r"|(\w{1,4}[ _-]?|lightloss ?)?(fsc|ssc|bsc)(\d{0,3}([ _./(-].*)?|[ahw])"
    r"|(fs|ss)([ _.-](lin|log|int|peak|tof|[ahw]).*)?"
    r"|(forward|side)[ _.]?scatter.*"
    r"|(cell|event|pulse)[ _.]?(length|width)|width|center|offset|residual|amplitude|bead[ _.]?dist)",
    re.IGNORECASE,
)
# Barcodes, DNA intercalators and viability stains of mass cytometry.
_TECHNICAL = re.compile(
    r"(^|[ _.(-])(bc[ _]?\d|barcode\d*|dna[ _.-]?[12]|cisplatin"
    r"|ir19[13](d[id])?|19[13]ir|viability[ _.]pt\d+)($|[ _.()-])",
    re.IGNORECASE,
)
_ANNOTATION = re.compile(
    r"((cell|event|file|sample|patient|donor|subject|batch|cluster|population|gate|class|group|label|condition|row)s?"
    r"[ _.]?(id|ids|number|no|nr|#|index|name|type|label)?|id|index|type|labels?[ _.].*|.*[ _.]labels?|individual"
    r"|replicate|unnamed: \d+|(t-?sne|umap|opt-?sne)[ _.-]?[12xy])",
    re.IGNORECASE,
)
_COMPENSATED = re.compile(r"(fj)?comp[-_ ].+|<.+>", re.IGNORECASE)
_METAL = re.compile(
    r"[A-Z][a-z]?\d{2,3}\)?D[id]\b|(^|_)(Nd|Sm|Eu|Gd|Dy|Er|Yb)1[4-7]\d$|^1[4-7]\d(Nd|Sm|Eu|Gd|Dy|Er|Yb)"
)
# arcsinh(x / 5) of the brightest 18-bit value is 11.6, and logicle values stay under 5.
_LARGEST_TRANSFORMED = 12
_ENOUGH_EVENTS = 500


@lru_cache(maxsize=4096)
def is_marker(channel: str, marker: str = "") -> bool:
    """Whether a channel measures a marker, rather than time, scatter, pulse shape, a barcode or a label."""
    names = channel.strip(), marker.strip()
    return not any(_ACQUISITION.fullmatch(n) or _ANNOTATION.fullmatch(n) or _TECHNICAL.search(n) for n in names)


def is_mass(channels: Iterable[str]) -> bool:
    """Whether the channels are named after metal isotopes."""
    return any(_METAL.search(channel) for channel in channels)


def named_compensated(channels: Iterable[str]) -> bool:
    """Whether the channels have the names that analysis programs give to compensated ones, such as Comp-PE-A."""
    return any(_COMPENSATED.fullmatch(channel) for channel in channels)


def declared_transformed(keywords: Mapping[str, object]) -> bool:
    """Whether flowCore wrote the file after a transformation, which leaves the channels a small range."""
    ranges = [value for name, value in keywords.items() if re.fullmatch(r"flowcore_\$?p\d+rmax", name.lower())]
    small = pd.to_numeric(pd.Series(ranges, dtype=object), errors="coerce") <= _LARGEST_TRANSFORMED
    return keywords.get("transformation") == "custom" and 3 * small.sum() > len(small)


def looks_transformed(values: np.ndarray) -> bool:
    """Whether there are many events, and none has the intensity of a stained cell."""
    return len(values) >= _ENOUGH_EVENTS and values.max() <= _LARGEST_TRANSFORMED


def looks_raw(values: np.ndarray) -> np.ndarray:
    """Tell for each marker whether it has values that no arcsinh, logicle or TopS gives."""
    return (values[:: 1 + len(values) // 10_000] > 50).mean(axis=0) > 0.01


def parse_spillover(text: str) -> pd.DataFrame:
    """Parse the SPILLOVER keyword: n, then n channel names, then the matrix by rows (dye) and columns (detector)."""
    fields = [field.strip() for field in text.strip().rstrip(",").split(",")]
    n = int(fields[0])
    if len(fields) != 1 + n + n * n:
        raise ValueError(f"it has {len(fields)} fields, where {n} channels need {1 + n + n * n}")
    names = fields[1 : n + 1]
    return pd.DataFrame(np.array(fields[n + 1 :], float).reshape(n, n), index=names, columns=names)


def column_name(channel: str) -> str:
    """Name a channel for `obs`, where a slash cannot be saved."""
    return channel.replace("/", "_")
