"""Writing a collection of landscapes into the caller's object, or into a copy."""

from numbers import Integral
from typing import Any

from anndata import AnnData

from ..._copy import copy_of
from ...get._landscapes._stored import Collection, Data


def store(data: Any, table_key: str | None, key: str, collection: Collection, *, copy: bool) -> "Data | None":
    """Put a collection in ``uns[key]`` of the data, or of its table `table_key`."""
    if not isinstance(key, str) or not key or "/" in key:
        raise ValueError(f"key_added must be a name without '/', got {key!r}.")
    if copy:
        data = copy_of(data)
    (data if isinstance(data, AnnData) else data.tables[table_key]).uns[key] = collection.to_uns()
    return data if copy else None


def seed_of(rng: Any) -> int | None:
    """Return what can be recorded of a source of randomness."""
    return int(rng) if isinstance(rng, Integral) else None
