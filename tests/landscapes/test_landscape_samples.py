"""Sections stay apart, patients count once, and the tests keep their level."""

import anndata
import numpy as np
import pandas as pd
import pytest
import shapely
import statsmodels.formula.api as smf
from click.testing import CliRunner
from landscapes.landscape_data import table
from scipy import stats

import topocell as tc
from topocell._cli import main
from topocell._topology.statistics import deviation_test, permutation_test

KEY = "mph_landscape"
AXES = {"radii": np.linspace(0, 0.6, 12), "codensities": np.linspace(0, 2, 12)}
SQUARE = [shapely.box(0, 0, 1, 1)]


def circle(n, radius=0.4):
    angles = np.linspace(0, 2 * np.pi, n, endpoint=False)
    return 0.5 + radius * np.c_[np.cos(angles), np.sin(angles)]


def stacked(clouds, **columns):
    sizes = list(map(len, clouds))
    return table(np.concatenate(clouds), **{name: np.repeat(list(values), sizes) for name, values in columns.items()})


def scattered(n_clouds, n_points=30, seed=0):
    return list(np.random.default_rng(seed).random((n_clouds, n_points, 2)))


def null_of(clouds, regions=None, **options):
    adata = stacked(clouds, cloud=range(len(clouds)))
    tc.tl.mph_landscape(adata, groupby="cloud", regions=regions, n_landscapes=1, **AXES)
    tc.tl.landscape_null(adata, n_jobs=1, **options)
    return adata.uns[f"{KEY}_null"]["clouds"]


@pytest.fixture
def study():
    """Three images of each of twelve people. The treated are older, and the value follows age."""
    rng, who = np.random.default_rng(0), np.repeat(np.arange(12), 3)
    age = (40 + 12 * (np.arange(12) >= 6) + rng.normal(0, 6, 12))[who]
    return pd.DataFrame(
        {
            "who": [f"p{i:02}" for i in who],
            "condition": np.where(who < 6, "control", "treated"),
            "age": age,
            "site": np.array(["north", "south", "west"])[who % 3],
            "v": age + rng.normal(0, 2, 36),
        }
    )


@pytest.mark.parametrize("name", ["patient", "Mouse", "Donor ID", "Metadata_Subject", "case_id", "Sample", "sample_id"])
def test_patients_count_once_under_their_usual_names(study, name):
    means = study.groupby("who")["v"].mean()
    row = tc.tl.compare_groups(study.rename(columns={"who": name}).assign(image=range(36)), "v").iloc[0]
    assert row["unit"] == name
    assert row["p_value"] == pytest.approx(stats.ttest_ind(means[:6], means[6:], equal_var=False).pvalue)


def test_patients_come_before_their_samples(study):
    study = study.assign(sample=range(36), patient=study["who"])
    assert tc.tl.compare_groups(study, "v")["n_group"].item() == 6
    with pytest.raises(ValueError, match=r"may each name the patients.*sample_key"):
        tc.tl.compare_groups(study.assign(donor=np.arange(36) % 5), "v")


@pytest.mark.parametrize("column", ["who", "number", "image"])
def test_a_test_asks_where_the_unit_cannot_be_told(study, column):
    study = study.assign(number=np.arange(36) // 3, image=range(36))[["condition", "v", column]]
    with pytest.raises(ValueError, match=f"'{column}'.*sample_key="):
        tc.tl.compare_groups(study, "v")
    assert tc.tl.compare_groups(study, "v", sample_key=False)["n_group"].item() == 18


def test_covariates_give_the_linear_model_of_the_patients(study):
    means = study.groupby(["who", "condition", "site"], as_index=False).mean()
    fit = smf.ols("v ~ condition + age + site", means).fit(cov_type="HC3", use_t=True)
    options = {"sample_key": "who", "reference": "control"}
    row = tc.tl.compare_groups(study, "v", covariates=["age", "site"], **options).iloc[0]
    term = "condition[T.treated]"
    expected = [fit.params[term], fit.pvalues[term], *fit.conf_int().loc[term]]
    assert row[["difference", "p_value", "ci_low", "ci_high"]].tolist() == pytest.approx(expected)
    assert tc.tl.compare_groups(study, "v", **options)["p_value"].item() < 0.05 < row["p_value"]


def test_covariates_in_pairs(study):
    rng = np.random.default_rng(1)
    pairs = study[np.arange(36) % 3 < 2].assign(condition=["after", "before"] * 12, depth=rng.random(24))
    wide = pairs.pivot(index="who", columns="condition", values=["v", "depth"]).swaplevel(axis=1)
    fit = smf.ols("v ~ depth", wide["after"] - wide["before"]).fit(cov_type="HC3", use_t=True)

    def p_value(covariates):
        return tc.tl.compare_groups(pairs, "v", sample_key="who", covariates=covariates)["p_value"].item()

    assert p_value(["depth", "age"]) == pytest.approx(fit.pvalues["Intercept"])
    assert p_value("age") == pytest.approx(stats.ttest_rel(wide["after", "v"], wide["before", "v"]).pvalue)


def test_covariates_that_cannot_serve(study):
    study = study.rename(columns={"who": "patient"}).assign(run=study["condition"], gaps=[np.nan] + [1] * 35)
    row = tc.tl.compare_groups(study, "v", covariates="run").iloc[0]
    assert np.isnan(row["p_value"]) and "determine the groups" in row["note"]
    untested = study.assign(v=study["v"].where(study["condition"] == "control"))
    assert "Too few" in tc.tl.compare_groups(untested, "v", covariates="site")["note"].item()
    with pytest.raises(ValueError, match="'gaps' is missing"):
        tc.tl.compare_groups(study, "v", covariates="gaps")
    with pytest.raises(ValueError, match="rank test cannot"):
        tc.tl.compare_groups(study, "v", covariates="age", test="rank")


def test_landscapes_are_tested_by_patient_and_net_of_covariates(study, tmp_path):
    study = study.assign(patient=study["who"], image=range(36), run=study["condition"]).drop(columns="who")
    # Landscapes are not linear in a ring's size, so age has two values here. One treated patient is young.
    study["age"] = np.where(np.arange(36) < 21, 30, 60)
    radii = study["age"] / 150 + np.random.default_rng(0).normal(0, 0.01, 36)
    adata = stacked([circle(30, radius) for radius in radii], **study)
    tc.tl.mph_landscape(adata, **AXES)

    def outcome(**options):
        tc.tl.landscape_test(adata, "condition", n_permutations=999, **options)
        return adata.uns[KEY]["test"]

    assert outcome()["n"].tolist() == [6, 6]
    assert outcome()["p_value"] < 0.05 < outcome(covariates="age")["p_value"]
    with pytest.raises(ValueError, match="determine the groups"):
        outcome(covariates="run")
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert list(anndata.read_h5ad(tmp_path / "a.h5ad").uns[KEY]["test"]["params"]["covariates"]) == ["age"]
    adata.obs["age"] += 1
    with pytest.raises(ValueError, match=r"run tl\.landscape_test first"):
        tc.pl.landscape_difference(adata, show=False)


def test_permutations_keep_their_level_and_power_beside_a_confounder():
    rng, groups = np.random.default_rng(0), np.repeat([0, 1], 8)

    def rate(effect):
        p_values = []
        for _ in range(400):
            age = groups[:, None] + rng.normal(size=(16, 1))
            values = (3 * age + effect * groups[:, None])[:, :, None] + rng.normal(size=(16, 3, 3))
            p_values.append(permutation_test(values, groups, 0 * groups, 99, rng, age).p_value)
        return np.mean(np.array(p_values) <= 0.05)

    assert 0.02 < rate(0) < 0.08 and rate(1.5) > 0.9


@pytest.mark.parametrize("name", ["Image", "ImageNumber", "imageid", "ROI", "fov", "core", "patient", "batch"])
def test_images_get_their_own_clouds(name):
    adata = stacked([circle(35), *scattered(1, 120)], **{name: [1, 2]})
    tc.tl.mph_landscape(adata, **AXES)
    assert adata.uns[KEY]["clouds"]["n_points"].tolist() == [35, 120]


def test_parts_of_one_picture_stay_together():
    xy = scattered(1, 900)[0]
    adata = table(xy, fov=(3 * xy).astype(int) @ [1, 3], roi=np.hypot(*(xy - 0.5).T) < 0.35)
    tc.tl.mph_landscape(adata, **AXES)
    assert adata.uns[KEY]["clouds"]["n_points"].tolist() == [900]


def test_no_groupby_pools_images():
    adata = stacked(scattered(4), patient=list("aabb"), image=range(4))
    adata.obs["type"] = ["T", "B"] * 60
    tc.tl.mph_landscape(adata, groupby="patient", **AXES)
    assert adata.uns[KEY]["clouds"]["patient"].tolist() == list("aabb")
    adata.obs["image"] %= 2
    for groupby in ("type", "image", "patient", None):
        with pytest.raises(ValueError, match=r"lay several sections|may each tell"):
            tc.tl.mph_landscape(adata, groupby=groupby, **AXES)
    adata.obs["section_id"] = adata.obs.groupby(["patient", "image"]).ngroup()
    tc.tl.mph_landscape(adata, **AXES)
    assert adata.uns[KEY]["clouds"]["n_points"].tolist() == [30] * 4


def test_the_command_keeps_names_as_text_and_takes_covariates(tmp_path):
    names = ["1.1", "1.10", "1.2", "1.20", "2", "02"]
    adata = stacked(scattered(6), sample=names, arm=list("aaabbb"), age=[3, 5, 4, 6, 2, 7])
    adata.obs.assign(x=adata.obsm["spatial"][:, 0], y=adata.obsm["spatial"][:, 1]).to_csv(tmp_path / "cells.csv")
    line = ["landscapes", tmp_path / "cells.csv", "-o", tmp_path / "a.h5ad", "--compare", "arm", "--covariates", "age"]
    assert CliRunner().invoke(main, list(map(str, line))).exit_code == 0
    stored = anndata.read_h5ad(tmp_path / "a.h5ad").uns[KEY]
    assert set(stored["clouds"]["sample"]) == set(names) and list(stored["test"]["params"]["covariates"]) == ["age"]


def test_the_null_keeps_its_level_on_small_clouds_without_regions():
    assert 0.02 < (null_of(scattered(400, 25), n_draws=19)["p_value"] <= 0.05).mean() < 0.08


def test_the_sign_tells_a_loop_from_a_clump_and_one_of_many_is_found():
    clump = np.random.default_rng(0).normal(0.5, 0.03, (60, 2))
    null = null_of([circle(60), clump, *scattered(12, 60)], SQUARE)
    assert null["z_score"].iloc[0] > 3 and null["z_score"].iloc[1] < -3
    assert (null["p_adjusted"] <= 0.05).tolist() == [True, True] + [False] * 12
    assert null["n_draws"].median() == 99
    assert (null.loc[null["p_value"] <= 0.05, "z_score"].abs() > 1.5).all()


def test_too_few_draws_are_named(caplog):
    null_of([circle(30), *scattered(3)], n_draws=19)
    assert "Omit n_draws=" in caplog.text


def test_further_draws_keep_small_p_values_valid():
    rng = np.random.default_rng(0)
    p_values = np.array([deviation_test(row[0], row[1:], 99)[1] for row in rng.gamma(2, size=(10_000, 600))])
    for level in (0.005, 0.02, 0.05, 0.3):
        assert 0.6 * level < np.mean(p_values <= level) < 1.25 * level


def test_a_cloud_gains_nothing_from_having_set_the_axes():
    rejected = 0
    for seed in range(150):
        tc.tl.mph_landscape(adata := table(np.random.default_rng(seed).random((12, 2))), n_landscapes=1)
        tc.tl.landscape_null(adata, n_draws=9, rng=seed, n_jobs=1)
        rejected += adata.uns[f"{KEY}_null"]["clouds"]["p_value"].item() <= 0.1
    assert 5 <= rejected <= 25


def spots_of(centres):
    """The points of a lattice within 4 of some centres."""
    disc = np.argwhere(np.hypot(*(np.indices((9, 9)) - 4)) <= 4) - 4
    return np.unique((np.rint(centres)[:, None] + disc).reshape(-1, 2), axis=0)


def test_the_spots_of_a_cell_move_together():
    rng, angles = np.random.default_rng(0), np.arange(24) * np.pi / 12
    chain = 50 + 30 * np.c_[np.cos(angles), np.sin(angles)]  # of cells that touch
    clouds = [table(spots_of(centres)) for centres in (chain, *rng.uniform(4, 96, (20, 14, 2)))]
    for adata in clouds:
        grid = {"radii": np.linspace(0, 40, 11), "codensities": np.linspace(0, 12, 7)}
        tc.tl.mph_landscape(adata, regions=[shapely.box(0, 0, 100, 100)], n_landscapes=1, **grid)
    tc.tl.landscape_null(joined := tc.tl.join_landscapes(clouds), n_draws=19)
    null = joined.uns[f"{KEY}_null"]["clouds"]
    assert null["p_value"].iloc[0] == 0.05 and null["z_score"].iloc[0] > 2
    assert (null["p_value"].iloc[1:] <= 0.05).sum() <= 3 and abs(null["z_score"].iloc[1:].median()) < 0.7


def test_topacts_spots_of_random_cells_are_random():
    sdata = tc.datasets.synthetic_tissue(size=200)
    tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    tc.tl.mph_landscape(sdata, cell_type="TAL", radii=np.arange(0, 40, 4.0), codensities=np.arange(12.0))
    tc.tl.landscape_null(sdata, n_draws=9)
    assert abs(tc.get.landscapes(sdata, key=f"{KEY}_null").obs["z_score"].item()) < 4
