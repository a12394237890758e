import numpy as np
import pytest

import tfctr
from tests.batches import random_model

SCHEMA = tfctr.Schema(
    label="click",
    features=[
        tfctr.Categorical("user"),
        tfctr.Categorical("item"),
        tfctr.MultiValued("=tags"),
        tfctr.Categorical("[red]last", shares="item"),
        tfctr.Numeric("price", encoding="piecewise", bins=4),
        tfctr.Vector("taste", dim=2),
        tfctr.Timestamp("time"),
        tfctr.Categorical("position"),
    ],
    training_only={"position": "1"},
)


@pytest.fixture(scope="session")
def log():
    random, rows = np.random.default_rng(0), 60
    return {
        "user": random.choice(list("abcd"), rows).tolist(),
        "item": random.integers(5, size=rows).tolist(),
        "=tags": ["|".join(random.choice(list("xyz"), random.integers(4))) for _ in range(rows)],
        "[red]last": random.integers(5, size=rows).tolist(),
        "price": random.random(rows).tolist(),
        "taste": random.normal(size=(rows, 2)).tolist(),
        "time": (1.7e9 + 3600 * random.integers(100, size=rows)).tolist(),
        "position": random.integers(1, 4, rows).tolist(),
        "click": random.integers(2, size=rows).tolist(),
    }


@pytest.fixture(scope="session")
def encoder(log):
    encoder = tfctr.FeatureEncoder(SCHEMA)
    encoder.adapt(tfctr.data.read(log, SCHEMA))
    return encoder


@pytest.fixture(scope="session")
def predictor(encoder, tmp_path_factory):
    """A calibrated FM, exported and loaded."""
    model = random_model("fm", encoder.layout)
    model.calibration.assign([0.7, -0.4])
    return tfctr.load(tfctr.export(model, encoder, tmp_path_factory.mktemp("model"), validate=False))
