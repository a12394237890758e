import numpy as np
import pyarrow as pa
import pytest

import tfctr
from tfctr.explain import permutation_importance, summarize

ROWS = 4000


def encoded(columns, task="binary", features=None, **roles):
    features = features or [tfctr.Categorical(name) for name in columns if name != "y"]
    schema = tfctr.Schema(label="y", features=features, task=task, **roles)
    encoder, rows = tfctr.FeatureEncoder(schema), tfctr.data.read(columns, schema)
    encoder.adapt(rows)
    return encoder, encoder.encode(pa.concat_batches(list(rows)))


def linear(encoder, activation=None, **weights):
    """Weights by column, for the values "0" and "1"."""
    model, table = tfctr.Linear(encoder.layout, activation=activation), np.zeros((encoder.layout.num_rows, 1))
    for name, by_value in weights.items():
        values = [int(value) for value in encoder.vocabulary(name).to_pylist()]
        table[encoder.layout.rows(name)][2:, 0] = np.take(by_value, values)
    model.linear_embedding.table.assign(table)
    return model


@pytest.fixture(scope="module")
def coins():
    return np.random.default_rng(0).integers(2, size=(3, ROWS))


def test_importance_is_the_rise_in_rmse(coins):
    a, b, c = coins
    encoder, batch = encoded({"c": c, "b": b, "a": a, "y": 2 * a + b}, "regression")
    found = permutation_importance(linear(encoder, a=[0, 2], b=[0, 1]), encoder, batch, 2 * a + b)
    assert list(found) == ["a", "b", "c"]
    assert found == pytest.approx({"a": 2 * 0.5**0.5, "b": 0.5**0.5, "c": 0}, rel=0.03)  # Half of them flip.


def test_importance_is_the_rise_in_weighted_log_loss(coins):
    a, b, _ = coins
    encoder, batch = encoded({"a": a, "y": a})
    model, labels = linear(encoder, "sigmoid", a=[-2, 2]), np.where(b, a, 1 - a)
    assert permutation_importance(model, encoder, batch, labels, b)["a"] == pytest.approx(1, abs=0.06)
    assert permutation_importance(model, encoder, batch, labels, 1 - b)["a"] == pytest.approx(-1, abs=0.06)


def test_a_querys_own_weight_is_of_no_importance_for_ranking(coins):
    groups = np.arange(ROWS) // 100
    item, user = coins[0], groups % 2
    encoder, batch = encoded({"item": item, "user": user, "y": item}, "ranking")
    found = permutation_importance(
        linear(encoder, item=[0, 2], user=[0, 5]), encoder, batch, item, None, groups
    )
    shuffled = np.logaddexp(0, [-2, 0, 0, 2]).mean()
    assert found["item"] == pytest.approx(shuffled - np.logaddexp(0, -2), abs=0.05)
    assert found["user"] == pytest.approx(0, abs=1e-6)


def test_each_libffm_field_is_shuffled_apart(coins):
    a, b, order = coins
    lines = [
        " ".join([f"0:{x}:1", f"7:{2 + y}:1"][:: 1 - 2 * o]) for x, y, o in zip(a, b, order, strict=True)
    ]
    encoder, batch = encoded({"features": lines, "y": b}, "regression", [tfctr.SparseRow()])
    found = permutation_importance(linear(encoder, features=[0, 0, 0, 1]), encoder, batch, b)
    assert found == pytest.approx({"features.7": 0.5**0.5, "features": 0}, rel=0.03)


def test_a_summary_samples_all_of_a_sorted_log(coins):
    a = np.sort(coins[0])
    columns = {"a": a, "y": a}
    encoder, _ = encoded(columns, "regression")
    whole = pa.concat_batches(list(tfctr.data.read(columns, encoder.schema)))
    batches = (whole.slice(start, 500) for start in range(0, ROWS, 500))
    found = summarize(linear(encoder, a=[0, 1]), encoder, batches, sample=1000)
    assert (found.rows, found.sampled, found.loss, found.pairs) == (ROWS, 1000, "RMSE", [])
    assert found.importance["a"] == pytest.approx(0.5**0.5, rel=0.06)
