"""The vendor folders open with spatialdata-io, and read_transcripts finds the same molecules in them."""

import numpy as np
import pandas as pd
import pytest
import vendor_folders as vendors
from spatialdata import get_centroids, read_zarr, transform

import topocell as tc
from topocell._affine import moved
from topocell._data.frames import frames_of
from topocell._data.platforms import is_control


@pytest.fixture(scope="module")
def molecules():
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 70, 500), rng.integers(0, 40, 500)
    return pd.DataFrame({"x": x, "y": y, "gene": rng.choice(["NEGR1", "NANOG", "Gfap"], 500)})


def listed(frame, shift=(0, 0)):
    if "count" in frame:
        frame = frame.loc[frame.index.repeat(frame["count"])]
    return sorted(zip((frame.x - shift[0]).round(6), (frame.y - shift[1]).round(6), frame.gene, strict=True))


@pytest.mark.parametrize(
    ("write", "name", "platform", "unit", "shift"),
    [
        (vendors.write_xenium, "transcripts.parquet", "Xenium", "µm", (0, 0)),
        (vendors.write_merscope, "detected_transcripts.csv", "MERSCOPE", "µm", (0, 0)),
        (vendors.write_cosmx, "run_tx_file.csv", "CosMx", "px", vendors.COSMX_ORIGIN),
        (vendors.write_stereoseq, "04.tissuecut/chip.gef", "Stereo-seq", "spot", (0, 0)),
    ],
)
def test_read_transcripts_undoes_each_writer(tmp_path, molecules, write, name, platform, unit, shift):
    sdata = tc.io.read_transcripts(write(tmp_path, molecules) / name)
    assert listed(sdata["transcripts"].compute(), shift) == listed(molecules)
    record = sdata.attrs["topocell"]["transcripts"]
    assert (record["platform"], record["unit"]) == (platform, unit)
    assert record["microns_per_unit"] == pytest.approx({"µm": 1, "px": 0.12, "spot": 0.5}[unit], rel=0.01)
    assert record["dropped"]["control"] == vendors.N_CONTROLS
    assert record["dropped"]["low_quality"] == (vendors.N_LOW_QUALITY if platform == "Xenium" else 0)


def test_xenium(tmp_path, molecules):
    rows = vendors.read_xenium(vendors.write_xenium(tmp_path, molecules))["transcripts"].compute()
    assert listed(rows[rows.is_gene & (rows.qv >= 20)].rename(columns={"feature_name": "gene"})) == listed(molecules)


def test_merscope(tmp_path, molecules):
    rows = vendors.read_merscope(vendors.write_merscope(tmp_path, molecules))["slide_region_transcripts"].compute()
    assert listed(rows[~is_control(rows.gene)]) == listed(molecules)


def test_cosmx_fields_tile_the_slide_and_overlay_their_images(tmp_path, molecules):
    sdata = vendors.read_cosmx(vendors.write_cosmx(tmp_path, molecules))
    fields = [transform(points, to_coordinate_system="global").compute() for points in sdata.points.values()]
    rows = pd.concat(fields).rename(columns={"target": "gene"})
    assert len(fields) == 4
    assert listed(rows[~is_control(rows.gene)], vendors.COSMX_ORIGIN) == listed(molecules)
    local = sdata["4_points"].compute()
    assert sdata["4_image"].to_numpy()[0, local.y.astype(int), local.x.astype(int)].all()


def binned(table, xy):
    counts = table[:, ~is_control(table.var_names)]
    entries = counts.X.tocoo()
    rows = {"gene": counts.var_names[entries.col], "count": entries.data.astype(int)}
    return listed(pd.DataFrame(xy[entries.row], columns=["x", "y"]).assign(**rows))


def test_stereoseq(tmp_path, molecules):
    sdata = vendors.read_stereoseq(vendors.write_stereoseq(tmp_path, molecules))
    assert binned(sdata["bin1_table"], sdata["bin1_genes"].compute().to_numpy()) == listed(molecules)


def test_visium_hd(tmp_path, molecules):
    table = vendors.read_visium_hd(vendors.write_visium_hd(tmp_path, molecules))["square_002um"]
    lattice = table.obs[["array_col", "array_row"]].to_numpy()
    assert binned(table, lattice) == listed(molecules)
    np.testing.assert_allclose(table.obsm["spatial"], vendors.visium_hd_pixels(lattice))


@pytest.mark.parametrize(
    ("platform", "centres", "others"),
    [
        (
            "xenium",
            vendors.CELLS / vendors.XENIUM_PIXEL_SIZE,
            {"nucleus_boundaries", "cell_labels", "morphology_focus"},
        ),
        ("merscope", 2 * vendors.CELLS + [6, 10], {"mosaic"}),
        ("cosmx", np.array([[1, 1], [5, 1], [1, 5]]) + vendors.COSMX_ORIGIN, set()),
    ],
)
def test_a_whole_folder_has_its_cells_among_its_molecules(tmp_path, molecules, platform, centres, others):
    getattr(vendors, f"write_{platform}")(tmp_path / "run/region_0", molecules)
    tc.io.read_transcripts(tmp_path / "run").write(tmp_path / "saved.zarr")
    sdata = read_zarr(tmp_path / "saved.zarr")
    shift = vendors.COSMX_ORIGIN if platform == "cosmx" else (0, 0)
    assert listed(sdata["transcripts"].compute(), shift) == listed(molecules)
    assert others <= {name for _, name, _ in sdata.gen_elements()}
    table = sdata["table"]
    assert table.to_df().to_dict("list") == {molecules.gene[0]: list(range(1, table.n_obs + 1))}
    found = get_centroids(sdata["cell_boundaries"]).compute().to_numpy()
    np.testing.assert_allclose(found[: len(centres)], centres, atol=1e-3)
    # The table is in the molecules' units.
    matrix = frames_of(sdata["transcripts"])["global"]
    np.testing.assert_allclose(moved(matrix, table.obsm["spatial"]), found, atol=1e-3)
    tc.tl.mph_landscape(sdata, n_neighbors=2)
    label = tc.pl.mph_landscape(sdata, show=False).get_ylabel()
    assert label == ("radius (units of 0.12 µm)" if platform == "cosmx" else "radius (µm)")


@pytest.mark.parametrize(
    ("platform", "lost", "left"),
    [
        ("xenium", ["cell*", "morph*"], set()),
        ("xenium", ["*boundaries*", "morph*"], {"table", "cell_labels", "nucleus_labels"}),
        ("merscope", ["images/*"], {"table", "cell_boundaries"}),
        ("merscope", ["images/*.tif", "cell_*"], set()),
        ("cosmx", ["*polygons*", "Cell*/*"], {"table", "cell_boundaries"}),
    ],
)
def test_a_folder_may_lack_files(tmp_path, molecules, platform, lost, left):
    getattr(vendors, f"write_{platform}")(tmp_path, molecules)
    for file in [file for pattern in lost for file in tmp_path.glob(pattern)]:
        file.unlink()
    assert {name for _, name, _ in tc.io.read_transcripts(tmp_path).gen_elements()} == {"transcripts", *left}


def test_cosmx_areas_give_the_size_of_a_pixel(tmp_path, molecules):
    file = vendors.write_cosmx(tmp_path, molecules) / "run_metadata_file.csv"
    extra = {"Area": 1000, "Area.um2": 32.4, "cell_id": "c_1", "Mean.CD3/CD45": 2}
    pd.read_csv(file).assign(**extra).to_csv(file, index=False)
    assert tc.io.read_transcripts(tmp_path).attrs["topocell"]["transcripts"]["microns_per_unit"] == 0.18


@pytest.mark.parametrize("bins_alone", [False, True])
def test_a_visium_hd_folder(tmp_path, molecules, bins_alone):
    vendors.write_visium_hd(tmp_path / "outs", molecules)
    (tmp_path / "outs/slide_feature_slice.h5").rename(tmp_path / ("other" if bins_alone else "outs/feature_slice.h5"))
    sdata = tc.io.read_transcripts(tmp_path)
    table = sdata["square_002um"]
    lattice = table.obs[["array_col", "array_row"]].to_numpy()
    assert binned(table, lattice) == listed(molecules) and bool(sdata.images) != bins_alone
    np.testing.assert_allclose(table.obsm["spatial"], vendors.visium_hd_pixels(lattice))


def test_bad_folders(tmp_path, molecules):
    for region in "ab":
        vendors.write_merscope(tmp_path / region, molecules)
    with pytest.raises(ValueError, match=r"several runs or regions \(a.detected_transcripts.csv, b"):
        tc.io.read_transcripts(tmp_path)
    (tmp_path / "a/cell_boundaries.parquet").write_text("cut short")
    with pytest.raises(ValueError, match=r"molecules alone, pass .*detected_transcripts\.csv"):
        tc.io.read_transcripts(tmp_path / "a")
