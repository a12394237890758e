import logging
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score

import tfctr
from tests.logs import clicks, log, saved
from tfctr.layout import FeatureLayout
from tfctr.preprocessing import encoded_rows
from tfctr.registry import TASKS
from tfctr.settings import Settings
from tfctr.training import building, checkpoints, defaults, loop
from tfctr.training.calibration import Calibrator, platt_scaling
from tfctr.training.fitting import Fitter


@pytest.mark.parametrize(
    "options",
    [
        {"model": None, "embedding_dim": None, "search": True},
        {
            "model": "deepfm",
            "hidden_units": (16,),
            "epochs": 8,
            "learning_rate": 0.01,
            "precision": "bfloat16",
        },
        {"model": "poly2", "epochs": 8, "learning_rate": 0.03, "l2": 1e-4},
        {"model": "fm", "order": 3, "epochs": 6},
    ],
    ids=["defaults", "deepfm", "poly2", "order 3"],
)
def test_a_model_learns_a_planted_interaction_and_serves_the_scores_it_reported(train, options):
    test, chances = clicks(3000, seed=1)
    result = train(log(10_000), test=test, **options)
    served = tfctr.load(result.version).predict(test)
    assert result.metrics["auc"] == pytest.approx(roc_auc_score(test.click, served), abs=1e-4)
    assert result.metrics["log_loss"] == pytest.approx(log_loss(test.click, served), abs=1e-5)
    assert result.metrics["auc"] > roc_auc_score(test.click, chances) - 0.05


def test_the_exported_weights_are_those_of_the_best_check_inside_an_epoch(train, monkeypatch):
    monkeypatch.setattr(defaults, "SMALL_LOG", 0)
    rows, validation = log(6000), log(2000, seed=1)
    validation["click"] = 1 - validation["click"]  # The more it learns, the worse it validates.
    options = {"solver": "graph", "batch_size": 64, "learning_rate": 0.01, "epochs": 3}
    checks = []
    monkeypatch.setattr(
        "tfctr.pipeline.components.trainer._log_check", lambda history: checks.append(history.points[-1])
    )
    monkeypatch.setattr(Calibrator, "calibration", lambda *_, **__: np.array([1.0, 0.0]))
    result = train(rows, validation=validation, force=True, **options)
    losses = [check[2] for check in checks]
    assert checks[np.argmin(losses)][0] < 1 and losses[-1] > min(losses) + 0.01
    served = tfctr.load(result.version).predict(validation)
    assert log_loss(validation.click, served) == pytest.approx(min(losses), abs=1e-4)


def test_a_nan_loss_stops_the_run_and_publishes_nothing(train, tmp_path):
    with pytest.raises(tfctr.TrainingError, match="NaN"):
        train(log(2000), learning_rate=1e30, l2=0)
    assert not list((tmp_path / "model").glob("*"))


def test_a_log_shorter_than_a_batch_is_trained_on_and_scored_whole(train):
    rows = pd.DataFrame({"click": [0, 1] * 10, "ad": list("abcdefghijklmnopqrst"), "site": list("xxyy") * 5})
    options = {"solver": "graph", "batch_size": 4096, "epochs": 30, "learning_rate": 0.05, "l2": 0}
    result = train(rows, test=rows, categorical="ad", **options)
    assert result.metrics["rows"] == 20
    assert ((tfctr.load(result.version).predict(rows) > 0.5) == rows.click).all()


@pytest.mark.parametrize(
    "options", [{}, {"model": "deepfm", "hidden_units": (8,), "dropout": 0.3, "epochs": 1}]
)
def test_the_same_seed_gives_the_same_model(train, tmp_path, options):
    def weights(name, seed):
        result = train(log(2000), output=tmp_path / name, seed=seed, threads=1, **options)
        return np.concatenate([w.ravel() for w in tfctr.restore(result.version)[0].get_weights()])

    assert np.array_equal(first := weights("first", 1), weights("second", 1))
    assert not np.array_equal(first, weights("third", 2))


def test_a_log_sorted_by_label_and_larger_than_memory_trains_like_a_shuffled_one(
    train, tmp_path, monkeypatch
):
    monkeypatch.setattr(encoded_rows, "SEGMENT_BYTES", 128 * 2000)
    monkeypatch.setattr(defaults, "SMALL_LOG", 0)
    rows, test = log(20_000), log(4000, seed=1)
    shuffled = train(rows, test=test).metrics
    ordered = train(rows.sort_values("click"), test=test, output=tmp_path / "sorted").metrics
    assert ordered["log_loss"] == pytest.approx(shuffled["log_loss"], abs=0.01)


def test_an_unseen_value_gets_the_average_of_its_field(train):
    rows = log(5000)  # Every ad is frequent, so training never meets the fallback row.
    model, encoder = tfctr.restore(train(rows).version)

    def logits(ads):
        columns = {"site": ["s1"] * len(ads), "ad": ads, "price": [1.0] * len(ads)}
        return np.ravel(model.score(encoder(columns)))

    assert logits(["never seen", ""]) == pytest.approx([logits(list(rows.ad)).mean()] * 2, abs=0.05)


def test_a_model_too_large_for_memory_is_refused_before_it_is_made(monkeypatch):
    monkeypatch.setattr(building, "free_memory", lambda: 8e9)
    layout = FeatureLayout([10_000_000 // 39] * 39)
    builder = building.Builder(
        SimpleNamespace(layout=layout, schema=tfctr.Schema(features=[tfctr.Categorical("a")]))
    )
    settings = defaults.resolve(
        Settings(model="ffm"), TASKS["binary"](), builder, 45_000_000, accelerated=False
    )
    with pytest.raises(tfctr.InputError, match=r"needs about 19\.0 GB(.|\n)*min_count.*hash_buckets"):
        builder.check_memory(settings)


@pytest.mark.parametrize("case", ["sampled file", "weights that undo it", "other weights", "downsample"])
def test_served_probabilities_are_true_rates_after_negatives_were_dropped(train, case):
    rows, test = log(60_000, base=-3.5), log(40_000, seed=1, base=-3.5)
    random = np.random.default_rng(0)
    sampled = rows[(rows.click == 1) | (random.random(len(rows)) < 0.1)]
    data, options = {
        "sampled file": (sampled, {"negative_rate": 0.1}),
        "weights that undo it": (sampled.assign(w=np.where(sampled.click, 1, 10)), {"negative_rate": 0.1}),
        "other weights": (sampled.assign(w=random.uniform(1, 3, len(sampled))), {"negative_rate": 0.1}),
        "downsample": (rows, {"downsample": 0.1}),
    }[case]
    result = train(data, weight="w" if "w" in data else None, **options)
    assert 0.93 < tfctr.load(result.version).predict(test).mean() / test.click.mean() < 1.07
    assert 0.85 < result.scores["validation"]["calibration"] < 1.15


def test_the_last_fit_does_not_undo_the_calibration(train, monkeypatch):
    refit = Fitter.refit

    def drifting(fitter, fit):
        engine = refit(fitter, fit)
        engine.model.bias.assign_add([-0.5])
        return engine

    monkeypatch.setattr(Fitter, "refit", drifting)
    result = train(log(20_000), downsample=0.3, test=log(20_000, seed=1))
    assert result.metrics["calibration"] == pytest.approx(1, abs=0.05)


def test_platt_scaling_equals_logistic_regression_on_the_scores():
    random = np.random.default_rng(0)
    scores, weights = random.normal(0, 2, 50_000), random.uniform(0.5, 2, 50_000)
    labels = random.random(50_000) < 1 / (1 + np.exp(1 - 0.4 * scores))
    oracle = LogisticRegression(C=1e9).fit(scores[:, None], labels, weights)
    assert platt_scaling(scores, labels, weights) == pytest.approx(
        [*oracle.coef_[0], *oracle.intercept_], abs=2e-3
    )


def test_platt_scaling_is_inside_the_export(train):
    validation = log(8000, seed=1, base=-2.0)
    result = train(log(5000), validation=validation, platt=True)
    assert tfctr.load(result.version).predict(validation).mean() == pytest.approx(
        validation.click.mean(), rel=0.01
    )


@pytest.mark.parametrize("scale", [1e-4, 1e6])
def test_regression_is_right_for_labels_of_any_scale(train, scale):
    def rated(rows, seed):
        frame, chances = clicks(rows, seed)
        return frame.assign(click=scale * (50 + chances))

    test = rated(1000, 1)
    result = train(rated(8000, 0), task="regression", test=test)
    errors = tfctr.load(result.version).predict(test) - test.click
    assert result.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), rel=1e-2)
    assert result.metrics["rmse"] < 0.3 * test.click.std()


def test_ranking_learns_the_order_within_groups_whose_rows_are_scattered(train):
    def grouped(rows, seed):
        frame = log(rows, seed)
        return frame.assign(request=[f"{seed}-{i}" for i in np.arange(rows) % (rows // 10)])

    result = train(
        grouped(8000, 0), test=grouped(2000, 1), task="ranking", group="request", ignore="request", epochs=8
    )
    assert result.metrics["group_auc"] > 0.72


def test_ranking_from_positives_samples_items_with_their_own_features(train, caplog):
    random = np.random.default_rng(0)
    users = random.integers(0, 40, 4000)
    items = random.integers(0, 20, 4000) * 3 + users % 3  # Each user keeps to one genre.
    rows = pd.DataFrame({"user": [f"u{u}" for u in users], "item": [f"i{i}" for i in items]})
    rows["genre"] = [f"g{i % 3}" for i in items]
    with caplog.at_level(logging.INFO, "tfctr"):
        result = train(rows, label=None, item="item", epochs=5)
    assert "go with a sampled item: genre." in caplog.text
    catalogue = rows.drop_duplicates("item").assign(user="u4")
    best = catalogue.iloc[np.argsort(-tfctr.load(result.version).predict(catalogue))[:20]]
    assert set(best.genre) == {"g1"}


def test_a_training_only_column_is_learnt_from_and_fixed_when_serving(train):
    rows, chances = clicks(20_000)
    random = np.random.default_rng(5)
    rows["position"] = random.integers(1, 4, len(rows))
    rows["click"] = (random.random(len(rows)) < chances / rows.position).astype(int)
    predictor = tfctr.load(train(rows, training_only="position=1", categorical="position").version)
    assert "position" not in predictor.encoder.input_specs
    assert predictor.predict(rows.drop(columns="position")).mean() == pytest.approx(chances.mean(), rel=0.07)


def test_a_column_that_gives_the_label_away_is_named(train):
    rows = log(2000)
    result = train(rows.assign(landed=np.where(rows.click, "page", "none")), categorical="landed")
    assert [warning for warning in result.warnings if "landed" in warning]


def test_one_class_only_is_an_error(train):
    with pytest.raises(tfctr.InputError, match=r'"click".*one class'):
        train(log(200).assign(click=0))


@pytest.mark.parametrize("options", [{"solver": "fused", "epochs": 6}, {"solver": "graph", "epochs": 2}])
def test_an_interrupted_run_resumes_and_ends_as_if_it_had_not_been(train, tmp_path, monkeypatch, options):
    data = saved(log(4000), tmp_path / "log.csv")
    options = {**options, "threads": 1, "early_stopping": False}
    whole = train(data, output=tmp_path / "whole", **options)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_COST", 0)
    learn, checks = loop.Loop._learn, []

    def learn_or_die(self, check):
        checks.append(check)
        if checks == [1, 2, 3]:
            raise KeyboardInterrupt
        return learn(self, check)

    monkeypatch.setattr(loop.Loop, "_learn", learn_or_die)
    with pytest.raises(KeyboardInterrupt):
        train(data, **options)
    resumed = train(data, **options)
    assert checks[:4] == [1, 2, 3, 3]
    for ours, theirs in zip(
        *(tfctr.restore(r.version)[0].get_weights() for r in (resumed, whole)), strict=True
    ):
        assert np.array_equal(ours, theirs)
