"""The kernels on runs, against scikit-image, SciPy and plain loops."""

import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter
from scipy.spatial.distance import cdist
from skimage.measure import label

from topocell._cells.outline import outlines
from topocell._cells.runs import Runs, majority
from topocell._cells.split import _nearest, split
from topocell._spots.grid import Box

BOX = Box(0, 37, 0, 45)
seeds, blurs = st.integers(0, 10**6), st.sampled_from([0, 1, 3])


def random_raster(seed, blur):
    noise = np.random.default_rng(seed).normal(size=(3, *BOX.shape))
    return gaussian_filter(noise, (0, blur, blur)).argmax(axis=0)


@given(seeds, blurs, st.integers(3, 50))
def test_regions_of_any_tiling_are_scikit_images(seed, blur, size):
    raster, parts = random_raster(seed, blur), []
    for tile in BOX.tiles(size):
        piece = raster[tile.within(BOX)]
        parts.append((runs := Runs.of(piece, tile), runs.sums(piece, tile)))
    runs, sums = Runs.of_tiles(parts)
    np.testing.assert_array_equal(sums, runs.value * (runs.stop - runs.start))
    np.testing.assert_array_equal(runs.regions().fused().paint(BOX) + 1, label(raster, connectivity=1))


@given(seeds, blurs)
def test_outlines_are_the_unions_of_the_spots(seed, blur):
    regions = Runs.of(random_raster(seed, blur), BOX).regions()
    polygons = outlines(regions.take(np.argsort(regions.value, kind="stable")), np.eye(3))
    assert shapely.is_valid(polygons).all()
    boxes = shapely.box(regions.start, regions.row, regions.stop, regions.row + 1)
    assert all(shapely.union_all(boxes[regions.value == n]).equals(polygon) for n, polygon in enumerate(polygons))


@given(seeds, blurs, st.integers(2, 200))
def test_splitting_gives_connected_cells_within_the_regions(seed, blur, area):
    regions = Runs.of(random_raster(seed, blur), BOX).regions()
    wanted = np.maximum(1, regions.areas() // area).astype(int)
    before, after = regions.paint(BOX) + 1, split(regions, wanted).paint(BOX) + 1
    np.testing.assert_array_equal(before > 0, after > 0)
    np.testing.assert_array_equal(after, label(after, connectivity=1))
    assert np.unique([before[after > 0], after[after > 0]], axis=1).shape[1] == after.max()
    assert 0.7 * wanted.sum() <= after.max() <= wanted.sum()


@given(seeds)
def test_spots_go_to_the_nearest_centre_within_reach(seed):
    centres = np.random.default_rng(seed).uniform(0, 36, (25, 2))
    runs, _ = _nearest(Runs.of(np.ones(BOX.shape, int), BOX).regions(), np.zeros(25, int), *centres.T, np.array([8]))
    distances = cdist(np.indices(BOX.shape).reshape(2, -1).T, centres)
    near = distances.min(axis=1) < 7
    np.testing.assert_array_equal(runs.paint(BOX).ravel()[near], distances.argmin(axis=1)[near])


@given(seeds, blurs, st.integers(1, 3))
def test_majority_equals_counting_each_window(seed, blur, radius):
    raster, side = random_raster(seed, blur).astype(np.uint16), 2 * radius + 1
    windows = np.lib.stride_tricks.sliding_window_view(raster, (side, side))
    counts = np.stack(
        [(windows == value).sum(axis=(2, 3)) + 0.5 * (windows[..., radius, radius] == value) for value in (1, 2)]
    )
    expected = (counts.argmax(axis=0) + 1) * (3 * np.floor(counts.max(axis=0)) >= side**2)
    np.testing.assert_array_equal(majority(raster, radius, 2), expected)
