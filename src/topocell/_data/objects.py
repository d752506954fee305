"""What ``copy=True`` returns."""

from copy import deepcopy
from typing import Any

from anndata import AnnData


def copy_of(data: Any) -> Any:
    """Copy an AnnData, or a SpatialData's tables. Its other elements are only ever read, so they are shared."""
    if isinstance(data, AnnData):
        return data.to_memory(copy=True)
    spatial = {kind: dict(getattr(data, kind)) for kind in ("images", "labels", "points", "shapes")}
    tables = {name: table.copy() for name, table in data.tables.items()}
    return type(data)(**spatial, tables=tables, attrs=deepcopy(data.attrs))
