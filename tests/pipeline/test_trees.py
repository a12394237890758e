"""Boosted trees: their inputs, their layer, and their life in the pipeline."""

import keras
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import tfctr
from tfctr.chunks import concatenate
from tfctr.layers import Slots
from tfctr.native.rates import SMOOTHING
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoded_rows import EncodedRows
from tfctr.saved_model import bulk_scorer
from tfctr.training.trees import growing, inputs

SCHEMA = tfctr.Schema(
    label="click",
    features=[
        tfctr.Categorical("user"),
        tfctr.Categorical("ad"),
        tfctr.Numeric("price", encoding="piecewise"),
    ],
)
PAIR = np.array([[0, 1]], np.int32)


def log(rows, seed=0, users=12):
    """Each user and ad have a taste of their own, which no sum of single effects shows."""
    random, tastes = np.random.default_rng(seed), np.random.default_rng(9).normal(0, 1.5, (40, 12))
    user, ad, price = (
        random.integers(users, size=rows),
        random.integers(12, size=rows),
        random.integers(9, size=rows) / 2,
    )
    chance = 1 / (1 + np.exp(1 - tastes[user, ad] - 2 * (price == 3)))
    columns = {
        "user": [f"u{i}" for i in user],
        "ad": [f"a{i}" for i in ad],
        "price": np.where(price, price, np.nan),
    }
    return pd.DataFrame({**columns, "click": (random.random(rows) < chance).astype(int)})


@pytest.fixture(scope="module")
def encoded():
    (encoder := tfctr.FeatureEncoder(SCHEMA)).adapt(rows := tfctr.data.read(log(900), SCHEMA))
    return encoder, concatenate(encode_chunk(encoder.encode, batch) for batch in rows)


@pytest.mark.parametrize("most", [900, 300])
def test_a_rate_has_only_earlier_labels_of_other_rows(most, encoded, tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "_MOST_ROWS", most)
    (encoder, rows), times = encoded, np.random.default_rng(1).permutation(900).astype(float)
    found = inputs.RateCounter(encoder, [(EncodedRows.write([rows], tmp_path), times)], [0]).inputs(PAIR)
    latest = np.argsort(times)[-most:]
    centred, features = (
        rows["labels"] - rows["labels"][latest].mean(),
        np.hstack([rows["ids"], rows["values"]]),
    )
    for place, row in enumerate(latest):
        others = (features != features[row]).any(axis=1)
        user = others & (rows["ids"][:, 0] == rows["ids"][row, 0])
        pair = user & (rows["ids"][:, 1] == rows["ids"][row, 1]) & np.isin(np.arange(900), latest)
        for column, alike in {0: pair, 3: user}.items():
            earlier = alike & (times < times[row])
            expected = centred[earlier].sum() / (earlier.sum() + SMOOTHING), alike.sum()
            assert_allclose(found.numbers[place, column : column + 2], expected, atol=1e-5)


@pytest.mark.parametrize("leaves", [8, 32])
def test_the_layer_gives_lightgbms_scores_and_parts_that_add_up(leaves, encoded, tmp_path):
    encoder, rows = encoded
    found = inputs.RateCounter(encoder, [(EncodedRows.write([rows], tmp_path), None)], [0]).inputs(PAIR)
    columns = inputs.useful_inputs(encoder, 1)
    booster = growing.grow(growing.Shape(leaves, 0.3, 20), found, columns, {"objective": "binary"}, None)
    trees = growing.new_layer(encoder.layout, found, growing.as_tensors(booster, columns))
    assert_allclose(
        trees.total(found.numbers)[:, 0],
        booster.predict(found.numbers[:, columns], raw_score=True),
        atol=1e-5,
    )

    new = {"user": ["u1", "new", "u1", "u1"], "ad": ["a2"] * 4, "price": [np.nan, 0.5, 2.2, 4.0]}
    numbers = trees.inputs(slots := Slots.of(encoder.layout, encoder(new))).numpy()
    frame = log(900)
    clicks = frame.click[(frame.user == "u1") & (frame.ad == "a2")]
    rate = (clicks - frame.click.mean()).sum() / (len(clicks) + SMOOTHING)
    assert_allclose(numbers[:2, :2], [[rate, len(clicks)], [0, 0]], atol=1e-5)
    assert (np.diff(numbers[:, -3]) > 0).all()  # The price's position, with a missing one lowest.
    mean, parts = trees.terms(slots)
    assert_allclose(mean + parts.sum(axis=1), trees.total(numbers)[:, 0], atol=1e-4)


def test_a_number_that_is_an_id_does_no_harm_where_it_is_new(train):
    def homes(rows, seed):
        random = np.random.default_rng(seed)
        size, rooms = random.integers(3000, size=rows), random.normal(size=rows)
        return pd.DataFrame({"size": size, "rooms": rooms, "click": size / 3000 + rooms})

    options = {"task": "regression", "categorical": "size", "model": "linear", "trees": True, "search": False}
    result, fresh = train(homes(1500, 0), min_count=1, **options), homes(1500, 1)
    new = fresh[~fresh["size"].isin(homes(1500, 0)["size"])]
    assert result.predictor.model.trees and abs(np.mean(result.predict(new) - new.click)) < 0.05


def test_a_log_sorted_by_label_is_no_leak(train):
    result = train(log(4000).sort_values("click"), model="linear", trees=True, test=log(3000, 1))
    assert result.predictor.model.trees and result.scores["test"]["auc"] > 0.76


def test_trees_are_left_out_where_they_add_nothing_and_refused_for_a_ranking(train):
    noise = log(20_000).assign(click=np.random.default_rng(5).integers(2, size=20_000))
    assert train(noise, model="linear", trees=True, force=True).predictor.model.trees is None
    with pytest.raises(tfctr.InputError, match="trees=True needs one label"):
        train(log(300), task="ranking", group="user", trees=True, output=None)


def test_a_blend_is_served_explained_saved_and_warm_started(tmp_path, monkeypatch):
    options = {
        "label": "click",
        "output": tmp_path / "model",
        "warm_start": tmp_path / "model",
        "search": False,
    }
    fresh, later = log(5000, 1), log(5000, 2, users=20)
    first = tfctr.train(
        log(5000), model="fm", embedding_dim=1, trees=True, quantize="int8", test=fresh, **options
    )
    predictor, predictions = first.predictor, first.predict(fresh)
    assert len(predictor.model.trees.pairs) and first.metrics["auc"] > 0.77
    assert predictions.mean() == pytest.approx(log(5000).click.mean(), rel=0.03)
    parts = predictor.explain(fresh[:50])
    assert_allclose(1 / (1 + np.exp(-parts.score)), predictions[:50], atol=1e-5)
    assert "trees" in parts.to_arrow()["part"].to_pylist()
    monkeypatch.setattr(bulk_scorer, "GRAPH_NUMBERS", 0)
    assert_allclose(first.predict(fresh), predictions, atol=1e-5)
    predictor.model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert_allclose(loaded(predictor.encoder(fresh[:50]))[:, 0], predictions[:50], atol=1e-5)

    second = tfctr.train(log(6000, 3, users=20), test=later, **options)
    assert second.metrics["log_loss"] < tfctr.metrics.log_loss(later.click, first.predict(later)) - 0.02
    assert tfctr.metrics.auc(fresh.click, second.predict(fresh)) > first.metrics["auc"] - 0.005
    old, new = (own.predictor.model.trees.by_pair.numpy()[:, 1].sum() for own in (first, second))
    assert new / old == pytest.approx(11 / 5, rel=0.02)
