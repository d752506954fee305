"""The record of a run: what was matched, chosen and found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from ..._affine import Frames, Matrix, apply, length_factor, preceded, scaling
from ..._log import logger
from ..._spots.grid import Box
from ..._spots.tiles import TileResult
from ..inputs.genes import Match
from ..inputs.source import Source
from ..records import KIND, PARAMS, SPATIAL, VERSION, Record, digest, make_record, record_in
from . import keys as names
from .keys import Keys


class Grid(NamedTuple):
    """The spots of one section."""

    extent: Box
    """Those that its rasters cover."""
    spot_to_units: Matrix
    """From a spot's (column, row) to its centre in the element's units."""

    @property
    def pixel_to_units(self) -> Matrix:
        """From the rasters, in which pixel i covers [i, i + 1), to the element's units."""
        return self.spot_to_units @ scaling(1, self.extent.x0 - 0.5, self.extent.y0 - 0.5)

    def centres(self, tile: TileResult) -> tuple[np.ndarray, np.ndarray]:
        """Return the x and y of a tile's wanted spots, in the element's units."""
        box = tile.box
        x, y = apply(self.spot_to_units, np.arange(box.x0, box.x1), np.arange(box.y0, box.y1)[:, None])
        return x[tile.wanted], y[tile.wanted]


@dataclass(frozen=True)
class Run:
    """Everything that is settled before the tiles are classified."""

    source: Source
    grid: Grid
    """Of the first section."""
    keys: Keys
    record: Record
    var: pd.DataFrame
    n_jobs: int

    @property
    def labels(self) -> list[str]:
        """The names that the numbers of `Labels` refer to."""
        return list(self.record[names.LABELS])

    @property
    def raster_frames(self) -> Frames:
        """Where the rasters lie."""
        return preceded(self.source.frames, self.grid.pixel_to_units)


def spots_record(
    kind: str,
    params: Mapping[str, Any],
    source: Source,
    grids: Sequence[Grid],
    *,
    cell_types: Sequence[str],
    radii: Sequence[int],
    labels: Sequence[str] | None = None,
    **entries: Any,
) -> Record:
    """Return ``uns[key]``, but for the layout and id that its writer adds. `labels` begin with the `cell_types`."""
    places: list[Record] = [
        {
            names.ORIGIN: np.array([grid.extent.y0, grid.extent.x0]),
            names.SHAPE: np.array(grid.extent.shape),
            names.PIXEL_TO_UNITS: grid.pixel_to_units,
            names.N_ROWS: section.n_bins,
        }
        | ({names.LATTICE_TO_UNITS: section.to_units} if section.bins else {})
        for grid, section in zip(grids, source.sections, strict=True)
    ]
    unit, microns = source.units
    scale = {names.SPOT_SIZE: float(f"{length_factor(grids[0].spot_to_units):.12g}"), names.UNIT: unit}
    entries |= {
        names.CELL_TYPES: np.array(cell_types, object),
        names.LABELS: np.array(cell_types if labels is None else labels, object),
        names.RADII: np.array(radii),
        names.GRID: places[0] | scale | ({names.MICRONS_PER_UNIT: microns} if microns else {}),
    }
    if source.section_key is not None:
        stacked = {field: np.stack([place[field] for place in places]) for field in places[0]}
        sections = np.array([section.name for section in source.sections], object)
        entries[names.SECTIONS] = stacked | {"key": source.section_key, "names": sections}
    molecules = digest(source.genes.to_pylist(), [section.checksum for section in source.sections])
    params = {name: value for name, value in params.items() if value is not None}  # each costs a store some files
    frames = {"systems": np.array(list(source.frames), object), "frames": np.array(list(source.frames.values()))}
    return make_record(kind, params, {"molecules": molecules} | frames, **entries)


def read_record(table: AnnData | None, key: str) -> Record:
    """Return a table's record of a run in the present format, or nothing."""
    record = record_in(table, key, *names.KINDS)
    if table is not None and record.get(VERSION) == 1:
        has_rows = SPATIAL in table.obsm and names.GRID in record
        of_bins = has_rows and record[KIND] == names.DEFAULT and "points_key" not in record[PARAMS]
        layout = names.BINS if of_bins else names.SPOTS if has_rows else names.POINTER
        layout = names.STORE if "fingerprint" in record and not has_rows else layout
        record = {names.LAYOUT: layout, names.LABELS: record[names.CELL_TYPES], names.ID: ""} | record
    return record


def describe_genes(source: Source, match: Match) -> dict[str, Any]:
    """Log and return how the genes were matched, and which molecules were left out."""
    totals = source.totals
    share = float(totals[match.slide >= 0].sum() / totals.sum())
    dropped = {reason: n for reason, n in source.dropped.items() if n}
    if dropped:
        logger.info(
            f"Left out molecules of {source.where}: " + ", ".join(f"{n:,} {why}" for why, n in dropped.items()) + "."
        )
    if match.n_shared:
        logger.info(
            f"Matched {match.n_shared:,} of the slide's {len(totals):,} genes by {match.how}. "
            f"They hold {share:.0%} of its {totals.sum():,.0f} molecules."
        )
    return {
        "n_slide": len(totals),
        "n_shared": match.n_shared,
        "matched_on": match.how,
        "n_molecules": float(totals.sum()),
        "shared_molecules": share,
        "dropped": dropped,
    }
