import numpy as np
import pandas as pd
import pytest

import topocell as tc

PROFILES = pd.DataFrame({"a": [1500.0, 500, 0], "b": [0.0, 1000, 3000]}, index=["g1", "g2", "g3"])


def with_types(sdata):
    frame = sdata.points["transcripts"].compute()
    types = sdata.tables["truth"].obs.set_index("cell_id")["cell_type"].astype(str)
    raster = types.loc[sdata.labels["true_cells"].values.ravel()].to_numpy().reshape(sdata.labels["true_cells"].shape)
    return frame.assign(type=raster[frame["y"], frame["x"]]), raster


def test_counts_follow_the_papers_rates():
    frame, raster = with_types(tc.datasets.synthetic_tissue(PROFILES, size=200))
    rates = pd.crosstab(frame["gene"], frame["type"]) / pd.Series(raster.ravel()).value_counts()
    np.testing.assert_allclose(rates, 0.8 * np.exp(-7.3) * PROFILES, rtol=0.05)
    occupied = len(frame[frame["type"] == "b"].drop_duplicates(["x", "y"])) / (raster == "b").sum()
    assert occupied == pytest.approx(0.8 * (1 - np.exp(-4000 * np.exp(-7.3))), abs=0.01)


@pytest.mark.parametrize(
    ("noise", "least", "most"), [({}, 0, 0), ({"ambient": 0.4}, 0.1, 0.2), ({"diffusion": 3}, 0.05, 0.3)]
)
def test_noise_puts_genes_in_the_wrong_cells(noise, least, most):
    frame, _ = with_types(tc.datasets.synthetic_tissue(PROFILES, size=150, **noise))
    assert least <= (frame.loc[frame["gene"] == "g3", "type"] == "a").mean() <= most


def test_a_reference_is_negative_binomial_and_gives_its_own_tissue():
    cells = tc.datasets.synthetic_reference(
        PROFILES / 500, n_cells=20_000, proportions={"a": 3, "b": 1}, dispersion=0.4
    )
    counts = cells[cells.obs["cell_type"] == "a"].X.toarray()
    assert len(counts) == 15_000
    np.testing.assert_allclose([counts.mean(axis=0), counts.var(axis=0)], [[3, 1, 0], [6.6, 1.4, 0]], rtol=0.06)
    frame, raster = with_types(tc.datasets.synthetic_tissue(cells, size=200, n_cells=2000, capture=0.5, dropout=0))
    assert (raster == "a").mean() == pytest.approx(0.75, abs=0.04)
    assert (frame["type"] == "a").sum() / (raster == "a").sum() == pytest.approx(2, rel=0.05)


def test_the_seed_decides():
    first, same, other = (
        tc.datasets.synthetic_tissue(size=30, rng=seed).points["transcripts"].compute() for seed in (1, 1, 2)
    )
    assert first.equals(same) and not first.equals(other)


@pytest.mark.parametrize(
    "options", [{"size": 0}, {"size": 10**6}, {"ambient": 2}, {"proportions": {"PT": 0}}, {"capture": -1}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        tc.datasets.synthetic_tissue(**{"size": 20} | options)


def test_realistic_tissue_has_gaps_uneven_depth_and_cells_of_many_sizes():
    plain, real = (
        tc.datasets.synthetic_tissue(PROFILES, size=200, proportions={"b": 1}, **options)
        for options in ({}, {"gaps": 0.3, "size_spread": 0.7, "uneven_depth": 0.5, "variation": 0.7, "ambient": 0.1})
    )

    def spreads(sdata):
        frame, cells = sdata.points["transcripts"].compute(), sdata.labels["true_cells"].values
        counts = pd.crosstab(cells[frame["y"], frame["x"]], frame["gene"].to_numpy())
        areas = pd.Series(cells.ravel()).value_counts()
        depths = counts.sum(axis=1) / areas
        inside = counts.drop(index=0, errors="ignore")
        return depths, [
            np.log(areas[inside.index]).std(),
            depths[inside.index].std(),
            (inside["g2"] / inside.sum(axis=1)).std(),
        ]

    depths, found = spreads(real)
    assert (real.labels["true_cells"].values == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert depths[0] == pytest.approx(0.1 * depths.median(), rel=0.5)
    assert (np.array(found) > 1.4 * np.array(spreads(plain)[1])).all()
