"""What keywords and values say of the steps that intensities have been through."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

# arcsinh(x / 5) of the brightest 18-bit value is 11.6, and logicle values stay under 5.
_LARGEST_TRANSFORMED = 12
_ENOUGH_EVENTS = 500
FLOW_COFACTOR, MASS_COFACTOR = 150.0, 5.0
# A hump at zero grows a valley when the cofactor is under its standard deviation.
_COFACTOR_SPREADS, _FEWEST_NEGATIVES = 2.5, 20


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


def noise_cofactor(values: np.ndarray) -> float:
    """Return a cofactor, to two digits, that keeps a fluorescence channel's noise in the linear part of the arcsinh.

    Values below zero are noise alone, so they measure it. Without them, the dimmest events are taken for noise.
    """
    if len(values) < _ENOUGH_EVENTS:
        return FLOW_COFACTOR
    negative, positive = -values[values < 0], values[values > 0]
    if len(negative) >= max(_FEWEST_NEGATIVES, 1e-3 * len(values)):
        cofactor = _COFACTOR_SPREADS * np.quantile(negative, 0.9) / 1.645
    elif len(positive):
        # Values that were cut off at zero lack the lower half of their noise.
        cofactor = np.quantile(positive, 0.05 + min(np.mean(values == 0), 0.4))
    else:
        return FLOW_COFACTOR
    return float(f"{cofactor:.2g}")


def looks_compensated(values: np.ndarray, shares: np.ndarray) -> bool:
    """Whether the values lack the spill that a matrix would take away, in most pairs of channels that can show it.

    Once compensated, the dimmest of a dye's bright events lie near zero in another detector. After a second time they
    lie below zero by the whole spill.
    """
    unmixed = values @ np.linalg.inv(shares)
    noise = np.maximum(-np.quantile(values, 0.01, axis=0), 0)
    votes = 0
    for dye, spill in enumerate(shares):
        bright = unmixed[unmixed[:, dye] > max(0, np.quantile(unmixed[:, dye], 0.95))]
        if len(bright) < 10:
            continue
        telling = (spill >= 0.02) & (spill * np.median(bright[:, dye]) > noise) & (np.arange(len(spill)) != dye)
        left = np.quantile(bright[:, telling] / np.outer(bright[:, dye], spill[telling]), 0.25, axis=0)
        votes += int((left < -0.6).sum() - (abs(left) < 0.4).sum())
    return votes > 0


def parse_spillover(text: str) -> pd.DataFrame:
    """Parse the SPILLOVER keyword: n, then n channel names, then the matrix by rows (dye) and columns (detector)."""
    fields = [field.strip() for field in text.strip().rstrip(",").split(",")]
    n = int(fields[0])
    if len(fields) != 1 + n + n * n or n < 1:
        raise ValueError(f"it has {len(fields)} fields, where {n} channels need {1 + n + n * n}")
    names = fields[1 : n + 1]
    return pd.DataFrame(np.array(fields[n + 1 :], float).reshape(n, n), index=names, columns=names)
