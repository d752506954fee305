"""The kernels of the cell caller, against scikit-image, SciPy and plain loops."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist
from skimage.measure import label

from topocell._cells.centres import REACH, Centres, Points
from topocell._cells.evidence import least_fdr
from topocell._cells.outline import polygons
from topocell._cells.runs import Runs
from topocell._cells.segments import holding, missed
from topocell._cells.spill import _unmix
from topocell._spots.grid import Box

BOX = Box(0, 37, 0, 45)
seeds, blurs = st.integers(0, 10**6), st.sampled_from([0, 1, 3])


def random_raster(seed, blur):
    noise = np.random.default_rng(seed).normal(size=(3, *BOX.shape))
    return gaussian_filter(noise, (0, blur, blur)).argmax(axis=0)


@given(seeds, blurs, st.integers(3, 50))
def test_regions_of_any_tiling_are_scikit_images(seed, blur, size):
    raster = random_raster(seed, blur)
    runs = Runs.of_tiles([Runs.of(raster[tile.within(BOX)], tile) for tile in BOX.tiles(size)])
    np.testing.assert_array_equal(runs.regions().paint(BOX) + 1, label(raster, connectivity=1))


@given(seeds, blurs, st.booleans())
def test_outlines_are_the_unions_of_the_spots(seed, blur, connected):
    runs = Runs.of(random_raster(seed, blur), BOX)
    runs = runs.regions() if connected else runs.valued(np.unique(runs.value, return_inverse=True)[1])
    found = polygons(runs, np.eye(3), 1)
    assert shapely.is_valid(found).all()
    boxes = shapely.box(runs.start, runs.row, runs.stop, runs.row + 1)
    assert all(shapely.union_all(boxes[runs.value == n]).equals(polygon) for n, polygon in enumerate(found))


@given(seeds, st.integers(0, 40))
def test_places_go_to_the_cell_that_gains_most(seed, n_cells):
    rng = np.random.default_rng(seed)
    cells, places = (
        Points(*rng.uniform(0, 6, (2, n)), rng.integers(3, size=n, dtype=np.int32), np.ones(n)) for n in (n_cells, 200)
    )
    widths, penalty = rng.uniform(0.3, 1.5, n_cells), rng.uniform(0, 0.5, (3, 3))
    first, second, lead = Centres(cells, widths, penalty).nearest(*places[:3])
    squared = cdist(np.column_stack(places[:2]), np.column_stack(cells[:2]), "sqeuclidean")
    gains = np.c_[np.zeros((200, 2)), REACH**2 - squared / widths**2 - penalty[places.label][:, cells.label]]
    order = np.argsort(-gains, axis=1)[:, :2]
    np.testing.assert_array_equal(np.c_[first, second], np.maximum(order - 2, -1))
    np.testing.assert_allclose(lead, -np.diff(np.take_along_axis(gains, order, 1)).ravel(), atol=1e-12)


@given(seeds)
def test_unmixing_is_a_step_of_em(seed):
    rng = np.random.default_rng(seed)
    dense, types = rng.poisson(0.7, (9, 12)).astype(np.float32), rng.integers(3, size=9, dtype=np.int32)
    prior, mixture = rng.dirichlet(np.ones(3), (2, 9)).astype(np.float32)
    counts, profiles = csr_matrix(dense), np.ascontiguousarray(rng.dirichlet(np.ones(12), 3).T)
    joint = mixture[:, None] * profiles
    parts = joint / joint.sum(axis=2, keepdims=True)
    own, gained = parts[np.arange(9), :, types], (dense[..., None] * parts).sum(axis=1) + prior
    shares, by_type = _unmix(counts.indptr, counts.indices, counts.data, types, prior, profiles, mixture)
    np.testing.assert_allclose(shares, own[dense > 0], rtol=1e-4)
    np.testing.assert_allclose(by_type, (dense * own).T @ np.eye(3)[types], rtol=1e-4)
    np.testing.assert_allclose(mixture, gained / gained.sum(axis=1, keepdims=True), rtol=1e-4)


@given(seeds)
def test_a_q_value_is_the_least_rate_of_any_threshold_that_calls_the_cell(seed):
    rng = np.random.default_rng(seed)
    evidence, decoys = rng.normal(2, 3, 30).round(), rng.normal(0, 2, 200).round()
    chance = {s: min(1, (np.sum(decoys >= s) + min(1, np.exp(decoys.max() - s))) / 200) for s in evidence}
    expected = [min(1, *(50 * chance[s] / np.sum(evidence >= s) for s in evidence if s <= own)) for own in evidence]
    np.testing.assert_allclose(least_fdr(evidence, decoys, 50), expected)


@given(seeds)
def test_segments_hold_their_points_and_are_cut_from_the_missed_cells(seed):
    rng = np.random.default_rng(seed)
    segments, found = (shapely.buffer(shapely.points(rng.uniform(0, 10, (8, 2))), 1.5) for _ in range(2))
    xy = rng.uniform(0, 10, (100, 2))
    inside = shapely.intersects_xy(segments[:, None], *xy.T)
    expected = np.where(inside.any(axis=0), inside.argmax(axis=0), -1)
    np.testing.assert_array_equal(holding(shapely.STRtree(segments), xy), expected)
    left = shapely.area(shapely.difference(found, shapely.union_all(segments)))
    np.testing.assert_allclose(shapely.area(missed(found, segments)), left[left > shapely.area(found) / 2])
