import anndata as ad
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import topocell as tc
from topocell._stats.groups import compare_two
from topocell.tl._study import measures

ROW = ["cell_type", "measure"]


def compare(adata, groupby="condition", **options):
    return tc.tl.compare_arrangement(adata, groupby, **{"around": "tumour"} | options)


def findings(result, fdr=0.01):
    return set(map(tuple, result.loc[result["q_value"] <= fdr, ROW].to_numpy()))


def values_of(result, measure, cell_type="immune"):
    values = pd.DataFrame(result.attrs["values"])
    return values[(values["measure"] == measure) & (values["cell_type"] == cell_type)]


@pytest.fixture(scope="module")
def _rings():
    return tc.datasets.synthetic_arrangement(n_samples=4, n_images=2)


@pytest.fixture
def rings(_rings):
    return _rings.copy()


@pytest.mark.parametrize(
    ("other", "shape", "measure", "sign"),
    [
        ("scattered", "long", "margin", 1),
        ("clumps", "branched", "enclosure", 1),
        ("inside", "round", "infiltration", -1),
    ],
)
def test_a_ring_is_told_from_other_arrangements(other, shape, measure, sign):
    result = compare(tc.datasets.synthetic_arrangement([other, "ring"], shape=shape))
    row = result.set_index(ROW).loc["immune", measure]
    assert row["q_value"] < 0.01 and sign * row["effect"] > 2 and (row["group"], row["n_group"]) == ("ring", 6)
    assert ("immune", "abundance") not in findings(result)


def test_fewer_cells_change_only_abundance():
    adata = tc.datasets.synthetic_arrangement("ring", n_samples=12, n_immune=300)
    adata.obs["arm"] = np.where(adata.obs["patient"].cat.codes % 2, "few", "many")
    lost = (adata.obs["arm"] == "few") & (adata.obs["cell_type"] == "immune")
    thinned = adata[~(lost.to_numpy() & (np.random.default_rng(0).random(adata.n_obs) < 0.75))]
    before, after = (compare(each, "arm", cell_types="immune").set_index("measure") for each in (adata, thinned))
    assert after.index[after["q_value"] < 0.05].tolist() == ["abundance"]
    change = after["difference"] - before["difference"]
    assert change["abundance"] == pytest.approx(2, abs=0.25)
    assert (change[["enclosure", "clustering", "landscape"]].abs() < [0.05, 0.25, 0.05]).all()


def test_each_patient_counts_once_under_one_false_discovery_rate(rings):
    result = compare(rings)
    values = values_of(result, "abundance")
    counts = rings.obs.query("cell_type == 'immune'")["patient"].value_counts()[values["sample"]]
    np.testing.assert_allclose(values["value"], np.log2(counts / (2 * 0.693**2)), atol=0.1)
    first, second = (own["value"] for _, own in values_of(result, "margin").groupby("group"))
    p_value = max(stats.ttest_ind(first, second, equal_var=equal).pvalue for equal in (True, False))
    assert result.set_index(ROW).loc[("immune", "margin"), "p_value"] == pytest.approx(p_value)
    tested = result.dropna(subset="p_value")
    np.testing.assert_allclose(tested["q_value"], stats.false_discovery_control(tested["p_value"]))
    assert len(result) == 3 * 7
    assert set(compare(rings, around=None)["measure"]) == {"abundance", "clustering", "landscape"}


def test_the_result_does_not_depend_on_order_threads_names_or_container(rings):
    expected = compare(rings, n_jobs=1).set_index(ROW)["p_value"]
    assert not rings.uns and list(rings.obs) == ["cell_type", "image", "patient", "condition"]
    shuffled = rings[np.random.default_rng(0).permutation(rings.n_obs)].copy()
    shuffled.obs["ROI"] = shuffled.obs.pop("image").str[-1]  # the same names in every patient
    images = {name: rings[rows.index] for name, rows in rings.obs.groupby("image", observed=True)}
    design = rings.obs.groupby("image", observed=True)[["patient", "condition"]].first()
    bare = {name: ad.AnnData(obs=each.obs[["cell_type"]], obsm=dict(each.obsm)) for name, each in images.items()}
    for data, options in ((shuffled, {"n_jobs": 2}), (bare, {"design": design})):
        measures._remembered.clear()
        pd.testing.assert_series_equal(compare(data, **options).set_index(ROW)["p_value"], expected, check_like=True)


def test_pairs_covariates_and_three_groups(rings):
    rings.obs["patient"] = rings.obs["patient"].str[-1]
    row = compare(rings).set_index(ROW).loc["immune", "margin"]
    assert (row["test"], row["n_group"]) == ("paired t", 4)

    adata = tc.datasets.synthetic_arrangement(["scattered", "clumps", "inside"], n_samples=4)
    adata.obs["age"] = adata.obs["patient"].cat.codes % 4 * 10.5
    result = compare(adata)
    row = result.set_index(ROW).loc["immune", "infiltration"]
    groups = values_of(result, "infiltration").groupby("group")["value"]
    pair = (groups.get_group(row[side]) for side in ("group", "reference"))
    assert row["group"] == "inside"
    assert row["p_value"] == pytest.approx(3 * compare_two(*pair, False, "t", 0.05, cautious=True)["p_value"])
    adjusted = compare(adata, covariates="age", reference="inside").set_index(ROW).loc["immune", "infiltration"]
    assert (adjusted["test"], adjusted["reference"]) == ("linear model", "inside") and adjusted["effect"] < -2


def test_a_small_group_that_agrees_by_chance_is_no_finding():
    few, many = pd.Series([0.0, 0.01, 0.02]), pd.Series(np.linspace(-1, 3, 30), range(3, 33))
    assert compare_two(few, many, True, "t", 0.05)["p_value"] < 0.001
    assert compare_two(few, many, True, "t", 0.05, cautious=True)["p_value"] > 0.1


def test_units_that_cannot_be_told_are_asked_for(rings):
    with pytest.raises(ValueError, match="sample_key="):
        compare(ad.AnnData(obs=rings.obs.drop(columns="patient"), obsm=dict(rings.obsm)))
    rings.obs = rings.obs.rename(columns={"image": "file"})
    with pytest.raises(ValueError, match=r"'file'.*section_key="):
        compare(rings)
    assert compare(rings, section_key="file")["n_group"].max() == 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groupby": "stage"}, "groupby='stage'"),
        ({"around": "islet"}, "around='islet'"),
        ({"groups": ["ring"]}, "needs two groups"),
        ({"cell_types": "B"}, "cell_types='B'"),
        ({"covariates": "age"}, "covariates='age'"),
        ({"size": 3}, "'size'"),
        ({"around": None, "width": 3}, "needs around="),
    ],
)
def test_bad_requests(rings, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        compare(rings, **options)


def test_too_few_patients_get_no_test(rings, caplog):
    result = compare(rings[rings.obs["patient"].str[-1] < "3"])
    assert result["p_value"].isna().all() and "Nothing could be tested" in caplog.text
    tc.pl.compare_arrangement(result, show=False)


def test_the_options_of_earlier_structures_are_kept(rings):
    tc.tl.structures(rings, of="tumour", width=30)
    assert compare(rings).attrs["rule"]["width"] == 30
    assert compare(rings, around="stroma").attrs["rule"]["width"] > 50


def test_each_row_leads_to_a_picture(rings, tmp_path):
    rings.obs["cell_type"] = rings.obs["cell_type"].cat.rename_categories({"immune": r"$\T$"})
    result = compare(rings)
    ax = tc.pl.compare_arrangement(result, show=False)
    ax.figure.canvas.draw()
    assert len(ax.collections[0].get_offsets()) == result["q_value"].count()
    result.to_parquet(tmp_path / "result.parquet")
    saved = pd.read_parquet(tmp_path / "result.parquet").query("q_value < 0.05")
    panels = tc.pl.arrangement(rings, saved, measure="enclosure", show=False)
    panels[0].figure.canvas.draw()
    section = saved.set_index("measure").loc["enclosure", "section_group"]
    own = rings[(rings.obs["image"] == section) & (rings.obs["cell_type"] == r"$\T$")]
    assert panels[2].get_title() == f"ring: {section}"
    np.testing.assert_array_equal(panels[2].collections[2].get_offsets(), own.obsm["spatial"])


def test_from_topacts_cells(cohort):
    result = tc.tl.compare_arrangement(cohort, "condition", around="PODS", groups=["scattered", "ring"])
    rows = result.set_index("measure")
    assert rows.loc["enclosure", "effect"] > 0.5 > -1 > rows.loc["infiltration", "effect"]
    assert rows.loc["abundance", "p_value"] > 0.3 and rows.loc["enclosure", "n_group"] == 4
    tc.pl.arrangement(cohort, result, show=False)


def real(data_dir, name):
    cells = pd.read_parquet(data_dir / f"cohort-{name}" / "cells.parquet").rename(index=str)
    return ad.AnnData(obs=cells.drop(columns=["x", "y"]), obsm={"spatial": cells[["x", "y"]].to_numpy()})


def test_mixed_and_compartmentalized_tumours_differ(data_dir):
    result = compare(real(data_dir, "tnbc"), around="Tumor", cell_type_key="label")
    assert len({name for name, measure in findings(result, 0.05) if measure != "abundance"}) >= 3


def test_beta_cells_are_lost(data_dir):
    result = compare(real(data_dir, "diabetes"), around=None, cell_type_key="label", reference="Non-diabetic")
    row = result.iloc[0]
    assert row[[*ROW, "group"]].tolist() == ["beta", "abundance", "Long-duration"]
    assert row["effect"] < 0 and row["q_value"] < 0.05
