"""The task, the model and the kind of column in own.py get the whole pipeline."""

import contextlib

import numpy as np
import pandas as pd
import pytest
from keras import ops
from numpy.testing import assert_allclose

import tfctr
from tests.extending.own import Bearing
from tests.logs import saved
from tfctr.saved_model.runtime_process import RuntimeProcess

pytestmark = pytest.mark.slow


def visits(rows, seed, shops=10):
    random = np.random.default_rng(seed)
    shop, wind = random.integers(shops, size=rows), random.integers(360, size=rows)
    rate = np.exp(0.5 + np.sin(shop) + 0.6 * np.cos(np.radians(wind)))
    columns = {"shop": [f"s{i}" for i in shop], "wind": [f"{degrees}°" for degrees in wind]}
    return pd.DataFrame({"visits": random.poisson(rate), **columns}), rate


def test_they_train_pass_the_gate_warm_start_and_answer_in_the_cpp_runtime(tmp_path):
    output, (test, rates) = tmp_path / "model", visits(2000, 9, shops=12)
    days = [saved(visits(4000, day, 10 + 2 * day)[0], tmp_path / f"{day}.csv") for day in (0, 1)]
    first = tfctr.train(days[0], label="visits", task="poisson", model="nfm", search=False, output=output)
    assert first.schema["wind"] == Bearing("wind")
    assert first.metrics["deviance"] < 1.3 and first.metrics["calibration"] == pytest.approx(1, abs=0.08)
    assert "deviance" in first.report.read_text(encoding="utf-8").lower()

    second = tfctr.train(days, warm_start=output, output=output)
    assert second.version.name == "2" and (second.settings.model, second.schema.task) == ("nfm", "poisson")
    assert len(second.predictor.encoder.vocabulary("shop")) == 12
    predicted = second.predict(test)
    assert np.corrcoef(predicted, rates)[0, 1] > 0.97
    assert predicted.mean() == pytest.approx(rates.mean(), rel=0.05)

    with contextlib.closing(RuntimeProcess()) as runtime:
        runtime.load(second.version)
        request = {"shop": list(test.shop[:5]), "wind": [float(wind[:-1]) for wind in test.wind[:5]]}
        assert_allclose(runtime.run("serving_default", request)["prediction"], predicted[:5], rtol=1e-4)

    broken = visits(4000, 2)[0].assign(visits=lambda rows: np.random.default_rng(0).permutation(rows.visits))
    with pytest.raises(tfctr.GateError):
        tfctr.train(saved(broken, tmp_path / "2.csv"), warm_start=output, output=output)


def test_a_built_in_name_is_not_taken_over():
    with pytest.raises(tfctr.InputError, match='"binary" is taken'):
        type("Mine", (tfctr.Task,), {"name": "binary"})


def test_a_task_that_predicts_no_mean_is_not_calibrated_to_one():
    class Upper(tfctr.Task):
        name, predicts_mean = "upper", False

        def row_losses(self, labels, scores):
            return ops.maximum(0.9 * (labels - scores), 0.1 * (scores - labels))

        def loss(self, scored):
            return float(np.mean(self.row_losses(scored["labels"], scored["predictions"])))

    random = np.random.default_rng(0)
    rows = pd.DataFrame({"y": random.normal(size=3000), "shop": random.choice(["a", "b"], 3000)})
    result = tfctr.train(rows, label="y", task="upper", model="linear", search=False, learning_rate=0.05)
    assert np.mean(rows.y < result.predict(rows)) == pytest.approx(0.9, abs=0.03)
