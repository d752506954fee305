"""Threads and progress bars."""

import logging
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Integral
from typing import Any, TypeVar

from joblib import cpu_count

from ._log import logger

with warnings.catch_warnings():
    # A notebook without ipywidgets gets the text bar, which needs no warning.
    warnings.filterwarnings("ignore", "IProgress not found")
    from tqdm.auto import tqdm

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`: `None` and -1 are all usable cores, -2 all but one, and so on."""
    if n_jobs is None:
        return cpu_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be a non-zero integer or None, got {n_jobs!r}.")
    return int(n_jobs) if n_jobs > 0 else max(1, cpu_count() + 1 + int(n_jobs))


def progress(items: Iterable[Any] | None = None, *, description: str, total: int | None = None) -> Any:
    """Return a progress bar that appears after a second, unless the logger is silenced."""
    quiet = not logger.isEnabledFor(logging.INFO)
    return tqdm(items, desc=description, total=total, delay=1, leave=False, **({"disable": True} if quiet else {}))


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], *, n_jobs: int | None, description: str
) -> list[Result]:
    """Apply a function that releases the GIL to each item, in order, with a progress bar."""
    threads = min(thread_count(n_jobs), len(items))
    if threads <= 1:
        return list(progress(map(function, items), description=description, total=len(items)))
    with ThreadPoolExecutor(threads) as pool:
        return list(progress(pool.map(function, items), description=description, total=len(items)))


def on_threads(
    function: Callable[[Any], Any], items: Sequence[Any], description: str, *, n_jobs: int | None
) -> list[Any]:
    """Call `thread_map` as the cores call a mapper."""
    return thread_map(function, items, n_jobs=n_jobs, description=description)
