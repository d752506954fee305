"""Writing a collection of landscapes into the caller's object, or into a copy."""

from numbers import Integral
from typing import Any

from anndata import AnnData

from ..._checks import check_key_added
from ..._data.landscapes.stored import Collection, Data
from ..._data.objects import copy_of


def store(data: Any, table_key: str | None, key: str, collection: Collection, *, copy: bool) -> "Data | None":
    """Put a collection in ``uns[key]`` of the data, or of its table `table_key`."""
    check_key_added(key)
    if copy:
        data = copy_of(data)
    (data if isinstance(data, AnnData) else data.tables[table_key]).uns[key] = collection.to_uns()
    return data if copy else None


def seed_of(rng: Any) -> int | None:
    """Return what can be recorded of a source of randomness."""
    return int(rng) if isinstance(rng, Integral) else None
