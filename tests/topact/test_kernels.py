from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import convolve1d
from scipy.sparse import csr_matrix
from scipy.special import softmax
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from topact_helpers import explicit_confidence, published_rule, published_svm

from topocell._spots.batches import sort_batch
from topocell._spots.blur import blur, hann
from topocell._spots.estimator import train_estimator
from topocell._spots.grid import Box, tiles_touching
from topocell._spots.labelling import multiscale_rule
from topocell._spots.multinomial import Multinomial
from topocell._spots.refine import Refinement
from topocell._spots.rows import copy_rows, rows_to_planes
from topocell._spots.slide import Slide
from topocell._spots.softmax import to_half_bits
from topocell._spots.spot_size import lattice_pitch
from topocell._spots.svm import train_svm
from topocell._spots.windows import Windows

GENES = 12
seeds = st.integers(0, 2**32 - 1)
windows = st.builds(
    Windows,
    st.sets(st.integers(0, 5), min_size=1, max_size=3).map(lambda radii: tuple(sorted(radii))),
    st.sampled_from(["disk", "square"]),
)
kinds = st.sampled_from(["sparse", "dense", "fractional", "thousands"])


def random_counts(seed, kind):
    random = np.random.default_rng(seed)
    dense = random.poisson(0.3 if kind == "dense" else 0.02, (*random.integers(1, 14, 2), GENES)).astype(np.float32)
    dense[0, 0, 0] += 1
    if kind == "fractional":
        dense *= random.uniform(0.1, 3, dense.shape).astype(np.float32)
    if kind == "thousands":
        dense[..., 1] += 5000 * (random.random(dense.shape[:2]) < 0.1)
    return dense, random.random(dense.shape[:2]) < random.choice([0.3, 1])


def padded_counts(dense, margin):
    y, x, gene = np.nonzero(dense)
    slide = Slide([sort_batch(x, y, gene, dense[y, x, gene], GENES)], GENES, 1.0)
    return slide.counts(Box(0, dense.shape[0], 0, dense.shape[1]).pad(margin))


@cache
def training_cells(n_types):
    random = np.random.default_rng(n_types)
    types = np.arange(20 * n_types) % n_types
    return random.poisson(random.gamma(1, 3, (n_types, GENES))[types]) + np.eye(GENES)[0], types


@cache
def both_svms(n_types):
    counts, types = training_cells(n_types)
    return train_svm(csr_matrix(counts), types), published_svm(counts, types)


@given(seeds, st.sampled_from([0.3, 1.0, 2.0, 7.5]), st.integers(1, 4))
def test_a_box_holds_exactly_the_molecules_that_round_into_it(seed, spot_size, n_batches):
    random = np.random.default_rng(seed)
    x, y = np.round(random.normal(1e6 * random.integers(-1, 2), 20, (2, 3000)), random.integers(0, 3))
    gene, count = random.integers(GENES, size=3000), random.integers(1, 4, 3000)
    batches = [sort_batch(x[i], y[i], gene[i], count[i], GENES) for i in np.array_split(np.arange(3000), n_batches)]
    slide = Slide(batches, GENES, spot_size)
    row, column = (np.floor(axis / spot_size + 0.5).astype(int) for axis in (y, x))
    box = Box(row[0] - 9, row[0] + 4, column[0] - 2, column[0] + 11)

    expected = np.zeros((*box.shape, GENES))
    inside = (row >= box.y0) & (row < box.y1) & (column >= box.x0) & (column < box.x1)
    np.add.at(expected, (row[inside] - box.y0, column[inside] - box.x0, gene[inside]), count[inside])
    counts = slide.counts(box)
    assert counts.matrix(GENES).has_canonical_format
    np.testing.assert_array_equal(counts.matrix(GENES).toarray().reshape(expected.shape), expected)
    np.testing.assert_array_equal(slide.totals(box), expected.sum(axis=2))
    np.testing.assert_array_equal(counts.totals(), expected.sum(axis=2))
    assert slide.bounds() == (row.min(), row.max() + 1, column.min(), column.max() + 1)
    np.testing.assert_array_equal(slide.occupied(), np.unique(np.column_stack([row, column]) // 64 * 64, axis=0))


@given(seeds, kinds, windows, st.sampled_from([2, 4]))
def test_the_svm_equals_predict_proba_on_summed_windows(seed, kind, windows, n_types):
    dense, wanted = random_counts(seed, kind)
    ours, theirs = both_svms(n_types)
    found = ours.confidence(padded_counts(dense, windows.reach), wanted, windows)
    np.testing.assert_allclose(found, explicit_confidence(theirs, dense, *windows)[wanted.ravel()], atol=1e-5)


@given(seeds, kinds, windows, st.integers(0, 2))
def test_the_multinomial_equals_a_softmax_of_summed_weights(seed, kind, windows, spare):
    dense, wanted = random_counts(seed, kind)
    weights = np.random.default_rng(seed).normal(0, 1, (GENES, 4)).astype(np.float32)
    weights[:, -1] = 1
    model = Multinomial(weights, np.log([0.5, 0.3, 0.2], dtype=np.float32), 0.6)
    found = model.confidence(model.project(padded_counts(dense, windows.reach + spare)), wanted, windows)
    expected = explicit_confidence(
        lambda x: softmax(0.6 * x @ weights[:, :-1] + model.log_prior, axis=1), dense, *windows
    )
    np.testing.assert_allclose(found, expected[wanted.ravel()], atol=5e-4)


@pytest.mark.parametrize("estimator", [MultinomialNB(), GaussianNB()])
@given(seed=seeds, kind=kinds, windows=windows)
def test_an_estimator_is_given_the_summed_windows(estimator, seed, kind, windows):
    dense, wanted = random_counts(seed, kind)
    counts, types = training_cells(3)
    model = train_estimator(estimator, csr_matrix(counts), types, 0)
    found = model.confidence(padded_counts(dense, windows.reach), wanted, windows)
    expected = explicit_confidence(model.fitted.predict_proba, dense, *windows)
    np.testing.assert_allclose(found, expected[wanted.ravel()], atol=1e-6)


@given(seeds, st.sampled_from([0, 0.3, 0.5, 0.9, 1]))
def test_the_rule_takes_the_smallest_confident_radius(seed, threshold):
    random = np.random.default_rng(seed)
    confidence = np.round(random.dirichlet([0.3] * 3, (200, 4)), 1) * (random.random((200, 4, 1)) < 0.7)
    confidence = confidence.astype(np.float16)
    labels = multiscale_rule(confidence, (1, 2, 4, 8), threshold)
    types, radii = published_rule(confidence, (1, 2, 4, 8), threshold)
    np.testing.assert_array_equal(labels.label, np.where(types < 0, 3, types))
    np.testing.assert_array_equal(labels.radius, radii)
    np.testing.assert_array_equal(labels.score[types < 0], confidence[types < 0].max(axis=(1, 2)))


def test_half_precision_rounds_as_numpy_does():
    every = np.arange(0x3C01, dtype=np.uint16).view(np.float16).astype(np.float32)
    values = np.concatenate(
        [every, (every[1:] + every[:-1]) / 2, np.random.default_rng(0).random(9999, np.float32) ** 9]
    )
    bits = np.empty(len(values), np.uint16)
    to_half_bits(values, bits)
    np.testing.assert_array_equal(bits.view(np.float16), values.astype(np.float16))


def slow_blur(values, weights):
    r, full = len(weights) - 1, np.concatenate([weights[:0:-1], weights])
    return convolve1d(convolve1d(values.astype(float), full, axis=0), full, axis=2)[
        r : len(values) - r, :, r : values.shape[2] - r
    ]


@given(seeds, st.floats(1, 9))
def test_blur_is_a_separable_convolution(seed, half_width):
    values = np.random.default_rng(seed).random((25, 3, 31), np.float32)
    np.testing.assert_allclose(blur(values, hann(half_width)), slow_blur(values, hann(half_width)), atol=1e-6)


@given(seeds)
def test_refinement_equals_plain_mean_field_steps(seed):
    from topocell._spots import refine

    random = np.random.default_rng(seed)
    model = Refinement(1.2, hann(2.2), hann(3.1), *random.normal(0, 0.2, (3, 3)).astype(np.float32), 0.7)
    shape = np.array([7, 9]) + 2 * (model.reach + model.margin)
    projected = random.normal(0, 0.3, (shape[0], 4, shape[1])).astype(np.float32)
    tissue, solid = random.random((2, *shape)) < 0.9
    starts = random.integers(-1, 3, shape - 2 * model.margin).astype(np.int16)

    def like(values, other):
        pad = (len(values) - len(other)) // 2
        return values[pad : pad + len(other), :, pad : pad + other.shape[2]]

    depth = model.per_molecule[:, None] * projected[:, 3:] + model.per_spot[:, None]
    own = model.area * (projected[:, :3] + depth * solid[:, None])
    evidence, belief = slow_blur(own, model.near), softmax(refine._SEED_EVIDENCE * slow_blur(own, model.wide), axis=1)
    belief = (belief + (starts[:, None] == np.arange(3)[:, None])) / 2 * like(tissue[:, None], belief)
    field = None
    for a, b in zip(refine._EVIDENCE_WEIGHTS, refine._NEIGHBOUR_WEIGHTS, strict=True):
        support = slow_blur(belief, model.wide)
        logits = a * like(evidence, support) + b * support + model.bonus[:, None]
        field = logits if field is None else logits + refine._OVERSHOOT * (logits - like(field, logits))
        belief = softmax(field, axis=1) * like(tissue[:, None], field)
    expected = softmax(model.calibration * field, axis=1) * like(tissue[:, None], field)

    best, score = model.run(projected, tissue, solid, starts)
    np.testing.assert_allclose(score, expected.max(axis=1), atol=1e-3)
    np.testing.assert_allclose(np.take_along_axis(expected, best[:, None], axis=1)[:, 0], score, atol=1e-3)


@given(seeds)
def test_rows_are_copied_and_transposed_as_by_indexing(seed):
    random = np.random.default_rng(seed)
    wanted = np.append(True, random.random(34) < 0.7).reshape(5, 7)
    values = random.random((wanted.sum(), 2, 3)).astype(np.float16)
    expected, found = np.zeros((2, 35, 2, 3), np.float16)
    expected[wanted.ravel()] = values
    copy_rows(values, np.arange(len(values)), found, np.flatnonzero(wanted))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(rows_to_planes(values, wanted), expected.reshape(5, 7, 6).transpose(2, 0, 1))


@given(seeds, st.integers(0, 20), st.integers(5, 90))
def test_tiles_are_those_near_an_occupied_square(seed, margin, size):
    squares, extent = np.random.default_rng(seed).integers(-10, 10, (4, 2)) * 16, Box(-100, 77, -53, 140)
    near = [Box(y, y + 16, x, x + 16).pad(margin) for y, x in squares]
    expected = {tile for tile in extent.tiles(size) if any(tile.overlap(box).area for box in near)}
    assert expected <= set(tiles_touching(squares, 16, margin, extent, size)) <= set(extent.tiles(size))


@pytest.mark.parametrize("pitch", [1, 2, 0.5, 0.715, 0.22])
def test_a_lattice_shows_its_pitch_even_in_single_precision(pitch):
    steps = np.random.default_rng(0).integers(1000, 1600, (2000, 2))
    assert lattice_pitch((steps * pitch).astype(np.float32).astype(float)) == pitch


def test_scattered_points_have_no_pitch():
    assert lattice_pitch(np.random.default_rng(0).uniform(0, 100, (2000, 2))) is None
    assert lattice_pitch(np.ones((5, 2))) is None
