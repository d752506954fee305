from pathlib import Path

import anndata
import geopandas
import numpy as np
import pytest
import shapely
from cli.cli_calls import Page, refusal, succeeds

import topocell as tc

AXES = "--radii 0 90 10 --codensities 0 150 10"
pytestmark = pytest.mark.usefixtures("cells")


def stored(name="out.h5ad"):
    return anndata.read_h5ad(name).uns["mph_landscape"]


def test_result_is_the_librarys(cells):
    name = "<img src=x onerror=alert(1)>"
    cells.assign(kind=cells["kind"].astype(str).replace("ring", name)).to_csv("cells.csv", index=False)
    printed = succeeds(f"landscapes cells.csv --groupby cloud --compare kind --cell-type T {AXES} -o out.h5ad").stdout
    adata = anndata.AnnData(obs=cells.astype({"cloud": str}), obsm={"spatial": cells[["x", "y"]].to_numpy()})
    tc.tl.mph_landscape(adata, groupby="cloud", radii=np.linspace(0, 90, 10), codensities=np.linspace(0, 150, 10))
    np.testing.assert_allclose(stored()["landscapes"], adata.uns["mph_landscape"]["landscapes"])
    assert stored()["test"]["p_value"] < 0.05
    assert f"p-value: {stored()['test']['p_value']:.3g}" in printed
    page = Page("out.html")
    assert len(page.pictures) == 4
    assert f"Clouds in {name} | 4" in page.text


@pytest.mark.usefixtures("no_pictures")
class TestTables:
    @pytest.mark.parametrize("names", [("X", "Y"), ("Centroid X µm", "Centroid Y µm"), ("x_centroid", "y_centroid")])
    def test_as_people_save_them_and_samples_are_never_pooled(self, cells, names):
        renamed = cells.rename(columns={"x": names[0], "y": names[1], "cloud": "Sample", "cell_type": "Cell Type"})
        text = renamed.assign(**{"CD4/CD8": 1}).to_csv(sep=";", decimal=",", index=False)
        Path("cells.csv").write_text(f"Cells of March\n\n{text}\n", encoding="utf-8")
        succeeds(f"landscapes cells.csv --cell-type T {AXES} -o out.h5ad")
        assert list(stored()["clouds"]["n_points"]) == [40] * 8
        np.testing.assert_allclose(anndata.read_h5ad("out.h5ad").obsm["spatial"], cells[["x", "y"]])

    def test_samples_are_not_pooled_by_a_coarser_column(self, cells):
        cells.rename(columns={"cloud": "sample"}).to_csv("cells.csv", index=False)
        succeeds(f"landscapes cells.csv --groupby kind {AXES} -o out.h5ad -q")
        clouds = anndata.read_h5ad("out.h5ad").uns["mph_landscape"]["clouds"]
        assert clouds["sample"].is_unique and len(clouds) > clouds["kind"].nunique()

    def test_parquet_with_regions_and_other_names(self, cells):
        cells.rename(columns={"x": "col", "y": "row"}).to_parquet("cells.parquet")
        halves = [shapely.box(-99, -99, 0, 99), shapely.box(0, -99, 99, 99)]
        geopandas.GeoDataFrame({"side": ["left", "right"]}, geometry=halves, crs=4326).to_file("halves.geojson")
        succeeds(f"landscapes cells.parquet --x col --y row --regions halves.geojson --degree 0 {AXES} -o out.h5ad")
        sizes = stored()["clouds"].set_index("side")["n_points"]
        assert sizes.to_dict() == {"left": (cells["x"] < 0).sum(), "right": (cells["x"] > 0).sum()}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n1,2\n3,4\n", "no column for x"),
        ("x,X,y\n1,1,2\n3,3,4\n", "several columns for x"),
        ("x,y,y\n1,1,2\n3,3,4\n", "several columns called y"),
        ("x,y\n1,2\n3,\n5,6\n", "in row 2 it is missing"),
        ("x,y\n1,2\n3,4\n5,six\n7,8\n", "in row 3 it is 'six'"),
        ("x,y,sample,section\n1,2,a,1\n3,4,b,2\n5,6,b,1\n", "Join them in a column 'section_id'"),
        ("", "no rows of numbers"),
    ],
)
def test_bad_tables(text, cause):
    Path("cells.csv").write_text(text)
    assert cause in refusal("landscapes cells.csv -o out.h5ad")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--cell-type B", "--cell-type 'B' is not in"),
        ("--sample-key cloud", "--compare"),
        ("--compare kind", "varies within a cloud"),
        ("--groupby cloud --compare dose", "--compare 'dose' is not in"),
        ("--call-cells", "SpatialData"),
    ],
)
def test_bad_options(options, cause):
    assert cause in refusal(f"landscapes cells.csv {AXES} -o out.h5ad {options}")
