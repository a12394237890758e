import io
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import tfctr
from tests.logs import QUICK, log, saved
from tfctr.data.synthetic import write_criteo
from tfctr.pipeline.components import trainer
from tfctr.training.calibration import Calibrator

FAST = ["--model", "fm", "--embedding-dim", "16", "--no-search"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tfctr.train(
        log(3000), label="click", output=tmp_path_factory.mktemp("model") / "m", **QUICK
    ).version


def test_predict_keeps_the_order_and_the_kept_columns_whatever_the_file_holds(tfctr_command, model, tmp_path):
    rows = log(300, seed=1).assign(note=["=cmd", "007", 'a,"b"'] * 100)
    expected = tfctr.load(model).predict(rows)
    data = saved(rows[["note", "price", "ad", "site"]], tmp_path / "rows.csv")
    status, out, _ = tfctr_command("predict", model.parent, data, "--keep", "note")
    printed = pd.read_csv(io.StringIO(out), dtype={"note": str})
    assert status == 0 and list(printed.note[:3]) == ["'=cmd", "007", 'a,"b"']
    np.testing.assert_allclose(printed.prediction, expected, rtol=1e-6)

    assert (
        tfctr_command("predict", model, data, "--keep", "note", "--output", tmp_path / "p.parquet").status
        == 0
    )
    assert pd.read_parquet(tmp_path / "p.parquet").equals(rows[["note"]].assign(prediction=expected))
    assert tfctr_command("predict", model, saved(rows[:0], tmp_path / "none.csv")).out == "prediction\n"
    for command in (["predict", model], ["explain", model], ["inspect"], ["tune"]):
        assert tfctr_command(*command, data, "--output", data).status == 2
    status, _, err = tfctr_command("predict", model, saved(rows.drop(columns="ad"), tmp_path / "less.csv"))
    assert status == 2 and 'no column "ad"' in err


def test_evaluate_agrees_with_scikit_learn(tfctr_command, model, tmp_path):
    rows = log(500, seed=1)
    predictions = tfctr.load(model).predict(rows)
    found = json.loads(tfctr_command("evaluate", model, saved(rows, tmp_path / "rows.csv"), "--json").out)
    expected = {
        "rows": 500,
        "auc": roc_auc_score(rows.click, predictions),
        "log_loss": log_loss(rows.click, predictions),
    }
    assert found == pytest.approx(
        {**expected, "calibration": predictions.mean() / rows.click.mean()}, rel=1e-5
    )
    one_class = saved(rows[rows.click == 0], tmp_path / "zeros.csv")
    assert json.loads(tfctr_command("evaluate", model, one_class, "--json").out)["auc"] is None


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("short line", "line 40"),
        ("bad label", 'line 40, column "label"'),
        ("empty", "empty"),
        ("missing", "log.tsv"),
    ],
)
def test_bad_input_gives_one_message_and_no_version(tfctr_command, tmp_path, fault, message):
    path = write_criteo(tmp_path / "log.tsv", 100)
    lines = path.read_text().splitlines(keepends=True)
    lines[39] = lines[39][:30] + "\n" if fault == "short line" else "maybe" + lines[39][1:]
    path.write_text("" if fault == "empty" else "".join(lines))
    if fault == "missing":
        path.unlink()
    status, out, err = tfctr_command("train", path, "--schema", "criteo", "--output", tmp_path / "model")
    assert (status, out, err.count("Error:")) == (2, "", 1) and message in err.partition("Error:")[2]
    assert not (tmp_path / "model").exists()


def test_an_inspected_schema_can_be_edited_and_passed_back_and_the_gate_exits_with_3(tfctr_command, tmp_path):
    data, schema = saved(log(2000), tmp_path / "log.csv"), tmp_path / "schema.toml"
    status, out, _ = tfctr_command("inspect", data, "--label", "click", "--output", schema)
    assert status == 0 and ["price", "numeric"] in [line.split()[:2] for line in out.splitlines()]
    schema.write_text(schema.read_text().replace('kind = "numeric"', 'kind = "numeric", encoding = "value"'))
    train = ["train", data, "--schema", schema, "--output", tmp_path / "model", *FAST]
    result = json.loads(tfctr_command(*train, "--json").out)
    assert (
        result["auc"] > 0.6 and tfctr.load(result["version"]).encoder.fitted["price"]["encoding"] == "value"
    )
    status, _, err = tfctr_command(*train, "--ignore", "site")
    assert status == 3 and '"site" is gone' in err


def test_tune_resumes_and_writes_settings_that_train_takes(monkeypatch, tfctr_command, tmp_path):
    data, config = saved(log(2000), tmp_path / "log.csv"), tmp_path / "best.toml"
    tune = [
        "tune",
        data,
        "--label",
        "click",
        "--models",
        "linear,fm",
        "--embedding-dim",
        "16",
        "--output",
        config,
    ]
    first = json.loads(tfctr_command(*tune, "--trials", "3", "--json").out)["models"]
    second = json.loads(tfctr_command(*tune, "--trials", "8", "--json").out)["models"]
    assert [(found["model"], found["trials"]) for found in second] == [("fm", 8), ("linear", 8)]
    (before,) = [found for found in first if found["model"] == "fm"]
    assert second[0]["loss"] <= before["loss"] <= before["default_loss"] == second[0]["default_loss"]
    assert tfctr_command(*tune, "--budget", "0.001s").out.split()[:2] == ["model", "trials"]

    monkeypatch.setattr(Calibrator, "calibration", lambda *_: [1.0, 0.0])  # A trial has none.
    monkeypatch.setattr(trainer, "fill_untrained_rows", lambda *_: None)
    result = tfctr.train(data, config=config, trees=False, output=tmp_path / "model")
    assert result.scores["validation"]["log_loss"] == pytest.approx(second[0]["loss"], abs=1e-5)


def test_tune_refuses_a_model_that_train_has_no_memory_for(tfctr_command, tmp_path, monkeypatch):
    data = saved(log(2000), tmp_path / "log.csv")
    options = [data, "--label", "click", "--model", "fm", "--embedding-dim", 1000, "--output"]
    monkeypatch.setattr("tfctr.training.building.free_memory", lambda: 1_500_000)  # Enough for one.
    for command in (
        ["train", *options, tmp_path / "m"],
        ["tune", *options, tmp_path / "t.toml", "--trials", 1],
    ):
        status, _, err = tfctr_command(*command)
        assert status == 2 and "are free" in err


def test_tune_names_a_model_that_it_does_not_know(tfctr_command):
    status, _, err = tfctr_command("tune", "log.csv", "--models", "fm,xgboost")
    assert status == 2 and "--models takes" in err


def test_explain_ranks_positives_among_sampled_items(tfctr_command, tmp_path):
    random = np.random.default_rng(0)
    user = random.integers(10, size=3000)
    rows = pd.DataFrame({"y": 1, "user": user, "item": (3 * user + random.integers(6, size=3000)) % 30})
    data = saved(rows.assign(noise=random.choice(["a", "b"], 3000)), tmp_path / "log.csv")
    options = {"epochs": 2, "learning_rate": 0.05, **QUICK}
    tfctr.train(data, label="y", item="item", categorical="user", output=tmp_path / "m", **options)
    importance = json.loads(tfctr_command("explain", tmp_path / "m", data, "--json").out)["importance"]
    assert min(importance["user"], importance["item"]) > 0.1 > abs(importance["noise"])


@pytest.mark.parametrize("seen_as", [KeyboardInterrupt, RuntimeError])  # DuckDB raises the second.
def test_ctrl_c_gives_one_line_and_status_130(tfctr_command, monkeypatch, seen_as):
    def run(*_):
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise seen_as from None

    monkeypatch.setattr("tfctr.pipeline.runner.run", run)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    try:
        status, out, err = tfctr_command("train", "log.csv", "--output", "model")
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
    assert (status, out, len(err.splitlines())) == (130, "", 1) and "resume" in err


def test_help_and_a_wrong_option_import_nothing_heavy():
    program = """
import sys
from tfctr.cli import main
for sys.argv[1:] in (["train", "--help"], ["train", "x", "--lable", "y"], ["train", "x", "--epochs", "0"]):
    try:
        main()
    except SystemExit as stop:
        print("status", stop.code, sorted({"tensorflow", "keras", "numpy", "pyarrow"} & set(sys.modules)))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-3:] == ["status 0 []", "status 2 []", "status 2 []"]
    assert "--epochs must be a whole number" in done.stderr


def test_tune_and_explain_take_a_report_of_counts(tfctr_command, tmp_path):
    rows = (
        log(3000).groupby(["site", "ad"], as_index=False).agg(click=("click", "sum"), shown=("click", "size"))
    )
    data, best, parts = saved(rows, tmp_path / "report.csv"), tmp_path / "best.toml", tmp_path / "parts.csv"
    options = ["--label", "click", "--model", "linear", "--trials", "shown", "--trials", 1]
    assert tfctr_command("tune", data, *options, "--output", best).status == 0
    assert tfctr_command("train", data, "--config", best, "--output", tmp_path / "model").status == 0
    assert (
        tfctr_command("explain", tmp_path / "model", data, "--row", len(rows), "--output", parts).status == 0
    )
    assert pd.read_csv(parts)["row"].nunique() == len(rows)
