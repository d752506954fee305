import anndata
import numpy as np
import pandas as pd
import pytest
from cytometry.cytometry_twins import blobs, same_partition
from numpy.testing import assert_allclose, assert_array_equal
from warned import warned

import topocell as tc
from topocell._cytometry.density import humps


def flow(junk=True, seed=0):
    """Lymphocytes, and granulocytes with twice their scatter and some background in the viability stain."""
    rng, n = np.random.default_rng(seed), 8000
    shares = [0.69, 0.15, 0.05, 0.1, 0.01] if junk else [1, 0, 0, 0, 0]
    truth = rng.choice(["pass", "debris", "doublet", "dead", "margin"], n, p=shares).astype(object)
    large = rng.random(n) < 0.5
    height = np.where(large, 110_000, 50_000) * rng.normal(1, 0.1, n)
    height[truth == "debris"] = 4000 + rng.exponential(5000, (truth == "debris").sum())
    area = height * rng.normal(1, 0.02, n) * np.where(truth == "doublet", 1.6, 1)
    stains = rng.normal(0, 60, (n, 3)) + np.c_[3000 * large, 3000 * ~large, 300 * large + 8000 * (truth == "dead")]
    stains[truth == "margin", 0] = 262_143
    if junk:
        stains[4000:4500, 1] += 4000
        truth[4000:4500] = "unstable"
    obs = pd.DataFrame({"Time": np.arange(n) / 100, "FSC-A": area, "FSC-H": height, "SSC-A": height, "truth": truth})
    return anndata.AnnData(
        stains[:, :2], obs.assign(Zombie=stains[:, 2]).rename(str), pd.DataFrame(index=["CD3", "CD15"])
    )


@pytest.mark.parametrize("transformed", [False, True])
def test_each_kind_of_junk_gets_its_reason(transformed):
    adata = flow()
    if transformed:
        tc.pp.arcsinh(adata)
    tc.pp.qc(adata)
    agree = (adata.obs["qc"].astype(str) == adata.obs["truth"]).groupby(adata.obs["truth"]).mean()
    assert agree.min() > 0.95
    assert len(agree) == 6


def test_clean_cells_of_two_sizes_pass():
    assert (tc.pp.qc(flow(junk=False), copy=True).obs["qc"] == "pass").mean() > 0.998


def test_a_pile_off_the_scale_does_not_turn_the_cells_into_debris():
    adata = flow(junk=False)
    adata.obs["FSC-A"] = np.minimum(np.random.default_rng(0).lognormal(10.5, 0.8, adata.n_obs), 90_000)
    assert "debris" not in set(tc.pp.qc(adata, copy=True).obs["qc"])


def test_mass_cytometry_has_beads_and_is_gated_on_dna():
    rng = np.random.default_rng(0)
    truth = rng.choice(["pass", "bead", "debris", "doublet"], 4000, p=[0.8, 0.05, 0.1, 0.05])
    dna = 500 * rng.lognormal(0, 0.1, 4000) * pd.Series(truth).map({"pass": 1, "bead": 0, "debris": 0.1, "doublet": 2})
    metals = rng.poisson(np.where(truth == "bead", 1500, 0.3), (2, 4000)) * 1.0
    obs = pd.DataFrame({"Ir191Di": dna, "Ce140Di": metals[0]}).rename(str)
    adata = anndata.AnnData(metals[1][:, None], obs, pd.DataFrame({"channel": ["Eu151Di"]}, ["CD123"]))
    assert (tc.pp.qc(adata, copy=True).obs["qc"] == truth).mean() > 0.99


def test_checks_and_bounds_can_be_chosen():
    adata = flow()
    adata.obs = adata.obs.rename(columns={"Zombie": "V450"})
    tc.pp.qc(adata, checks=["dead"], viability="V450", bounds={"dead": 200})
    assert_array_equal(adata.obs["qc"] == "dead", adata.obs["V450"] > 200)
    for options, cause in (
        ({"viability": "PI"}, "V450"),
        ({"bounds": {"dead": 9}}, "no channel"),
        ({"checks": "x"}, "one of"),
    ):
        with pytest.raises((KeyError, ValueError), match=cause):
            tc.pp.qc(adata, **options)
    (own := flow()).obs["qc"] = 0.5
    with pytest.raises(ValueError, match="your own column"):
        tc.pp.qc(own)


def test_later_steps_leave_out_the_events_that_fail():
    adata = blobs((90, 60, 30))
    adata.obs["qc"] = np.where(adata.obs["gate"] == "type 1", "debris", "pass")
    good = np.asarray(adata.obs["qc"] == "pass")
    clean = adata[good].copy()
    for events in (adata, clean):
        for tool in (tc.tl.tops, tc.tl.rare_populations, tc.tl.xshift, tc.tl.xshift_layout, tc.tl.mapper):
            tool(events)
        tc.tl.tsne_kmeans(events, n_clusters=2)
        tc.tl.rank_markers(events, "population")
    pd.testing.assert_frame_equal(
        adata.obs[good][["population", "lineage", "xshift"]], clean.obs[["population", "lineage", "xshift"]]
    )
    assert adata.obs[~good][["population", "lineage", "xshift", "tsne_kmeans"]].isna().all(axis=None)
    assert_allclose(adata.layers["tops"][good], clean.layers["tops"], rtol=1e-5)
    assert adata.uns["rank_markers"]["table"].equals(clean.uns["rank_markers"]["table"])
    pd.testing.assert_frame_equal(tc.get.populations(adata), tc.get.populations(clean))
    pd.testing.assert_frame_equal(tc.get.mapper_nodes(adata, values="CD1"), tc.get.mapper_nodes(clean, values="CD1"))
    for plot in (tc.pl.embedding, tc.pl.mapper, tc.pl.xshift_tree, tc.pl.xshift_layout, tc.pl.populations):
        assert plot(adata, show=False).has_data()


def test_populations_from_before_the_checks_are_out_of_date():
    tc.tl.rare_populations(adata := blobs(), n_runs=2)
    tc.pp.qc(adata)
    with pytest.raises(ValueError, match="out of date"):
        tc.get.populations(adata)


def test_the_plot_of_a_reopened_object_shows_each_decision(tmp_path):
    tc.pp.qc(adata := flow())
    tc.pp.arcsinh(adata)
    adata.write(tmp_path / "saved.h5ad")
    *panels, _ = tc.pl.qc(anndata.read_h5ad(tmp_path / "saved.h5ad"), show=False)
    drawn = {ax.get_title().split(":")[0]: len(ax.collections[0].get_offsets()) for ax in panels}
    assert drawn == adata.obs["qc"].value_counts().drop("pass").to_dict()


def test_backgating_shows_the_markers_that_set_a_population_apart():
    tc.tl.rare_populations(adata := blobs(), n_runs=2)
    plane, *histograms = tc.pl.backgate(adata, 0, n_markers=2, show=False)
    assert {plane.get_xlabel(), plane.get_ylabel()} == {ax.get_xlabel() for ax in histograms} == {"CD4", "CD5"}
    assert len(plane.collections[0].get_offsets()) == 30
    assert len(tc.pl.backgate(adata, ["0", "1"], markers=["CD1"], show=False)) == 1


def test_each_channel_gets_a_cofactor_that_makes_no_valley():
    raw = np.random.default_rng(0).normal([0, 0, 2000], [40, 3000, 1000], (20_000, 3))
    tc.pp.arcsinh(adata := anndata.AnnData(raw))
    assert_allclose(adata.uns["arcsinh"]["params"]["cofactor"][:2], [100, 7500], rtol=0.1)
    assert [len(humps(column, 0.1).modes) for column in adata.X.T] == [1, 1, 1]
    assert len(humps(np.arcsinh(raw[:, 1] / 150), 0.1).modes) == 2
    assert_array_equal(adata.layers["raw"], raw)


def test_parts_with_cofactors_of_their_own_are_brought_to_one_scale():
    parts = [anndata.AnnData(150 * np.sinh(blobs((600, 400), 4, seed).X - 0.5)) for seed in (0, 1)]
    parts = [tc.pp.arcsinh(part, cofactor=c, copy=True) for part, c in zip(parts, (40, 900), strict=True)]
    adata = anndata.concat(parts, index_unique="-")
    with warned("different cofactors"):
        tc.tl.rare_populations(adata, n_runs=2)
    assert same_partition(adata.obs["population"], np.tile(np.repeat([0, 1], [600, 400]), 2))


def test_raw_files_lose_their_debris_and_doublets(data_dir):
    adata = tc.io.read_cytometry(data_dir / "flow-raw/Activation_1.fcs")
    truth = pd.read_parquet(data_dir / "flow-raw/labels.parquet")["label"].to_numpy()[: adata.n_obs]
    tc.pp.compensate(adata)
    with warned("behaves like a stain for dead cells"):
        tc.pp.qc(adata)
    kept = (adata.obs["qc"] == "pass").groupby(truth).mean()
    assert max(kept["debris"], kept["doublet"], 1 - kept["singlet"]) < 0.1
