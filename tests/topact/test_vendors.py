"""`tl.topact` on what the real readers of spatialdata-io return."""

import numpy as np
import pytest
import spatialdata
import vendor_folders as vendors
from spatialdata.transformations import Scale, get_transformation, set_transformation
from topact_helpers import assert_same, label_map, molecules, reference, slide, typed

import topocell as tc
from topocell._data.spots.finding import open_result
from topocell._spots.grid import Box


@pytest.fixture(scope="module")
def plain():
    return typed()


def opened(platform, folder):
    getattr(vendors, f"write_{platform}")(folder, molecules().astype({"gene": str}))
    return getattr(vendors, f"read_{platform}")(folder)


def matrix(element, system):
    return get_transformation(element, system).to_affine_matrix(("x", "y"), ("x", "y"))


@pytest.mark.parametrize("platform", ["xenium", "merscope"])
def test_points_lose_their_controls_and_overlay_the_image(platform, plain, tmp_path):
    sdata = opened(platform, tmp_path)
    (source,) = sdata.points.values()
    tc.tl.topact(sdata, reference())
    table = sdata.tables["topact"]
    assert_same(plain, table)
    assert table.uns["topact"]["genes"]["dropped"]["control"] == 40
    assert table.uns["topact"]["grid"]["microns_per_unit"] == 1
    first_spot = get_transformation(source).to_affine_matrix(("x", "y", "z"), ("x", "y", "z")) @ [0, 0, 0, 1]
    np.testing.assert_allclose((matrix(sdata["topact_labels"], "global") @ [0.5, 0.5, 1])[:2], first_spot[:2])


def test_molecules_that_were_transformed_have_the_units_of_their_new_system(tmp_path):
    rows = molecules()[["gene", "x", "y"]].rename(columns={"gene": "geneID"}).assign(MIDCount=1)
    (tmp_path / "bins.gem").write_text("#BinSize=4\n" + rows.to_csv(sep="\t", index=False))
    (tmp_path / "xenium").mkdir()
    found = []
    for sdata in (tc.io.read_transcripts(tmp_path / "bins.gem"), opened("xenium", tmp_path / "xenium")):
        for _ in range(2):
            grid = tc.tl.topact(sdata, reference(), copy=True)["topact"].uns["topact"]["grid"]
            found.append((grid["unit"], grid.get("microns_per_unit")))
            sdata["transcripts"] = spatialdata.transform(sdata["transcripts"], to_coordinate_system="global")
    assert found == [("bin", 2), ("spot", 0.5), ("µm", 1), ("px", pytest.approx(0.2125))]


def test_cosmx_fields_are_one_slide(tmp_path):
    frame = molecules(150).astype({"gene": str})
    vendors.write_cosmx(tmp_path, frame)
    sdata = vendors.read_cosmx(tmp_path)
    assert len(sdata.points) > 1
    tc.tl.topact(sdata, reference())
    assert_same(typed(frame), sdata.tables["topact"], vendors.COSMX_ORIGIN)
    np.testing.assert_allclose(
        matrix(sdata["topact_labels"], "global") @ [0.5, 0.5, 1], [*vendors.COSMX_ORIGIN, 1], atol=1e-6
    )


def test_stereoseq_bins_take_their_places_from_the_points(plain, tmp_path):
    sdata = opened("stereoseq", tmp_path)
    tc.tl.topact(sdata, reference())
    labels = label_map(sdata.tables["bin1_table"], (60, 60))
    assert (labels == label_map(plain, (60, 60)))[labels != ""].mean() > 0.995
    assert tc.get.spots(sdata).n_obs == sdata.tables["bin1_table"].n_obs


def test_visium_hd_is_labelled_on_its_rotated_lattice(plain, tmp_path):
    sdata = opened("visium_hd", tmp_path / "outs")
    table = sdata.tables["square_002um"]
    table.X = table.X * np.float32(0.9)
    barcodes = list(table.obs_names)
    tc.tl.topact(sdata, reference())
    rows, columns = table.obs["array_row"], table.obs["array_col"]
    assert list(table.obs_names) == barcodes
    assert (label_map(plain, (60, 60))[rows, columns] == table.obs["topact"]).mean() > 0.98
    centres = (
        np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) @ matrix(sdata["topact_labels"], "slide").T
    )
    np.testing.assert_allclose(centres[:, :2], table.obsm["spatial"], atol=1e-3)
    assert "global" not in get_transformation(sdata["topact_labels"], get_all=True)

    in_memory = sdata["topact_labels"].values
    tc.tl.topact(sdata, reference(), store=tmp_path / "slide.zarr")
    np.testing.assert_array_equal(spatialdata.read_zarr(tmp_path / "slide.zarr")["topact_labels"], in_memory)
    assert tc.get.spots(sdata).n_obs == table.n_obs

    pitch = table.uns["topact"]["grid"]["spot_size"]
    tc.tl.topact(sdata, reference(), spot_size=2.1 * pitch)
    assert table.uns["topact"]["grid"]["spot_size"] == pytest.approx(2 * pitch)
    tc.tl.relabel(sdata, 0.1)
    np.testing.assert_array_equal(
        sdata["topact_labels"].values[(rows + 1) // 2, (columns + 1) // 2], table.obs["topact"].cat.codes + 1
    )

    table.obsm["spatial"] = table.obsm["spatial"] + 500 * (np.arange(table.n_obs) % 2)[:, None]
    with pytest.raises(ValueError, match="does not follow"):
        tc.tl.topact(sdata, reference())


@pytest.mark.parametrize("scan", [True, False])
@pytest.mark.parametrize("edit", ["system", "global", "in place", "renamed", "placed", "element"])
def test_the_scale_follows_the_molecules(tmp_path, edit, scan):
    molecules().to_csv(tmp_path / "a.csv")
    sdata = tc.io.read_transcripts(tmp_path / "a.csv", microns_per_unit=0.5, scan=scan)
    points, larger = sdata["transcripts"], Scale([4, 4], ("x", "y"))
    if edit in ("system", "global", "placed"):
        set_transformation(points, larger, system := "mine" if edit == "system" else "global")
        if edit != "placed":
            sdata = sdata.transform_to_coordinate_system(system)
    elif edit == "in place":
        sdata["transcripts"] = spatialdata.transform(points, larger, maintain_positioning=True)
    elif edit == "renamed":
        sdata.rename_coordinate_systems({"global": "slide_1"})
    else:
        sdata["molecules"] = sdata.points.pop("transcripts")
    tc.tl.topact(sdata, reference(), refine=False)
    expected = 0.125 if edit in ("system", "global", "in place") else 0.5
    assert sdata["topact"].uns["topact"]["grid"]["microns_per_unit"] == expected


def test_the_scale_of_moved_molecules_is_unknown_without_the_readers_notes(tmp_path):
    sdata = opened("merscope", tmp_path)
    (name,) = sdata.points
    set_transformation(sdata[name], Scale([3, 3], ("x", "y")), "mine")
    sdata[name] = spatialdata.transform(sdata[name], to_coordinate_system="mine")
    tc.tl.topact(sdata, reference(), refine=False)
    assert "microns_per_unit" not in sdata["topact"].uns["topact"]["grid"]


@pytest.mark.parametrize(("platform", "microns"), [("xenium", 1), ("cosmx", 0.12028), ("visium_hd", 0.5)])
def test_the_scale_of_a_folder_reaches_later_results(tmp_path, platform, microns):
    getattr(vendors, f"write_{platform}")(tmp_path, molecules().astype({"gene": str}))
    sdata = tc.io.read_transcripts(tmp_path)
    tc.tl.topact(sdata, reference())
    tc.tl.cells(sdata)
    tc.tl.mph_landscape(sdata, table_key="cells")
    assert sdata["cells"].uns["cells"]["microns_per_unit"] == pytest.approx(microns)
    assert sdata["cells"].uns["mph_landscape"]["params"]["microns_per_unit"] == pytest.approx(microns)


def test_bins_in_perspective_keep_their_places(tmp_path):
    table = opened("visium_hd", tmp_path)["square_002um"].copy()
    del table.uns["spatialdata_attrs"]
    lattice = table.obs[["array_col", "array_row"]].to_numpy()
    table.obs[["array_col", "array_row"]] = lattice = lattice + 3000 * (lattice >= 30)
    table.obsm["spatial"] = 7 * lattice / (1 + lattice @ [[4e-7], [6e-7]])
    tc.tl.topact(table, reference())
    result = open_result(table, "topact")
    for x, y in ((0, 0), (3030, 0), (3030, 3030)):
        here = table[(lattice >= (x, y)).all(axis=1) & (lattice < (x + 30, y + 30)).all(axis=1)].obs
        raster = result.raster("label", Box(y, y + 30, x, x + 30))
        found = raster[here["array_row"] - y, here["array_col"] - x]
        np.testing.assert_array_equal(found, here["topact_type_id"])


def test_an_element_with_a_column_that_may_be_counts():
    with pytest.raises(ValueError, match=r"'n_umi'.*rename it to 'count'"):
        tc.tl.topact(slide(molecules().assign(n_umi=2)), reference())
