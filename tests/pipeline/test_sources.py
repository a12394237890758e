import logging

import pytest
from sklearn.metrics import log_loss

import tfctr
from tests.logs import log, saved
from tfctr.errors import InputError
from tfctr.evaluation.exports import evaluate_export
from tfctr.pipeline.components.schema_gen import schema_gen
from tfctr.settings import Settings

SCHEMA = tfctr.Schema(label="click", features=[tfctr.Categorical("site"), tfctr.Numeric("price")])


def test_rows_that_are_only_scored_need_no_time_group_or_weight(train, tmp_path, caplog):
    for day in (1, 2):
        rows = log(300, day).assign(session=lambda rows: rows.index // 3, w=lambda rows: 1 + rows.index % 2)
        saved(rows, tmp_path / "log" / f"dt=2024-03-0{day}" / "part.csv")
    test = saved(rows := log(200, 3), tmp_path / "test.csv")
    with caplog.at_level(logging.WARNING, "tfctr"):
        result = train(
            tmp_path / "log", weight="w", group="session", validation=log(99, 4), test=test, epochs=2
        )
    assert result.schema.time == "dt" and 'test.csv has no column "w"' in caplog.text
    expected = log_loss(rows["click"], tfctr.load(result.version).predict(test))
    assert result.metrics["log_loss"] == pytest.approx(expected, abs=1e-5)
    assert evaluate_export(result.version, test)["log_loss"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (log(50, 1).assign(w=0), {"weight": "w"}, "every weight is 0"),
        (log(50, 1), {"task": "ranking", "group": "query"}, 'no column "query"'),
    ],
)
def test_a_test_file_that_cannot_be_scored_is_refused(train, rows, options, message):
    data = log(100).assign(w=1, query=lambda rows: rows.index // 5)
    with pytest.raises(InputError, match=message):
        train(data, test=rows, ignore=[] if "group" in options else ["query"], **options)


def test_a_kept_schema_lists_the_columns_that_it_leaves_out():
    columns = schema_gen(log(20), Settings(), kept=SCHEMA).columns
    assert [column.name for column in columns if column.role == "left out"] == ["ad"]


def test_a_kept_schema_is_named_when_the_data_no_longer_fits_it():
    rows = log(20).drop(columns="price")
    with pytest.raises(InputError, match=r'no column "price".*\n.*schema is kept'):
        schema_gen(rows, Settings(), kept=SCHEMA)
    assert len(schema_gen(rows, Settings.of(None, ignore="price,ad"), kept=SCHEMA).schema.features) == 1
    with pytest.raises(InputError, match='Did you mean "price"'):
        schema_gen(log(20), Settings.of(None, ignore="pricee"), kept=SCHEMA)
