import contextlib
import dataclasses
import errno
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.calibration import calibration_curve
from sklearn.metrics import precision_recall_curve, roc_auc_score
from tensorflow.core.util.event_pb2 import Event

import tfctr
from tests import logs
from tests.shortcuts import skip_signatures_and_report
from tfctr.chunks import thinned
from tfctr.errors import GateError
from tfctr.evaluation import raw_sample, scoring
from tfctr.evaluation.intervals import Z, estimates
from tfctr.pipeline import flow
from tfctr.pipeline.artifacts import Store
from tfctr.registry import TASKS
from tfctr.report import curves, fields, write_report
from tfctr.report.charts import Axis
from tfctr.report.slices import slices

SITE = '<script>alert("site")</script>'
CITY = "城市 ' onmouseover='x " + "long" * 100
SITES = ["</td><img src=x onerror=alert(1)>", '=cmd|"/c calc"!A1', "{{ 7 * 7 }}", "北京" * 300]
SITE_LOGITS = np.array([-2.0, -0.7, 0.3, 1.5])


class Page(HTMLParser):
    """A report as a browser would take it apart."""

    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.attributes, self.pieces = (
            path.read_text(encoding="utf-8"),
            set(),
            set(),
            [],
        )
        self.feed(self.source)
        self.text = " ".join(" ".join(self.pieces).split())
        self.charts = re.findall(r'aria-label="([^":]+):', self.source)
        assert not re.search(r"\b(nan|inf|None)\b", self.source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.pieces.append(data)


def log(rows, seed=0):
    random = np.random.default_rng(seed)
    site, city = random.integers(0, 4, rows), random.integers(0, 3, rows)
    clicks = random.random(rows) < expit(SITE_LOGITS[site] + 0.5 * city - 0.5)
    return pd.DataFrame(
        {
            "click": clicks.astype(int),
            SITE: np.array(SITES)[site],
            CITY: np.array(["a", "b", ""])[city],
            "noise": random.choice(["x", "y"], rows),
        }
    )


def train(data, folder, **options):
    """The `Run` that the pipeline reported on, and its page."""
    seen = []

    def record(run):
        seen.extend([run, write_report(run)])
        return seen[1]

    defaults = {"label": "click", "model": "fm", "search": False, "epochs": 3, "embedding_dim": 4}
    with pytest.MonkeyPatch.context() as patch, contextlib.suppress(GateError):
        patch.setattr(flow, "write_report", record)
        tfctr.train(data, output=folder / "clicks", categorical=[SITE], **defaults | options)
    return seen[0], Page(seen[1])


def in_work_folder(run, folder):
    (store := Store(folder)).timings = run.job.store.timings
    return dataclasses.replace(run, job=dataclasses.replace(run.job, store=store))


def with_settings(run, **options):
    job = dataclasses.replace(run.job, settings=dataclasses.replace(run.job.settings, **options))
    return dataclasses.replace(run, job=job)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    log(2000, seed=1).sort_values("click").to_csv(folder / "test.csv", index=False)
    return folder


@pytest.fixture(scope="module")
def first(folder):
    return train(log(4000), folder, test=folder / "test.csv", workdir=folder / "first")


@pytest.fixture(scope="module")
def refused(folder, first):
    rows = log(8000)
    return train(rows.assign(click=1 - rows["click"]), folder, test=folder / "test.csv")


def test_a_published_run_leads_with_its_verdict_and_measures(first):
    run, page = first
    scored = run.evaluation.scored["test"]
    assert "✓ Published as version 1 This is the folder's first version" in page.text
    assert f"AUC higher is better {roc_auc_score(scored['labels'], scored['predictions']):.4f}" in page.text
    assert page.charts == ["Learning", "ROC", "Precision and recall", "Calibration", "Lift", "Predictions"]
    for part in (
        "Slices",
        "Pairs of fields",
        "Coverage",
        "Trainer",
        "Pusher",
        "Test 2,000",
        "embedding-dim 4",
    ):
        assert part in page.text


def test_a_refused_run_shows_the_reason_and_both_models(first, refused):
    run, page = refused
    assert f"✕ Not published {run.refusals[0]}" in page.text
    assert "Version 1 is still served" in page.text
    shown = re.search(r"Version 1 (0\.\d+) Change −0\.", page.text)[1]
    assert float(shown) == pytest.approx(first[0].measures("test")["auc"], abs=0.002)
    assert "worse AUC" in page.text
    assert "worse Log loss" in page.text


def test_a_forced_run_does_not_look_like_a_clean_one(refused):
    forced = dataclasses.replace(refused[0], version=Path("2"))
    assert f"Forced past the gate as version 2 {forced.refusals[0]}" in Page(write_report(forced)).text


def test_users_text_stays_text_and_the_page_needs_nothing_else(first, folder):
    warning = '<b onclick="x">"a" is odd</b>'
    page = Page(write_report(dataclasses.replace(first[0], warnings=[warning])))
    for text in (warning, SITE, *SITES[:3], CITY[:100], SITES[3][:100]):
        assert text in page.text
    assert SITES[3] not in page.text
    assert not page.tags & {"script", "img", "link", "iframe", "a"}
    assert not [name for name in page.attributes if name.startswith("on") or name in ("src", "href")]
    assert not re.search(r"url\(|@import|https?:", page.source)
    assert str(folder) not in page.source


def test_slices_match_the_test_file(first, folder):
    run, _ = first
    rows = pd.read_csv(folder / "test.csv", keep_default_na=False)
    rows["prediction"] = tfctr.load(run.version).predict(rows)
    found = slices(run, run.unseen, [])
    for column in (SITE, CITY):
        assert {own.value for own in found[column]} == set(rows[column])
        for own in found[column]:
            part = rows[rows[column] == own.value]
            expected = len(part), part["click"].mean(), part["prediction"].mean()
            assert_allclose((own.rows, own.actual, own.predicted), expected, rtol=1e-4)


def test_a_sample_of_a_sorted_file_is_bounded_and_keeps_rows_with_their_predictions(first, monkeypatch):
    run, _ = first
    monkeypatch.setattr(raw_sample, "_RAW_ROWS", 300)
    sample, batches = raw_sample.RawSample(run.task, 2000, slots=3), run.examples.batches("test")
    list(sample.watch(batch.slice(i, 40) for batch in batches for i in range(0, len(batch), 40)))
    unseen = dataclasses.replace(run, evaluation=dataclasses.replace(run.evaluation, sample=sample)).unseen
    assert 300 <= len(unseen.raw) <= 350
    assert unseen.scored["labels"].mean() == pytest.approx(run.scored["test"]["labels"].mean(), abs=0.1)
    predictions = run.trained.model(run.data.encoder.encode(unseen.raw))[:, 0]
    assert_allclose(unseen.scored["predictions"], predictions, rtol=1e-4)


def test_importance_finds_the_planted_order(first):
    run, _ = first
    rows = fields.affordable_rows(run, run.unseen)
    assert list(fields.importance(run, rows)) == [SITE, CITY, "noise"]


def test_a_wide_model_gets_a_page_without_what_would_be_slow(first, monkeypatch):
    monkeypatch.setattr(fields, "_MOST_FIELDS", 2)
    text = Page(write_report(first[0])).text
    assert "Pairs of fields" not in text
    assert "when a column is shuffled" in text
    monkeypatch.setattr(fields, "_BUDGET", 100)
    assert "too many fields" in Page(write_report(first[0])).text


def test_measures_that_are_not_defined_are_shown_as_such(first):
    run, _ = first
    scored = {"test": {**run.scored["test"], "labels": np.zeros(2000, np.float32)}}
    evaluation = dataclasses.replace(run.evaluation, scored=scored)
    page = Page(write_report(dataclasses.replace(run, evaluation=evaluation, scores={})))
    assert "AUC higher is better – not defined" in page.text
    assert "ROC" not in page.charts


def test_predictions_that_are_too_low_are_flagged(first):
    run, page = first
    scored = {"test": {**run.scored["test"], "predictions": run.scored["test"]["predictions"] / 2}}
    halved = dataclasses.replace(
        run, evaluation=dataclasses.replace(run.evaluation, scored=scored), scores={}
    )
    assert "too low Calibration" in Page(write_report(halved)).text
    assert "too low" not in page.text


def test_regression_is_shown_in_the_label_s_units(tmp_path):
    rows = log(6000)
    run, page = train(rows.assign(click=5000 + 1000 * rows["click"]), tmp_path, task="regression")
    assert page.charts == ["Learning", "Calibration", "Errors"]
    _, _, validation = run.learning
    assert min(validation) == pytest.approx(run.measures("validation")["rmse"], rel=0.01)
    unseen = run.unseen
    assert len(unseen.raw) == run.examples.rows["held out"]
    assert_allclose(unseen.raw[tfctr.data.LABEL], unseen.scored["labels"])


@pytest.mark.parametrize("options", [{"group": "user", "ignore": "user"}, {"item": SITE}])
def test_ranking(tmp_path, options):
    rows = log(4000).assign(user=lambda rows: rows.index // 5)
    _, page = train(rows, tmp_path, task="ranking", epochs=1, test=rows[:1000].copy(), **options)
    assert page.charts == ["Learning", "Recall", "NDCG"]
    assert re.search(r"Group AUC higher is better 0\.\d+ 0\.\d+ to 0\.\d+", page.text)
    assert "Slices" in page.text
    assert "pairwise loss when a column is shuffled" in page.text


def test_a_run_too_small_to_validate(tmp_path):
    _, page = train(log(12), tmp_path, model="linear", embedding_dim=None, epochs=1)
    assert "Published as version 1" in page.text
    assert "the model is unmeasured" in page.text
    assert page.charts == ["Learning"]


def test_the_latest_30_reports_are_kept(first, tmp_path):
    (reports := tmp_path / "reports").mkdir()
    old = [reports / f"2020-01-01T00-00-{second:02}.000000Z.html" for second in range(35)]
    for path in (*old, reports / "mine.html"):
        path.touch()
    new = [write_report(in_work_folder(first[0], tmp_path)) for _ in range(2)]
    assert sorted(reports.iterdir()) == [*old[-28:], *new, reports / "mine.html"]


def test_a_full_disk_is_a_warning_and_leaves_no_half_page(first, tmp_path, monkeypatch, caplog):
    def fill_disk(path, text, **_):
        path.write_bytes(text[:100].encode())
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_disk)
    assert write_report(in_work_folder(first[0], tmp_path)) is None
    assert "The report could not be written" in caplog.text
    assert "No space left" in caplog.text
    assert not list((tmp_path / "reports").iterdir())


def test_tensorboard_events_hold_the_curves_and_the_measures(first, tmp_path):
    run, _ = first
    write_report(with_settings(run, tensorboard=tmp_path))
    (file,) = tmp_path.glob("*/events.out.tfevents.*")
    head, *events = map(Event.FromString, tf.data.TFRecordDataset(str(file)).as_numpy_iterator())
    assert head.file_version == "brain.Event:2"
    found = {(v.tag, event.step): v.simple_value for event in events for v in event.summary.value}
    for step, (_, training, validation, _) in enumerate(run.trained.history.points, 1):
        assert_allclose(
            [found["loss/training", step], found["loss/validation", step]], [training, validation], 1e-6
        )
    expected = roc_auc_score(run.scored["test"]["labels"], run.scored["test"]["predictions"])
    assert found["test/auc", run.trained.history.best_check] == pytest.approx(expected)


def test_a_bad_tensorboard_folder_does_not_cost_the_page(first, folder, caplog):
    assert write_report(with_settings(first[0], tensorboard=folder / "test.csv")).exists()
    assert "TensorBoard's logs could not be written" in caplog.text


def draw(rows, seed=0, weighted=False, groups=0):
    """Scored rows with ties. Those of a group share much of their luck."""
    random = np.random.default_rng(seed)
    logits = random.normal(-1, 1, rows).round(1)
    scored = {"predictions": expit(logits)}
    if groups:
        scored["groups"] = np.arange(rows) % groups
        logits = logits + random.normal(0, 1.5, groups)[scored["groups"]]
    if weighted:
        scored["weights"] = random.exponential(1, rows)
    return {**scored, "labels": (random.random(rows) < expit(logits)).astype(float)}


def estimated(task, scored):
    return estimates(TASKS[task](), scored)


def test_auc_intervals_are_near_delong_s_over_all_pairs():
    one = draw(400)
    other = {**one, "predictions": one["predictions"] + np.random.default_rng(1).normal(0, 0.1, 400)}

    def wins(scored):
        p, clicked = scored["predictions"], scored["labels"] > 0
        return (1 + np.sign(p[clicked, None] - p[None, ~clicked])) / 2

    def error(pairs):
        return np.sqrt(pairs.mean(axis=1).var() / pairs.shape[0] + pairs.mean(axis=0).var() / pairs.shape[1])

    auc, other_auc = (estimated("binary", scored)["auc"] for scored in (one, other))
    assert np.linalg.norm(auc.deviations) == pytest.approx(error(wins(one)), rel=0.15)
    assert_allclose(auc.interval, auc.value + np.array([-Z, Z]) * error(wins(one)), atol=0.01)
    change = wins(one) - wins(other)
    difference, (low, high) = auc.minus(other_auc)
    assert difference == pytest.approx(change.mean())
    assert (high - low) / 2 == pytest.approx(Z * error(change), rel=0.15)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("binary", {"weighted": True}),
        ("binary", {"groups": 60}),
        ("regression", {"weighted": True}),
        ("ranking", {"groups": 60}),
    ],
)
def test_standard_errors_match_the_spread_over_fresh_logs(task, options):
    logs = [draw(1500, seed, **options) for seed in range(200)]
    spreads = pd.DataFrame(scoring.measure(TASKS[task](), scored) for scored in logs).std()
    found = [estimated(task, scored) for scored in logs[:25]]
    for name in found[0]:
        error = np.mean([np.linalg.norm(one[name].deviations) for one in found])
        assert error == pytest.approx(spreads[name], rel=0.15), name


def test_an_interval_from_blocks_is_near_that_of_single_rows():
    scored = draw(4 * raw_sample.SCORED_ROWS)
    losses = -np.log(np.where(scored["labels"], scored["predictions"], 1 - scored["predictions"]))
    low, high = estimated("binary", scored)["log_loss"].interval
    assert (high - low) / 2 == pytest.approx(Z * losses.std() / len(losses) ** 0.5, rel=0.2)


def test_too_few_rows_get_no_interval():
    assert [estimate.interval for estimate in estimated("binary", draw(10)).values()] == [None] * 3


def test_thinning_keeps_groups_whole():
    groups = np.arange(10_000) % 1000
    kept = thinned(10_000, 1000, groups)
    assert 900 <= len(kept) <= 1100
    assert set(np.unique(groups[kept], return_counts=True)[1]) == {10}


def test_curves_agree_with_scikit_learn():
    scored = draw(3000, weighted=True)
    y, p, w = scored["labels"], scored["predictions"], scored["weights"]
    false, true = curves.roc(scored)
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(y, p, sample_weight=w), abs=1e-3)
    known = np.column_stack(precision_recall_curve(y, p, sample_weight=w)[:2])
    recalls, precisions = curves.precision_recall(scored)
    for point in zip(precisions, recalls, strict=True):
        assert np.abs(known - point).max(axis=1).min() < 1e-9
    shares, lifts = curves.lift(scored)
    assert_allclose(lifts, precisions / np.average(y, weights=w))
    assert_allclose(shares * lifts, recalls)
    predicted, actual, _ = curves.calibration(draw(3000))
    assert_allclose(
        (actual, predicted), calibration_curve(draw(3000)["labels"], p, n_bins=10, strategy="quantile")
    )


@given(st.lists(st.floats(-1e9, 1e9, width=32), min_size=1, max_size=5))
def test_an_axis_spans_its_values_with_a_few_distinct_ticks(values):
    axis = Axis.over(np.array(values), 0, 100, percent=False)
    slack = 1e-5 * np.ptp(axis.ticks)
    assert axis.ticks[0] - slack <= min(values) <= max(values) <= axis.ticks[-1] + slack
    assert 2 <= len({text for _, text in axis.labels}) == len(axis.ticks) <= 7


def test_new_ids_are_scored_apart_and_the_versions_have_a_trend(tmp_path, monkeypatch):
    skip_signatures_and_report(monkeypatch)
    monkeypatch.setattr(flow, "write_report", write_report)
    test = logs.log(900, 9, sites=30)
    options = {"label": "click", "output": tmp_path / "model", "test": test, "force": True, **logs.QUICK}
    assert "Trend" not in Page(tfctr.train(logs.log(1500), **options).report).text
    page = Page((result := tfctr.train(logs.log(1500, 1), **options)).report)
    assert "Trend over versions" in page.text and page.source.count("against version") == 3
    new = test[~test.site.isin(logs.log(1500, 1).site)]
    assert re.search(
        rf"new site {len(new)} \S+ \S+ {roc_auc_score(new.click, result.predict(new)):.4f}", page.text
    )
