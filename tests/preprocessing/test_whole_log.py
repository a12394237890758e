"""Evidence comes from all over the log, and no column is passed over in silence."""

import json

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest

from tests.data.helpers import columns, write_tfrecord
from tfctr import Categorical, InputError, MultiValued, Numeric
from tfctr.data import read
from tfctr.preprocessing.inference import infer_schema
from tfctr.preprocessing.rechecking import check_guesses

ROWS = 20_000


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr("tfctr.data.sample.SAMPLE_ROWS", 3000)
    monkeypatch.setattr("tfctr.data.table.BATCH_ROWS", 2000)
    monkeypatch.setattr("tfctr.data.formats.lines._PIECE_BYTES", 4096)


@pytest.fixture(scope="module")
def log():
    """A number and a list that are empty in the first half."""
    rng, late = np.random.default_rng(0), np.arange(ROWS) >= ROWS // 2
    seen = [f"p{a} p{b}" for a, b in rng.integers(50, size=(ROWS, 2))]
    return pd.DataFrame(
        {
            "y": rng.integers(2, size=ROWS),
            "ad": rng.choice(["a", "b"], ROWS),
            "x": np.where(late, rng.random(ROWS).round(3), np.nan),
            "seen": np.where(late, seen, None),
        }
    )


EXPECTED = (Categorical("ad"), Numeric("x"), MultiValued("seen", separator=" "))


@pytest.mark.parametrize("form", ["frame", "csv", "csv.gz", "one group", "many groups", "utf-16"])
def test_columns_that_are_empty_at_the_top(log, tmp_path, form):
    source, encoding = tmp_path / f"log.{form}", form if form == "utf-16" else None
    if "group" in form:
        log.to_parquet(source, row_group_size=ROWS if form == "one group" else 500)
    else:
        log.to_csv(source, index=False, encoding=encoding)
    found = infer_schema(log if form == "frame" else source, label="y", encoding=encoding)
    assert (found.schema.features, found.unsure) == (EXPECTED, {})


def test_the_tops_of_many_row_groups_stand_for_a_large_parquet_file(log, tmp_path):
    pd.concat([log] * 3).sort_values("x").to_parquet(tmp_path / "log", row_group_size=2000, index=False)
    assert infer_schema(tmp_path / "log", label="y").schema.features == EXPECTED


def test_counts_that_the_log_is_sorted_by_are_still_counts(tmp_path):
    counts = np.sort(np.random.default_rng(0).geometric(0.02, 100_000))
    pd.DataFrame({"x": counts, "ad": np.arange(100_000) % 2}).to_csv(tmp_path / "log.csv", index=False)
    assert infer_schema(tmp_path / "log.csv").schema["x"] == Numeric("x")


def test_only_a_small_part_of_a_plain_file_is_parsed(log, tmp_path, monkeypatch):
    pd.concat([log] * 10).to_csv(path := tmp_path / "log.csv", index=False)
    parsed, read_csv = [], pyarrow.csv.read_csv
    monkeypatch.setattr(
        "pyarrow.csv.read_csv", lambda data, *rest: parsed.append(len(data)) or read_csv(data, *rest)
    )
    infer_schema(path, label="y")
    assert 0 < sum(parsed) < path.stat().st_size / 10


def test_a_sample_may_begin_inside_a_quoted_value(log, tmp_path):
    log.assign(ad=log.ad + '\n"quoted",\n').to_csv(tmp_path / "log.csv", index=False)
    assert infer_schema(tmp_path / "log.csv", label="y").schema.features == EXPECTED


def test_the_full_read_checks_what_the_top_of_a_gzip_file_suggested(log, tmp_path, monkeypatch):
    monkeypatch.setattr("tfctr.data.sample._SCAN_BYTES", 10_000)
    log.to_csv(path := tmp_path / "log.csv.gz", index=False)
    found = infer_schema(path, label="y")
    with pytest.raises(InputError, match=r'(?s)"x".*decimals.*numeric="x".*"seen".*multi_valued="seen"'):
        check_guesses(read(path, found.schema), found.unsure)
    told = infer_schema(path, label="y", numeric="x", multi_valued="seen")
    assert told.schema.features == EXPECTED and list(told.unsure) == ["ad"]
    check_guesses(read(path, told.schema), told.unsure)


@pytest.mark.parametrize("form", ["jsonl", "tfrecord"])
def test_a_key_that_only_later_rows_have_is_used_or_named(tmp_path, monkeypatch, caplog, form):
    monkeypatch.setattr("tfctr.data.formats.jsonl._SCAN_BYTES", 1000)
    rows = [{"y": i % 2, "ad": "ab"[i % 3 > 0], **({"x": i / 8} if i > 7000 else {})} for i in range(9000)]
    path = tmp_path / f"log.{form}"
    write_tfrecord(path, rows) if form == "tfrecord" else path.write_text("\n".join(map(json.dumps, rows)))
    schema = infer_schema(path, label="y").schema
    assert schema.features == (Categorical("ad"), Numeric("x"))
    assert columns(path, schema)["x"] == [row.get("x") for row in rows] and not caplog.text
    list(read(path, infer_schema(rows[:50], label="y").schema))
    assert "left out the column(s) x" in caplog.text


def test_a_column_that_only_later_files_have_is_optional(log, tmp_path):
    for day in range(40):
        rows = log[day * 50 : day * 50 + 50][["y", "ad"]]
        (rows.assign(promo=np.arange(50) / 4) if day == 21 else rows).to_csv(
            tmp_path / f"{day}.csv", index=False
        )
    found = infer_schema(tmp_path, label="y")
    assert (found.schema["promo"], found.schema.optional) == (Numeric("promo"), ("promo",))
    assert "0.csv and 38 more" in found.columns[-1].reason
    schema = infer_schema(tmp_path, label="y", categorical="promo").schema
    assert columns(tmp_path, schema)["promo"][1049:1052] == ["", "0.0", "0.25"]
    assert infer_schema(tmp_path, label="y", ignore="promo").columns[-1].role == "left out"


def test_a_column_that_later_files_lack_stops_unless_it_is_named(log, tmp_path):
    log[-50:].to_csv(tmp_path / "1.csv", index=False)
    log[-50:].drop(columns="x").to_csv(tmp_path / "2.csv", index=False)
    with pytest.raises(InputError, match=r'2.csv has no column "x"(.|\n)*ignore="x"'):
        infer_schema(tmp_path, label="y")
    assert infer_schema(tmp_path, label="y", numeric="x").schema.optional == ("x",)


@pytest.mark.parametrize("name", ["ads.csv", "users.csv"], ids=["before the log", "after it"])
def test_a_log_beside_its_item_table_is_named_as_such(log, tmp_path, name):
    log[:50].to_csv(tmp_path / "log.csv", index=False)
    schema = infer_schema(tmp_path, label="y").schema
    (tmp_path / name).write_text("ad,brand,colour\na,x,red\nb,y,blue\n")
    for attempt in (lambda: infer_schema(tmp_path, label="y"), lambda: read(tmp_path, schema, labels=True)):
        with pytest.raises(InputError, match=rf'{name} has no column "y".*not files of one log.\n.*join'):
            attempt()
    with pytest.raises(InputError, match="not files of one log"):
        infer_schema(tmp_path)


@pytest.mark.parametrize("folder", ["dt=2024-01-05", "dt=20240105", "year=2024/month=1/day=5"])
def test_a_single_date_partition_is_the_time(log, tmp_path, folder):
    (tmp_path / folder).mkdir(parents=True)
    log[:50].to_csv(tmp_path / folder / "part.csv", index=False)
    assert infer_schema(tmp_path, label="y").schema.time == ("dt" if "dt" in folder else "date")
