"""What the fitted model must not claim, and what it says about the slide."""

import anndata
import numpy as np
import pandas as pd
import pytest
import spatialdata
from sklearn.dummy import DummyClassifier
from sklearn.naive_bayes import MultinomialNB
from topact_helpers import assert_same, bins, label_map, molecules, profiles, reference, slide, truth, typed

import topocell as tc

REALISTIC = {"uneven_depth": 0.4, "gaps": 0.3, "size_spread": 0.3, "variation": 0.7, "ambient": 0.1}


def shuffled(frame, share=1.0):
    random, genes = np.random.default_rng(0), frame["gene"].to_numpy().copy()
    chosen = random.random(len(frame)) < share
    genes[chosen] = random.permutation(genes[chosen])
    return frame.assign(gene=pd.Categorical(genes))


def split_in_two(cells, name):
    cells, types = cells.copy(), cells.obs["cell_type"].astype(str)
    cells.obs["family"] = types
    cells.obs["cell_type"] = types.mask((types == name) & (np.arange(len(types)) % 2 == 0), "twin")
    return cells


def accuracy(table, expected):
    return (label_map(table, expected.shape) == expected).mean()


def test_noise_is_unassigned_and_all_ambient(caplog):
    table = typed(shuffled(molecules(150)))
    assert set(table.obs["topact"]) == {"unassigned"} and not table.obsm["topact_confidence"].any()
    assert table.uns["topact"]["slide"]["ambient"] > 0.9 and "does not fit" in caplog.text


@pytest.mark.parametrize("share", [0, 0.3, 0.6])
def test_the_ambient_share_is_measured(share):
    found = typed(shuffled(molecules(200), share)).uns["topact"]["slide"]["ambient"]
    assert found == pytest.approx(share + 0.03, abs=0.09)


@pytest.mark.parametrize("options", [{}, {"platform_effect": 0.5} | REALISTIC])
def test_a_tissue_of_one_type_has_that_type_alone(options, caplog):
    sdata = tc.datasets.synthetic_tissue(size=150, proportions={"TAL": 1}, **options)
    tc.tl.topact(sdata, tc.datasets.made_up_profiles())
    assert (sdata["topact"].obs["topact"] == "TAL").mean() > 0.99 and "does not fit" not in caplog.text


def test_a_type_that_nearly_fills_a_slide_does_not_hide_a_rare_one(data_dir):
    kidney = tc.datasets.kidney_profiles()
    sdata = tc.datasets.synthetic_tissue(kidney, proportions={"PT": 99, "IMMUNE": 1}, rng=1000)
    tc.tl.topact(sdata, tc.datasets.synthetic_reference(kidney, rng=1))
    shares = sdata["topact"].obs["topact"].value_counts(normalize=True)
    assert tc.tl.score_labels(sdata).accuracy > 0.98 and shares["IMMUNE"] > 0.003


def test_a_type_that_the_sample_missed_keeps_its_name():
    frame = molecules(150, proportions=None).pipe(
        lambda all_: all_[truth(150, proportions=None)[all_["y"], all_["x"]] != "PODS"]
    )
    near = frame[np.hypot(frame["x"] - 75, frame["y"] - 75) < 5].index
    pods = profiles()["PODS"].sample(len(near), replace=True, weights=profiles()["PODS"], random_state=0)
    frame.loc[near, "gene"] = pods.index
    assert label_map(typed(frame), (150, 150))[75, 75] == "PODS"


@pytest.mark.parametrize(("key", "label"), [("cell_type", "TAL / twin"), (["cell_type", "family"], "TAL (family)")])
def test_twins_share_their_score_and_fall_back_to_one_label(key, label):
    sdata, true = slide(molecules(150)), truth(150).ravel() == "TAL"
    tc.tl.topact(sdata, split_in_two(reference(), "TAL"), cell_type_key=key)
    obs = sdata["topact"].obs
    assert (obs["topact"][true] == label).mean() > 0.85 and not obs["topact"].isin(["TAL", "twin"]).any()
    assert obs["topact_score"][obs["topact_candidate"].isin(["TAL", "twin"])].max() <= 0.5
    assert tc.get.types(sdata).loc["twin", ["confused_with", "broader_type"]].tolist() == ["TAL", label]
    before, colors = (
        obs["topact"].copy(),
        dict(zip(obs["topact"].cat.categories, sdata["topact"].uns["topact_colors"], strict=True)),
    )
    assert before.value_counts().min() > 0
    tc.tl.relabel(sdata, 0.99)
    tc.tl.relabel(sdata)
    obs = sdata["topact"].obs
    pd.testing.assert_series_equal(obs["topact"], before)
    assert list(sdata["topact"].uns["topact_colors"]) == list(colors.values())
    obs["truth"] = truth(150).ravel()
    assert tc.tl.score_labels(sdata, "truth", rename={"twin": "TAL"}).per_type.loc["TAL", "recall"] > 0.85


def test_levels_and_errors_are_saved_with_a_classifier(tmp_path):
    cells = split_in_two(reference(), "TAL")
    tc.tl.train_classifier(cells, cell_type_key=["cell_type", "family"]).save(tmp_path / "a.npz")
    assert_same(
        typed(against=tc.tl.Classifier.load(tmp_path / "a.npz")),
        typed(against=cells, cell_type_key=["cell_type", "family"]),
    )


@pytest.mark.parametrize(
    ("key", "message"), [(["family", "cell_type"], "nested columns from fine to broad"), ([], "must be a column")]
)
def test_levels_must_go_from_fine_to_broad(key, message):
    with pytest.raises(ValueError, match=message):
        typed(against=split_in_two(reference(), "TAL"), cell_type_key=key)


def test_a_store_equals_memory_with_broader_types_and_cores(tmp_path):
    frame, cells = two_cores(0.25), split_in_two(reference(), "TAL")
    tc.tl.topact(slide(frame), cells, store=tmp_path / "a.zarr", tile_size=64)
    stored, table = (
        spatialdata.read_zarr(tmp_path / "a.zarr"),
        typed(frame.sample(frac=1, random_state=0), cells, tile_size=45),
    )
    assert_same(tc.get.spots(stored), table, counts=False)
    pd.testing.assert_frame_equal(tc.get.types(stored), tc.get.types(table))
    pd.testing.assert_frame_equal(tc.get.profiles(stored), tc.get.profiles(table))


def test_a_reference_of_other_types_does_not_fit(caplog):
    sdata, other = slide(molecules(150)), profiles().set_axis(np.random.default_rng(0).permutation(profiles().index))
    tc.tl.topact(sdata, other)
    tc.tl.fixed_bins(sdata, other)
    check = tc.tl.check_reference(other, sdata)
    assert caplog.text.count("does not fit") == 3 and "does not fit" in repr(check)
    assert not check.fits and check.per_type["recall"].mean() < 0.3
    assert min((sdata[key].obs[key] == "unassigned").mean() for key in ("topact", "fixed_bins")) > 0.7
    assert tc.tl.check_reference(profiles(), sdata).fit > 0.8


def test_the_stored_matrix_explains_each_label():
    table = typed(molecules(150))
    obs, radii = table.obs[table.obs["topact"] != "unassigned"], table.uns["topact"]["radii"]
    matrices, window = table[obs.index].obsm["topact_confidence"], np.searchsorted(radii, obs["topact_radius"])
    rows = matrices[np.arange(len(obs)), window]
    np.testing.assert_array_equal(rows.argmax(axis=1), obs["topact"].cat.codes)
    np.testing.assert_array_equal(rows.max(axis=1), obs["topact_score"])
    np.testing.assert_array_equal((matrices.max(axis=2) >= np.float32(0.4)).argmax(axis=1), window)
    assert obs["topact_radius"].nunique() > 1


def test_the_users_classifier_decides():
    assert set(typed(classifier=DummyClassifier(strategy="uniform"), refine=True).obs["topact"]) == {"unassigned"}
    always = DummyClassifier(strategy="constant", constant=7)
    assert set(typed(classifier=always, refine=True).obs["topact"]) == {"PODS"}
    plain, refined = (typed(classifier=MultinomialNB(), refine=refine) for refine in (False, True))
    assert accuracy(refined, truth()) >= accuracy(plain, truth()) > 0.8
    assert_same(refined, typed(classifier=MultinomialNB(), refine=True, tile_size=17))


def test_types_learn_the_genes_that_the_reference_lacks():
    frame, unshared = molecules(200), profiles().index.str.fullmatch(r"[A-Za-z]+\d*[13579]")
    table = typed(frame, profiles()[~unshared])
    on_shared_alone = typed(frame[~frame["gene"].isin(profiles().index[unshared])], profiles()[~unshared], spot_size=1)
    assert accuracy(table, truth(200)) > accuracy(on_shared_alone, truth(200)) + 0.02
    fitted, types = tc.get.profiles(table), tc.get.types(table)
    np.testing.assert_allclose(fitted.sum(), 1)
    for name in ("PT", "TAL", "DCT", "ENDO"):
        marker = f"{name.capitalize()}1"
        assert fitted.loc[marker].idxmax() == name and marker in types.loc[name, "genes"].split(", ")
        assert types.loc[name, "support"] > 20
    assert types["share"].sum() == pytest.approx(1, abs=0.01) and types["share"].idxmax() == "PT"


def test_types_and_profiles_follow_merged_names():
    table = typed(molecules(150))
    before = tc.get.types(table)
    table.obs["topact"] = table.obs["topact"].astype(str).replace({"TAL": "distal", "DCT": "distal"})
    assert tc.get.types(table).loc["distal", "share"] == pytest.approx(before.loc[["TAL", "DCT"], "share"].sum())
    assert "TAL" not in tc.get.profiles(table) and tc.get.profiles(table)["distal"].sum() == pytest.approx(1)


def test_a_baseline_has_no_fitted_types():
    sdata = slide()
    tc.tl.fixed_bins(sdata, profiles())
    with pytest.raises(ValueError, match="keeps no fitted types"):
        tc.get.types(sdata, key="fixed_bins")


def two_cores(share):
    shallow = molecules(150).sample(frac=share, random_state=0)
    return pd.concat([molecules(150), shallow.assign(x=shallow["x"] + 220)])


@pytest.mark.parametrize("as_sections", [False, True])
def test_a_shallow_core_or_section_is_judged_at_its_own_depth(as_sections):
    frame = two_cores(0.15)
    alone = frame[frame["x"] >= 220]
    if as_sections:
        table, single = bins(frame), bins(alone)
        table.obs["section"] = np.where(table.obsm["spatial"][:, 0] < 220, "deep", "shallow")
        for each in (table, single):
            tc.tl.topact(each, reference(), spot_size=1)
    else:
        table, single = (typed(part, spot_size=1) for part in (frame, alone))
    right = [(label_map(each, (150, 370))[:, 220:] == truth(150)).sum() for each in (table, single)]
    assert right[0] > 0.97 * right[1] and table.uns["topact"]["radii"][-1] >= single.uns["topact"]["radii"][-1] - 1


def test_a_panel_of_one_gene_a_type_is_labelled():
    y, x = np.indices((40, 60)).reshape(2, -1)
    frame = pd.DataFrame({"x": x, "y": y, "gene": np.array(list("abc"))[x // 20]})
    table = typed(frame, pd.DataFrame(np.eye(3) * 20 + 0.1, list("abc"), list("ABC")))
    assert (table.obs["topact"].astype(str).str.lower().to_numpy() == frame["gene"]).mean() > 0.97


def test_realistic_tissue_is_labelled_from_a_third_of_the_genes():
    sdata = tc.datasets.synthetic_tissue(size=250, platform_effect=0.5, **REALISTIC)
    cells = tc.datasets.synthetic_reference(n_cells=500, shared_genes=1 / 3)
    tc.tl.topact(sdata, cells)
    scores = tc.tl.score_labels(sdata)
    assert cells.n_vars == 667 and scores.accuracy > 0.85 and scores.calibration_error < 0.08


def test_the_result_records_the_constants():
    constants = typed().uns["topact"]["constants"]
    assert dict(zip(constants["names"], constants["values"], strict=True))["held_out"] == 0.2


@pytest.fixture(scope="module")
def stereoseq(data_dir):
    rows = pd.read_csv(next((data_dir / "stereoseq-brain").glob("*.gem.gz")), sep="\t")
    brain = anndata.read_h5ad(data_dir / "brain-reference/zeisel2015_550cells_allgenes.h5ad")
    return rows.set_axis(["gene", "x", "y", "count"], axis=1).astype({"gene": "category"}), tc.tl.train_classifier(
        brain
    )


def test_two_halves_of_a_shallow_slide_agree(stereoseq):
    rows, brain = stereoseq
    first = np.random.default_rng(100).random(len(rows)) < 0.5
    tables = [typed(part, brain) for part in (rows, rows[first], rows[~first])]
    whole, *halves = (
        t.obs["topact"].astype(str).set_axis(pd.MultiIndex.from_arrays(t.obsm["spatial"].T)) for t in tables
    )
    both = pd.concat(halves, axis=1, keys=[0, 1]).replace("unassigned", None).dropna()
    assert (both[0] == both[1]).mean() >= 0.8 and (whole != "unassigned").mean() >= 0.2


def test_a_shuffled_brain_and_a_kidney_reference_get_no_types(stereoseq):
    rows, brain = stereoseq
    for table in (typed(shuffled(rows), brain), typed(rows, tc.datasets.kidney_profiles())):
        assert (table.obs["topact"] != "unassigned").mean() < 0.01
        assert not table.uns["topact"]["slide"]["reference_fits"].any()


def test_a_foreign_reference_gives_no_type_to_a_whole_slide(data_dir, stereoseq):
    rows = pd.read_parquet(data_dir / "merfish-ileum/transcripts.parquet").query("y < 4000")
    for frame in (rows, shuffled(rows)):
        assert (typed(frame, stereoseq[1]).obs["topact"] != "unassigned").mean() < 0.3


def test_huge_counts_give_finite_results():
    table = typed(molecules(100).assign(count=1e6), profiles())
    assert np.isfinite(table.obsm["topact_confidence"]).all() and np.isfinite(tc.get.profiles(table).to_numpy()).all()
