import itertools

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn import metrics as reference

from tfctr import InputError, metrics


@pytest.fixture(scope="module")
def rare_clicks():
    """Labels, logits and weights at a click rate of 0.1%."""
    random = np.random.default_rng(0)
    logits = random.normal(-7.4, 1, 200_000).astype(np.float32)
    return (
        (random.random(len(logits)) < expit(logits)).astype(np.float32),
        logits,
        random.uniform(0, 2, len(logits)),
    )


@pytest.mark.parametrize(("weighted", "from_logits"), [(False, False), (True, False), (True, True)])
def test_the_keras_metrics_match_scikit_learn_on_rare_clicks(rare_clicks, weighted, from_logits):
    y, logits, w = rare_clicks
    p, w = expit(logits), w if weighted else None
    expected = {
        metrics.AUC: reference.roc_auc_score(y, p, sample_weight=w),
        metrics.LogLoss: reference.log_loss(y, p, sample_weight=w),
        metrics.Calibration: np.average(p, weights=w) / np.average(y, weights=w),
    }
    for kind, value in expected.items():
        metric = kind(from_logits=from_logits)
        for part in np.split(np.arange(len(y)), 4):
            metric.update_state(
                y[part], (logits if from_logits else p)[part, None], w[part] if weighted else None
            )
        assert_allclose(metric.result(), value, rtol=1e-4)


def test_auc_takes_predictions_of_exactly_0_and_1():
    assert float(metrics.AUC()([0, 1, 1], [0.0, 1.0, 0.0])) == 0.75


def test_the_functions_match_scikit_learn(rare_clicks):
    y, logits, w = rare_clicks
    p = expit(logits.round(1).astype(float))  # With many ties.
    for ours, theirs in [
        (metrics.auc, reference.roc_auc_score),
        (metrics.log_loss, reference.log_loss),
        (metrics.rmse, reference.root_mean_squared_error),
        (metrics.mae, reference.mean_absolute_error),
    ]:
        assert_allclose(ours(y, p[:, None], w), theirs(y, p, sample_weight=w), rtol=1e-6)
    assert metrics.calibration([0, 1], [0.5, 0.25], [3, 1]) == 1.75


def recall_over_all_orders(y, s, k):
    orders = [list(o) for o in itertools.permutations(range(len(y))) if (np.diff(s[list(o)]) <= 0).all()]
    return np.mean([(y[order[:k]] > 0).sum() / (y > 0).sum() for order in orders])


@given(st.lists(st.integers(2, 5), min_size=1, max_size=4), st.integers(1, 4), st.integers(0, 99))
def test_ranking_measures_equal_a_loop_over_groups(sizes, k, seed):
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat([f"user {i}" for i in range(len(sizes))], sizes))
    y, s = random.integers(0, 3, (2, len(groups)))
    parts = [(y[groups == g], s[groups == g]) for g in set(groups)]
    if relevant := [part for part in parts if part[0].any()]:
        assert_allclose(
            metrics.ndcg(y, s, groups, k), np.mean([reference.ndcg_score([a], [b], k=k) for a, b in relevant])
        )
        assert_allclose(
            metrics.recall(y, s, groups, k), np.mean([recall_over_all_orders(a, b, k) for a, b in relevant])
        )
    if mixed := [part for part in relevant if not part[0].all()]:
        aucs = [reference.roc_auc_score(a > 0, b) for a, b in mixed]
        assert_allclose(metrics.group_auc(y, s, groups), np.average(aucs, weights=[len(a) for a, _ in mixed]))


def test_an_undefined_measure_is_nan():
    assert np.isnan(
        [metrics.auc([1, 1], [0.1, 0.2]), metrics.auc([0, 1], [0.1, np.nan]), metrics.rmse([], [])]
    ).all()
    assert np.isnan(
        [metrics.group_auc([1, 0], [1, 0], [0, 1]), metrics.ndcg([], [], []), metrics.auc([], [])]
    ).all()


def test_lengths_must_agree():
    with pytest.raises(InputError, match="each of the 2 labels, not 1"):
        metrics.rmse([1, 2], [1])


@pytest.mark.parametrize("measure", [metrics.log_loss, metrics.calibration])
def test_the_functions_refuse_logits(rare_clicks, measure):
    with pytest.raises(InputError, match="apply a sigmoid"):
        measure(*rare_clicks)


def test_calibration_also_serves_a_regression():
    labels, predictions = [-3.0, 7.0], [-2.0, 8.0]
    assert (
        metrics.calibration(labels, predictions) == float(metrics.Calibration()(labels, predictions)) == 1.5
    )


def test_a_sigmoids_output_is_not_taken_for_logits():
    with pytest.raises(InputError, match="drop from_logits"):
        metrics.LogLoss(from_logits=True)([1.0], keras.activations.sigmoid(keras.ops.ones(1)))
