"""Reading tables of bins, such as Visium HD's and Stereo-seq's."""

from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from anndata import AnnData
from numpy.typing import NDArray

from ..._affine import Matrix, fit_affine, length_factor, moved
from ..._checks import examples
from ..._parallel import thread_map
from ..._spots.batches import sort_batch
from ..frames import positions, table_frames
from ..objects import LINK, linked_elements
from ..platforms import LATTICE
from ..records import SPATIAL, table_name, tables_of
from ..sections import rows_by, section_column, section_columns
from ..units import units_of_bins
from .genes import identifiers_of
from .matrices import Counts, slide_counts
from .molecules import Part, check_finite, join_parts, sort_part
from .source import Reading, Source

_PERSPECTIVE = 0.003


def read_bins(data: Any, table_key: str | None, reading: Reading) -> Source:
    """Sort the counts of each section of a table."""
    table, where = tables_of(data)[table_key], table_name(table_key)
    if not table.n_obs:
        raise ValueError(f"{where} has no rows.")
    counts = slide_counts(table, reading.counts_layer, where)
    identifiers = identifiers_of(counts.var)
    names = next(iter(identifiers.values()))
    centres = _centres(table, data, where)
    section_key, rows_of_sections = _sections(table, reading, where)

    sections, dropped = [], Counter[str]()
    for name, rows in rows_of_sections.items():
        places, to_units = _lattice(table.obs, centres, rows, where)
        bins = sort_batch(places[rows, 0], places[rows, 1], rows, np.ones(len(rows)), table.n_obs)
        _check_not_stacked(bins.sample, where, reading)
        member = np.zeros(table.n_obs, bool)
        member[rows] = True
        chunks = [chunk for chunk in counts.chunks() if member[chunk].any()]
        sort = partial(_sort_chunk, counts, places, member, names, reading)
        parts = thread_map(sort, chunks, n_jobs=reading.n_jobs, description="Sorting bins")
        dropped = sum((part.dropped for part in parts), dropped)
        section = join_parts(parts, None, len(names), name, to_units, f"{where} (section {name!r})" if name else where)
        sections.append(replace(section, bins=[bins.bare()], n_bins=len(rows)))

    frames = table_frames(data, table, next(iter(rows_of_sections.values()))[0]) or {"global": np.eye(3)}
    elements, lacking = [] if table_key is None else [table_key], None if SPATIAL in table.obsm else centres
    units = units_of_bins(
        data, table, sections[0].to_units if set(LATTICE) <= set(table.obs) and lacking is None else None
    )
    return Source(where, sections, identifiers, dropped, frames, elements, section_key, table, lacking, units)


def _sort_chunk(
    counts: Counts, places: NDArray, member: NDArray, names: pa.Array, reading: Reading, chunk: slice
) -> Part:
    matrix = counts.rows(chunk)
    lengths = np.diff(matrix.indptr)
    x, y = (np.repeat(axis, lengths) for axis in places[chunk].T)
    values = matrix.data if member[chunk].all() else matrix.data * np.repeat(member[chunk], lengths)
    return sort_part(x, y, matrix.indices, values, names, reading.folder)


def _centres(table: AnnData, sdata: Any, where: str) -> NDArray[np.float64]:
    """Return each row's (x, y), from the table or from the element that it annotates."""
    if SPATIAL in table.obsm:
        return positions(table, where)
    link, regions = table.uns.get(LINK, {}), linked_elements(table)
    if (
        not isinstance(sdata, AnnData)
        and regions
        and all(region in sdata.points or region in sdata.shapes for region in regions)
    ):
        centres = np.empty((table.n_obs, 2))
        for region in regions:
            rows = np.flatnonzero(table.obs[link["region_key"]] == region)
            element = sdata[region]
            xy = element[["x", "y"]].compute() if region in sdata.points else element.centroid.get_coordinates()
            centres[rows] = xy.reindex(table.obs[link["instance_key"]].iloc[rows]).to_numpy(float)
        check_finite(centres, f"the positions from {examples(regions)}", where)
        return centres
    if set(LATTICE) <= set(table.obs):
        return table.obs[LATTICE].to_numpy(float)
    raise ValueError(f"{where} has no obsm['spatial'], so its bins have no positions.")


def _lattice(
    obs: pd.DataFrame, centres: NDArray, rows: NDArray[np.intp], where: str
) -> tuple[NDArray[np.float64], Matrix]:
    """Return coordinates in which the bins are upright, and the map from them to the centres."""
    if not set(LATTICE) <= set(obs):
        return centres, np.eye(3)
    places = obs[LATTICE].to_numpy(float)
    check_finite(places, "obs['array_col'] or obs['array_row']", where)
    picked = rows[:: max(1, len(rows) // 20_000)]
    to_units = fit_affine(places[picked], centres[picked])
    # A microscope sees the lattice in slight perspective.
    bins_off = max(0.5, _PERSPECTIVE * np.ptp(places[picked], axis=0).max())
    if (
        to_units is None
        or np.abs(moved(to_units, places[picked]) - centres[picked]).max() > length_factor(to_units) * bins_off
    ):
        raise ValueError(
            f"In {where}, obsm['spatial'] does not follow obs['array_row'] and obs['array_col']. "
            "If the table holds several sections, pass section_key= with the column that names them."
        )
    return places, to_units


def _sections(table: AnnData, reading: Reading, where: str) -> tuple[str | None, dict[str, NDArray[np.intp]]]:
    """Return the column that tells the sections apart, and the rows of each."""
    column = section_column(table, table, reading.section_key, where)
    if column is None and reading.section is not None:
        column = next(
            iter(section_columns(table.obs.columns, reading.section_key)), table.uns.get(LINK, {}).get("region_key")
        )
    if column is None:
        if reading.section is not None:
            raise ValueError(
                f"section={reading.section!r} was given, but {where} has no column of sections. Pass section_key=."
            )
        return None, {"": np.arange(table.n_obs)}
    if table.obs[column].isna().any():
        raise ValueError(f"{where} has rows without a section in obs[{column!r}].")
    rows = {str(name): rows for name, rows in rows_by(table.obs, column).items()}
    if reading.section is None:
        return column, rows
    if str(reading.section) not in rows:
        raise ValueError(
            f"section={reading.section!r} is not in {where}.obs[{column!r}], which has: {examples(rows, 20)}."
        )
    return column, {str(reading.section): rows[str(reading.section)]}


def _check_not_stacked(sample: NDArray[np.float64], where: str, reading: Reading) -> None:
    repeated = 1 - len(np.unique(sample, axis=0)) / max(1, len(sample))
    if repeated > 0.1 and reading.section_key is not False:
        raise ValueError(
            f"{repeated:.0%} of the bins of {where} lie exactly on another, as if it held several sections. "
            "Pass section_key= with the obs column that names them, or section_key=False to sum such bins."
        )
