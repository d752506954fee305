"""Cells have a physical size, and a type only with evidence."""

import re

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import spatialdata
from scipy.spatial.distance import cdist
from spatialdata.models import Image2DModel, PointsModel
from spatialdata.transformations import Scale
from study.study_data import KIDNEY, PROFILES, centroids, molecules, planted

import topocell as tc

REALISTIC = {"uneven_depth": 0.4, "gaps": 0.3, "size_spread": 0.3, "variation": 0.7, "ambient": 0.15}
RARE = ["IMMUNE", "PODS", "UROTHELIUM"]


def called(table, reference=PROFILES, **options):
    """The cells of some molecules, whose scale is not known."""
    sdata = spatialdata.SpatialData(
        points={"transcripts": PointsModel.parse(table.reset_index(drop=True), feature_key="gene")}
    )
    tc.tl.topact(sdata, reference, **options)
    tc.tl.cells(sdata)
    return sdata


def lumpy(seed, spacing=14, n=16):
    """Cells on a jittered lattice whose molecules crowd around their centres, in units that are not spots."""
    rng = np.random.default_rng(seed)
    centres = spacing * (np.indices((n, n)).reshape(2, -1).T + rng.normal(0, 0.12, (n * n, 2)))
    cell, types = np.repeat(np.arange(n * n), rng.poisson(120, n * n)), rng.integers(4, size=n * n)
    shares = (PROFILES / PROFILES.sum()).cumsum().to_numpy()[:, types[cell]]
    genes = PROFILES.index[(shares < rng.random(len(cell))).sum(axis=0).clip(max=len(PROFILES) - 1)]
    x, y = (centres[cell] + rng.normal(0, 0.2 * spacing, (len(cell), 2))).T
    return pd.DataFrame({"x": x, "y": y, "gene": pd.Categorical(genes)}), centres


@pytest.mark.parametrize("seed", range(2))
def test_the_number_of_cells_follows_neither_depth_nor_reference_nor_unit(seed):
    table, centres = lumpy(seed)
    whole = called(table)["cells"]
    assert whole.uns["cells"]["size_from"] == "density"
    assert (cdist(centres, whole.obsm["spatial"]).min(axis=1) < 5).mean() > 0.9
    for other in (
        whole,
        called(table.sample(frac=0.5, random_state=seed))["cells"],
        called(table, PROFILES.iloc[::2, :5])["cells"],
        called(table.assign(x=table.x * 7, y=table.y * 7))["cells"],
    ):
        assert other.n_obs == pytest.approx(len(centres), rel=0.12)


@pytest.mark.parametrize("proportions", [{"PT": 1}, {"PT": 0.99, "IMMUNE": 0.01}])
def test_a_tissue_of_one_type_has_the_right_number(proportions):
    sdata = tc.datasets.synthetic_tissue(PROFILES, size=400, proportions=proportions, rng=1)
    tc.tl.topact(sdata, PROFILES)
    tc.tl.cells(sdata)
    types = sdata["cells"].obs["cell_type"]
    assert 0.75 < len(types) / sdata["truth"].n_obs < 1.33
    assert (types == "PT").mean() > 0.95 and set(types) <= {*proportions, "unassigned"}


def test_without_pattern_or_scale_the_size_is_said_to_be_a_guess(caplog):
    assert called(molecules([], size=100))["cells"].uns["cells"]["size_from"] == "default"
    assert "Pass cell_area=" in caplog.text


@pytest.mark.parametrize("seed", range(2))
def test_stray_molecules_are_no_cells(seed):
    table, _ = lumpy(seed)
    rng, edge = np.random.default_rng(seed), table.x.max()
    stray = table.sample(frac=0.08, random_state=seed)
    stray = stray.assign(x=rng.uniform(edge, 2 * edge, len(stray)), y=rng.uniform(0, edge, len(stray)))
    cells = called(pd.concat([table, stray]))["cells"]
    typed = cells.obsm["spatial"][cells.obs["cell_type"] != "unassigned", 0]
    assert (typed > edge + 10).sum() <= 2 and len(typed) > 220


@pytest.mark.parametrize("options", [{}, {"refine": False, "threshold": 0.2}, {"classifier": "svm"}])
def test_shuffled_genes_give_no_rare_type(options):
    table, _ = lumpy(0)
    table["gene"] = np.random.default_rng(0).permutation(table["gene"].to_numpy())
    types = called(table, tc.datasets.synthetic_reference(PROFILES, n_cells=500), **options)["cells"].obs["cell_type"]
    assert len(types) > 100 and types[types != "unassigned"].value_counts()[1:].sum() <= 0.005 * len(types)


def test_a_label_that_the_molecules_do_not_bear_out_stays_unassigned(kidney):
    spots, places = kidney["topact"], [(130, 130), (40, 200), (220, 100)]
    spots.obs.loc[cdist(spots.obsm["spatial"], places).min(axis=1) < 6, "topact"] = "IMMUNE"
    del kidney.tables["patches_table"]
    tc.tl.cells(kidney)
    obs = kidney["cells"].obs
    false = obs.iloc[cdist(places, kidney["cells"].obsm["spatial"]).argmin(axis=1)]
    assert "IMMUNE" not in set(false["cell_type"]) and (obs["cell_type"] == "IMMUNE").sum() == 12
    assert ((obs["cell_type"] != "unassigned") == (obs["q_value"] <= 0.05)).all()
    tc.tl.nearest_distance(kidney)
    assert "unassigned" not in set(kidney["cells"].obs["nearest_type"])
    lenient = tc.tl.cells(kidney, fdr=1, copy=True)["cells"].obs
    assert lenient["cell_type"].tolist() == lenient["candidate"].tolist() == obs["candidate"].tolist()


def test_a_mixture_of_two_types_is_no_third():
    halves = [molecules([(name, 0, 0, 400)], size=120, seed=seed) for seed, name in enumerate(["VSM", "ENDO"])]
    rng = np.random.default_rng(0)
    parts = [
        half[rng.random(len(half)) < np.clip(side * (half.x - 60) / 40 + 0.5, 0, 1)]
        for half, side in zip(halves, (1, -1), strict=True)
    ]
    sdata = called(pd.concat([*parts, molecules([], size=120).eval("y = y + 120")]))
    spots = sdata["topact"]
    x, y = spots.obsm["spatial"].T
    spots.obs["topact"] = spots.obs["topact"].astype(str).mask((abs(x - 60) < 6) & (y < 120), "Both").astype("category")
    tc.tl.cells(sdata, cell_area=150)
    obs = sdata["cells"].obs
    assert (obs["candidate"] == "Both").sum() >= 4 and (obs["cell_type"] == "Both").sum() <= 1


def test_few_rare_cells_are_false_in_realistic_tissue():
    right = []
    for seed in range(3):
        sdata = tc.datasets.synthetic_tissue(PROFILES, size=400, rng=seed, capture=2e-4, **REALISTIC)
        tc.tl.topact(sdata, PROFILES, refine=False, threshold=0.3)
        tc.tl.cells(sdata)
        truth = sdata["truth"]
        for name in RARE:
            true = truth.obsm["spatial"][truth.obs["cell_type"] == name]
            right += list((cdist(centroids(sdata, name), true) <= 20).any(axis=1))
    assert len(right) > 15 and np.mean(right) >= 0.95


def test_clean_counts_lose_the_neighbours_markers_and_keep_their_own():
    discs = [("IMMUNE", 20 + 25 * i, 20 + 25 * j, 6) for i in range(6) for j in range(6)]
    table = molecules(discs, size=170, depth=2)
    table[["x", "y"]] += np.random.default_rng(0).normal(0, 1.5, (len(table), 2)).round().astype(int)
    cells = called(table)["cells"]
    immune, pt = (cells[cells.obs["cell_type"] == name] for name in ("IMMUNE", "PT"))
    markers = PROFILES.index[PROFILES["PT"] > 10 * PROFILES["IMMUNE"]]
    own = PROFILES.index[PROFILES["IMMUNE"] > 10 * PROFILES["PT"]]
    assert immune[:, markers].layers["clean"].sum() < immune[:, markers].X.sum() / 3
    assert immune[:, own].layers["clean"].sum() > 0.95 * immune[:, own].X.sum()
    assert (cells.layers["clean"] > cells.X).nnz == 0 and pt.obs["purity"].median() > 0.95
    np.testing.assert_allclose(immune.obs["purity"], immune.to_df("clean").sum(axis=1) / immune.obs["n_counts"], 1e-5)


def test_each_molecule_has_its_cell(kidney):
    found, cells = tc.get.molecules(kidney), kidney["cells"]
    assert len(found) == len(kidney["transcripts"])
    counts = found.groupby(["cell", "gene"], observed=False)["count"].sum().unstack()
    np.testing.assert_array_equal(counts.loc[cells.obs_names, cells.var_names], cells.X.toarray())
    inside = found.dropna()
    assert inside["cell_type"].tolist() == cells.obs["cell_type"][inside["cell"]].tolist()
    part = tc.get.molecules(kidney, (50, 50, 70, 70))
    pd.testing.assert_frame_equal(part, found.query("50 <= x <= 70 and 50 <= y <= 70"))
    assert set(part["label"]) == {"PODS"} and tc.get.molecules(kidney, (900, 900, 950, 950)).empty
    del kidney.points["transcripts"]
    assert (
        tc.get.molecules(kidney).groupby("cell", observed=False)["count"].sum().tolist()
        == cells.obs["n_counts"].tolist()
    )


def test_one_cell_is_drawn_with_its_genes_over_an_image(tmp_path):
    sdata = planted(KIDNEY[:13], size=120)
    sdata["topact"].obs["topact"] = sdata["topact"].obs["topact"].cat.rename_categories({"IMMUNE": "$T$"})
    tc.tl.cells(sdata)
    stain = np.arange(3600.0).reshape(1, 60, 60)
    sdata["dapi"] = Image2DModel.parse(
        stain, dims=("c", "y", "x"), transformations={"global": Scale([2, 2], ("x", "y"))}
    )
    sdata.write(tmp_path / "a.zarr")
    sdata = spatialdata.read_zarr(tmp_path / "a.zarr")
    name = sdata["cells"].obs.query("cell_type == '$T$'").index[0]
    ax = tc.pl.cell(sdata, f"cell_{name}", ax=plt.subplots()[1])
    assert ax.get_title().startswith(rf"Cell {name}: \$T\$") and len(ax.images) == 2
    x, y = sdata["cells"][name].obsm["spatial"][0]
    assert (np.mean(ax.get_xlim()), np.mean(ax.get_ylim())) == pytest.approx((x, y), abs=2)
    assert ax.images[1].get_array().min() < stain[0, int(y / 2), int(x / 2)] < ax.images[1].get_array().max()
    assert ax.child_axes[0].get_yticklabels()[-1].get_text().startswith("Immune")
    assert len(tc.pl.cell(sdata, int(name), image=False, show=False).images) == 1
    with pytest.raises(KeyError, match="no cell 'cell_9999'"):
        tc.pl.cell(sdata, "cell_9999")


def test_a_comparison_says_when_the_groups_differ_in_depth(caplog):
    cohort = {}
    for number, depth in enumerate([3, 3, 1.2, 1.2, 2.8, 2.8]):
        sdata = cohort[str(number)] = planted(KIDNEY[:13], size=120, depth=depth, seed=number)
        sdata.attrs |= {"sample": f"mouse{number}", "condition": "abc"[number // 2]}
        tc.tl.cells(sdata)
        tc.tl.patches(sdata, around="PODS", size=100, n_background=0)
        tc.tl.patch_counts(sdata)
    notes = tc.tl.compare_groups(tc.get.cohort_table(cohort), "IMMUNE", reference="a").set_index("group")["note"]
    assert re.search(r"'a' have 2\.\d times the depth of those of 'b'", notes["b"]) and "depth" not in notes["c"]
    assert "times the depth" in caplog.text
    caplog.clear()
    tc.tl.cohort_landscapes(cohort, cell_type="IMMUNE")
    assert "times the depth" in caplog.text
