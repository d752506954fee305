"""A vendor's output folder: which of its files holds the molecules, and what lies beside them."""

import json
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._checks import examples
from ..._log import logger
from ..frames import transformations
from . import keys
from .cell_tables import cosmx_cells, cosmx_pixel, merscope_cells
from .source import Geometry

# In order of preference, since a run may have its molecules in several formats.
_STEMS, _SUFFIXES = ("transcripts", "*detected_transcripts", "*tx_file"), (".parquet", ".csv", ".csv.gz")
_MOLECULES = (*(stem + suffix for stem in _STEMS for suffix in _SUFFIXES), "*.tissue.gef", "*.gem", "*.gem.gz")
_BINS = "square_*um"
_MOSAIC = "images/micron_to_mosaic_pixel_transform.csv"
Elements = dict[str, Any]


def find_molecules(folder: Path) -> Path:
    """Return the file of molecules, or Visium HD's folder of the finest bins, in a folder or just below it."""
    if folder.match(_BINS):
        return folder
    for below in ("", "*/", "*/*/"):
        for pattern in (*_MOLECULES, _BINS):
            found = sorted(path for path in folder.glob(below + pattern) if not path.name.startswith("."))
            if pattern == _BINS and len({path.parent for path in found}) == 1:
                found = found[:1]
            if len(found) > 1:
                runs = examples(path.relative_to(folder) for path in found)
                raise ValueError(f"{folder} holds several runs or regions ({runs}). Pass the folder or file of one.")
            if found:
                return found[0]
    raise ValueError(
        f"The folder {folder} has no transcripts.parquet, detected_transcripts.csv, *_tx_file.csv, *.tissue.gef or "
        "binned_outputs. Pass a vendor's output folder, or the file of molecules itself."
    )


@contextmanager
def _reading(folder: Path, alone: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # of spatialdata-io's options, and of optional files
            yield
    except MemoryError:
        raise
    except Exception as error:  # a damaged file fails in any of several libraries, most of which do not name it
        raise ValueError(f"{folder} cannot be read ({type(error).__name__}: {error}).{alone}") from error


def read_beside(file: Path, platform: str, geometry: Geometry) -> tuple[Elements, Geometry]:
    """Return the images, outlines and table of cells beside a file, and its molecules' place among them."""
    reader = {"Xenium": _xenium, "MERSCOPE": _merscope, "CosMx": _cosmx}.get(platform)
    with _reading(file.parent, f" To read the molecules alone, pass {file}."):
        elements, geometry = reader(file.parent, geometry) if reader else ({}, geometry)
    logger.info(f"Beside the molecules, {file.parent} has: {examples(elements, 20) or 'nothing that is read'}.")
    return elements, geometry


def _elements(sdata: Any) -> Elements:
    return {name: element for _, name, element in sdata.gen_elements()}


def _xenium(folder: Path, geometry: Geometry) -> tuple[Elements, Geometry]:
    import spatialdata_io

    def has(*patterns: str) -> bool:
        return all(any(folder.glob(pattern)) for pattern in patterns)

    if not has("experiment.xenium"):
        return {}, geometry
    scale = 1 / json.loads((folder / "experiment.xenium").read_bytes())["pixel_size"]
    geometry = replace(geometry, to_global=np.diag([scale, scale, 1]))
    if not has("cells.zarr.zip"):
        return {}, geometry
    cells = has("cells.parquet", "cell_feature_matrix.h5")
    sdata = spatialdata_io.xenium(
        folder,
        transcripts=False,
        cells_table=cells,
        cells_labels=cells,
        nucleus_labels=cells,
        cells_boundaries=cells and has("cell_boundaries.parquet"),
        nucleus_boundaries=cells and has("nucleus_boundaries.parquet"),
        morphology_mip=has("morphology_mip.ome.tif"),
        morphology_focus=has("morphology_focus*"),
    )
    return _elements(sdata), geometry


def _merscope(folder: Path, geometry: Geometry) -> tuple[Elements, Geometry]:
    import spatialdata_io
    from spatialdata.transformations import set_transformation

    elements = {}
    if (folder / _MOSAIC).exists():
        geometry = replace(geometry, to_global=np.loadtxt(folder / _MOSAIC))
        planes = sorted({int(image.stem.rpartition("_z")[2]) for image in folder.glob("images/mosaic_*_z[0-9]*.tif")})
        sdata = spatialdata_io.merscope(
            folder,
            z_layers=planes[len(planes) // 2 :][:1],
            slide_name="slide",
            region_name="region",
            transcripts=False,
            cells_boundaries=(folder / "cell_boundaries.parquet").exists(),
            cells_table=False,
        )
        elements = {"mosaic" if kind == "images" else keys.OUTLINES: part for kind, _, part in sdata.gen_elements()}
    cells = merscope_cells(folder, elements.get(keys.OUTLINES))
    if keys.OUTLINES in cells:
        set_transformation(cells[keys.OUTLINES], transformations({"global": geometry.to_global}), set_all=True)
    return elements | cells, geometry


def _cosmx(folder: Path, geometry: Geometry) -> tuple[Elements, Geometry]:
    cells = cosmx_cells(folder)
    pixel = cosmx_pixel(cells[keys.CELLS].obs) if cells else None
    return cells, replace(geometry, microns_per_unit=pixel or geometry.microns_per_unit)


def read_visium_hd(bins: Path) -> Any:
    """Read one size of bins, with the images and cells of the run if it is whole."""
    import scanpy
    import spatialdata_io
    from spatialdata import SpatialData

    run, size = bins.parents[1], int("".join(filter(str.isdecimal, bins.name)))
    with _reading(bins, ""):
        if any(run.glob("*feature_slice.h5")):
            unnamed = {"dataset_id": "global"} if (run / "feature_slice.h5").exists() else {}
            sdata = spatialdata_io.visium_hd(
                run, bin_size=size, load_segmentations_only=False, bins_as_squares=False, gex_only=True, **unnamed
            )
        else:  # 10x Genomics offers the bins as a download of their own
            table = scanpy.read_10x_h5(bins / "filtered_feature_bc_matrix.h5")
            table.var_names_make_unique()
            places = (
                pd.read_parquet(bins / "spatial/tissue_positions.parquet").set_index("barcode").loc[table.obs_names]
            )
            table.obsm["spatial"] = np.column_stack([places.pop(f"pxl_{axis}_in_fullres") for axis in ("col", "row")])
            table.obs = places.rename_axis(None)
            sdata = SpatialData(tables={bins.name: table})
    logger.info(f"Read {sdata[bins.name].n_obs:,} bins of {size} µm into tables[{bins.name!r}].")
    return sdata
