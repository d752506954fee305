"""Which events of one sample are not single live cells. A rule that finds nothing to cut returns an infinite bound."""

import numpy as np

from .density import center_and_spread, humps

# A hump is debris if it is small beside the next one and has no size of its own, or if it is tiny. Lymphocytes have
# about half the scatter of granulocytes, and vary by up to a fifth.
_SMALL, _TINY, _DEBRIS_VARIATION = 0.6, 0.35, 0.3
_SIZE_LEVELS, _FEWEST_CELLS = 60, 0.05
_DOUBLET_SPREADS, _DOUBLET_WIDTH = 3.5, 1.15
_DNA_SPREADS, _DNA_LOW, _DNA_HIGH = 3.0, 0.5, 1.6
# In arcsinh units. Dead cells are at least ten times as bright as live ones, where monocytes are up to five times.
_DEAD_SPREADS, _DEAD_STEP = 3.5, 2.3
_MIXED, _DEAD_SCATTER = 0.02, 1.05
BEAD_COUNTS = 100.0
_BIN_EVENTS, _MIN_BINS, _MAX_BINS = 250, 8, 400
_FLOW_SPREADS, _FLOW_SHIFT, _FLOW_RATE = 5.0, 0.3, 3.0


def at_top_of_range(values: np.ndarray, most: float) -> np.ndarray:
    """Tell which events saturate a detector. More than a share `most` are a population that is off the scale."""
    top = float(values.max())
    if top < 250:
        return np.zeros(len(values), bool)
    piled = values >= top * (1 - 1e-5)
    is_limit = any(abs(top / base ** round(np.log(top) / np.log(base)) - 1) < 0.01 for base in (2, 10))
    return piled & (piled.sum() >= (2 if is_limit else max(10, 0.001 * len(values)))) & (piled.mean() <= most)


def debris_bound(sizes: np.ndarray) -> float:
    """Return the valley of forward scatter that lies under the first hump of cells."""
    reach = np.quantile(sizes, 0.98)
    sizes = sizes[sizes < reach]  # and so without the events that are off the scale
    if len(np.unique(sizes)) < _SIZE_LEVELS:
        return -np.inf
    bandwidth, bound = sizes.max() / _SIZE_LEVELS, -np.inf
    modes, valleys = humps(sizes, bandwidth)
    for mode, following, valley in zip(modes, modes[1:], valleys, strict=False):
        own = sizes[(sizes > bound) & (sizes <= valley)]
        center, spread = center_and_spread(own)
        # The density of cells falls again towards smaller sizes. That of debris goes on, until the trigger cuts it.
        goes_on = (own < own.min() + 2 * bandwidth).sum() > 0.5 * (abs(own - mode) < bandwidth).sum()
        shapeless = goes_on or spread > _DEBRIS_VARIATION * center
        if mode > (_SMALL if shapeless else _TINY) * following or np.mean(sizes > valley) < _FEWEST_CELLS:
            break
        bound = valley
    return float(bound)


def doublet_excess(widths: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, float]:
    """Return how many times as wide each pulse is as is usual at its height, and the bound for single cells.

    Two cells in a row give a longer pulse of the same height, where one large cell gives a longer and higher one.
    """
    logs = np.log(widths)
    parts = np.array_split(np.argsort(heights, kind="stable"), int(np.clip(len(logs) // 200, 1, 20)))
    # The lower quartile, which stays among the single cells even where most events are doublets.
    usual = np.interp(heights, [np.median(heights[p]) for p in parts], [np.quantile(logs[p], 0.25) for p in parts])
    center, spread = center_and_spread(logs - usual)
    return np.exp(logs - usual - center), max(float(np.exp(_DOUBLET_SPREADS * spread)), _DOUBLET_WIDTH)


def dna_bounds(dna: np.ndarray) -> tuple[float, float]:
    """Return the intercalator's counts between which an event has one nucleus."""
    logs = np.log1p(np.maximum(dna, 0))
    stained = logs[logs > np.quantile(logs, 0.9) - np.log(5)]
    center, spread = center_and_spread(stained if len(stained) else logs)
    low, high = min(-_DNA_SPREADS * spread, np.log(_DNA_LOW)), max(_DNA_SPREADS * spread, np.log(_DNA_HIGH))
    # Where the doublets form a hump, its valley is the better border.
    between = [v for v in humps(logs, spread / 3).valleys - center if np.log(1.25) < v < high]
    return float(np.expm1(center + low)), float(np.expm1(center + min([high, *between])))


def dead_bound(stain: np.ndarray) -> float:
    """Return the arcsinh of a viability stain above which cells are dead: a valley, or else the end of the live."""
    modes, valleys = humps(stain, 0.2)
    # The live cells are the dimmest hump of some size.
    shares = np.bincount(np.searchsorted(valleys, stain), minlength=len(modes)) / len(stain)
    live = int(np.argmax(shares >= min(0.05, shares.max())))
    last = int(np.flatnonzero(modes <= modes[live] + _DEAD_STEP)[-1])
    if last < len(valleys):
        return float(valleys[last])
    center, spread = center_and_spread(stain[stain > (valleys[-1] if last else -np.inf)])
    return float(max(center + _DEAD_SPREADS * spread, modes[live] + _DEAD_STEP))


def likely_dead_stain(stains: np.ndarray, forward: np.ndarray, side: np.ndarray) -> tuple[int, float] | None:
    """Return the transformed stain that behaves like one for dead cells, and its valley.

    Dead cells are smaller and more granular than live ones, and every lineage has them.
    """
    levels = {}
    for j, stain in enumerate(stains.T):
        modes, valleys = humps(stain, 0.2)
        if len(valleys) and modes[-1] - modes[0] > _DEAD_STEP:
            levels[j] = dead_bound(stain), modes[-1] - modes[0]
    bright = {j: own for j, (level, _) in levels.items() if _MIXED < (own := stains[:, j] > level).mean() < 1 - _MIXED}
    granularity = side / np.maximum(forward, 1)
    for j in sorted(bright, key=lambda j: -levels[j][1]):
        own = bright[j]
        # Other than the channels into which this stain spills.
        shares = [own[other].mean() for other in bright.values() if abs(np.corrcoef(own, other)[0, 1]) < 0.5]
        everywhere = len(shares) >= 2 and all(0.5 * own.mean() < share < 0.9 for share in shares)
        smaller = np.median(forward[own]) < np.median(forward[~own]) / _DEAD_SCATTER
        if everywhere and smaller and np.median(granularity[own]) > _DEAD_SCATTER**3 * np.median(granularity[~own]):
            return j, levels[j][0]
    return None


def unstable(times: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Tell which events came while a channel's level, or the rate of events, was far from the sample's usual one."""
    found = np.zeros(len(times), bool)
    n_bins = min(len(times) // _BIN_EVENTS, _MAX_BINS)
    if n_bins < _MIN_BINS or times.min() == times.max():
        return found
    bins = np.array_split(np.argsort(times, kind="stable"), n_bins)
    some = values[:: 1 + len(values) // 20_000]
    low, high = np.quantile(some, [0.05, 0.95], axis=0)
    scale = np.clip(some, low, high).std(axis=0)
    levels = np.array([np.clip(values[rows], low, high).mean(axis=0) for rows in bins]) / np.where(scale > 0, scale, 1)
    center, spread = center_and_spread(levels)
    odd = (abs(levels - center) > np.maximum(_FLOW_SPREADS * spread, _FLOW_SHIFT)).any(axis=1)

    # A coarse clock gives many events one time, so no bin counts as shorter than a tick.
    tick = np.diff(np.unique(times)).min()
    durations = np.log([(times[rows[-1]] - times[rows[0]] + tick) / len(rows) for rows in bins])
    center, spread = center_and_spread(durations)
    odd |= abs(durations - center) > max(_FLOW_SPREADS * spread, np.log(_FLOW_RATE))
    for number in np.flatnonzero(odd):
        found[bins[number]] = True
    return found
