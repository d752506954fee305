"""The sums of the fit, against their definitions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import softmax

from topocell._spots.batches import sort_batch
from topocell._spots.beliefs import arrays_of, gene_pairs
from topocell._spots.constants import CONSTANTS
from topocell._spots.cores import Core, Region
from topocell._spots.gain import best_weights
from topocell._spots.grid import Box
from topocell._spots.mixture import Mixture, best_gains
from topocell._spots.sample import draw_sample
from topocell._spots.slide import Slide

seeds = st.integers(0, 2**32 - 1)


def random_sample(seed, n_genes):
    random = np.random.default_rng(seed)
    x, y, gene = random.integers([[50], [30], [n_genes]], size=(3, 3000))
    slide = Slide([sort_batch(x, y, gene, np.ones(3000), n_genes)], n_genes, 1.0)
    core = Core(Region(np.empty(0, np.int64), True), np.argwhere(np.ones((2, 4))) * 16, 3000, density=40, scale=0.5)
    return draw_sample(core, slide, Box(0, 30, 0, 50), n_genes, lambda function, items, _: list(map(function, items)))


def random_mixture(seed, sample):
    """With fewer components than the lanes of a vector, as many, or more."""
    random = np.random.default_rng(seed)
    shares = random.dirichlet(np.full(random.choice([1, 3, 16, 35]), 3))
    ratios = random.lognormal(0, 0.3, (len(sample.genes), len(shares))).astype(np.float32)
    return Mixture(ratios / (sample.frequencies @ ratios), shares, sample.frequencies, 0.2, 10)


@given(seeds, st.sampled_from([5, 60]), st.integers(0, 5))
def test_beliefs_are_the_softmax_of_a_window_s_evidence(seed, n_genes, side):
    sample = random_sample(seed, n_genes)
    blocks, model = sample.blocks(side), random_mixture(seed, sample)
    evidence, prior = model.evidence(blocks), np.log(model.shares)
    first = model.beliefs(blocks)
    np.testing.assert_allclose(first, softmax(blocks.around @ evidence + CONSTANTS.sparsity * prior, axis=1), atol=1e-4)
    evidence += first * (blocks.counts @ -model.weights + 0.5)
    second = model.beliefs(blocks, (first, -model.weights, 0.5))
    np.testing.assert_allclose(second, softmax(blocks.around @ evidence + prior, axis=1), atol=1e-4)


@given(seeds, st.sampled_from([5, 16, 39, 60]))
def test_pairs_of_genes_are_a_product_of_matrices(seed, n_genes):
    blocks = random_sample(seed, n_genes).blocks(3)
    found = gene_pairs(arrays_of(blocks.counts), arrays_of(blocks.around), n_genes)
    np.testing.assert_allclose(found, (blocks.counts.T @ blocks.around @ blocks.counts).toarray(), rtol=1e-5)


@given(seeds, st.sampled_from([5, 60]), st.integers(0, 5))
def test_blocks_hold_every_molecule_and_windows_stay_in_their_patch(seed, n_genes, side):
    sample = random_sample(seed, n_genes)
    blocks = sample.blocks(side)
    assert blocks.counts.sum() + blocks.hidden.sum() == 3000 and 300 < blocks.hidden.sum() < 900
    numbers = {tuple(place): number for number, place in enumerate(blocks.places.T)}
    for found, part in ((blocks.counts, sample.seen), (blocks.hidden, sample.hidden)):
        expected = np.zeros(found.shape)
        for patch, y, x, gene, weight in zip(*part, strict=True):
            expected[numbers[patch, y // max(side, 1), x // max(side, 1)], gene] += weight
        np.testing.assert_array_equal(found.toarray(), expected)
    apart = np.abs(blocks.places[:, :200, None] - blocks.places[:, None])
    near = (apart[0] == 0) & (apart.max(axis=0) <= min(side, 1))
    np.testing.assert_array_equal(blocks.around[:200].toarray(), near * 0.5 ** apart.sum(axis=0))


def test_a_hidden_gene_is_seen_nowhere_in_its_patch():
    sample = random_sample(0, 60)
    seen, hidden = ({*zip(part.patch, part.gene, strict=True)} for part in (sample.seen, sample.hidden))
    assert not seen & hidden and {gene for _, gene in seen} == set(range(60))


@given(seeds, st.sampled_from([5, 60]))
def test_each_molecule_is_shared_out_by_its_window_without_it(seed, n_genes):
    sample = random_sample(seed, n_genes)
    blocks, model = sample.blocks(4), random_mixture(seed, sample)
    beliefs, entries = model.beliefs(blocks), blocks.counts.tocoo()
    without = softmax(np.log(beliefs[entries.row]) - model.weights[entries.col], axis=1)
    parts = 0.8 * without * model.ratios[entries.col]
    expected = np.zeros(model.ratios.shape)
    np.add.at(expected, entries.col, entries.data[:, None] * parts / (0.2 + parts.sum(axis=1, keepdims=True)))
    np.testing.assert_allclose(model.tally(blocks, beliefs).observed, expected, rtol=2e-3, atol=2e-3)


@given(seeds)
def test_the_gain_is_that_of_a_gene_among_the_hidden_ones(seed):
    sample = random_sample(seed, 60)
    blocks, model = sample.blocks(4), random_mixture(seed, sample)
    beliefs, entries, expected = model.beliefs(blocks), blocks.hidden.tocoo(), 0
    for block, gene, count in zip(entries.row, entries.col, entries.data, strict=True):
        average = sample.frequencies * (sample.visible[blocks.places[0, block]] == 0)
        predicted = average * (0.3 + 0.7 * model.ratios @ beliefs[block])
        expected += count * np.log(predicted[gene] / predicted.sum() / (average[gene] / average.sum()))
    assert best_gains(blocks, beliefs, model.ratios, None, 0.3)[0].sum() == pytest.approx(expected, abs=0.01)


@given(seeds)
def test_the_weights_are_those_that_an_optimiser_finds(seed):
    random = np.random.default_rng(seed)
    terms, start, spread = random.normal(0, 2, (2000, 2, 3)), np.array([0.8, 0.2]), np.array([0.5, 0.5])
    true = np.array([random.choice(3, p=p) for p in softmax(0.5 * terms[:, 0] + 0.4 * terms[:, 1], axis=1)])
    ratios = np.array([0.2 + 2.4 * np.eye(3)[true], random.uniform(0.9, 1.1, (2000, 3))])

    def gain(weights):
        own, hidden = (softmax(weights @ terms, axis=1) * ratios).sum(axis=2)
        return np.log(own / hidden).sum()

    def objective(weights):
        return (((weights - start) / spread) ** 2).sum() / 2 - gain(weights)

    weights, found = best_weights(terms, ratios, np.ones(2000, np.float32), start, spread)
    assert found == pytest.approx(gain(weights), abs=0.05)
    assert objective(weights) < minimize(objective, start).fun + 0.5
