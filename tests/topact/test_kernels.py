from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import convolve1d
from scipy.sparse import csr_matrix
from scipy.special import logsumexp, softmax
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from topact_helpers import explicit_confidence, published_rule, published_svm

from topocell._spots.batches import sort_batch
from topocell._spots.blur import blur, hann
from topocell._spots.cascade import Cascade, Step
from topocell._spots.confidence import Scorer
from topocell._spots.constants import CONSTANTS
from topocell._spots.cores import Core
from topocell._spots.estimator import train_estimator
from topocell._spots.grid import Box, tiles_touching
from topocell._spots.labelling import Rule
from topocell._spots.owners import choose_owners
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


def random_scorer(seed, steps, no_type=0):
    """Four components, of which two share the first name and the last has none."""
    random = np.random.default_rng(seed)
    weights = np.column_stack([random.normal(0, 0.5, (GENES, 4)), np.ones(GENES)]).astype(np.float32)
    names = np.array([[1, 0, 0], [0.7, 0.3, 0], [0, 0, 1], [0, 0, 0]], np.float32)
    shares, densities = random.dirichlet([3] * 4).astype(np.float32), random.uniform(0.1, 1, 4).astype(np.float32)
    cascade = Cascade(steps, 2, np.log(shares), densities, no_type)
    return Scorer(weights, names, cascade, Core(None, None, 1, density=8))


def discounted(dense):
    return np.where(dense > 2, np.sqrt(2 * dense), dense)


@given(seeds, kinds, windows, st.integers(0, 2))
def test_a_plain_window_is_a_softmax_of_summed_weights(seed, kind, windows, spare):
    dense, wanted = random_counts(seed, kind)
    scorer = random_scorer(seed, (Step(3, 0.2, 0.3, 0, 0.7),))
    found = scorer.confidence(padded_counts(dense, windows.reach + spare), wanted, windows)

    def classify(x):
        odds = 1.5 * 0.2 * x @ scorer.weights[:, :4] + 0.7 * scorer.cascade.log_shares
        return softmax(odds, axis=1) @ [
            [1, 0, 0],
            np.array([0.7, 0.3, 0]) ** 4 / (0.7**4 + 0.3**4),
            [0, 0, 1],
            [0, 0, 0],
        ]

    expected = explicit_confidence(classify, discounted(dense), *windows)
    np.testing.assert_allclose(found, expected[wanted.ravel()], atol=1e-3)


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
    labels = Rule((1, 2, 4, 8), threshold, np.eye(3, dtype=bool), refined=False).apply(confidence)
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


@given(seeds, st.sampled_from([0.3, 0.4, 0.9]))
def test_the_refined_rule_falls_back_to_the_narrowest_broader_type(seed, threshold):
    random, radii = np.random.default_rng(seed), (1, 2, 4)
    confidence = (np.round(random.dirichlet([0.7] * 5, (300, 3)) * 8) / 8)[..., :4].astype(np.float16)
    confidence[confidence.sum(axis=2) > 1] = 0
    members = np.vstack([np.eye(4), [1, 1, 0, 0], [1, 1, 1, 0]]) > 0

    def decide(matrix):
        for row, radius in zip(matrix, radii, strict=True):
            if row.max() >= threshold:
                if (row == row.max()).sum() == 1:
                    return row.argmax(), row.argmax(), row.max(), radius
                break
        for number in (4, 5):
            for row, radius in zip(matrix * members[number], radii, strict=True):
                if row.sum() >= threshold:
                    return number, row.argmax(), row.max(), radius
        return None

    labels = Rule(radii, threshold, members, refined=True, n_lacking=1).apply(confidence)
    np.testing.assert_array_equal(labels.unknown, labels.label == 3)
    rule, named = Rule(radii, threshold, members, refined=True), np.array([0, 2, 3])
    of_some = rule.apply(confidence[..., named], named)
    np.testing.assert_equal(tuple(of_some), tuple(rule.apply(confidence * np.float16([1, 0, 1, 1]))))
    for spot, matrix in enumerate(confidence.astype(float)):
        if (expected := decide(matrix)) is None:
            assert labels.label[spot] == 6 and np.isnan(labels.radius[spot])
        else:
            assert tuple(column[spot] for column in labels[:4]) == expected


def slow_blur(values, weights):
    """Of (row, column, channel), with nothing beyond the edge."""
    full = np.concatenate([weights[:0:-1], weights]).astype(float)
    return convolve1d(convolve1d(values.astype(float), full, 0, mode="constant"), full, 1, mode="constant")


@given(seeds, st.integers(0, 8), st.integers(0, 2))
def test_blur_is_a_separable_convolution(seed, radius, spare):
    values, pad = np.random.default_rng(seed).random((25, 3, 31), np.float32), radius + spare
    expected = slow_blur(values.swapaxes(1, 2), hann(radius)).swapaxes(1, 2)[pad : 25 - pad, :, pad : 31 - pad]
    np.testing.assert_allclose(blur(values, hann(radius), expected.shape[::2]), expected, rtol=1e-5)


@given(seeds, st.sampled_from(["sparse", "dense", "fractional"]), st.sampled_from([0, 0.3]), st.integers(1, 2))
def test_the_cascade_equals_its_equation(seed, kind, no_type, grain):
    random, (dense, wanted) = np.random.default_rng(seed), random_counts(seed, kind)
    dense = np.pad(dense, [(0, len(dense) % grain), (0, dense.shape[1] % grain), (0, 0)])
    wanted = np.ascontiguousarray(wanted[::grain, ::grain])
    steps = tuple(Step(r, *random.uniform(0, [0.3, 0.2, 3 * (i > 0), 1])) for i, r in enumerate([3, 1, 1]))
    scorer = random_scorer(seed, steps, no_type)
    scorer = scorer._replace(cascade=(cascade := scorer.cascade._replace(grain=grain)))
    padded = np.pad(discounted(dense), [(cascade.reach,) * 2] * 2 + [(0, 0)])
    tissue, solid = random.random((2, *padded.shape[:2], 1)) < 0.7
    molecules, context, rows, pad = padded.sum(axis=2, keepdims=True), 0, {}, cascade.reach // grain
    depth = solid * (molecules * np.log(cascade.densities) - cascade.densities)

    def pixels(values):
        return values.reshape(len(values) // grain, grain, -1, grain, values.shape[2]).sum(axis=(1, 3))

    inside, around = pixels(tissue) > 0, hann(2, grain)
    for step in steps:
        window = hann(step.radius, grain)
        own = slow_blur(pixels(step.genes * padded @ scorer.weights[:, :4] + step.depth * depth), window)
        prior = (step.share - CONSTANTS.rarity * step.context**2) * cascade.log_shares.astype(float)
        if no_type:
            prior[-1] = logsumexp(prior[:-1]) + np.log(no_type / (1 - no_type))
        rest, filled = step.context * context + prior, slow_blur(pixels(molecules), window) > 1e-9
        rows[step.radius] = (softmax(own + rest, axis=2) * inside * filled)[pad:-pad, pad:-pad][wanted]
        context = slow_blur(softmax(CONSTANTS.boldness * own + rest, axis=2) * inside, around / (2 * around.sum() - 1))

    found = scorer.refined(padded_counts(dense, cascade.reach), tissue[..., 0], solid[..., 0], wanted, (1, 2, 3))
    expected = np.stack([rows[1], 0 * rows[1], rows[3]], axis=1) @ scorer.names
    np.testing.assert_allclose(found, expected, atol=2e-3)


@given(seeds, st.integers(2, 4))
def test_a_spot_takes_the_nearest_pixel_whose_type_is_likeliest_when_interpolated(seed, grain):
    random = np.random.default_rng(seed)
    pixels, dense = random.random((6, 7)) < 0.8, random.dirichlet([0.5] * 3, (6, 7, 2)).astype(np.float16)
    spots = np.kron(pixels[1:-1, 1:-1], np.ones((grain, grain), bool)) & (random.random((4 * grain, 5 * grain)) < 0.9)
    owners = choose_owners(dense[pixels], pixels, spots, grain, 1)
    places, beliefs = np.argwhere(pixels), dense[pixels][:, 1].astype(float)
    for spot, owner in zip(np.argwhere(spots), owners, strict=True):
        weights = np.maximum(1 - np.abs(places - (spot + 0.5) / grain - 0.5), 0).prod(axis=1)
        types, interpolated = beliefs.argmax(axis=1), weights @ beliefs
        assert interpolated[types[owner]] >= interpolated[types[weights > 1e-9]].max() - 1e-9
        assert np.abs(places[owner] - 1 - spot // grain).max() <= 1


@given(seeds)
def test_rows_are_copied_and_transposed_as_by_indexing(seed):
    random = np.random.default_rng(seed)
    wanted = np.append(True, random.random(34) < 0.7).reshape(5, 7)
    values = random.random((wanted.sum(), 2, 3)).astype(np.float16)
    expected, found = np.zeros((2, 35, 2, 3), np.float16)
    expected[wanted.ravel()] = values
    copy_rows(values, np.arange(len(values)), found, np.flatnonzero(wanted))
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(
        rows_to_planes(values[::-1].copy(), np.arange(len(values))[::-1].copy(), wanted),
        expected.reshape(5, 7, 6).transpose(2, 0, 1),
    )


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
