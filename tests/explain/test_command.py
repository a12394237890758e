import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfctr
from tfctr.cli.explain import explain


@pytest.fixture
def run(predictor, log, tmp_path, capsys):
    def run(drop=(), changed=None, **options):
        pq.write_table(pa.table(log | (changed or {})).drop_columns(list(drop)), tmp_path / "log.parquet")
        explain(str(predictor.version), [str(tmp_path / "log.parquet")], **options)
        return capsys.readouterr().out

    return run


def test_the_file_splits_every_row_and_keeps_formulas_as_text(run, predictor, log, tmp_path):
    found = json.loads(run(row=7, output=str(tmp_path / "parts.csv"), json=True))
    scores, sums = predictor.explain(log).score, [0.0] * 60
    with (tmp_path / "parts.csv").open() as file:
        lines = list(csv.DictReader(file))
    for line in lines:
        sums[int(line["row"]) - 1] += float(line["contribution"])
    assert sums == pytest.approx(scores, abs=1e-5)
    assert "'=tags" in {line["field"] for line in lines}
    assert found["row"]["prediction"] == pytest.approx(predictor.predict(log)[6])
    assert sum(part["contribution"] for part in found["row"]["parts"]) == pytest.approx(scores[6], abs=1e-5)
    assert set(found["importance"]) == set(log) - {"click"}


def test_without_labels_there_are_still_pairs_and_names_stay_text(run):
    shown = run(drop=["click"], top=100)
    assert "[red]last" in shown
    assert "standard deviation" in shown
    assert "shuffled" not in shown


def test_bad_rows_can_be_skipped(run, predictor, log):
    changed = {"click": [7, *log["click"][1:]]}
    with pytest.raises(tfctr.InputError, match="row 1,"):
        run(changed=changed)
    found = json.loads(run(changed=changed, skip_bad_rows=True, row=59, json=True))
    assert found["rows"] == 59 and found["row"]["prediction"] == pytest.approx(predictor.predict(log)[59])


def test_a_row_past_the_end_is_refused_before_anything_is_written(run, tmp_path):
    with pytest.raises(tfctr.InputError, match="no row 61: the data has 60 rows"):
        run(row=61, output=str(tmp_path / "parts.csv"))
    assert not (tmp_path / "parts.csv").exists()
