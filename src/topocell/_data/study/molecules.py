"""The molecules that a result was made from, a batch at a time."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from ..._affine import moved
from ..._spots.grid import Box
from ..columns import as_labels, label_text
from ..frames import between, frames_of
from ..inputs.genes import as_text
from ..inputs.source import gene_column
from ..platforms import IS_GENE_COLUMN, QUALITY_COLUMN, column_for, filter_molecules
from ..records import PARAMS
from ..sections import section_columns
from ..spots.result import Result
from ..transcripts.keys import COUNT, GENE, X, Y

_ROWS = 1 << 20


def elements_of(result: Result) -> dict[str, Any]:
    """Return the points elements that were labelled, or nothing if the input was bins or is no longer there."""
    names = [f"{name}{result.keys.suffix}" for name in result.record[PARAMS].get("points_key", [])]
    return {name: result.data.points[name] for name in names} if set(names) <= set(result.data.points) else {}


def molecules_of(result: Result, columns: Sequence[str] = (), box: Box | None = None) -> Iterator[pd.DataFrame]:
    """Yield x and y in the result's units, gene, count and some `columns` of the molecules that the run used.

    The rows keep their index. Without the points they are the spots' counts, at the spots' centres.
    """
    genes, box = pd.CategoricalDtype(result.genes.index.unique()), box or result.box
    for name, points in (elements := elements_of(result)).items():
        matrix = between(frames_of(points), result.frames, f"points[{name!r}]").round(12)
        for frame in _used_rows(points, result.record[PARAMS], columns):
            xy, labels = moved(matrix, frame[[X, Y]].to_numpy(float)), frame[GENE].array
            codes = np.append(genes.categories.get_indexer(as_text(labels.categories).to_pylist()), -1)[labels.codes]
            rows, across = result.pixels(xy)
            kept = (codes >= 0) & (rows >= box.y0) & (rows < box.y1) & (across >= box.x0) & (across < box.x1)
            yield frame.assign(**{X: xy[:, 0], Y: xy[:, 1], GENE: pd.Categorical.from_codes(codes, dtype=genes)})[kept]
    for tile in [] if elements else result.occupied(result.tile_size):
        if tile.overlap(box).area:
            yield spot_counts(result, tile.overlap(box))


def spot_counts(result: Result, box: Box) -> pd.DataFrame:
    """Return the x, y, gene and count of a box's counts, at the spots' centres."""
    (rows, columns, numbers, counts), genes = result.entries(box), result.genes.index.unique()
    (x, y), codes = result.centres(rows, columns).T, genes.get_indexer(result.genes.index)[numbers]
    return pd.DataFrame({X: x, Y: y, GENE: pd.Categorical.from_codes(codes, genes), COUNT: counts})


def _used_rows(points: Any, params: dict[str, Any], columns: Sequence[str]) -> Iterator[pd.DataFrame]:
    names, gene = list(points.columns), gene_column(points)
    count, quality, is_gene = (column_for(role, names)[:1] for role in (COUNT, QUALITY_COLUMN, IS_GENE_COLUMN))
    sections = section_columns(names, params.get("section_key"), "The molecules")[:1] if "section" in params else []
    wanted = {X, Y, gene, *count, *quality, *is_gene, *sections, *columns}
    for partition in points[[name for name in names if name in wanted]].to_delayed():
        whole = pd.DataFrame(partition.compute(scheduler="synchronous"))
        for frame in (whole.iloc[start : start + _ROWS] for start in range(0, max(len(whole), 1), _ROWS)):
            genes = pd.Categorical(frame[gene])
            counts = frame[count[0]].to_numpy() if count else np.ones(len(frame), np.int32)
            kept = filter_molecules(
                as_text(genes.categories),
                genes.codes,
                counts,
                Counter(),
                elsewhere=as_labels(frame[sections[0]]) != label_text(params["section"]) if sections else None,
                is_gene=pa.array(frame[is_gene[0]], from_pandas=True) if is_gene else None,
                quality=pa.array(frame[quality[0]], from_pandas=True) if quality else None,
                min_quality=params.get("min_quality"),
            )
            frame = frame[[X, Y, *(name for name in columns if name not in (X, Y))]]
            yield frame.assign(**{GENE: genes, COUNT: counts})[kept]


def at_spots(result: Result, field: str, xy: NDArray) -> NDArray:
    """Return the value of a raster at points that lie on it."""
    size, (rows, columns) = result.tile_size, result.pixels(xy)
    values = np.zeros(len(xy), np.int32 if field == "label" else np.float32)
    for (top, left), own in pd.Series(rows).groupby([rows // size * size, columns // size * size]).indices.items():
        tile = Box(top, top + size, left, left + size).overlap(result.box)
        values[own] = result.raster(field, tile)[rows[own] - top, columns[own] - left]
    return values
