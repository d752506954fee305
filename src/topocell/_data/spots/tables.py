"""Writing a result into a table."""

from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from numpy.typing import NDArray

from ..._colors import NO_LABEL, palette
from ..._spots.labelling import Labels
from ..inputs.genes import Match
from ..inputs.source import Source
from . import keys as names
from .fields import label_columns, text_index
from .keys import Keys


def result_uns(keys: Keys, record: dict[str, Any]) -> dict[str, Any]:
    """Return the `uns` entries of a result."""
    return {keys.label: record, keys.colors: np.array([*palette(len(record[names.CELL_TYPES])), NO_LABEL], object)}


def gene_table(source: Source, match: Match) -> pd.DataFrame:
    """Return the `var` of the spots' counts."""
    return pd.DataFrame({names.SHARED: match.slide >= 0}, index=text_index(source.genes, unique=source.table is None))


def link(table: AnnData, element: str, id_column: str) -> None:
    """Make a table annotate an element."""
    table.obs[names.REGION] = pd.Categorical.from_codes(np.zeros(table.n_obs, np.int8), [element], validate=False)
    table.uns["spatialdata_attrs"] = {"region": element, "region_key": names.REGION, "instance_key": id_column}


def set_labels(table: AnnData, keys: Keys, cell_types: list[str], labels: Labels) -> None:
    """Set the label columns of a table."""
    table.obs = table.obs.assign(**label_columns(keys, cell_types, labels))


def annotate_bins(
    source: Source, keys: Keys, record: dict[str, Any], labels: Labels, confidence: NDArray[np.float16]
) -> None:
    """Add a result to the table of bins that it came from."""
    table = source.table
    assert table is not None
    table.obsm[keys.confidence] = confidence
    if source.centres is not None:
        table.obsm[names.SPATIAL] = source.centres
    set_labels(table, keys, list(record[names.CELL_TYPES]), labels)
    table.uns.update(result_uns(keys, record))
