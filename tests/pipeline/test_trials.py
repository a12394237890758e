"""--trials: a label that counts clicks out of impressions."""

import numpy as np
import pandas as pd
import pytest

import tfctr
from tests.logs import clicks, saved
from tfctr.data import LABEL, WEIGHT
from tfctr.evaluation.exports import evaluate_export

SCHEMA = tfctr.Schema(label="click", trials="shown", features=[tfctr.Categorical("ad")])


def impressions(rows, seed=0):
    frame, _ = clicks(rows, seed)
    return frame.drop(columns="price")


def report(frame):
    return frame.groupby(["site", "ad"], as_index=False).agg(click=("click", "sum"), shown=("click", "size"))


def test_a_row_is_read_as_its_clicks_and_its_other_impressions():
    rows = tfctr.data.read({"ad": list("abcd"), "click": [2, 0, 3, 0], "shown": [5, 4, 3, 0]}, SCHEMA)
    [batch] = rows
    assert batch.schema.names == rows.columns
    assert batch.to_pydict() == {"ad": list("aabc"), LABEL: [1, 0, 0, 1], WEIGHT: [2, 3, 4, 3]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("b,7,5", 'line 3, column "click": "7" is more than the row\'s "shown"'),
        ("b,0.5,5", 'line 3, column "click": "0.5" is not a count'),
        ("b,1,-5", 'line 3, column "shown": "-5" is not a count'),
        ("b,1,", 'line 3, column "shown": an empty value is not a count'),
    ],
)
def test_a_bad_count_is_named_or_skipped(line, message, tmp_path):
    (file := tmp_path / "report.csv").write_text(f"ad,click,shown\na,1,2\n{line}\n")
    with pytest.raises(tfctr.InputError, match=message):
        list(tfctr.data.read(file, SCHEMA))
    [batch] = tfctr.data.read(file, SCHEMA, skip_bad_rows=True)
    assert batch["ad"].to_pylist() == ["a", "a"]


def test_a_report_gives_the_model_of_its_impressions(train, tmp_path):
    rows, test = impressions(30_000), impressions(20_000, seed=1)
    by_row = train(rows, output=tmp_path / "rows", test=test, l2=1e-5)
    result = train(saved(report(rows), tmp_path / "0.csv"), trials="shown", test=report(test), l2=1e-5)
    assert [feature.name for feature in result.schema.features] == ["site", "ad"]
    assert result.metrics["log_loss"] == pytest.approx(by_row.metrics["log_loss"], abs=0.002)
    assert evaluate_export(result.version, test)["log_loss"] == pytest.approx(
        result.metrics["log_loss"], abs=1e-5
    )
    assert len(result.predict(report(test))) == len(report(test))

    again = {"warm_start": tmp_path / "model", "model": None, "embedding_dim": None}
    assert train(saved(report(impressions(30_000, 2)), tmp_path / "1.csv"), **again).version.name == "2"
    broken = report(rows.assign(click=np.random.default_rng(0).permutation(rows.click)))
    with pytest.raises(tfctr.GateError):
        train(saved(broken, tmp_path / "2.csv"), **again)


def test_the_rows_that_a_run_trains_on_do_not_grow_with_the_impressions(train, caplog):
    small = report(impressions(30_000))
    caplog.set_level("INFO", "tfctr")
    result = train(
        small.assign(click=small.click * 10**5, shown=small.shown * 10**6), trials="shown", epochs=2
    )
    assert int(caplog.text.partition("Rows: ")[2].partition(" ")[0].replace(",", "")) < 110_000
    rate = np.average(result.predict(small), weights=small.shown)
    assert rate == pytest.approx(small.click.sum() / small.shown.sum() / 10, rel=0.03)


@pytest.mark.parametrize("options", [{"task": "regression"}, {"weight": "w"}, {"positive": "yes"}])
def test_options_that_give_the_label_another_meaning_are_refused(train, options):
    with pytest.raises(tfctr.InputError, match="trials"):
        train(pd.DataFrame({"ad": ["a", "b"], "click": 1, "shown": 2, "w": 1}), trials="shown", **options)


def test_a_total_under_the_report_is_left_out():
    rows = report(impressions(500))
    total = pd.DataFrame([{"ad": "Total", "click": rows.click.sum(), "shown": rows.shown.sum()}])
    [clean], [totalled] = (tfctr.data.read(frame, SCHEMA) for frame in (rows, pd.concat([rows, total])))
    assert totalled.to_pydict() == clean.to_pydict()
