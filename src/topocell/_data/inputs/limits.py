"""Refusing work that cannot fit, before it is started."""

import sys
from functools import cache
from typing import Any

from ..._cluster import compute
from ..._spots.grid import Box

MAX_RADIUS = 128
MAX_RADII = 64
MAX_ROWS = 10**10
MAX_SPOTS = 2 * 10**10
MAX_SIDE = 2**24
MAX_STORE_AREA = 2**36
_BYTES_PER_ROW = 72
_BYTES_PER_SPOT = 60
MOST_VALUES_PER_SPOT, _FEW_VALUES = 80, 2**26


@cache
def _machine_memory() -> int:
    from distributed.system import memory_limit

    return int(memory_limit())


def usable_memory() -> int:
    """Return the bytes that a result may take, under the machine's, the container's and the process's limits."""
    limit = _machine_memory()
    if sys.platform != "win32":
        import resource

        import psutil

        for cap in (resource.getrlimit(resource.RLIMIT_AS)[0], resource.getrlimit(resource.RLIMIT_DATA)[0]):
            if cap > 0:
                limit = min(limit, cap - psutil.Process().memory_info().vms)
    return int(0.8 * limit)


def check_rows(recorded: int | None, partitions: list[Any], where: str, *, in_memory: bool, n_jobs: int | None) -> None:
    """Refuse too many rows, by the reader's count or else by the size of the first partition."""
    if len(partitions) <= 16 or (not in_memory and recorded is None and len(partitions) < 1000):
        return
    rows = recorded or len(partitions) * compute([(_length, partitions[:1])], n_jobs, "Counting")[0]
    if rows > MAX_ROWS:
        raise ValueError(f"{where} has about {rows:,} rows, and the limit is {MAX_ROWS:,}. Label it in parts.")
    if in_memory and rows * _BYTES_PER_ROW > usable_memory():
        _refuse(f"{where} has about {rows:,} rows", rows * _BYTES_PER_ROW)


def values_kept(n_spots: float, values_per_spot: int) -> int:
    """Return how many confidence values a table holds for each spot: none, if they would dwarf the rest of it."""
    return values_per_spot * bool(n_spots * (values_per_spot - MOST_VALUES_PER_SPOT) <= _FEW_VALUES)


def check_spots(n_spots: float, spot_size: float, values_per_spot: int, *, in_memory: bool) -> None:
    """Refuse a grid of too many spots, each with this many confidence values."""
    what = f"At spot_size={spot_size:g} the tissue has about {n_spots:,.0f} spots"
    needed = n_spots * (2 * values_per_spot + _BYTES_PER_SPOT)
    if in_memory and needed > usable_memory():
        _refuse(what, needed)
    if n_spots > MAX_SPOTS:
        raise ValueError(f"{what}, and the limit is {MAX_SPOTS:,}, even with store=. Pass a larger spot_size=.")


def check_extent(extent: Box, *, in_memory: bool) -> None:
    """Refuse pieces of tissue too far apart for one raster."""
    if max(extent.shape) > MAX_SIDE or (not in_memory and extent.area > MAX_STORE_AREA):
        raise ValueError(
            f"The tissue spans {extent.shape[1]:,} × {extent.shape[0]:,} spots, too much for one raster. "
            "Pass a larger spot_size=, or label each distant piece with its own mask=."
        )


def _refuse(what: str, needed: float) -> None:
    raise MemoryError(
        f"{what}, which needs about {needed / 1e9:,.1f} GB, but only {usable_memory() / 1e9:.1f} GB of memory "
        "can be used. Pass store= to stream the result to disk, or a larger spot_size=."
    )


def _length(frames: list[Any]) -> int:
    return len(frames[0])
