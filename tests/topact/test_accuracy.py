"""The defaults on simulated and real tissue."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import spatialdata
import squidpy as sq
import topact_data
from topact_helpers import assert_same, label_map, molecules, profiles, truth, typed

import topocell as tc
from topocell.datasets._molecules import draw_molecules


def draw(types, **options):
    return draw_molecules(types, profiles() * np.exp(-7.3), rng=np.random.default_rng(0), **options)


def accuracy(table, expected):
    return (label_map(table, expected.shape) == expected).mean()


@pytest.fixture(scope="module")
def brain(data_dir):
    return anndata.read_h5ad(data_dir / "brain-reference/zeisel2015_550cells_allgenes.h5ad")


@pytest.mark.parametrize("noise", [{}, {"platform_effect": 1, "ambient": 0.2}, {"diffusion": 2}])
def test_refinement_helps_and_its_score_is_calibrated(noise):
    frame, expected = molecules(150, **noise), truth(150, **noise)
    table = typed(frame)
    assert accuracy(table, expected) > max(0.88, accuracy(typed(frame, refine=False), expected))
    right, score = (label_map(table, expected.shape) == expected).ravel(), table.obs["topact_score"].to_numpy()
    assert np.abs(np.bincount((10 * score).astype(int), score - right)).sum() / len(score) < 0.05
    assert not table.obs["topact_unknown"].any()


def test_small_rare_cells_survive_refinement():
    y, x = np.indices((120, 120))
    rare = np.hypot(x % 30 - 15, y % 30 - 15) <= 3
    frame = draw(np.where(rare, 6, x // 60))
    refined, published = (label_map(typed(frame, refine=refine), rare.shape) == "IMMUNE" for refine in (True, False))
    by_cell = pd.Series(refined[rare]).groupby((y // 30 * 4 + x // 30)[rare]).mean()
    assert (by_cell >= 0.25).mean() > 0.6 and refined[rare].mean() > published[rare].mean() - 0.1
    assert refined[~rare].mean() < 0.01


def test_one_dominant_gene_does_not_decide():
    frame = molecules(100)
    flood = frame.sample(frac=1, random_state=0).assign(gene="Immune1")
    assert accuracy(typed(pd.concat([frame, flood])), truth(100)) > 0.88


@pytest.mark.parametrize("spill", [0, 0.02, 0.1])
def test_glass_gets_no_label(spill):
    frame, random = molecules(150), np.random.default_rng(0)
    on_glass = (frame["x"] >= 60) & (frame["x"] < 130)
    spilt = frame[on_glass].sample(frac=spill, random_state=0)
    frame = pd.concat([frame[~on_glass], spilt.assign(gene=random.choice(frame["gene"], len(spilt)))])
    for mask in (None, False):
        labels = label_map(typed(frame, mask=mask), (150, 150))
        assert np.isin(labels[:, 66:124], ["", "unassigned"]).mean() > 0.99
        assert (labels[:, :60] == truth(150)[:, :60]).mean() > 0.92


def test_a_shallow_type_is_not_taken_for_glass():
    types = np.repeat([[0, 3]], 70, axis=1).repeat(140, axis=0)
    frame = draw(types)
    frame = frame[(frame["x"] < 70) | (np.arange(len(frame)) % 6 == 0)]
    assert (label_map(typed(frame), types.shape)[:, 75:] == "ENDO").mean() > 0.8


@pytest.mark.parametrize("missing", ["VSM", "DCT"])
def test_a_type_that_the_reference_lacks_is_flagged_with_its_genes(missing, caplog):
    table, absent = typed(molecules(150), profiles().drop(columns=missing)), truth(150).ravel() == missing
    flagged = table.obs["topact_unknown"].to_numpy()
    assert flagged[absent].mean() > 0.7 and flagged[~absent].mean() < 0.03
    assert set(table.obs["topact"][flagged]) == set(tc.get.types(table).query("learnt").index)
    assert tc.get.unknown_groups(table)["gene"].head(3).str.upper().str.startswith(missing).all()
    assert "fits no type" in caplog.text


def test_the_papers_tissue_is_labelled_far_better_than_in_the_paper(data_dir):
    kidney = tc.datasets.kidney_profiles()
    sdata = tc.datasets.synthetic_tissue(kidney, size=300, rng=2024)
    tc.tl.topact(sdata, tc.datasets.synthetic_reference(kidney, rng=2025))
    assert tc.tl.score_labels(sdata).accuracy > 0.93


@pytest.mark.parametrize(
    ("load", "least"),
    [
        ("xenium_pancreas", 0.8),
        ("visiumhd_kidney", 0.93),
        ("iss_hippocampus", 0.95),
        ("iss_classes", 0.93),
        ("merfish_ileum", 0.78),
    ],
)
def test_agreement_on_real_slides(data_dir, load, least):
    data = getattr(topact_data, load)()
    tc.tl.topact(data.sdata, data.reference)
    assert tc.tl.score_labels(data.sdata, data.cells, rename=data.renaming).accuracy >= least


def test_stereoseq_goes_from_the_file_into_scanpy_and_squidpy(data_dir, brain, tmp_path):
    sdata = tc.io.read_transcripts(next((data_dir / "stereoseq-brain").glob("*.gem.gz")))
    tc.tl.topact(sdata, brain)
    sdata.write(tmp_path / "brain.zarr")
    reopened = spatialdata.read_zarr(tmp_path / "brain.zarr")
    table = reopened.tables["topact"]
    assert_same(sdata.tables["topact"], table)
    assert table.X.sum() == 131_002
    assert len(tc.pl.topact(reopened, show=False).images) == 1

    sq.gr.spatial_neighbors_radius(table, radius=1.5)
    sq.gr.nhood_enrichment(table, "topact", n_perms=5, show_progress_bar=False)
    assert (np.diag(table.uns["topact_nhood_enrichment"]["zscore"]) > 0).all()
    plot = sc.pl.dotplot(table, ["Plp1", "Gad1"], "topact", return_fig=True)
    assert plot.dot_color_df["Plp1"].idxmax() == "oligodendrocytes"


@pytest.mark.parametrize(("count", "least"), [(5000, 0.92), (10**6, 0.88)])
def test_one_spot_with_thousands_of_molecules_leaves_the_rest_labelled(count, least):
    hot = pd.DataFrame({"x": [30], "y": [30], "gene": ["Immune1"], "count": [count]})
    labels = label_map(typed(pd.concat([molecules().assign(count=1), hot])), (60, 60))
    assert labels[30, 30] == "IMMUNE"
    assert (labels == truth()).mean() > least


def test_deep_bins_of_small_cells_are_not_smoothed_away():
    options = {"n_cells": 1200, "capture": 0.05, "dropout": 0}
    table = typed(molecules(**options))
    assert table.uns["topact"]["radii"][0] == 0
    assert accuracy(table, truth(**options)) > 0.95
