import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfctr
from tests import oracles
from tests.batches import LAYOUT, MODELS, random_batch, random_model
from tfctr.explain import contributions, pair_strengths
from tfctr.models import scorer


@pytest.mark.parametrize("keys", [("ids",), ("ids", "values", "fields")])
@pytest.mark.parametrize("kind", MODELS)
def test_the_parts_sum_to_the_calibrated_score(kind, keys):
    model, batch = random_model(kind, activation=None), random_batch(keys)
    model.calibration.assign([1.3, -0.6])
    assert_allclose(contributions(model, batch).score, np.ravel(model(batch)), atol=1e-5)


@pytest.mark.parametrize("kind", ["poly2", "fm", "ffm"])
def test_a_part_is_what_its_fields_add_to_the_score_on_their_own(kind):
    model, batch = random_model(kind, activation=None), random_batch(("ids", "values", "fields"), size=20)

    def score(*fields):
        alone = {**batch, "ids": np.where(np.isin(batch["fields"], fields), batch["ids"], -1)}
        return np.ravel(model(alone) if kind == "poly2" else oracles.score(model, alone))

    parts = contributions(model, batch)
    weights = oracles.embed(LAYOUT, model.linear_embedding.table.numpy(), batch)[..., 0]
    assert_allclose(parts.bias, score(), atol=1e-6)
    assert_allclose(parts.fields, oracles.pool(weights, batch["fields"], 4), atol=1e-6)
    for f in range(4):
        assert_allclose(parts.pairs[:, f, f], score(f) - score() - parts.fields[:, f], atol=1e-5)
    for f, g in itertools.combinations(range(4), 2):
        assert_allclose(parts.pairs[:, f, g], score(f, g) - score(f) - score(g) + score(), atol=1e-5)
        assert not parts.pairs[:, g, f].any()


def test_the_higher_orders_stand_apart():
    model, batch = random_model("fm4"), random_batch()
    _, third, fourth = np.split(oracles.embed(LAYOUT, model.embedding.table.numpy(), batch), 3, axis=2)
    expected = oracles.fm_pairs(third, 3) + oracles.fm_pairs(fourth, 4)
    assert_allclose(contributions(model, batch).higher_order, expected[:, 0], atol=1e-5)


@pytest.mark.parametrize("kind", ["deepfm", "concat"])
def test_the_deep_share_is_what_the_network_adds(kind):
    model, batch = random_model(kind), random_batch()
    deep, whole = contributions(model, batch).deep, oracles.score(model, batch)
    for weight in model.hidden_layers[-1].weights:
        weight.assign(np.zeros(weight.shape))
    assert np.abs(deep).max() > 0.01
    assert_allclose(deep, (whole - oracles.score(model, batch))[:, 0], atol=1e-5)


def test_pair_strength_is_the_spread_of_the_term_however_the_rows_are_sliced(monkeypatch):
    model, batch = random_model("ffm"), random_batch(size=30)
    spread = contributions(model, batch).pairs.std(axis=0)
    monkeypatch.setattr(scorer, "_SLICE_NUMBERS", 400)
    assert_allclose(pair_strengths(model, batch), spread + np.triu(spread, 1).T, atol=1e-6)
    assert np.flatnonzero(spread.diagonal()).tolist() == [1]  # Only a list pairs with itself.
    assert pair_strengths(random_model("linear"), batch) is None


def test_a_subclass_is_not_split_by_its_parents_formula():
    model = type("Own", (tfctr.FM,), {})(LAYOUT)
    assert pair_strengths(model, random_batch()) is None
    with pytest.raises(tfctr.InputError, match="Own cannot be split"):
        contributions(model, random_batch())


def test_a_predictor_explains_the_served_prediction(predictor, log):
    parts = predictor.explain(log)
    assert_allclose(1 / (1 + np.exp(-parts.score)), predictor.predict(log), atol=1e-5)
    assert_allclose(
        predictor.explain({name: x[3] for name, x in log.items()}).score, parts.score[3], atol=1e-5
    )
    assert predictor.explain({name: [] for name in log}).fields.shape == (0, len(parts.names))
