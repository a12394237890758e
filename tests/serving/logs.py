"""Rows and models for the serving tests."""

import keras
import numpy as np

import tfctr

SCHEMA = tfctr.Schema(
    label="click",
    features=[
        tfctr.Categorical("user"),
        tfctr.Numeric("a b"),
        tfctr.Numeric("a_b", encoding="value"),
        tfctr.Categorical("城市"),
        tfctr.MultiValued("class", separator=","),
        tfctr.Vector("self", dim=3),
        tfctr.Timestamp("Time"),
        tfctr.MultiValued("time", weighted=True),
        tfctr.Categorical("position"),
    ],
    training_only={"position": "1"},
)
SMALL_SCHEMA = tfctr.Schema(
    label="click", features=[tfctr.Categorical("user"), tfctr.Numeric("a b"), tfctr.Categorical("城市")]
)

# As a request holds them: known values, missing ones, unseen ones, and extremes.
COLUMNS = {
    "user": ["7", "", "a stranger with a name of more than 22 bytes", "3"],
    "a b": [0.5, np.nan, -1e18, 3.0],
    "a_b": [-1.0, np.nan, 1e18, 2.0],
    "城市": ["北京", "", 'it\'s "new"', "Oslo"],
    "class": ["x,y", "", "new,x", "z"],
    "self": [[0.1, 0.2, 0.3], [np.nan] * 3, [9.0, 0.0, -9.0], [1.0, 2.0, 3.0]],
    "Time": [1_700_003_599.0, np.nan, 0.0, 1_700_003_600.0],
    "time": ["p:1|q:3", "", "new:2", "q:0.5"],
}


def log(rows=200):
    random = np.random.default_rng(0)
    return {
        "click": random.integers(2, size=rows),
        "user": random.integers(10, size=rows),
        "a b": random.exponential(size=rows),
        "a_b": random.normal(size=rows),
        "城市": random.choice(["北京", "Oslo", "Lima"], rows),
        "class": random.choice(["x", "x,y", "y,z,x"], rows),
        "self": random.normal(size=(rows, 3)),
        "Time": 1_700_000_000 + random.integers(10**6, size=rows),
        "time": random.choice(["p:1", "p:2|q:1"], rows),
        "position": random.integers(1, 4, size=rows),
    }


def fitted(schema, source):
    encoder = tfctr.FeatureEncoder(schema)
    encoder.adapt(tfctr.data.read(source, schema))
    return encoder


def randomized(model):
    """Fresh models score nearly every row alike, which would hide most faults."""
    random = np.random.default_rng(1)
    for weight in model.weights:
        weight.assign(random.normal(1.0 if weight.name == "calibration" else 0.0, 0.2, weight.shape))
    return model


def served(encoder, columns=COLUMNS):
    return {name: columns[name] for name in encoder.input_specs}


def keras_predictions(model, encoder, columns=COLUMNS):
    return keras.ops.convert_to_numpy(model(encoder(served(encoder, columns)))).ravel()
