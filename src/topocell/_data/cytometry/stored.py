"""What the cytometry tools share when they write a result."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._colors import palette
from . import keys

Seed = int | np.random.Generator | None


def seed_of(rng: Seed) -> int:
    """Turn `rng` into an integer that can be recorded, and that repeats the result."""
    return int(rng) if isinstance(rng, Integral) else int(np.random.default_rng(rng).integers(2**31))


def store_clusters(adata: AnnData, key: str, labels: np.ndarray, entry: dict[str, Any]) -> None:
    """Write labels 0, 1, ... as scanpy's clusterings do, and drop the layout of an earlier clustering."""
    count = int(labels.max()) + 1
    adata.obs[key] = pd.Categorical.from_codes(labels, [str(number) for number in range(count)])
    adata.uns[key] = entry
    adata.uns[keys.colors(key)] = np.array(palette(count))
    adata.uns.pop(keys.layout(key), None)
    adata.obsm.pop(keys.layout_basis(key), None)
