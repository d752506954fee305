"""Running tasks on dask: on the user's `dask.distributed` client if one is open, and otherwise on threads."""

import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import dask
from dask.delayed import Delayed

from ._parallel import progress, thread_count


class _Opaque:
    """Keeps dask from searching a value for tasks."""

    def __init__(self, value: Any) -> None:
        self.value = value


def compute(tasks: Sequence[tuple[Callable[[Any], Any], Any]], n_jobs: int | None, description: str) -> list[Any]:
    """Return each function's value for its argument. A list of dask's delayed values is computed first."""
    # One node for each function, so that a large one is shipped to a worker once.
    functions = {id(function): dask.delayed(_Opaque(function)) for function, _ in tasks}
    calls = [
        dask.delayed(_call)(functions[id(f)], item if isinstance(item, list) else _Opaque(item)) for f, item in tasks
    ]
    with progress(description=description, total=len(calls)) as bar:
        if (client := _open_client()) is not None:
            return _on_cluster(client, calls, bar)
        keys = {call.key for call in calls}
        after_each_task = None, None, None, lambda key, *_: bar.update(key in keys), None
        with ThreadPoolExecutor(thread_count(n_jobs)) as pool:
            return list(dask.compute(*calls, scheduler="threads", pool=pool, callbacks=[after_each_task]))


def cluster_map(
    function: Callable[[Any], Any], items: Sequence[Any], description: str, *, n_jobs: int | None
) -> list[Any]:
    """Apply a function to each item."""
    return compute([(function, item) for item in items], n_jobs, description)


def _open_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _on_cluster(client: Any, calls: list[Delayed], bar: Any) -> list[Any]:
    from distributed import as_completed

    with warnings.catch_warnings():
        # Scattered data dies with a worker, whereas what is in the graph is sent again.
        warnings.filterwarnings("ignore", "Sending large graph")
        futures = client.compute(calls)
    try:
        for _ in as_completed(futures, with_results=True):
            bar.update()
        return client.gather(futures)
    finally:
        client.cancel(futures)


def _call(function: _Opaque, item: Any) -> Any:
    return function.value(item.value if isinstance(item, _Opaque) else item)
