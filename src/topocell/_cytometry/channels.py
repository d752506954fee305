"""Which of a cytometer's channels measure markers, by their names and by their values."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

import numpy as np

# Each reason is matched against a name in lower-case words, such as "omiq file index".
_NO_STAIN = {
    "time": r"\btime(stamp|msw|lsw)?\b|^hdr\b|^t[lm]sw$",
    "scatter": r"\b(\d{3}|[a-z]{1,2})?[fsb]sc\d*[ahw]?\b|^[fs]s( (lin|log|int|peak|[ahw]))*$|scatter|light ?loss"
    r"|\b[sml]als\b|^electronic volume$",
    "pulse shape": r"\bwidth\b| (lin|log)?w$| tof$"
    r"|^(cell|event|pulse) ?(length|width)|^(center|offset|residual|amplitude)$",
    "background": r"bckg|\bbackground\b|^af\d?( [ah])?$|autofluo|^(80)?arar|^ar ar",
    "barcode": r"\bbc ?1?\d\b|barcod|\bbc (separation|neg|pos)|mahalanobis",
    "annotation": r"^(cell|event|file|sample|patient|donor|subject|batch|population|gate|class|group|condition|row)s?"
    r" ?(ids?|number|num|no|nr|count|index|name|type|label)?$|^(type|individual|replicate|classification|unnamed \d+)$"
    r"|\b(ids?|index|idx|number|num)$|\blabels?\b|cluster|leiden|louvain|flow ?som|pheno ?graph"
    r"|\b(t ?sne|opt ?sne|umap|pacmap|trimap|phate|pca) ?[\dxy]?\b",
}
# These describe the reagent, so they apply to a channel's own name only if it has no other.
_STAINS = {
    "empty": r"^(empty|blank|unused)\b|\b(empty|unused)$",
    "beads": r"\bbeads?(dist)?\b|\beq\d?\b",
    "DNA": r"\bdna ?[12]?\b(?! ?pk)|\b(ir19[13](d[id])?|19[13]ir)\b|intercalator|iridium",
    "viability": r"viab|\b(live|dead)\b|live ?dead|^ld\b|\bl d\b|zombie|cisplatin|\bcis ?pt|\bghost\b|\bfv[sd] ?\d*\b"
    r"|via ?(krome|dye)|sytox|propidium",
}
# Detectors are named after these dyes too, whatever they are used for.
_DYES = re.compile(r"^(pi|dapi|7 ?aad|hoechst( ?\d+)?|draq ?7|to ?pro ?3)( [ah])?$")
_ANTIGEN = re.compile(r"(?<![A-Za-z])CD\d")
_COMPENSATED = re.compile(r"(?:fj)?comp[-_ ](.+)|<(.+)>", re.IGNORECASE)
_ELEMENT = (
    "(?:Y|Sr|Mo|Ru|Rh|Pd|Ag|Cd|In|Sn|Sb|Te|I|Xe|Cs|Ba|La|Ce|Pr|Nd|Sm|Eu|Gd|Tb|Dy|Ho|Er|Tm|Yb|Lu|Ta|Os|Ir|Pt|Pb|Bi)"
)
_MASS = r"(?:8[89]|9\d|1\d\d|20\d)"
_ISOTOPE = re.compile(rf"(?<![A-Za-z\d])(?:{_ELEMENT}{_MASS}|{_MASS}{_ELEMENT})(?:\)?D[id])?(?![A-Za-z\d])")
_METAL = re.compile(
    r"[A-Z][a-z]?\d{2,3}\)?D[id]\b|(^|_)(Nd|Sm|Eu|Gd|Dy|Er|Yb)1[4-7]\d$|^1[4-7]\d(Nd|Sm|Eu|Gd|Dy|Er|Yb)"
)
FEWEST_EVENTS = 50
_SAMPLED_EVENTS = 10_000


def words(name: str) -> str:
    """Return a name as words in lower case."""
    return re.sub(r"[\W_]+", " ", re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z]{2}|ID$)", " ", name)).lower().strip()


def uncompensated_name(channel: str) -> str:
    """Return PE-A for the names that analysis programs give it once compensated, such as Comp-PE-A."""
    return (found[1] or found[2]) if (found := _COMPENSATED.fullmatch(channel)) else channel


@lru_cache(maxsize=4096)
def reason(channel: str, marker: str) -> str:
    """Say why a channel is no marker, to judge by its own names."""
    detector, label = words(uncompensated_name(channel)), words(uncompensated_name(marker or channel))
    for kind, pattern in _NO_STAIN.items():
        if re.search(pattern, detector) or re.search(pattern, label):
            return kind
    if _ANTIGEN.search(marker or channel):  # such as CD14 in a channel that also has the beads, or a dump channel
        return ""
    if (dye := _DYES.match(label)) and (label != detector or not dye[3]):
        return "viability"
    return next((kind for kind, pattern in _STAINS.items() if re.search(pattern, label)), "")


def is_marker(channel: str, marker: str = "") -> bool:
    """Whether a channel may measure a marker, to judge by its own names."""
    return not reason(channel, marker)


def reasons_by_name(channels: Sequence[str], markers: Sequence[str], logarithmic: Collection[str] = ()) -> list[str]:
    """Say for each channel of a file why it is no marker, or nothing if it may be one."""
    labels = [marker or channel for channel, marker in zip(channels, markers, strict=True)]
    metals = [j for j, channel in enumerate(channels) if _ISOTOPE.search(channel)]
    # A mass cytometer records isotopes that no antibody carries. An unnamed detector of light may well have a stain.
    unstained = {j for j in metals if not words(_ISOTOPE.sub("", labels[j]))}
    names_targets = sum(is_marker(channels[j], markers[j]) for j in set(metals) - unstained) >= 2
    replaced = {uncompensated_name(channel) for channel in channels if _COMPENSATED.fullmatch(channel)}

    def beside_others(j: int, channel: str) -> str:
        area = channel[:-1] + "A"
        if re.search(r"[-_. ]H$", channel) and area in channels and (channel in logarithmic) == (area in logarithmic):
            return "pulse height"
        return "uncompensated" if channel in replaced else "empty" if names_targets and j in unstained else ""

    return [reason(channel, markers[j]) or beside_others(j, channel) for j, channel in enumerate(channels)]


def reasons_by_value(columns: Sequence[np.ndarray], names: Sequence[str]) -> list[str]:
    """Say which of a file's would-be markers have values that no stain gives."""
    if not len(columns) or len(columns[0]) < FEWEST_EVENTS:
        return [""] * len(columns)
    samples = [np.asarray(column[:: 1 + len(column) // _SAMPLED_EVENTS], float) for column in columns]
    # Among ion counts, a few small integers are an ordinary dim marker.
    counts = np.median([np.mean(sample == 0) if _is_whole(sample) else 0 for sample in samples]) > 0.05
    levels = float(np.median([len(np.unique(sample)) for sample in samples]))
    fractional = np.mean([not _is_whole(sample) for sample in samples]) >= 0.5
    most_labels = 0 if counts else min(1000, len(samples[0]) / 3) if fractional else levels / 10
    return [
        "" if _ANTIGEN.search(name) else "empty" if column.min() == column.max() else _pattern(sample, most_labels)
        for column, sample, name in zip(columns, samples, names, strict=True)
    ]


def _is_whole(values: np.ndarray) -> bool:
    return bool((values == np.rint(values)).all())


def _pattern(values: np.ndarray, most_labels: float) -> str:
    if not np.isfinite(values).all():
        return ""
    steps, n = np.diff(values), len(values)
    changes = np.count_nonzero(steps)
    if changes >= 20 and np.count_nonzero(steps > 0) >= 0.9 * changes:
        return "clock or counter"
    levels, sizes = np.unique(values, return_counts=True)
    # Events arrive in random order, so that a measurement changes about as often as if they were shuffled.
    if 10 * (changes + 1) < n - (sizes**2).sum() / n:
        return "constant in runs"
    if not _is_whole(levels):
        return ""
    span = levels[-1] - levels[0] + 1
    if len(levels) == n and n * n > 20 * span:  # measurements would have about ten ties
        return "index"
    numbered = -1 <= levels[0] <= 1 and span <= min(1.25 * len(levels), most_labels)
    return "labels" if numbered and len(levels) > 1 else ""


def is_mass(channels: Iterable[str]) -> bool:
    """Whether the channels are named after metal isotopes."""
    return any(_METAL.search(channel) for channel in channels)


def named_compensated(channels: Iterable[str]) -> bool:
    """Whether any channel has the name of a compensated one."""
    return any(_COMPENSATED.fullmatch(channel) for channel in channels)


def column_name(channel: str) -> str:
    """Name a channel for `obs`, where a slash cannot be saved."""
    return channel.replace("/", "_")


def names_antigen(name: str) -> bool:
    """Whether a name has a CD number."""
    return bool(_ANTIGEN.search(name))
