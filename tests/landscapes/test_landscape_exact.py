"""The fast landscapes against gudhi, and against other programs' arrays."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from landscapes import landscape_data as data
from landscapes.landscape_oracles import gudhi_landscape, slow_codensity
from scipy.spatial.distance import pdist

import topocell as tc
from topocell._topology import presentation as presentations
from topocell._topology.grid import Grid
from topocell._topology.landscape import landscape
from topocell._topology.presentation import codensity, presentation


def on_circle(angles):
    return 4 * np.column_stack([np.cos(angles), np.sin(angles)])


def lattice(rng, n):
    return rng.integers(0, 8, (n, 2)).astype(float)


CLOUDS = {
    "uniform": lambda rng, n: rng.uniform(0, 8, (n, 2)),
    "lattice with duplicates": lattice,
    "full lattice": lambda rng, n: rng.permutation(np.column_stack(np.divmod(np.arange(n), 6))) * 1.0,
    "hexagonal": lambda rng, n: lattice(rng, n) @ [[1, 0], [0.5, 0.75**0.5]],
    "rotated lattice far away": lambda rng, n: lattice(rng, n) @ [[0.8, 0.6], [-0.6, 0.8]] + 1e4,
    "near duplicates": lambda rng, n: lattice(rng, n) // 2 + rng.integers(-1, 2, (n, 2)) * 0.1 ** rng.integers(7, 18),
    "collinear": lambda rng, n: np.outer(rng.integers(0, 30, n), [0.3, 0.1]),
    "two lines": lambda rng, n: np.column_stack([rng.uniform(0, 8, n), rng.integers(0, 2, n) * 3]),
    "regular polygon": lambda rng, n: on_circle(2 * np.pi * np.arange(n) / n),
    "ring": lambda rng, n: on_circle(rng.uniform(0, 7, n)) + rng.normal(0, 0.2, (n, 2)),
    "clusters": lambda rng, n: on_circle(rng.integers(0, 6, n)) + rng.normal(0, 0.3, (n, 2)),
}


def computed(xy, values=None, **options):
    adata = data.table(xy) if values is None else data.table(xy, f=values)
    tc.tl.mph_landscape(adata, function=None if values is None else "f", **options)
    return adata.uns["mph_landscape"]["landscapes"][0]


@pytest.mark.parametrize("kind", CLOUDS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 2**32),
    n=st.integers(6, 42),
    second=st.sampled_from(["codensity", "random", "tied"]),
    degree=st.sampled_from([1, 1, 0]),
    max_edge=st.sampled_from([np.inf, 3.0]),
)
def test_equals_gudhi_on_every_diagonal(kind, seed, n, second, degree, max_edge):
    rng = np.random.default_rng(seed)
    xy = CLOUDS[kind](rng, n)
    values = {"codensity": None, "random": rng.uniform(-1, 9, n), "tied": rng.integers(0, 4, n) * 2.0}[second]
    codensities, radii = np.linspace(-1, 12, 9), np.linspace(0.25, 6, 7)
    found = computed(xy, values, codensities=codensities, radii=radii, degree=degree, max_edge=max_edge)
    values = slow_codensity(xy) if values is None else values
    np.testing.assert_allclose(found, gudhi_landscape(xy, values, codensities, radii, degree, max_edge), 0, 1e-9)


@pytest.mark.parametrize("kind", ["uniform", "lattice"])
def test_equals_gudhi_on_a_deep_tree_and_many_strips(kind):
    rng = np.random.default_rng(1)
    xy = rng.uniform(0, 40, (600, 2))
    xy = xy.round() if kind == "lattice" else xy
    codensities, radii = np.linspace(3, 14, 40), np.linspace(0, 5, 30)
    found = computed(xy, codensities=codensities, radii=radii, max_edge=4.5, n_landscapes=6)
    expected = gudhi_landscape(xy, slow_codensity(xy), codensities, radii, max_edge=4.5, n_landscapes=6)
    assert expected[-1].max() > 0.3
    np.testing.assert_allclose(found, expected, 0, 1e-9)


def test_edges_beyond_the_last_radius_still_fill_loops():
    square = [[0, 0], [0, 4], [4, 0], [4, 4]]
    axis = np.linspace(0, 5, 11)
    options = {"values": np.full(4, -10.0), "radii": axis, "codensities": axis}
    assert computed(square, **options)[0, -1, -1] == pytest.approx(32**0.5 - 5)
    assert computed(square, max_edge=5, **options)[0, -1, -1] == pytest.approx(1)


def test_a_large_polygon_is_filled_by_a_third_of_the_circle(monkeypatch):
    """The loop lives from one side's length to the chord over a third of the points."""
    n = 1000
    adata = data.table(on_circle(2 * np.pi * np.arange(n) / n))
    tc.tl.mph_landscape(adata)
    bars = tc.tl.barcode(adata, codensity=99)[["birth", "death"]]
    np.testing.assert_allclose(bars, [8 * np.sin(np.pi * np.array([1, 334]) / n)])
    monkeypatch.setattr(presentations, "MAX_CYCLES", 100)
    with pytest.raises(ValueError, match="shorter radii"):
        tc.tl.mph_landscape(adata)


def test_a_search_that_fills_its_buffers_resumes(monkeypatch):
    xy = np.random.default_rng(0).random((300, 2))
    expected = computed(xy)
    monkeypatch.setattr(presentations, "_BUFFER_ROWS", 1)
    np.testing.assert_array_equal(computed(xy), expected)


def test_threads_and_row_order_change_nothing():
    rng = np.random.default_rng(0)
    xy = rng.integers(0, 90, (2100, 2))
    alone = computed(xy, n_jobs=1)
    np.testing.assert_array_equal(computed(xy, n_jobs=3), alone)
    np.testing.assert_allclose(computed(rng.permutation(xy), n_jobs=1), alone, 0, 1e-9)


@pytest.mark.parametrize("name", data.ORACLE_CLOUDS)
def test_equals_the_exact_arrays(data_dir, name):
    axis = data.ORACLE_AXIS
    found = computed(data.oracle_cloud(data_dir, name), radii=axis, codensities=axis, max_edge=100)
    np.testing.assert_allclose(found, np.load(data_dir / "landscape-oracles" / f"{name}_exact.npy"), 0, 1e-9)


def as_rivet_rounds(xy, values, axis, n_bins, n_landscapes):
    """Our landscapes after each grade is rounded up into equal bins, unless an axis has few distinct grades."""

    def rounded(grades, all_grades):
        if len(np.unique(all_grades)) <= n_bins:
            return grades
        tops = np.linspace(all_grades.min(), all_grades.max(), n_bins + 1)[1:]
        return tops[np.searchsorted(tops, grades - 1e-12)]

    lengths = pdist(xy)
    lengths = np.r_[0, lengths[lengths <= axis[-1]]]
    module = presentation(xy, values, axis[-1])
    module = replace(
        module,
        values=rounded(module.values, values),
        cycle_values=rounded(module.cycle_values, values),
        edge_radii=rounded(module.edge_radii, lengths),
        cycle_radii=rounded(module.cycle_radii, lengths),
    )
    landscape(module, Grid(axis, axis), 1, result := np.zeros((n_landscapes, len(axis), len(axis))))
    return result


@pytest.mark.parametrize("name", data.ORACLE_CLOUDS)
def test_rounded_equals_the_published_examples(data_dir, name):
    xy = data.oracle_cloud(data_dir, name)
    published = data.from_rivet_layout(np.load(data_dir / "landscape-oracles" / f"{name}ls.npy"))
    np.testing.assert_allclose(as_rivet_rounds(xy, codensity(xy, 5), data.ORACLE_AXIS, 50, 1), published, 0, 1e-3)


def test_rounded_equals_the_published_tumour_landscapes(data_dir):
    errors = [
        np.abs(as_rivet_rounds(cloud.xy, cloud.values, data.TUMOUR_AXIS, cloud.n_bins, 10) - cloud.published).max()
        for cloud in data.tumour_clouds(data_dir)
    ]
    assert len(errors) == 212
    assert max(errors) < 1e-3


@pytest.mark.parametrize(("spread", "lattice"), [(0, None), (0.01, None), (0.06, None), (0.02, 80)])
def test_ruling_out_boxes_across_a_hole_changes_nothing(spread, lattice, monkeypatch):
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, 2 * np.pi, 1200)
    xy = np.c_[np.cos(angles), np.sin(angles)] * rng.normal(1, spread, (1200, 1))
    found = []
    for usual in (0, 1200):
        monkeypatch.setattr("topocell._topology.presentation._USUALLY_SEEN", usual)
        tc.tl.mph_landscape(adata := data.table(xy if lattice is None else np.rint(lattice * xy)))
        found.append(adata.uns["mph_landscape"]["landscapes"])
    assert found[0].max() > 0.5
    np.testing.assert_allclose(*found, rtol=0, atol=1e-12)
