"""The smallest folders that spatialdata-io's real readers open, one writer and one reader for each platform.

Each writer takes molecules (columns x, y, gene) and adds controls, and for Xenium rows of low quality, that must be
filtered out again. In the first image of each platform, the pixels that hold a given molecule are bright.
"""

import json
import warnings
from importlib import import_module
from pathlib import Path
from unittest import mock

import anndata as ad
import geopandas
import h5py
import imageio.v3 as iio
import numpy as np
import pandas as pd
import scipy.sparse as sp
import shapely
import tifffile
import zarr

N_CONTROLS = 40
N_LOW_QUALITY = 30

XENIUM_PIXEL_SIZE = 0.2125
MERSCOPE_MICRONS_TO_PIXELS = np.array([[2.0, 0, 6], [0, 2.0, 10], [0, 0, 1]])
COSMX_ORIGIN = np.array([-64.0, -32.0])  # global pixels are the molecules' x and y plus this
VISIUM_HD_MICRONS_PER_PIXEL = 0.5
CELLS = np.array([[8.0, 8], [30, 10], [50, 14], [12, 30], [28, 33], [52, 28]])  # of Xenium and MERSCOPE, in microns
VISIUM_HD_ANGLE = np.radians(12)


def write_xenium(folder, molecules):
    """Write x and y as microns. One control has a gene's name, and only its `is_gene` tells."""
    folder = _make(folder)
    controls = ["NegControlProbe_00042", "BLANK_0006", "UnassignedCodeword_0001", molecules["gene"].iloc[0]]
    rows = pd.concat(
        [
            _with_controls(molecules, controls).assign(qv=40.0, is_gene=lambda rows: rows.index < len(molecules)),
            _some(molecules, N_LOW_QUALITY, seed=1).assign(qv=19.5, is_gene=True),
        ],
        ignore_index=True,
    )
    transcripts = rows.rename(columns={"x": "x_location", "y": "y_location", "gene": "feature_name"})
    transcripts = transcripts.assign(
        z_location=10.0, transcript_id=rows.index, cell_id="UNASSIGNED", overlaps_nucleus=0
    )
    floats = dict.fromkeys(["x_location", "y_location", "z_location", "qv"], "float32")
    transcripts.astype(floats).to_parquet(folder / "transcripts.parquet")
    specs = {"analysis_sw_version": "xenium-1.5.0", "pixel_size": XENIUM_PIXEL_SIZE}
    (folder / "experiment.xenium").write_text(json.dumps(specs))
    _write_xenium_cells(folder, molecules["gene"].iloc[0])
    tifffile.imwrite(folder / "morphology_focus.ome.tif", _picture(_xy(molecules) / XENIUM_PIXEL_SIZE))
    return folder


def _write_xenium_cells(folder, gene):
    """Write squares of 4 microns about the `CELLS`, of which the kth has k molecules."""
    numbers = np.arange(1, len(CELLS) + 1)
    ids = [f"aaaaaaa{'abcdefg'[number]}-1" for number in numbers]
    cells = pd.DataFrame({"cell_id": ids, "x_centroid": CELLS[:, 0], "y_centroid": CELLS[:, 1], "cell_area": 16.0})
    cells.to_parquet(folder / "cells.parquet")
    _write_10x(folder / "cell_feature_matrix.h5", sp.csc_matrix(numbers[None]), [gene], ids)
    corners, owner = shapely.get_coordinates(_squares(CELLS), return_index=True)
    outlines = pd.DataFrame({"cell_id": np.array(ids)[owner], "vertex_x": corners[:, 0], "vertex_y": corners[:, 1]})
    mask = np.zeros((200, 280), "u4")
    for number, (x, y) in zip(numbers, np.rint(CELLS / XENIUM_PIXEL_SIZE).astype(int), strict=True):
        mask[y - 9 : y + 9, x - 9 : x + 9] = number
    with zarr.storage.ZipStore(folder / "cells.zarr.zip", mode="w") as store:
        group = zarr.group(store, zarr_format=2)
        group["cell_id"] = np.column_stack([numbers, np.ones_like(numbers)]).astype("u4")
        group["seg_mask_value"] = numbers.astype("u4")
        group["cell_summary"] = np.column_stack([CELLS, np.ones((len(CELLS), 2))])
        group["cell_summary"].attrs["column_names"] = ["cell_centroid_x", "cell_centroid_y", "z_level", "nucleus_count"]
        for index, part in enumerate(("nucleus", "cell")):
            group[f"masks/{index}"] = mask
            outlines.to_parquet(folder / f"{part}_boundaries.parquet")


def read_xenium(folder):
    return _read("xenium", folder, morphology_mip=False)


def write_merscope(folder, molecules):
    """Write x and y as global microns, beside a misleading local pair."""
    folder = _make(folder, "images")
    rows = _with_controls(molecules, ["Blank-1", "Blank-27"]).astype({"x": float, "y": float})
    rows = rows.assign(global_x=rows.x, global_y=rows.y, global_z=3.0, x=rows.x % 20, y=rows.y % 20)
    rows.assign(barcode_id=0, fov=0, transcript_id="-1").to_csv(folder / "detected_transcripts.csv")
    matrix = MERSCOPE_MICRONS_TO_PIXELS
    np.savetxt(folder / "images/micron_to_mosaic_pixel_transform.csv", matrix)
    tifffile.imwrite(folder / "images/mosaic_DAPI_z3.tif", _picture(_xy(molecules) @ matrix[:2, :2].T + matrix[:2, 2]))
    ids = 10**18 + np.arange(len(CELLS))
    cells = pd.DataFrame({"EntityID": ids, "fov": 0, "center_x": CELLS[:, 0], "center_y": CELLS[:, 1]})
    cells.to_csv(folder / "cell_metadata.csv", index=False)
    counts = pd.DataFrame({"cell": ids, molecules["gene"].iloc[0]: np.arange(1, len(ids) + 1), "Blank-1": 1})
    counts[::-1].to_csv(folder / "cell_by_gene.csv", index=False)
    outlines = {"EntityID": ids, "ZIndex": 0, "Geometry": shapely.multipolygons(_squares(CELLS)[:, None])}
    geopandas.GeoDataFrame(outlines, geometry="Geometry").to_parquet(folder / "cell_boundaries.parquet")
    return folder


def read_merscope(folder):
    return _read(
        "merscope", folder, slide_name="slide", region_name="region", cells_boundaries=False, cells_table=False
    )


def write_cosmx(folder, molecules):
    """Write x and y as pixels, shifted by `COSMX_ORIGIN` and split among 2 × 2 fields of view."""
    folder = _make(folder, "CellComposite", "CellLabels")
    size = max(8, int(_xy(molecules).max()) // 2 + 1)
    corners = {1 + i + 2 * j: np.array([i, j]) * size for j in (0, 1) for i in (0, 1)}
    rows = _with_controls(molecules, ["NegPrb3", "Negative1", "SystemControl12", "FalseCode7"])
    fov = 1 + (_xy(rows) // size).astype(int) @ [1, 2]
    transcripts = pd.DataFrame({"fov": fov, "cell_ID": 0})
    transcripts[["x_global_px", "y_global_px"]] = _xy(rows) + COSMX_ORIGIN
    transcripts[["x_local_px", "y_local_px"]] = _xy(rows) % size
    transcripts.assign(z=0, target=rows.gene, CellComp="Cytoplasm").to_csv(folder / "run_tx_file.csv", index=False)

    # The reader fits each field's transformation to the centres of its cells, so three are needed.
    centres = np.array([[1, 1], [5, 1], [1, 5]])
    cells = pd.DataFrame(
        [
            (fov, cell, *centre, *(centre + corner + COSMX_ORIGIN))
            for fov, corner in corners.items()
            for cell, centre in enumerate(centres, 1)
        ],
        columns=["fov", "cell_ID", *(f"Center{axis}_{frame}_px" for frame in ("local", "global") for axis in "XY")],
    )
    cells.to_csv(folder / "run_metadata_file.csv", index=False)
    cells[["fov", "cell_ID"]].assign(**{rows.gene[0]: cells.index + 1}).to_csv(
        folder / "run_exprMat_file.csv", index=False
    )
    xy, owner = shapely.get_coordinates(_squares(cells.to_numpy()[:, -2:]), return_index=True)
    outlines = cells[["fov", "cell_ID"]].iloc[owner].rename(columns={"cell_ID": "cellID"})
    outlines.assign(x_global_px=xy[:, 0], y_global_px=xy[:, 1]).to_csv(folder / "run-polygons.csv", index=False)
    positions = [(fov, *(corner + COSMX_ORIGIN)) for fov, corner in corners.items()]
    positions = pd.DataFrame(positions, columns=["fov", "x_global_px", "y_global_px"])
    positions.to_csv(folder / "run_fov_positions_file.csv", index=False)

    picture = _picture(_xy(molecules), size=2 * size)
    labels = np.zeros((size, size), np.uint16)
    labels[centres[:, 1], centres[:, 0]] = [1, 2, 3]
    for fov, (x, y) in corners.items():  # the vendor's pictures are upside down
        field = picture[y : y + size, x : x + size][::-1]
        iio.imwrite(folder / f"CellComposite/CellComposite_F{fov:03}.png", np.dstack([field] * 3))
        tifffile.imwrite(folder / f"CellLabels/CellLabels_F{fov:03}.tif", labels[::-1])
    return folder


def read_cosmx(folder):
    # spatialdata-io 0.7 passes dtype= to AnnData, which anndata 0.13 no longer takes.
    def anndata(*args, dtype=None, **options):
        return ad.AnnData(*args, **options)

    with mock.patch.object(import_module("spatialdata_io.readers.cosmx"), "AnnData", anndata):
        return _read("cosmx", folder)


def write_gef(path, molecules, *, gene_fields=("gene",), resolution=500, **attributes):
    """Write a square-bin GEF. Recent files have the `gene_fields` geneID and geneName, taken from such columns."""
    fields = list(gene_fields)
    rows = molecules.groupby([*fields, "x", "y"], observed=True).size().reset_index(name="count")
    genes = rows.groupby(fields, observed=True).size().reset_index(name="count")
    genes.insert(len(fields), "offset", genes["count"].cumsum() - genes["count"])
    genes[fields] = genes[fields].astype(object).map(str.encode)
    with h5py.File(path, "w") as file:
        file["geneExp/bin1/gene"] = _records(genes, **dict.fromkeys(fields, "S64"), offset="u4", count="u4")
        file["geneExp/bin1/expression"] = _records(rows, x="i4", y="i4", count="u2")
        for name, value in {"resolution": resolution, **attributes}.items():
            (file if name.startswith("offset") else file["geneExp/bin1/expression"]).attrs[name] = [value]
    return path


def write_stereoseq(folder, molecules):
    """Write x and y as bin-1 spots. The platform has no control probes, but some are added all the same."""
    folder = _make(folder, "02.count", "03.register", "04.tissuecut", "041.cellcut", "051.cellcluster")
    rows = _with_controls(molecules, ["NegControlProbe_00042", "BLANK_0006"])
    write_gef(folder / "02.count/chip.raw.gef", rows)
    write_gef(folder / "04.tissuecut/chip.gef", rows)
    tifffile.imwrite(folder / "03.register/chip_regist.tif", _picture(_xy(molecules)))

    # The reader insists on segmented cells: here one cell with one molecule.
    gene = rows.gene[0]
    cell = ad.AnnData(np.ones((1, 1), "float32"), obs=_index("0"), var=_index(gene))
    cell.write_h5ad(folder / "051.cellcluster/chip.cell.cluster.h5ad")
    cell_fields = ["id", "x", "y", "offset", "geneCount", "expCount", "dnbCount", "area", "cellTypeID", "clusterID"]
    gene_fields = ["offset", "cellCount", "expCount", "maxMIDcount"]
    border = np.full((1, 32, 2), 32767, "int16")
    border[0, :4] = [[-1, -1], [1, -1], [1, 1], [-1, 1]]
    with h5py.File(folder / "041.cellcut/chip.cellbin.gef", "w") as file:
        group = file.create_group("cellBin")
        group["cell"] = np.array([(0, 2, 2, 0, 1, 1, 1, 4, 0, 0)], [(name, "i4") for name in cell_fields])
        group["gene"] = np.array(
            [(gene.encode(), 0, 1, 1, 1)], [("geneName", "S64"), *((f, "u4") for f in gene_fields)]
        )
        group["cellExp"] = np.array([(0, 1)], [("geneID", "u4"), ("count", "u2")])
        group["geneExp"] = np.array([(0, 1)], [("cellID", "u4"), ("count", "u2")])
        group["cellBorder"] = border
        for name in ("cellExon", "geneExon", "cellExpExon", "geneExpExon", "blockIndex", "blockSize", "cellTypeList"):
            group[name] = [0]
    return folder


def read_stereoseq(folder):
    return _read("stereoseq", folder)


def visium_hd_pixels(columns_and_rows):
    """Return the centres of bins (array_col, array_row) in pixels of the full-resolution image."""
    cos, sin = np.cos(VISIUM_HD_ANGLE), np.sin(VISIUM_HD_ANGLE)
    return 2 / VISIUM_HD_MICRONS_PER_PIXEL * np.asarray(columns_and_rows) @ [[cos, sin], [-sin, cos]] + [450, 20]


def write_visium_hd(folder, molecules):
    """Write x and y (below 500) as array_col and array_row. Only occupied bins are listed, in shuffled order."""
    bins_folder = "binned_outputs/square_002um"
    folder = _make(folder, f"{bins_folder}/spatial", "spatial", "microscope_image")
    rows = _with_controls(molecules, ["NegControlProbe_00042", "BLANK_0006"]).sample(frac=1, random_state=0)
    bin_of_row, bins = pd.MultiIndex.from_frame(rows[["x", "y"]].astype(int)).factorize()
    gene_of_row, genes = pd.factorize(rows.gene, sort=True)
    counts = sp.csc_matrix((np.ones(len(rows), "int32"), (gene_of_row, bin_of_row)))
    barcodes = [f"s_002um_{y:05}_{x:05}-1" for x, y in bins]
    _write_10x(folder / bins_folder / "filtered_feature_bc_matrix.h5", counts, genes, barcodes)

    lattice = np.array(bins.tolist())
    positions = pd.DataFrame({"barcode": barcodes, "in_tissue": 1})
    positions[["array_row", "array_col"]] = lattice[:, ::-1]
    positions[["pxl_row_in_fullres", "pxl_col_in_fullres"]] = visium_hd_pixels(lattice)[:, ::-1]
    positions.to_parquet(folder / bins_folder / "spatial/tissue_positions.parquet")
    scale_factors = {
        "bin_size_um": 2.0,
        "microns_per_pixel": VISIUM_HD_MICRONS_PER_PIXEL,
        "spot_diameter_fullres": 2 / VISIUM_HD_MICRONS_PER_PIXEL,
        "tissue_hires_scalef": 0.5,
        "tissue_lowres_scalef": 0.125,
    }
    (folder / bins_folder / "spatial/scalefactors_json.json").write_text(json.dumps(scale_factors))
    with h5py.File(folder / "slide_feature_slice.h5", "w") as file:
        file.attrs["metadata_json"] = json.dumps({"hd_layout_json": json.dumps({"file_format": "1.0"})})
    images = {"microscope_image/slide": 1, "spatial/tissue_hires_image": 0.5, "spatial/tissue_lowres_image": 0.125}
    for name, scale in images.items():
        iio.imwrite(folder / f"{name}.png", np.dstack([_picture(visium_hd_pixels(_xy(molecules)) * scale)] * 3))
    return folder


def read_visium_hd(folder, **options):
    return _read("visium_hd", folder, load_segmentations_only=False, **options)


def _write_10x(path, counts, genes, barcodes):
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(counts, name)
        texts = {
            "barcodes": barcodes,
            "features/name": genes,
            "features/id": [f"ENSG{i:011}" for i in range(len(genes))],
            "features/feature_type": ["Gene Expression"] * len(genes),
            "features/genome": ["GRCh38"] * len(genes),
        }
        for name, values in texts.items():
            file[f"matrix/{name}"] = np.array([value.encode() for value in values])


def _squares(centres):
    return shapely.box(*(centres - 2).T, *(centres + 2).T)


def _read(platform, folder, **options):
    import spatialdata_io

    with warnings.catch_warnings(action="ignore"):
        return getattr(spatialdata_io, platform)(folder, **options)


def _make(folder, *subfolders):
    for name in ("", *subfolders):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
    return Path(folder)


def _some(molecules, n, seed):
    return molecules[["x", "y", "gene"]].astype({"gene": str}).sample(n, replace=True, random_state=seed)


def _with_controls(molecules, names):
    """Add controls where there are molecules already, so that the tissue keeps its outline."""
    controls = _some(molecules, N_CONTROLS, seed=0).assign(gene=np.resize(names, N_CONTROLS))
    return pd.concat([molecules[["x", "y", "gene"]].astype({"gene": str}), controls], ignore_index=True)


def _xy(rows):
    return rows[["x", "y"]].to_numpy(float)


def _picture(pixels, size=None):
    x, y = pixels.astype(int).T
    # The readers halve an image four times.
    picture = np.zeros((size or max(64, y.max() + 2), size or max(64, x.max() + 2)), np.uint8)
    picture[y, x] = 255
    return picture


def _records(frame, **types):
    return np.rec.fromarrays([frame[name].to_numpy() for name in types], dtype=list(types.items()))


def _index(name):
    return pd.DataFrame(index=pd.Index([name], dtype=object))
