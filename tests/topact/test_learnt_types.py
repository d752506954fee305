"""Types from the slide alone, from marker lists, and beside a reference that lacks some."""

import numpy as np
import pandas as pd
import pytest
import topact_data
from anndata import concat
from hypothesis import given
from hypothesis import strategies as st
from spatialdata import read_zarr
from topact_helpers import assert_same, bins, molecules, profiles, slide, truth, typed
from topact_types import ABSENT, markers_of, named_by_majority

import topocell as tc
from topocell._spots.mixture import Tally, plain_tally
from topocell._spots.modules import shrunk_ratios
from topocell._spots.sample import Molecules, Sample
from topocell.datasets._molecules import draw_molecules

SIZE = 200
COMMON = ["PT", "TAL", "DCT", "ENDO", "VSM", "CCD"]
MARKERS = {name: [f"{name.title()}{number}" for number in range(1, 5)] for name in profiles()}


def true_types(table, expected=None):
    x, y = np.rint(table.obsm["spatial"]).astype(int).T
    return (truth(SIZE) if expected is None else expected)[y, x]


def majorities(table, expected=None):
    return pd.crosstab(table.obs["topact"].to_numpy(), true_types(table, expected)).idxmax(axis=1)


def agreement(table, expected=None):
    return (named_by_majority(table.obs["topact"], true_types(table, expected)) == true_types(table, expected)).mean()


def learnt(frame, **options):
    return tc.tl.topact(slide(frame), copy=True, **options)


def stripes(names, seed=0):
    """Bands of 20 spots of some types in turn."""
    types = profiles().columns.get_indexer(names)[np.indices((120, 160))[1] // 20 % len(names)]
    frame = draw_molecules(types, profiles() * np.exp(-7.3), rng=np.random.default_rng(seed))
    return frame, profiles().columns.to_numpy(object)[types]


@pytest.fixture(scope="module")
def free():
    return learnt(molecules(SIZE))


def test_types_are_learnt_and_described_by_their_genes(free):
    table, types = free["topact"], tc.get.types(free)
    assert agreement(table) > 0.88 and len(types) <= 11 and types["learnt"].all()
    assert not table.obs["topact_unknown"].any() and tc.get.unknown_groups(free).empty
    names = majorities(table)
    for name in COMMON:
        label = names.index[names == name][0]
        assert types.loc[label, "genes"].startswith(name.title()) and name.title() in label
        assert types.loc[label, "support"] > 6
    assert types["share"].is_monotonic_decreasing and list(tc.get.profiles(free)) == list(types.index)


def test_a_rare_type_is_kept():
    y, x = np.indices((200, 200))
    rare = np.hypot(x % 100 - 50, y % 100 - 50) <= 7
    types = np.where(rare, profiles().columns.get_loc("IMMUNE"), x // 25 % 3)
    table = learnt(draw_molecules(types, profiles() * np.exp(-7.3), rng=np.random.default_rng(0)))["topact"]
    expected = profiles().columns.to_numpy(object)[types]
    found = majorities(table, expected).drop("unassigned", errors="ignore")
    assert rare.mean() < 0.02 and sorted(found) == ["DCT", "IMMUNE", "PT", "TAL"]


@pytest.mark.parametrize("n_types", [1, 3, 14])
def test_the_number_of_types_can_be_given(n_types):
    assert len(tc.get.types(learnt(molecules(SIZE), n_types=n_types))) == n_types


@pytest.mark.parametrize("n_types", [None, 8])
@pytest.mark.parametrize("seed", [0, 1])
def test_shuffled_genes_give_one_type(n_types, seed, caplog):
    frame = molecules(SIZE)
    frame["gene"] = np.random.default_rng(seed).permutation(frame["gene"].to_numpy())
    assert len(tc.get.types(learnt(frame, n_types=n_types))) == 1
    assert "No types can be told apart" in caplog.text


@pytest.mark.parametrize("size", [3, 10, 25])
def test_a_tiny_slide_gets_a_type(size):
    assert len(tc.get.types(learnt(molecules(60).query("x < @size and y < @size")))) >= 1


def test_learning_depends_on_neither_rows_nor_tiles_nor_a_store(free, tmp_path):
    assert_same(
        free["topact"], learnt(molecules(SIZE).sample(frac=1, random_state=0), tile_size=48, n_jobs=2)["topact"]
    )
    learnt(molecules(SIZE), store=tmp_path / "slide.zarr")
    stored = read_zarr(tmp_path / "slide.zarr")
    assert_same(free["topact"], tc.get.spots(stored))
    pd.testing.assert_frame_equal(tc.get.types(stored), tc.get.types(free))


def test_marker_lists_name_the_types(caplog):
    table = typed(molecules(SIZE), MARKERS | {"PT": ["pt1", "Pt2", "Pt3", "Pt4", "Lrp2"]})
    assert (table.obs["topact"] == true_types(table)).mean() > 0.85
    assert "lacks some markers of 'PT' (Lrp2)" in caplog.text
    assert list(table.uns["topact"]["cell_types"][:9]) == list(MARKERS)


@pytest.mark.parametrize("listed", [["TAL"], ["PT"], ["DCT", "VSM"], ["TAL", "ENDO", "UROTHELIUM"]])
def test_tissue_without_a_marker_list_gets_types_of_its_own(listed):
    frame, expected = stripes(COMMON)
    table = typed(frame, {name: MARKERS[name] for name in listed})
    own, flagged = np.isin(true_types(table, expected), listed), table.obs["topact_unknown"]
    assert (table.obs["topact"] == true_types(table, expected))[own].mean() > 0.8
    assert flagged[~own].mean() > 0.85 and agreement(table, expected) > 0.85


@pytest.mark.parametrize(
    ("reference", "options", "error", "message"),
    [
        ({"PT": ["Pt1"], "T cell": ["CD3E", "CD3D"]}, {}, ValueError, r"none of the markers of 'T cell' \(CD3D, CD3E"),
        ({"PT": ["Pt1"], "T cell": []}, {}, ValueError, "lists of 'T cell' are empty"),
        ({"PT": {"Pt1": 0.5}}, {}, TypeError, "markers of 'PT' must be a list"),
        ({}, {}, ValueError, "reference=None"),
        (MARKERS, {"classifier": "svm"}, ValueError, "need annotated cells"),
        (MARKERS, {"n_types": 3}, ValueError, "n_types must be an integer of at least 9"),
        (None, {"n_types": 0}, ValueError, "n_types must be an integer of at least 1"),
        (None, {"n_types": 101}, ValueError, "n_types must be at most 100"),
    ],
)
def test_bad_priors_are_refused(reference, options, error, message):
    with pytest.raises(error, match=message):
        tc.tl.topact(slide(), reference, **options)


@pytest.mark.parametrize("missing", COMMON)
def test_a_missing_type_does_not_take_anothers_name(missing):
    sdata = tc.tl.topact(slide(molecules(SIZE)), profiles().drop(columns=missing), copy=True)
    table, (new,) = sdata["topact"], tc.get.types(sdata).query("learnt").index
    own = true_types(table) == missing
    assert (table.obs["topact"] == new)[own].mean() > 0.75 and missing.title() in new
    assert (table.obs["topact"] == true_types(table))[~own].mean() > 0.85
    np.testing.assert_array_equal(table.obs["topact_unknown"], table.obs["topact"] == new)


@pytest.mark.parametrize("missing", ["TAL", "DCT", "VSM", "IMMUNE"])
def test_a_missing_type_is_found_in_a_sparse_transcriptome(missing, data_dir):
    kidney = tc.datasets.kidney_profiles()
    sdata, reference = tc.datasets.synthetic_tissue(kidney, rng=4), tc.datasets.synthetic_reference(kidney, rng=5)
    tc.tl.topact(sdata, reference[reference.obs["cell_type"] != missing])
    cells = sdata["truth"][sdata["truth"].obs["cell_type"] == missing]
    labels = topact_data.labels_at(sdata["topact"], pd.DataFrame(cells.obsm["spatial"], columns=["x", "y"]))
    assert np.char.startswith(labels, "new").mean() > 0.7


def test_a_list_whose_type_the_slide_lacks_labels_nothing(data_dir, caplog):
    data = topact_data.xenium_pancreas()
    tc.tl.topact(data.sdata, markers_of("Xenium pancreas") | ABSENT)
    spots = data.sdata["topact"]
    assert not spots.obs["topact_candidate"].isin(ABSENT).any() and "No tissue has the markers of" in caplog.text
    assert (topact_data.labels_at(spots, data.cells) == data.cells["cell_type"]).mean() > 0.8


def test_a_new_type_is_drawn_called_as_cells_and_relabelled():
    sdata = tc.tl.topact(slide(molecules(SIZE)), profiles().drop(columns="TAL"), copy=True)
    (new,) = tc.get.types(sdata).query("learnt").index
    assert new in [text.get_text() for text in tc.pl.topact(sdata, show=False).get_legend().get_texts()]
    tc.tl.relabel(sdata, 0.9)
    obs = sdata["topact"].obs
    assert obs["topact_unknown"].any() and obs["topact_unknown"].equals(obs["topact"] == new)
    tc.tl.cells(sdata)
    assert (sdata["cells"].obs["cell_type"] == new).sum() >= 5


def test_the_references_own_number_of_types_adds_none():
    assert not tc.get.types(typed(molecules(SIZE), profiles().drop(columns="TAL"), n_types=8))["learnt"].any()


@pytest.mark.parametrize("streamed", [False, True])
def test_names_and_merges_reach_every_later_step(free, streamed, tmp_path):
    sdata = learnt(molecules(SIZE), store=tmp_path / "slide.zarr" if streamed else None)
    sdata = read_zarr(tmp_path / "slide.zarr") if streamed else sdata
    mapping = majorities(free["topact"]).drop("unassigned", errors="ignore").replace(["TAL", "DCT"], "distal").to_dict()
    before = tc.get.types(sdata)["share"].groupby(mapping).sum()
    tc.tl.rename_types(sdata, mapping)
    tc.tl.cells(sdata)
    if streamed:
        tc.io.write_results(sdata)
    else:
        sdata.write(tmp_path / "slide.zarr")
    sdata, names = read_zarr(tmp_path / "slide.zarr"), set(mapping.values())

    expected = free["topact"].obs["topact"].astype(str).replace(mapping)
    assert tc.get.spots(sdata).obs["topact"].tolist() == expected.tolist()
    assert tc.get.types(sdata)["share"].to_dict() == pytest.approx(before.to_dict())
    assert set(tc.get.profiles(sdata)) == set(sdata["topact_types"].obs["topact"]) == names
    assert {"PT", "distal"} <= set(sdata["cells"].obs["cell_type"]) <= names | {"unassigned"}
    drawn = {text.get_text() for text in tc.pl.topact(sdata, show=False).get_legend().get_texts()}
    assert drawn - {"unassigned"} == names


def test_merging_its_members_renames_a_broader_type():
    table = typed(molecules(100), profiles().assign(PT2=profiles()["PT"]))
    tied = table.obs["topact"] == "PT / PT2"
    renamed = tc.tl.rename_types(table, {"PT": "proximal", "PT2": "proximal", "TAL": "unassigned"}, copy=True)
    assert tied.any() and set(renamed.obs["topact"][tied]) == {"proximal"}
    assert "TAL" in set(table.obs["topact"]) - set(renamed.obs["topact"]) - set(tc.get.types(renamed).index)
    assert len(renamed.uns["topact_colors"]) == len(renamed.obs["topact"].cat.categories)
    with pytest.raises(KeyError, match="'Pt' is not in the cell types"):
        tc.tl.rename_types(table, {"Pt": "proximal"})
    with pytest.raises(ValueError, match="must be text"):
        tc.tl.rename_types(table, {"TAL": None})


@pytest.mark.parametrize(
    "reference", [None, {name: MARKERS[name] for name in ("PT", "TAL")}, profiles()[["PT", "TAL"]]]
)
def test_a_cohort_gets_one_set_of_types(reference, tmp_path):
    cohort = [stripes(["PT", "TAL", "DCT"], 1), stripes(["PT", "TAL", "DCT", "IMMUNE"], 2)]
    tc.tl.learn_types((slide(frame) for frame, _ in cohort), reference).save(tmp_path / "types.npz")
    types, names = tc.tl.Classifier.load(tmp_path / "types.npz"), []
    assert len(types.cell_types) == 4
    for frame, expected in cohort:
        table = typed(frame, types)
        assert list(table.uns["topact"]["cell_types"]) == types.cell_types and agreement(table, expected) > 0.9
        labels = pd.crosstab(true_types(table, expected), table.obs["topact"].to_numpy()).idxmax(axis=1)
        names.append(labels.drop("IMMUNE", errors="ignore").to_dict())
    assert names[0] == names[1]
    assert list(typed(stripes(["PT", "TAL", "VSM"])[0], types).uns["topact"]["cell_types"]) == types.cell_types


def test_slides_of_different_panels_are_refused():
    frame = stripes(["PT", "TAL"])[0]
    with pytest.raises(ValueError, match="one gene panel, but slide 2 lacks genes"):
        tc.tl.learn_types([slide(frame), slide(frame.assign(gene=frame["gene"].astype(str) + "-1"))])
    with pytest.raises(ValueError, match="slides is empty"):
        tc.tl.learn_types([])


def test_the_sections_of_a_table_share_their_learnt_types():
    cohort = {"a": stripes(["PT", "TAL"], 1), "b": stripes(["TAL", "DCT"], 2)}
    table = concat(
        {name: bins(frame) for name, (frame, _) in cohort.items()}, join="outer", label="section", index_unique="-"
    )
    tc.tl.topact(table)
    first, second = (majorities(table[table.obs["section"] == name], cohort[name][1]) for name in cohort)
    assert len(tc.get.types(table)) == 3 and first.index[first == "TAL"][0] == second.index[second == "TAL"][0]


@pytest.mark.parametrize(("title", "load"), [("ISS hippocampus", topact_data.iss_hippocampus)])
def test_a_real_slide_needs_no_reference(title, load, data_dir):
    data = load()
    for reference, least in ((None, 0.92), (markers_of(title), 0.91)):
        spots = tc.tl.topact(data.sdata, reference, copy=True)["topact"]
        labels, expected = topact_data.labels_at(spots, data.cells), data.cells["cell_type"].to_numpy()
        assert ((labels if reference else named_by_majority(labels, expected)) == expected).mean() > least


@given(st.integers(0, 2**31))
def test_a_plain_tally_counts_each_molecule_for_its_blocks_components(seed):
    random = np.random.default_rng(seed)
    visible, frequencies = (
        (random.random((3, 6)) < 0.8).astype(np.float32),
        random.dirichlet([2] * 6).astype(np.float32),
    )
    visible[:, 0] = 1
    patch, gene = np.sort(random.integers(3, size=80)), random.integers(6, size=80)
    entries = Molecules(*np.int32([patch, *random.integers(8, size=(2, 80)), gene]), np.ones(80, np.float32))
    seen = visible[patch, gene] > 0
    blocks = Sample(8, entries.take(seen), entries.take(~seen), np.arange(6), frequencies, visible, 1 - visible).blocks(
        3
    )
    members = random.dirichlet([1] * 4, len(blocks.depths)).astype(np.float32)

    observed, expected = np.zeros((2, 6, 4))
    for counts, own, number in zip(blocks.counts.toarray(), members, blocks.places[0], strict=True):
        observed += np.outer(counts, own)
        expected += np.outer(visible[number] * frequencies / (visible[number] @ frequencies) * counts.sum(), own)
    np.testing.assert_allclose(plain_tally(blocks, frequencies, members), [observed, expected], rtol=1e-3, atol=1e-5)


@given(st.integers(0, 2**31))
def test_modules_estimate_sparse_profiles_better_than_each_gene_alone(seed):
    random, shares = np.random.default_rng(seed), np.array([0.7, 0.25, 0.05])
    ratios = np.where(random.integers(6, size=(3000, 1)) == np.arange(3), 12.0, 1)
    ratios /= (ratios @ shares)[:, None]
    expected = np.outer(np.full(3000, 6), shares).astype(np.float32)
    observed, frequencies = random.poisson(expected * ratios).astype(np.float32), np.full(3000, 1 / 3000, np.float32)
    found, without = shrunk_ratios(Tally(observed, expected), frequencies)

    def error(estimate):
        return np.abs(estimate / (frequencies @ estimate) - ratios / (frequencies @ ratios)).mean()

    assert error(found) < min(error((observed + prior) / (expected + prior)) for prior in (0.5, 2, 8))
    assert (without <= found * 1.001).all()
