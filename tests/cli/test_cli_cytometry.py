from pathlib import Path

import anndata
import flowio
import numpy as np
import pytest
from cli.cli_calls import Page, refusal, succeeds

import topocell as tc

MARKERS = ["CD3", "CD19", "CD34"]
SPILLOVER = np.array([[1, 0.2, 0], [0, 1, 0.1], [0, 0, 1]])
pytestmark = pytest.mark.usefixtures("events")


def test_rare_population_ranks_first(events):
    events.replace("stem", "<b>stem</b>").to_csv("events.csv", index=False)
    assert "Populations: 3" in succeeds("cytometry events.csv --gate-key gate -o out.h5ad").stdout
    adata = anndata.read_h5ad("out.h5ad")
    np.testing.assert_array_equal(adata.obs["population"] == "0", events["gate"] == "stem")
    page = Page("out.html")
    assert page.pictures
    assert "<b>stem</b> | 20 | 0 | 20 | 1.00 | 1.00 | 1.00" in page.text
    assert "Population 0: CD34+ CD19+" in page.text


def test_a_study_is_checked_compared_and_written_for_flowjo():
    sheet, rng = ["file,donor,condition"], np.random.default_rng(0)
    for number in range(6):
        sizes = [200, 150, 60 if number % 2 else 10, 100]
        stains = 150 * np.sinh(rng.normal(np.repeat([[4, 0, 0], [0, 4, 0], [0, 4, 4], [0, 0, 0]], sizes, axis=0), 0.3))
        scatter = np.r_[rng.normal(80_000, 4000, sum(sizes[:3])), rng.normal(10_000, 2000, 100)]
        with Path(f"s{number}.fcs").open("wb") as file:
            flowio.create_fcs(file, rng.permutation(np.c_[stains, scatter]).ravel().tolist(), [*MARKERS, "FSC-A"])
        sheet.append(f"s{number}.fcs,d{number // 2},{'treated' if number % 2 else 'control'}")
    Path("sheet.csv").write_text("\n".join(sheet))
    files = " ".join(f"s{number}.fcs" for number in range(6))
    succeeds(f"cytometry {files} --samples sheet.csv --groupby condition --fcs labelled -o out.h5ad")
    adata, page = anndata.read_h5ad("out.h5ad"), Page("out.html")
    assert (adata.obs["qc"] == "debris").sum() == adata.obs["population"].isna().sum() == 600
    assert adata.uns["population_comparison"].set_index("population").loc["0", "effect"] > 2
    assert len(page.pictures) == 4
    assert "Abundance by condition" in page.text
    assert "population" in tc.io.read_cytometry("labelled").obs


def test_xshift_on_tops_is_the_librarys():
    succeeds("cytometry events.csv --method xshift --tops -o out.zarr")
    expected = tc.io.read_cytometry("events.csv")
    tc.pp.arcsinh(expected)
    tc.tl.tops(expected)
    tc.tl.xshift(expected, layer="tops")
    assert list(anndata.read_zarr("out.zarr").obs["xshift"]) == list(expected.obs["xshift"])
    assert len(Page("out.html").pictures) == 4


@pytest.mark.usefixtures("no_pictures")
class TestPreparation:
    def test_files_are_compensated_by_their_matrix(self, events):
        Path("plate").mkdir()
        mixed = events[MARKERS].to_numpy() @ SPILLOVER
        keywords = {"spillover": ",".join(map(str, [3, *MARKERS, *SPILLOVER.ravel()]))}
        for name, rows in (("a", mixed[:200]), ("b", mixed[200:])):
            with Path(f"plate/{name}.fcs").open("wb") as file:
                flowio.create_fcs(file, rows.ravel().tolist(), MARKERS, metadata_dict=keywords)
        succeeds("cytometry plate --cofactor 150 -o plate/out.h5ad")
        np.testing.assert_allclose(anndata.read_h5ad("plate/out.h5ad").X, np.arcsinh(events[MARKERS] / 150), atol=1e-4)
        assert "Events of each population in each sample" in Page("plate/out.html").text
        succeeds("cytometry plate/a.fcs plate/b.fcs --no-compensate --cofactor 5 -o raw.h5ad")
        np.testing.assert_allclose(anndata.read_h5ad("raw.h5ad").X, np.arcsinh(mixed / 5), atol=1e-4)

    @pytest.mark.parametrize(
        "matrix",
        [
            "CD3,CD19,CD34\n1,0.2,0\n0,1,0.1\n0,0,1\n",
            "CD3,dye,CD19,CD34,remark\n0,CD34,0,1,new lot\n1,CD3,0.2,0,ok\n0,CD19,1,0.1,ok\n",
        ],
    )
    def test_own_matrix(self, events, matrix):
        Path("spillover.csv").write_text(matrix)
        (events[MARKERS] @ SPILLOVER).set_axis(MARKERS, axis=1).to_csv("events.csv", index=False)
        succeeds("cytometry events.csv --spillover spillover.csv --cofactor 150 -o out.h5ad")
        np.testing.assert_allclose(anndata.read_h5ad("out.h5ad").X, np.arcsinh(events[MARKERS] / 150), atol=1e-6)

    def test_nothing_is_transformed_twice(self, events):
        succeeds("cytometry events.csv -o once.h5ad")
        succeeds("cytometry once.h5ad --method xshift --n-neighbors 20 --markers CD3,CD34 -o twice.h5ad")
        np.testing.assert_array_equal(anndata.read_h5ad("twice.h5ad").X, anndata.read_h5ad("once.h5ad").X)
        assert "only input" in refusal("cytometry once.h5ad twice.h5ad -o out.h5ad")
        np.arcsinh(events[MARKERS] / 150).to_csv("events.csv", index=False)
        assert "--transformed" in refusal("cytometry events.csv -o out.h5ad")

    def test_raw_values_called_transformed_get_a_warning(self):
        assert "untransformed" in succeeds("cytometry events.csv --transformed -o out.h5ad --quiet").stderr
        assert "Warning: | " in Page("out.html").text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--markers CD3,CD4", "CD4"),
        ("--gate-key truth", "truth"),
        ("--groupby condition", "condition"),
        ("--covariates age", "--groupby"),
        ("--compensate", "no spillover matrix"),
        ("--n-neighbors 20", "--method xshift"),
        ("--transformed --cofactor 5", "leaves the values as they are"),
    ],
)
def test_bad_options(options, cause):
    assert cause in refusal(f"cytometry events.csv -o out.h5ad {options}")
