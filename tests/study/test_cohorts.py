import anndata
import numpy as np
import pandas as pd
import pytest
import spatialdata
from scipy import stats
from scipy.spatial.distance import cdist
from study.study_data import KIDNEY, PROFILES, planted, unlabelled

import topocell as tc
from topocell._stats.groups import adjust

GRID = {"radii": np.linspace(0, 70, 15), "codensities": np.linspace(5, 12, 8), "n_landscapes": 1}


def test_every_glomerulus_is_found(cohort):
    for sdata in cohort.values():
        found = sdata["patches_table"].obs.query("kind == 'structure'")[["x", "y"]]
        assert cdist(sdata["true_glomeruli"].get_coordinates(), found).min(axis=1).max() < 15


def test_counts_find_infiltrates_and_only_arrangement_finds_rings(cohort, tmp_path):
    table = tc.get.cohort_table(cohort).query("kind == 'structure'")
    p = tc.tl.compare_groups(table, ["IMMUNE", "ring_ratio"]).set_index(["value", "group", "reference"])["p_value"]
    assert max(p["IMMUNE", "ring", "control"], p["IMMUNE", "scattered", "control"]) < 0.05
    assert p["ring_ratio", "ring", "scattered"] < 0.05 < p["IMMUNE", "ring", "scattered"]

    tc.tl.cohort_landscapes(cohort, cell_type="IMMUNE", kind="structure", **GRID).write(tmp_path / "cohort.h5ad")
    landscapes = anndata.read_h5ad(tmp_path / "cohort.h5ad")
    tc.tl.landscape_test(landscapes, "condition", groups=["ring", "scattered"], sample_key="sample")
    assert landscapes.uns["mph_landscape"]["test"]["p_value"] < 0.05


def test_landscapes_agree_from_a_table_a_store_and_a_cohort(kidney, tmp_path):
    tc.tl.topact(unlabelled(KIDNEY, size=260), PROFILES, store=tmp_path / "slide.zarr")
    streamed = spatialdata.read_zarr(tmp_path / "slide.zarr")
    tc.tl.cells(streamed)
    tc.tl.patches(streamed, around="PODS", size=100)
    for regions in (None, "patches"):
        for sdata in (kidney, streamed):
            tc.tl.mph_landscape(sdata, cell_type="IMMUNE", regions=regions, **GRID)
        expected = kidney["topact"].uns["mph_landscape"]["landscapes"]
        np.testing.assert_array_equal(streamed["topact_types"].uns["mph_landscape"]["landscapes"], expected)
    gathered = tc.tl.cohort_landscapes([streamed], cell_type="IMMUNE", **GRID)
    np.testing.assert_array_equal(gathered.uns["mph_landscape"]["landscapes"], expected)
    assert expected[0].max() > 10
    assert len(tc.pl.mph_landscape(streamed, groupby="kind", show=False)) == 2
    assert tc.pl.patch_gallery(streamed, kind="structure", show=False)[0, 0].get_title() == "0: structure"
    tc.tl.mph_landscape(streamed, cell_type="IMMUNE", table_key="cells", key_added="of_cells", **GRID)
    assert streamed["cells"].uns["of_cells"]["clouds"]["n_points"].tolist() == [12]


def test_sections_as_elements_of_one_object():
    points = {
        name: unlabelled(discs, size=120)["transcripts"] for name, discs in {"a": KIDNEY[:13], "b": KIDNEY[:1]}.items()
    }
    sdata = spatialdata.SpatialData(points={f"{name}_points": element for name, element in points.items()})
    for key in points:
        tc.tl.topact(sdata, PROFILES, points_key=f"{key}_points", key_added=key)
        tc.tl.cells(sdata, key=key)
        tc.tl.patches(sdata, around="PODS", size=100, key=key)
        tc.tl.patch_counts(sdata, key=key)
    design = pd.DataFrame({"Section": ["b", "a", "c"], "Sample": [2, 1, 3], "condition": ["sham", "treated", "sham"]})
    table = tc.get.cohort_table(sdata, design)
    assert table[["sample", "condition", "IMMUNE"]].values.tolist() == [[1, "treated", 12], [2, "sham", 0]]
    clouds = tc.tl.cohort_landscapes(sdata, design, cell_type="IMMUNE", **GRID).uns["mph_landscape"]["clouds"]
    assert (clouds["n_points"] > 500).tolist() == [True, False]


def test_bad_cohorts(cohort):
    two = {name: cohort[name] for name in ("ring_1", "ring_2")}
    with pytest.raises(KeyError, match="no row for the sections ring_2"):
        tc.get.cohort_table(two, {"ring_1": {"sample": "m1"}})
    with pytest.raises(ValueError, match="bare have no sample"):
        tc.get.cohort_table(two | {"bare": spatialdata.SpatialData()})
    with pytest.raises(KeyError, match=r"Section '0'.*Run tl.patches"):
        tc.get.cohort_table([planted([], size=40)])
    with pytest.raises(ValueError, match="No section has a patch"):
        tc.tl.cohort_landscapes(two, cell_type="IMMUNE", kind="tubule")
    with pytest.raises(ValueError, match="conditions must be"):
        tc.datasets.synthetic_cohort("clumped")


def made_up_table(n_samples, seed=0, shift=0.0):
    random = np.random.default_rng(seed)
    sample = np.repeat(np.arange(2 * n_samples), 6)
    values = random.normal(size=2 * n_samples)[sample] + random.normal(0, 0.5, len(sample)) + shift * (sample % 2)
    kind = np.tile(["structure", "background"], 6 * n_samples)
    return pd.DataFrame({"sample": sample, "condition": np.array(["a", "b"])[sample % 2], "kind": kind, "v": values})


def test_the_tests_are_scipys_on_the_samples_means():
    table = made_up_table(7, shift=1)
    a, b = (table[table.condition == group].groupby("sample").v.mean() for group in "ab")
    row = tc.tl.compare_groups(table, "v", within=False).iloc[0]
    expected = stats.ttest_ind(a, b, equal_var=False)
    assert [row.p_value, row.ci_low, row.ci_high] == pytest.approx([expected.pvalue, *expected.confidence_interval()])
    assert row.effect_size == pytest.approx((a.mean() - b.mean()) / np.sqrt((a.var() + b.var()) / 2) * (1 - 3 / 47))
    ends = np.array([row.effect_low, row.effect_high]) * np.sqrt(7 / 2)
    assert stats.nct.cdf(expected.statistic, expected.df, ends) == pytest.approx([0.975, 0.025], abs=1e-3)
    assert tc.tl.compare_groups(table, "v", within=False, test="rank").p_value[0] == stats.mannwhitneyu(a, b).pvalue

    means = table.groupby(["sample", "kind"]).v.mean().unstack()
    for test, function in {"t": stats.ttest_rel, "rank": stats.wilcoxon}.items():
        row = tc.tl.compare_groups(table, "v", groupby="kind", reference="background", test=test).iloc[0]
        assert row.p_value == pytest.approx(function(means.structure, means.background).pvalue)


def test_null_cohorts_are_rejected_at_the_nominal_rate_only_by_sample():
    nulls = {f"v{seed}": made_up_table(5, seed)["v"] for seed in range(200)}
    table = pd.concat([made_up_table(5), pd.DataFrame(nulls)], axis=1)

    def rate(**options):
        return tc.tl.compare_groups(table, list(nulls), within=False, correction=None, **options).significant.mean()

    assert 0.015 <= rate() <= 0.09 < 0.25 < rate(sample_key=False)


def test_too_few_samples_are_reported(caplog):
    single = tc.tl.compare_groups(made_up_table(1, shift=9), "v")
    assert single.p_value.isna().all()
    assert not single.significant.any()
    assert "Too few samples for any test" in caplog.text
    assert "p ≥ 0.1" in tc.tl.compare_groups(made_up_table(3), "v", test="rank").note[0]


def test_values_that_do_not_vary():
    table = made_up_table(4).assign(zero=0, step=lambda rows: rows.condition == "a")
    assert tc.tl.compare_groups(table, ["zero", "step"], within=False).p_value.tolist() == pytest.approx([1, 2 / 70])


@pytest.mark.parametrize("noise", [1, 1e-9])
def test_the_interval_of_an_effect_size_holds_it_however_large(noise):
    table = pd.DataFrame(
        {"condition": np.repeat(["a", "b"], 20), "v": np.repeat([3, 0], 20) + noise * np.tile([-1, 1], 20)}
    )
    row = tc.tl.compare_groups(table, "v").iloc[0]
    assert 0.6 * row.effect_size < row.effect_low < row.effect_size < row.effect_high < 1.4 * row.effect_size


def test_corrections():
    p = np.array([0.04, np.nan, 0.01, 0.03])
    expected = {"holm": [0.06, 0.03, 0.06], "bonferroni": [0.12, 0.03, 0.09], "fdr_bh": [0.04, 0.03, 0.04]}
    for correction, values in expected.items():
        np.testing.assert_allclose(adjust(p, correction), np.insert(values, 1, np.nan))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"values": "w"}, "values='w'"),
        ({"values": "kind"}, "must hold numbers"),
        ({"groups": ["a"]}, "needs two groups"),
        ({"groups": ["a", "c"]}, "groups='c'"),
        ({"sample_key": "mouse"}, "mouse"),
        ({"alpha": 5}, "below 1"),
    ],
)
def test_bad_comparisons(options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        tc.tl.compare_groups(made_up_table(4), **{"values": "v"} | options)


def texts(ax):
    return [text.get_text() for text in ax.texts]


def test_box_plots_carry_the_tests_marks():
    table = made_up_table(6, shift=20)
    assert texts(tc.pl.compare_groups(table, "v", show=False)) == ["background", "structure", "***", "***"]
    assert texts(tc.pl.compare_groups(table, "v", groupby="kind", show=False)) == ["ns"]
    assert texts(tc.pl.compare_groups(made_up_table(1), "v", within=False, show=False)) == ["too few"]
    assert texts(tc.pl.compare_groups(table, "v", within=False, sample_key=False, result=False, show=False)) == []
    with pytest.raises(ValueError, match="same options"):
        tc.pl.compare_groups(table, "v", result=tc.tl.compare_groups(table, "v", within=False))


def test_the_mean_ring_peaks_outside_the_glomerulus(cohort):
    ring, scattered, control = tc.pl.ring_profile(cohort, show=False).lines
    assert 35 < ring.get_xdata()[np.argmax(ring.get_ydata())] < 55
    assert max(ring.get_ydata()) > max(scattered.get_ydata()) > max(control.get_ydata())


def test_maps(kidney):
    outlines, dots = tc.pl.cells(kidney, cell_types="IMMUNE", show=False).collections
    assert len(outlines.get_segments()) == len(dots.get_offsets()) == 12
    ax = tc.pl.patches(kidney, show=False)
    assert texts(ax) == [str(name) for name in kidney["patches"].index]
    assert [text.get_text() for text in ax.get_legend().get_texts()][-2:] == ["structure", "background"]
    tc.tl.mph_landscape(kidney, cell_type="IMMUNE", **GRID)
    with pytest.raises(ValueError, match="not of patches"):
        tc.pl.patch_gallery(kidney)
    tc.tl.mph_landscape(kidney, cell_type="IMMUNE", regions="patches", **GRID)
    assert tc.pl.patch_gallery(kidney, patches=[1], show=False)[0, 0].get_title() == "1: structure"
