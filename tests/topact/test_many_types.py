"""Large references: shared matrices, screened components, and confidence that is computed when it is read."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import spatialdata

import topocell as tc
from topocell._data.inputs import limits
from topocell._spots.constants import CONSTANTS


@pytest.fixture(scope="module")
def atlas():
    """The nine types of the tissue, and fifty that it lacks."""
    profiles, random = tc.datasets.made_up_profiles(), np.random.default_rng(0)
    absent = {f"T{i}": profiles.iloc[:, i % 9] * random.lognormal(0, 1, len(profiles)) for i in range(50)}
    return pd.concat([profiles, pd.DataFrame(absent)], axis=1)


@pytest.fixture(scope="module")
def tissue():
    return tc.datasets.synthetic_tissue(size=150)


def test_absent_types_are_screened_out_at_no_loss(tissue, atlas):
    few, many = (tc.tl.topact(tissue, reference, copy=True) for reference in (atlas.iloc[:, :9], atlas))
    assert tc.tl.score_labels(many).accuracy > tc.tl.score_labels(few).accuracy - 0.02
    confidence = tc.get.confidence(many)
    assert confidence.sizes["cell_type"] == 59 and (confidence.max(["spot", "radius"]) > 0).sum() < CONSTANTS.many
    labels = many["topact"].obs["topact"].astype(str)
    tc.tl.relabel(many)
    assert many["topact"].obs["topact"].astype(str).equals(labels)


def test_a_type_that_the_sample_missed_survives_the_screen(atlas):
    random, n = np.random.default_rng(0), 1_000_000
    xy, profiles = random.uniform(0, 700, (n, 2)), atlas / atlas.sum()
    background = random.choice(len(atlas), n, p=profiles["PT"].to_numpy(float))
    genes = np.where(xy[:, 0] < 350, background, random.choice(len(atlas), n, p=profiles["TAL"].to_numpy(float)))
    # Half of the patches are drawn, so some of these cells lie outside the sample.
    centres = {f"T{i}": (60 + 80 * i, 600 - 70 * i) for i in range(8)}
    for name, centre in centres.items():
        inside = np.hypot(*(xy - centre).T) < 7
        genes[inside] = random.choice(len(atlas), inside.sum(), p=profiles[name].to_numpy(float))
    molecules = pd.DataFrame(xy, columns=["x", "y"]).assign(gene=pd.Categorical.from_codes(genes, atlas.index))
    sdata = spatialdata.SpatialData(points={"t": spatialdata.models.PointsModel.parse(molecules, feature_key="gene")})
    tc.tl.topact(sdata, atlas, spot_size=1)
    spots = sdata["topact"]
    nearest = [np.abs(spots.obsm["spatial"] - centre).sum(axis=1).argmin() for centre in centres.values()]
    assert list(spots.obs["topact"].iloc[nearest]) == list(centres)


def test_lazy_matrices_are_the_kept_ones(tissue, atlas, monkeypatch, tmp_path):
    kept = tc.tl.topact(tissue, atlas, copy=True)["topact"].obsm["topact_confidence"]
    monkeypatch.setattr(limits, "_FEW_VALUES", 0)
    sdata = tc.tl.topact(tissue, atlas, tile_size=64, copy=True)
    table = sdata["topact"]
    assert isinstance(kept, np.ndarray) and isinstance(table.obsm["topact_confidence"], da.Array)
    np.testing.assert_array_equal(tc.get.confidence(sdata), kept)

    rare = (table.obs["topact"] == "IMMUNE").to_numpy()
    np.testing.assert_array_equal(table[rare].copy().obsm["topact_confidence"], kept[rare])
    assert tc.pl.spot_confidence(sdata, (30, 20), show=False).images
    assert tc.tl.relabel(sdata, threshold=0.9, copy=True)["topact"].obs["topact_radius"].isna().any()

    sdata.write(tmp_path / "slide.zarr")
    reopened = spatialdata.read_zarr(tmp_path / "slide.zarr")["topact"]
    np.testing.assert_array_equal(reopened.obsm["topact_confidence"], kept)


def test_spots_that_share_a_matrix_do_so_in_any_tile_and_in_a_store(tissue, atlas, tmp_path):
    options = {"spot_size": 0.5, "radii": [6, 12], "copy": True}
    whole, tiled = (tc.tl.topact(tissue, atlas, tile_size=size, **options)["topact"] for size in (400, 71))
    stored = tc.get.spots(tc.tl.topact(tissue, atlas, tile_size=128, store=tmp_path / "slide.zarr", **options))
    matrices = np.asarray(whole.obsm["topact_confidence"])
    assert (matrices[1:] == matrices[:-1]).all(axis=(1, 2)).mean() > 0.6
    for other in (tiled, stored):
        np.testing.assert_array_equal(other.obsm["topact_confidence"], matrices)
        np.testing.assert_array_equal(other.obs["topact_type_id"], whole.obs["topact_type_id"])
