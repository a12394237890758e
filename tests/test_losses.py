import itertools

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests import oracles
from tests.batches import gradient
from tfctr import InputError, Linear
from tfctr.losses import PairwiseLogistic
from tfctr.optimizers import SparseAdam


def pair_loop(truth, scores, weights):
    losses, pair_weights = [], []
    for i, j in itertools.permutations(range(len(truth)), 2):
        if truth[i, 1] == truth[j, 1] and truth[i, 0] > truth[j, 0]:
            losses.append(np.logaddexp(0, scores[j, 0] - scores[i, 0]))
            pair_weights.append(np.sqrt(weights[i] * weights[j]))
    return np.average(losses, weights=pair_weights) if sum(pair_weights) else 0.0


def example(sizes):
    random, size = np.random.default_rng(0), sum(sizes)
    truth = np.stack([random.integers(0, 3, size), np.repeat(random.permutation(len(sizes)), sizes)], axis=1)
    return (
        truth,
        random.normal(size=(size, 1)).astype(np.float32),
        random.integers(0, 4, size).astype(np.float32),
    )


@given(st.lists(st.integers(1, 5), min_size=1, max_size=4))
def test_the_loss_equals_a_loop_over_pairs(sizes):
    truth, scores, weights = example(sizes)
    assert_allclose(PairwiseLogistic()(truth, scores, weights), pair_loop(truth, scores, weights), atol=1e-5)
    assert_allclose(PairwiseLogistic()(truth, scores), pair_loop(truth, scores, weights * 0 + 1), atol=1e-5)


@pytest.mark.parametrize("jit_compile", [False, True])
def test_the_gradient_equals_the_loops(jit_compile):
    truth, scores, weights = example([4, 1, 5])
    found = tf.function(_tape_gradient, jit_compile=jit_compile, autograph=False)(
        truth, tf.constant(scores), weights
    )
    assert_allclose(found, oracles.gradient(lambda s: pair_loop(truth, s, weights), scores), atol=1e-5)


def _tape_gradient(truth, scores, weights):
    with tf.GradientTape() as tape:
        tape.watch(scores)
        loss = PairwiseLogistic()(truth, scores, weights)
    return tape.gradient(loss, scores)


def test_a_batch_without_pairs_has_a_zero_gradient():
    assert not gradient(lambda s: PairwiseLogistic()(np.array([[1, 0], [0, 1]]), s), [[1.0], [2.0]]).any()


def test_fit_learns_the_order_within_groups():
    model, ids = Linear([3], activation=None), np.array([[0], [1], [1], [2]])
    model.compile(SparseAdam(0.1), PairwiseLogistic())
    truth = np.array([[1, 0], [0, 0], [5, 1], [4, 1]])
    model.fit(ids, truth, sample_weight=np.ones(4), epochs=5, verbose=0)
    assert (np.diff(model.linear_embedding.table.numpy()[:, 0]) < 0).all()


def test_labels_without_groups_are_refused():
    with pytest.raises(InputError, match=r"\(label, group\)"):
        PairwiseLogistic()(np.ones((4, 1)), np.ones((4, 1)))
