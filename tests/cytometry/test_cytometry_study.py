import anndata
import flowio
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import blobs
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import topocell as tc


@pytest.fixture
def plate(tmp_path):
    for seed, name in enumerate(["A1", "A2"]):
        values = np.c_[150 * np.sinh(blobs(seed=seed).X - 0.5), np.random.default_rng(0).normal(5e4, 2e3, 530)]
        with (tmp_path / f"{name}.fcs").open("wb") as file:
            flowio.create_fcs(
                file, values.ravel().tolist(), [*(f"FL{j}-A" for j in range(8)), "FSC-A"], [*blobs().var_names, ""]
            )
    return tmp_path


def study(effect=1.0, n_donors=6, seed=0):
    """Donors differ far more than the conditions do."""
    rng, rows = np.random.default_rng(seed), []
    for donor, share in enumerate(rng.uniform(0.02, 0.2, n_donors)):
        for condition, factor in (("Stim", effect), ("Unstim", 1)):
            rare = rng.random(3000) < share * factor
            level = rng.normal(donor + 0.3 * (rare & (factor > 1)), 0.3)
            known = {"donor": f"d{donor}", "condition": condition, "sample": f"{donor}{condition}", "age": donor % 4}
            rows.append(pd.DataFrame({"population": np.where(rare, "rare", "common"), "pS6": level, **known}))
    obs = pd.concat(rows, ignore_index=True).rename(str)
    return anndata.AnnData(obs[["pS6"]], obs.drop(columns="pS6"))


@pytest.mark.parametrize(
    "text",
    [
        "file,sample,donor,age\nA2.fcs,two,1.10,40\nA1.fcs,one,1.1,30\n",
        "My plate\n\nFile Name;Sample_ID;donor;age\na2;two;1.10;40\n\nC:\\data\\A1.FCS;one;1.1;30\n",
    ],
)
def test_a_sheet_names_and_describes_the_samples(plate, text):
    (plate / "sheet.csv").write_text(text)
    obs = tc.io.read_cytometry(plate, samples=plate / "sheet.csv").obs
    assert obs[["sample", "donor", "age"]].drop_duplicates().to_numpy().tolist() == [
        ["one", "1.1", 30],
        ["two", "1.10", 40],
    ]


def test_a_sheet_can_list_the_files_or_describe_a_table(plate):
    (plate / "sheet.csv").write_text("path,condition\nA2.fcs,ill\n")
    assert set(tc.io.read_cytometry(samples=plate / "sheet.csv").obs["sample"]) == {"A2"}
    with pytest.raises(ValueError, match="no single row for A1"):
        tc.io.read_cytometry(plate, samples=plate / "sheet.csv")
    (plate / "events.csv").write_text("CD3,sample\n1.5,b\n2.5,a\n")
    sheet = pd.DataFrame({"sample": ["a", "b"], "condition": ["well", "ill"]})
    assert list(tc.io.read_cytometry(plate / "events.csv", samples=sheet).obs["condition"]) == ["ill", "well"]


def test_pairs_find_what_the_spread_of_donors_hides():
    adata = study(1.5)
    paired = tc.tl.compare_populations(adata, "condition").loc["rare"]
    assert (paired["test"], paired["reference"], paired["n_group"]) == ("paired t", "Unstim", 6)
    assert paired["ci_low"] < 0.68 < paired["ci_high"]
    assert (
        paired["q_value"]
        < 0.01
        < 0.05
        < tc.tl.compare_populations(adata, "condition", sample_key=False).loc["rare", "p_value"]
    )


def test_marker_levels_are_tested_on_the_donors_means():
    adata = study(1.5)
    result = tc.tl.compare_populations(adata, "condition", markers=True).loc["rare"]
    rare = adata.obs.assign(pS6=adata.X[:, 0]).query("population == 'rare'")
    means = rare.pivot_table("pS6", "donor", "condition")
    assert result["p_value"] == pytest.approx(stats.ttest_rel(means["Stim"], means["Unstim"]).pvalue)
    assert result["effect"] == pytest.approx(0.3, abs=0.05)


def test_random_splits_of_donors_find_nothing_and_covariates_enter():
    adata, rng, found = study(n_donors=8), np.random.default_rng(0), []
    donors = pd.factorize(adata.obs["donor"])[0]
    for _ in range(20):
        adata.obs["arm"] = rng.permutation(8)[donors] < 4
        found.append(tc.tl.compare_populations(adata, "arm")["q_value"].min() < 0.05)
    assert sum(found) <= 3
    assert set(tc.tl.compare_populations(adata, "arm", covariates="age")["test"]) == {"linear model"}


def test_a_few_events_that_agree_by_luck_are_no_finding():
    obs = pd.DataFrame({"sample": np.repeat(list("abcdef"), 1000), "arm": np.repeat(["x", "y"], 3000)}).rename(str)
    obs["population"] = np.where(np.isin(np.arange(6000), [0, 1000, 2000, 2001]), "rare", "common")
    assert tc.tl.compare_populations(anndata.AnnData(obs=obs), "arm").loc["rare", "p_value"] > 0.05


def test_events_are_never_the_units():
    adata = study()
    adata.obs = adata.obs[["population", "condition"]]
    with pytest.raises(ValueError, match="sample_key="):
        tc.tl.compare_populations(adata, "condition")


def test_names_and_merges_keep_the_ranking_and_survive_saving(tmp_path):
    tc.tl.rare_populations(adata := blobs(), n_runs=2)
    before, colors = tc.get.populations(adata), list(adata.uns["population_colors"])
    tc.tl.rename_populations(adata, {0: "stem/early", "1": "rest", "2": "rest"})
    adata.write(tmp_path / "saved.h5ad")
    for events in (adata, anndata.read_h5ad(tmp_path / "saved.h5ad")[::2]):
        table = tc.get.populations(events)
        assert table.loc["stem/early", ["score", "nearest"]].tolist() == [before.loc["0", "score"], "rest"]
        assert np.isnan(table.loc["rest", "score"])
    assert list(adata.uns["population_colors"]) == colors[:2]
    with pytest.raises(KeyError, match="stem/early"):
        tc.tl.rename_populations(adata, {"0": "again"})


@pytest.mark.parametrize("cofactor", [None, 2000])
def test_new_files_get_the_named_populations_whatever_their_cofactor(plate, cofactor):
    reference, new = (tc.io.read_cytometry(plate / name) for name in ("A1.fcs", "A2.fcs"))
    tc.pp.arcsinh(reference)
    tc.tl.rare_populations(reference, n_runs=2)
    tc.tl.rename_populations(reference, {"0": "stem", "1": "rest", "2": "rest"})
    new.X[0, 6:] = 5000
    if cofactor:
        tc.pp.arcsinh(new, cofactor=cofactor)
    tc.tl.assign_populations(new, reference)
    assert list(new.obs["population"]) == ["unassigned"] + ["rest"] * 499 + ["stem"] * 30
    assert tc.get.populations(new).loc["stem", "lineage"] == "L2"
    new.write(plate / "saved.h5ad")
    with pytest.raises(ValueError, match="lacks the reference's markers CD7"):
        tc.tl.assign_populations(new[:, :7].copy(), reference)


def test_fcs_files_hold_the_raw_values_and_the_labels(plate):
    adata = tc.io.read_cytometry(plate)
    raw = adata.X.copy()
    tc.pp.arcsinh(adata)
    tc.tl.rare_populations(adata, n_runs=2)
    tc.tl.rename_populations(adata, {"0": "=stem"})
    files = tc.io.write_fcs(adata, plate / "out")
    written = flowio.FlowData(files[1])
    columns = dict(zip(written.pnn_labels, written.as_array().T, strict=True))
    assert_array_equal(columns["population"], adata.obs["population"].cat.codes[530:])
    assert_allclose(columns["FSC-A"], adata.obs["FSC-A"][530:])
    assert_array_equal(tc.io.read_cytometry(files).X, raw)
    assert "population,0,'=stem" in (plate / "out/labels.csv").read_text()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tc.io.write_fcs(adata, plate / "out")
    assert tc.io.write_fcs(adata, plate / "out", overwrite=True) == files
    with pytest.raises(FileExistsError, match="never replaced"):
        tc.io.write_fcs(adata, plate, overwrite=True)
