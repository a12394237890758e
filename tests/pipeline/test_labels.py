"""Several labels in one model, and a label of several classes."""

import keras
import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_softmax
from sklearn import metrics

import tfctr
from tests.logs import funnel, saved
from tfctr import GateError, InputError
from tfctr.data import LABEL
from tfctr.pipeline.components.schema_gen import schema_gen
from tfctr.tasks.label import label_array

pytestmark = pytest.mark.slow

BOTH = {"label": "click,purchase", "ignore": ["spent"]}


def schema_of(rows, **options):
    return schema_gen(rows, tfctr.Settings(**options)).schema


def outcomes(rows, seed=0):
    frame = funnel(rows, seed, base=0)
    return frame[["user", "ad"]].assign(
        outcome=np.array(["skip", "click", "buy"])[frame.click + frame.purchase]
    )


def test_each_label_gets_its_task_and_the_label_that_it_needs():
    frame = funnel(5000, base=0)
    frame["share"] = np.random.default_rng(0).choice(["yes", "no", ""], 5000)
    frame["dwell"] = (frame.spent + 7).where(frame.click == 1)
    schema = schema_of(frame, label=["spent", "click", "share", "purchase", "dwell"])
    assert schema.task == "regression,binary,binary,binary,regression"
    assert schema.nested == {"purchase": "click", "spent": "purchase"}
    [batch] = tfctr.data.read(frame, schema)
    expected = frame.assign(share=frame.share.map({"yes": 1, "no": 0}))[list(schema.labels)]
    assert_allclose(label_array(batch[LABEL]), expected.astype(float), rtol=1e-6)
    assert tfctr.Schema.from_config(schema.get_config()) == schema


def test_a_column_with_a_comma_in_its_name_wins():
    frame = funnel(500).rename(columns={"spent": "click,purchase"})
    assert schema_of(frame, label="click,purchase", task="regression").labels == ("click,purchase",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "click,bought"}, 'no column "bought"'),
        ({"task": "binary,binary,binary"}, "3 tasks, for 2 label"),
        ({"task": "multiclass"}, "takes one label"),
        ({"downsample": 0.5}, "one binary label"),
    ],
)
def test_options_that_do_not_suit_several_labels_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        schema_of(funnel(500), **BOTH | options)


def test_the_loss_is_the_likelihood_of_the_labels_that_are_there():
    task = tfctr.Schema(
        label=["click", "purchase", "stars"],
        task="binary,binary,regression",
        nested={"purchase": "click"},
        features=[tfctr.Categorical("ad")],
    ).objective
    labels = np.array([[0, 0, 2], [1, 0, np.nan], [1, 1, np.nan], [1, np.nan, 1]], np.float32)
    scores = np.random.default_rng(0).normal(size=(4, 3)).astype(np.float32)
    click, given = expit(scores[:, :2]).T
    chances = [1 - click[0], click[1] * (1 - given[1]), click[2] * given[2], click[3]]
    expected = -np.log(chances) + np.nan_to_num(labels[:, 2] - scores[:, 2]) ** 2 / 2
    assert_allclose(np.ravel(task.row_losses(labels, scores)), expected, rtol=1e-5)
    assert_allclose(task.served(scores, None), np.transpose([click, click * given, scores[:, 2]]), rtol=1e-5)


def test_a_funnel_is_calibrated_gated_and_warm_started_by_label(train, tmp_path):
    test, options = funnel(20_000, 9, base=-1), {"label": "click,purchase,spent", "embedding_dim": 8}
    rows = funnel(30_000, base=-1)
    rows.loc[rows.index[::3], "purchase"] = None
    result = train(saved(rows, tmp_path / "0.csv"), test=test, **options)
    found = result.predict(test)
    assert list(found) == ["prediction_click", "prediction_purchase", "prediction_spent"]
    assert (found["prediction_purchase"] <= found["prediction_click"]).all()
    for name in ("click", "purchase", "spent"):
        assert found[f"prediction_{name}"].mean() == pytest.approx(test[name].mean(), rel=0.1)
    loss = metrics.log_loss(test.purchase, found["prediction_purchase"])
    assert result.metrics["purchase/log_loss"] == pytest.approx(loss, rel=1e-4)
    assert result.metrics["purchase/auc"] > 0.75
    parts = [expit(result.predictor.explain(test[:50], name).score) for name in ("click", "purchase")]
    assert_allclose(parts[0] * parts[1], found["prediction_purchase"][:50], rtol=1e-4)

    again = {**options, "warm_start": tmp_path / "model"}
    assert train(saved(funnel(10_000, 1, base=-1), tmp_path / "1.csv"), **again).version.name == "2"
    with pytest.raises(GateError, match=r'For "purchase": The label.s rate'):
        train(saved(funnel(10_000, 2, base=-4), tmp_path / "2.csv"), **again)


def test_a_purchase_that_is_empty_with_no_click_is_judged_over_all_rows(train):
    rows = funnel(20_000, base=-1)
    result = train(rows.assign(purchase=rows.purchase.where(rows.click == 1)), **BOTH, model="linear")
    assert result.predict(rows)["prediction_purchase"].mean() == pytest.approx(rows.purchase.mean(), rel=0.1)
    assert result.metrics["purchase/calibration"] == pytest.approx(1, abs=0.25)


def test_a_function_gives_each_label_by_name(train):
    def build(layout):
        batch = layout.inputs()
        flat = keras.layers.Flatten()(tfctr.FeatureEmbedding(layout, 4)(batch))
        return keras.Model(
            batch, {"spent": keras.layers.Dense(1)(flat), "click": keras.layers.Dense(1, "sigmoid")(flat)}
        )

    rows, options = funnel(8000, base=0), {"embedding_dim": None, "ignore": ["purchase"], "epochs": 8}
    result = train(rows, label="click,spent", model=build, **options)
    assert result.predictor.model.ends_in_sigmoid == [True, False] and result.metrics["click/auc"] > 0.6
    with pytest.raises(InputError, match="num_outputs=2"):
        train(rows, label="click,spent", model=lambda layout: tfctr.FM(layout), output=None, **options)


def test_a_leak_of_any_label_stops_the_run(train):
    with pytest.raises(InputError, match=r'"spent" is set only where "(click|purchase)" is 1'):
        train(funnel(5000, base=0), label="click,purchase")


def test_the_multiclass_loss_and_measures_are_the_usual_ones():
    task, random = (
        tfctr.Schema(
            label="y", task="multiclass", classes=list("abc"), features=[tfctr.Categorical("ad")]
        ).objective,
        np.random.default_rng(0),
    )
    labels = task.label_reader()(pa.array(random.choice(["a", "B", " c"], 200))).to_numpy()
    scores, weights = random.normal(size=(200, 3)).astype(np.float32), random.random(200)
    expected = -log_softmax(scores, axis=1)[np.arange(200), labels.astype(int)]
    assert_allclose(np.ravel(task.row_losses(labels[:, None], scores)), expected, rtol=1e-5)
    found = task.measures({"labels": labels, "predictions": task.link(scores), "weights": weights})
    assert found["log_loss"] == pytest.approx(np.average(expected, weights=weights), rel=1e-5)
    assert found["accuracy"] == pytest.approx(
        metrics.accuracy_score(labels, scores.argmax(1), sample_weight=weights)
    )


def test_classes_are_predicted_at_their_shares_and_a_new_one_is_refused(train, tmp_path):
    rows, options = outcomes(20_000), {"label": "outcome", "task": "multiclass", "embedding_dim": 8}
    found = train(saved(rows, tmp_path / "0.csv"), **options).predict(rows)
    chances = np.column_stack([found[f"probability_{name}"] for name in ("buy", "click", "skip")])
    assert found["prediction"].tolist() == np.array(["buy", "click", "skip"])[chances.argmax(axis=1)].tolist()
    assert_allclose(chances.mean(axis=0), rows.outcome.value_counts(normalize=True).sort_index(), rtol=0.05)
    assert metrics.roc_auc_score(rows.outcome == "buy", chances[:, 0]) > 0.75

    again, day = {**options, "warm_start": tmp_path / "model"}, outcomes(8000, 1)
    assert train(saved(day, tmp_path / "1.csv"), **again).version.name == "2"
    with pytest.raises(InputError, match=r'"return" is not one of the model.s classes \(buy, click, skip\)'):
        train(saved(day.replace("buy", "return"), tmp_path / "2.csv"), **again)
    with pytest.raises(GateError, match="no longer follow"):
        train(saved(outcomes(8000, 2).assign(outcome=day.outcome), tmp_path / "3.csv"), **again)
