"""The default colours of categories."""

import colorsys

# Matplotlib's tab20 with the strong colours first, and without the greys, which mean "no label" here.
_DISTINCT = [
    "#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2", "#bcbd22", "#17becf",
    "#aec7e8", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5", "#c49c94", "#f7b6d2", "#dbdb8d", "#9edae5",
]  # fmt: skip
_GOLDEN_RATIO = 0.618033988749895
UNASSIGNED, NO_LABEL = "unassigned", "#d9d9d9"  # the name and the colour of what has no label


def palette(n: int) -> list[str]:
    """Return `n` distinct colours; a longer palette starts with the shorter one."""
    extra = (
        colorsys.hsv_to_rgb(i * _GOLDEN_RATIO % 1, (0.95, 0.55)[i % 2], (0.5, 0.95, 0.72)[i % 3])
        for i in range(n - len(_DISTINCT))
    )
    return _DISTINCT[:n] + ["#" + "".join(f"{round(255 * channel):02x}" for channel in rgb) for rgb in extra]
