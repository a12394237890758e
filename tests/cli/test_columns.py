"""What the commands do about a log's columns and its spelling."""

import io
import json

import numpy as np
import pandas as pd
import pytest

from tests.logs import log, saved
from tfctr.serving.metadata import read_schema

QUICK = ("--model", "fm", "--no-search", "--epochs", "2")


@pytest.fixture
def train(tfctr_command, tmp_path):
    return lambda *arguments: tfctr_command("train", *arguments, "--output", tmp_path / "model", *QUICK)


def test_a_leak_stops_an_inferred_schema_until_it_is_named(train, tmp_path, caplog):
    rows = log(1500)
    rows["bought"] = rows.click * (np.arange(len(rows)) % 3 == 0)
    data = saved(rows, tmp_path / "log.csv")
    for _ in range(2):  # The second run finds the rows in its cache.
        status, _, err = train(data, "--label", "click")
        assert status == 2 and "--ignore bought" in err and "--categorical bought" in err
    for options in (["--label", "click", "--categorical", "bought"], []):  # Then the schema is kept.
        caplog.clear()
        assert train(data, *options).status == 0 and '"bought" is set only where "click" is 1' in caplog.text


def test_a_list_that_a_later_file_adds_is_split_as_it_is_written(train, tmp_path):
    saved(log(1000), tmp_path / "logs" / "1.csv")
    assert train(tmp_path / "logs", "--label", "click").status == 0
    saved(log(1000, seed=1).assign(seen=lambda rows: rows.site + " " + rows.ad), tmp_path / "logs" / "2.csv")
    assert train(tmp_path / "logs", "--multi-valued", "seen", "--force").status == 0
    assert read_schema(tmp_path / "model")["seen"].separator == " "


def test_the_full_read_stops_a_wrong_guess(train, tmp_path, monkeypatch):
    monkeypatch.setattr("tfctr.data.sample._SCAN_BYTES", 1)
    monkeypatch.setattr("tfctr.data.table.BATCH_ROWS", 100)
    rows = log(20_000).assign(rating=lambda rows: rows.price.where(rows.index > 15_000))
    status, _, err = train(saved(rows, tmp_path / "log.csv.gz"), "--label", "click")
    assert status == 2 and "--numeric rating" in err


def test_a_model_reads_the_log_again_as_it_was_told_to(train, tfctr_command, tmp_path, caplog):
    rows = log(1500)
    rows = rows.assign(click=rows.click.map({1: "gewählt", 0: "nein"}), ad="é" + rows.ad)
    rows.to_csv(data := tmp_path / "log.csv", index=False, encoding="cp1252")
    assert train(data, "--label", "click", "--encoding", "cp1252", "--positive", "gewählt").status == 0
    assert train(data, "--force").status == 0
    model, clean = tmp_path / "model", saved(rows.assign(click=log(1500).click, note="x"), tmp_path / "b.csv")
    as_trained = json.loads(tfctr_command("evaluate", model, data, "--json").out)
    as_told = tfctr_command("evaluate", model, clean, "--json", "--encoding", "utf-8", "--positive", "1")
    assert json.loads(as_told.out) == as_trained and as_trained["auc"] > 0.6

    caplog.set_level("INFO", "tfctr")
    header, first, *others = clean.read_text(encoding="utf-8").splitlines()
    clean.write_text("\n".join([header, first, ",,,,", *others, ",,,,"]), encoding="utf-8")
    out = tfctr_command("predict", model, clean, "--encoding", "utf-8").out
    with_gap = pd.read_csv(io.StringIO(out)).prediction
    expected = pd.read_csv(io.StringIO(tfctr_command("predict", model, data).out)).prediction
    np.testing.assert_allclose(with_gap.drop(1), expected, rtol=1e-5)
    assert "does not read the column(s) note." in caplog.text


def test_tune_stops_at_a_column_that_gives_the_label_away(tfctr_command, tmp_path):
    data = saved(log(2000).assign(paid=lambda rows: rows.click * 1.5), tmp_path / "log.csv")
    status, _, err = tfctr_command("tune", data, "--label", "click", "--output", tmp_path / "best.toml")
    assert status == 2 and "--ignore paid" in err
