"""Barcodes, loops, the example clouds, and all plots."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely
from anndata import AnnData
from landscapes.landscape_data import table
from landscapes.landscape_oracles import gudhi_bars
from matplotlib.colors import to_hex

import topocell as tc

KEY = "mph_landscape"


def assert_same_bars(bars, expected, tolerance=1e-9):
    expected = expected[expected[:, 1] - expected[:, 0] > tolerance]
    bars = bars[bars["persistence"] > tolerance]
    assert len(expected)
    order = np.lexsort(expected.round(5).T)
    found = bars[["birth", "death"]].to_numpy()
    np.testing.assert_allclose(found[np.lexsort(found.round(5).T)], expected[order], atol=tolerance)


@pytest.mark.parametrize("degree", [0, 1])
def test_barcodes_equal_gudhi(degree):
    adata = tc.datasets.point_cloud("noisy_ring", n_points=80)
    tc.tl.mph_landscape(adata, radii=np.arange(50), codensities=2 * np.arange(50))
    xy, values = np.split(adata.uns[KEY]["points"], [2], axis=1)
    dense = xy[values[:, 0] <= 60]
    assert_same_bars(tc.tl.barcode(adata, codensity=60, degree=degree), gudhi_bars(dense, dense[:, 0] * 0, degree))
    diagonal = gudhi_bars(xy, 20 + (values[:, 0] - 60) / 2, degree)
    assert_same_bars(tc.tl.barcode(adata, through=(60, 20), degree=degree), diagonal)
    assert_same_bars(tc.tl.persistence(adata).query("degree == @degree"), gudhi_bars(xy, xy[:, 0] * 0, degree), 1e-5)


def test_alpha_persistence_is_in_edge_lengths():
    adata = table([[0, 0], [0, 3], [4, 0], [4, 3]], cell_type=["a"] * 4)
    loops = tc.tl.persistence(adata, filtration="alpha").query("degree == 1")
    np.testing.assert_allclose(loops[["birth", "death"]], [[4, 5]])
    assert tc.tl.persistence(adata, max_edge=4.5).query("degree == 1")["death"].tolist() == [np.inf]
    assert tc.tl.persistence(adata, regions=[shapely.box(8, 8, 9, 9)]).empty


@pytest.mark.parametrize("max_edge", [None, 0.9])
def test_a_huge_rips_complex_is_refused(max_edge):
    with pytest.raises(ValueError, match="alpha"):
        tc.tl.persistence(table(np.random.default_rng(0).random((4000, 2))), max_edge=max_edge)


def test_mislabelled_points_hide_the_ring_from_one_parameter_only():
    adata = tc.datasets.point_cloud(["ring", "noisy_ring"])
    plain = tc.tl.persistence(adata, groupby="cloud", filtration="alpha").query("degree == 1")
    longest = plain.groupby("cloud", observed=True)["persistence"].max()
    tc.tl.mph_landscape(adata, groupby="cloud")
    peaks = adata.uns[KEY]["landscapes"].max(axis=(1, 2, 3))
    assert longest["noisy_ring"] / longest["ring"] < 0.6 < 0.75 < peaks[1] / peaks[0]


def test_the_loop_is_made_of_short_edges_around_the_hole(examples):
    loop = tc.tl.landscape_loop(examples, cloud="noisy_ring_0")
    xy = loop[["x", "y"]].to_numpy()
    assert loop.attrs["height"] == pytest.approx(examples.uns[KEY]["landscapes"][12, 0].max())
    assert shapely.Polygon(xy).contains(shapely.Point(0, 0).buffer(30))
    assert (
        np.linalg.norm(xy - np.roll(xy, 1, axis=0), axis=1).max()
        <= loop.attrs["radius"] + 1e-9
        <= loop.attrs["at"][1] + 1e-8
    )
    assert loop["codensity"].max() <= loop.attrs["codensity"] + 1e-9
    assert np.isin(xy, examples[examples.obs["cloud"] == "noisy_ring_0"].obsm["spatial"]).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_loop_hugs_its_void_and_says_what_lies_there(seed):
    xy = np.random.default_rng(seed).uniform(0, 300, (1500, 2))
    types = np.select([np.hypot(*(xy - 90).T) < 50, np.hypot(*(xy - 190).T) < 35], ["islet", "duct"], "T")
    obs = pd.DataFrame({"cell_type": [*types, *["other"] * 1500], "image": np.repeat(["a", "b"], 1500)})
    adata = AnnData(obs=obs.rename(index=str), obsm={"spatial": np.r_[xy, xy]})
    tc.tl.mph_landscape(adata, cell_type="T", codensities=np.linspace(0, 200, 50))
    loops = [tc.tl.landscape_loop(adata, cloud="a", k=k, at=(150, 30)).attrs for k in (1, 2)]
    loops.sort(key=lambda loop: -loop["death"])
    for loop, name, centre, radius in zip(loops, ["islet", "duct"], [90, 190], [50, 35], strict=True):
        assert loop["area"] == pytest.approx(np.pi * radius**2, rel=0.35)
        assert loop["centre"] == pytest.approx((centre, centre), abs=8)
        assert next(iter(loop["encloses"])) == name and "other" not in loop["encloses"] and loop["n_inside"] <= 3
    assert "islet" in tc.pl.landscape_loop(adata, cloud="a", show=False).get_title()


def test_each_landscape_has_its_own_loop(examples):
    loops = [tc.tl.landscape_loop(examples, cloud="small_rings_0", k=k, at=(100, 13)) for k in (1, 2, 3)]
    assert len({tuple(np.sign(loop[["x", "y"]].mean())) for loop in loops}) == 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: tc.tl.barcode(data), "Choose one with cloud="),
        (lambda data: tc.tl.barcode(data, cloud=24), "out of range"),
        (lambda data: tc.tl.barcode(data, cloud="oval"), "cloud='oval'"),
        (lambda data: tc.tl.barcode(data, cloud=0, codensity=1, through=(1, 1)), "not both"),
        (lambda data: tc.tl.barcode(data, cloud=0, through=1), "a codensity and a radius"),
        (lambda data: tc.tl.landscape_loop(data, cloud=0, at=(0, 0)), "no loop"),
        (lambda data: tc.tl.landscape_loop(tc.tl.mph_landscape(data[:50], degree=0, copy=True)), "clusters"),
        (lambda data: tc.pl.mph_landscape(data, cloud=0, groupby="kind"), "not both"),
        (lambda data: tc.pl.mph_landscape(data, groupby="kind", ax=plt.gca()), "each of the 4 panels"),
        (lambda data: tc.pl.landscape_difference(data), "Pass groupby="),
        (lambda data: tc.pl.bifiltration(data, cloud=0, ax=plt.gca()), "each of the 12 panels"),
        (lambda data: tc.pl.barcode(tc.tl.barcode(data, cloud=0), codensity=3), "cannot apply"),
        (lambda data: tc.datasets.point_cloud("oval"), "kind must be"),
    ],
)
def test_bad_requests_are_named(examples, call, message):
    with pytest.raises((ValueError, KeyError, IndexError, TypeError), match=message):
        call(examples)


def test_group_means_share_one_colour_scale(examples):
    panels = tc.pl.mph_landscape(examples, groupby="kind", show=False)
    means = tc.get.landscape_means(examples, "kind").sel(k=1).to_numpy()
    for panel, mean in zip(panels, means, strict=True):
        np.testing.assert_allclose(panel.images[0].get_array(), mean.T)
        assert panel.images[0].get_clim() == pytest.approx((0, means.max()))
    assert panels[0].images[0].get_extent() == [-2.5, 122.5, -2, 82]


def test_one_landscape_in_given_axes_with_text_left_as_text(examples):
    clouds = examples.uns[KEY]["clouds"]
    clouds.index = [r"$\nonsense$", *clouds.index[1:]]
    ax = plt.gca()
    assert tc.pl.mph_landscape(examples, cloud=0, k=2, ax=ax) is ax
    np.testing.assert_array_equal(ax.images[0].get_array(), examples.uns[KEY]["landscapes"][0, 1].T)
    ax.figure.canvas.draw()


def test_the_outline_appears_only_for_the_comparison_that_was_tested(examples):
    tc.tl.landscape_test(examples, "kind", groups=["ring", "disc"], n_permutations=199)
    tested = tc.pl.landscape_difference(examples, show=False)
    assert tested.collections
    assert tested.get_title().startswith("ring − disc\np = ")
    for other in ({"groups": ["ring", "small_rings"]}, {"k": 2}, {"groupby": "replicate", "groups": ["0", "1"]}):
        ax = tc.pl.landscape_difference(examples, show=False, **other)
        assert not ax.collections
        assert "p =" not in ax.get_title()


def test_profiles_keep_each_group_s_colour(examples):
    examples.uns["kind_colors"] = ["#000001", "#000002", "#000003", "#000004"]
    ax = tc.pl.landscape_profile(examples, "kind", groups=["disc", "ring"], show=False)
    assert [to_hex(line.get_color()) for line in ax.lines] == ["#000004", "#000001"]
    np.testing.assert_allclose(ax.lines[1].get_ydata(), tc.get.landscape_profile(examples)[:6].mean())
    assert tc.pl.landscape_profile(examples, along="codensity", show=False).get_xlabel() == "codensity"


def test_barcode_plots_draw_the_longest_bars(examples):
    ax = tc.pl.barcode(examples, cloud="ring_0", codensity=100, max_bars=1, show=False)
    (segment,) = ax.collections[0].get_segments()
    np.testing.assert_allclose(
        segment[:, 0], tc.tl.barcode(examples, cloud=0, codensity=100).loc[0, ["birth", "death"]]
    )
    assert "diagonal" in tc.pl.barcode(examples, cloud=0, show=False).get_title()
    bars = tc.tl.persistence(examples, groupby="cloud", filtration="alpha")
    assert len(tc.pl.barcode(bars, cloud=3, show=False).collections[1].get_offsets()) == 1
    with pytest.raises(ValueError, match="cloud="):
        tc.pl.barcode(bars)


def test_the_bifiltration_counts_loops_and_the_loop_is_drawn(examples):
    panels = tc.pl.bifiltration(examples, cloud="ring_0", codensities=[1, 120], radii=[30, 100], show=False)
    assert [panel.get_title() for panel in panels.flat] == ["0 loops", "0 loops", "0 loops", "1 loop"]
    ax = tc.pl.landscape_loop(examples, cloud="ring_0", show=False)
    np.testing.assert_array_equal(ax.patches[0].get_xy()[:-1], tc.tl.landscape_loop(examples, cloud=0)[["x", "y"]])


@pytest.mark.parametrize("n", [0, 3, 9])
def test_empty_and_collinear_clouds_can_be_drawn(n):
    adata = table(np.outer(np.arange(n), [1, 1]))
    tc.tl.mph_landscape(adata)
    for plot in (tc.pl.mph_landscape, tc.pl.landscape_profile, tc.pl.barcode):
        assert plot(adata, show=False).get_xlabel()
    assert {panel.get_title() for panel in tc.pl.bifiltration(adata, radii=[2], show=False).flat} == {"0 loops"}
