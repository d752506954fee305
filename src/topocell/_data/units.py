"""How long a unit of the coordinates is, as far as a reader has told."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from anndata import AnnData

from .._affine import Matrix, length_factor
from .frames import frames_of
from .platforms import PLATFORMS, STEREO_SEQ
from .records import kind_of
from .transcripts import keys

Units = tuple[str, float | None]
"""The name of a unit, and its length in microns."""

UNKNOWN: Units = ("", None)
_READER = "spatialdata_io_reader"
_OUTLINES = ("cell_boundaries", "_polygons")
_VISIUM_BARCODE = re.compile(r"s_(\d+)um_\d+_\d+")


def units_of_points(sdata: Any, names: Sequence[str]) -> Units:
    """Return the units of some points elements, whose molecules may have been transformed since they were read."""
    points, records = sdata.points[names[0]], sdata.attrs.get(keys.ATTRS, {})
    factors = {system: length_factor(matrix) for system, matrix in frames_of(points).items()}
    # This is all that SpatialData leaves of the transformations of molecules that it has moved.
    bare = len(factors) == 1 and np.allclose(list(factors.values()), 1)
    if len(names) == 1 and (record := records.get(names[0], records.get(keys.POINTS))):
        unit, microns, scale = record[keys.UNIT] or "", record[keys.MICRONS_PER_UNIT], record.get(keys.SCALE, 1)
        stretch = _stretch(points, record)
        if stretch is None:
            if names[0] not in records or (bare and "global" not in factors):
                return UNKNOWN
            stretch = scale if bare else 1
        if stretch != 1:
            unit = ("spot" if unit == "bin" else "px") if np.isclose(stretch, scale) else ""
        return unit, microns and microns / stretch

    reader = sdata.attrs.get(_READER)
    if bare and "global" not in factors:
        return UNKNOWN
    if bare and reader in ("xenium", "merscope"):
        # Their global system is in pixels, whose size shows in any outlines that are still in microns.
        outlines = next((shapes for name, shapes in sdata.shapes.items() if name.endswith(_OUTLINES)), None)
        pixels = 1 if outlines is None else length_factor(frames_of(outlines).get("global", np.eye(3)))
        return "px", None if np.isclose(pixels, 1) else 1 / pixels
    return _of_platform(reader)


def _of_platform(reader: str | None) -> Units:
    found = (p for p in (*PLATFORMS, STEREO_SEQ) if p.name.lower().replace("-", "") == reader)
    return next(((platform.unit or "", platform.microns_per_unit) for platform in found), UNKNOWN)


def _stretch(points: Any, record: Mapping[str, Any]) -> float | None:
    """Tell by how much the molecules have moved apart, from some whose place the reader noted, if they are left."""
    if not record.get(keys.ANCHORS) or keys.GENE not in points.columns:
        return None
    rows, genes, *before = zip(*record[keys.ANCHORS], strict=True)
    first = points[[keys.X, keys.Y, keys.GENE]].partitions[0].compute()
    first = first[first.index.isin(rows)]
    now = first[~first.index.duplicated()].reindex(rows)
    left = now[keys.GENE].to_numpy(object) == np.array(genes, object)
    old, new = (
        np.hypot(*(xy - xy[:1]).T) for xy in (np.transpose(before)[left], now[[keys.X, keys.Y]].to_numpy()[left])
    )
    if np.count_nonzero(old) < 2:
        return None
    stretch = float(f"{new.sum() / old.sum():.6g}")
    return stretch if stretch and np.allclose(new, stretch * old, rtol=0, atol=0.01 * new.max()) else None


def units_of_bins(data: Any, table: AnnData, lattice_to_units: Matrix | None) -> Units:
    """Return the units of a table of bins. Visium HD's barcodes give the side of a bin."""
    if lattice_to_units is not None and (found := _VISIUM_BARCODE.search(str(table.obs_names[0]))):
        microns = float(f"{int(found[1]) / length_factor(lattice_to_units):.6g}")
        return "µm" if microns == 1 else "px", microns
    reader = getattr(data, "attrs", {}).get(_READER)
    return ("px", None) if reader == "visium_hd" else _of_platform(reader)


def microns_of_table(data: Any, name: str | None) -> float | None:
    """Return the length of a unit of ``obsm["spatial"]``, in a result of topocell or a vendor's table of cells."""
    table = data if name is None else data.tables[name]
    for record in filter(kind_of, table.uns.values()):
        if microns := record.get("grid", record).get(keys.MICRONS_PER_UNIT):
            return float(microns)
    if name != keys.CELLS:
        return None
    record = data.attrs.get(keys.ATTRS, {}).get(keys.POINTS, {})
    return record[keys.MICRONS_PER_UNIT] if record.get(keys.FOLDER) else _of_platform(data.attrs.get(_READER))[1]
