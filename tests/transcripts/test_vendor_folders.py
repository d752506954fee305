"""The vendor folders open with spatialdata-io, and read_transcripts finds the same molecules in them."""

import numpy as np
import pandas as pd
import pytest
import vendor_folders as vendors
from spatialdata import transform

import topocell as tc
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
