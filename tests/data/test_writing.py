import csv
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tfctr import InputError
from tfctr.data.writing import write_table


def cells(path):
    return list(csv.reader(io.StringIO(path.read_bytes().decode(), newline="")))


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet"])
def test_pandas_reads_back_what_was_written(name, tmp_path):
    numbers = np.float32([0.1, 1e-30, -2.5])
    batch = pa.record_batch(
        {"a,b": ['say "hi",\nthen', "007", "城市"], "n": [-1, 2**62 + 1, 0], "p": numbers}
    )
    write_table([batch[:0], batch[:1], batch[:0], batch[1:]], path := tmp_path / "new" / name)
    found = pd.read_parquet(path) if "parquet" in name else pd.read_csv(path, dtype={"p": "float32"})
    pd.testing.assert_frame_equal(found, batch.to_pandas())


@given(st.lists(st.text('=+-@\t\r\n ,"a1', max_size=4)))
def test_any_text_stays_one_cell_and_no_formula(tmp_path_factory, texts):
    write_table(
        [pa.record_batch({"=x": pa.array(texts, pa.string())})], path := tmp_path_factory.mktemp("w") / "o"
    )
    for (cell,), text in zip(cells(path), ["=x", *texts], strict=True):
        is_formula = text.startswith(tuple("=+-@\t\r\n")) and not (text[0] in "+-" and text[1:].isdigit())
        assert cell == "'" * is_formula + text


def test_numbers_are_left_alone_and_formulas_are_not(capfd):
    text = ["-1", "-1.5e-3", "+.5", "-1+1", "=cmd|x", "@SUM(A1)", None]
    write_table([pa.record_batch({"text": text, "n": [-1.5, -np.inf, None, 1, 2, 3, 4]})])
    lines = ["text,n", "-1,-1.5", "-1.5e-3,-inf", "+.5,", "'-1+1,1", "'=cmd|x,2", "'@SUM(A1),3", ",4"]
    assert capfd.readouterr().out.splitlines() == lines


def test_any_type_of_column_can_be_kept(tmp_path):
    columns = {
        "dictionary": (pa.array(["=a", None]).dictionary_encode(), "'=a"),
        "large": (pa.array(["a", None], pa.large_string()), "a"),
        "list": (pa.array([["城", None], None]), json.dumps(["城", None], ensure_ascii=False)),
        "byte list": (pa.array([[b"a"], None]), '["a"]'),
        "struct": (pa.array([{"day": date(2024, 1, 2)}, None]), '{"day": "2024-01-02"}'),
        "time": (pa.array([datetime(2024, 1, 2, tzinfo=UTC), None]), "2024-01-02 00:00:00.000000Z"),
        "bytes": (pa.array([b"\xff\x00", None]), "ff00"),
        "decimal": (pa.array([Decimal("-1.50"), None]), "-1.50"),
        "flag": (pa.array([True, None]), "true"),
        "null": (pa.nulls(2), ""),
    }
    batch = pa.record_batch({name: array for name, (array, _) in columns.items()})
    for name in ("out.csv", "out.parquet"):
        write_table([batch[:1], batch[1:]], tmp_path / name)
    assert cells(tmp_path / "out.csv")[1:] == [[text for _, text in columns.values()], [""] * len(columns)]
    assert pq.read_table(tmp_path / "out.parquet").to_pylist() == batch.to_pylist()


def test_a_parquet_column_widens_when_batches_differ(tmp_path):
    columns = {
        "late": ([None, None, "a"], [None, None, "a"]),
        "price": ([1, 1.5, 2], [1.0, 1.5, 2.0]),
        "id": ([7, "007", 8], ["7", "007", "8"]),
        "large id": ([2**60 + 1, 2, 1.5], [str(2**60 + 1), "2", "1.5"]),
        "tags": ([[], ["a"], None], [[], ["a"], None]),
        "shape": ([[1], "a", [2]], ["[1]", "a", "[2]"]),
    }
    batches = (pa.record_batch({name: [given[i]] for name, (given, _) in columns.items()}) for i in range(3))
    write_table(batches, tmp_path / "out.parquet")
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {
        n: kept for n, (_, kept) in columns.items()
    }


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_failure_leaves_the_earlier_file_as_it_was(name, tmp_path):
    def batches():
        yield pa.record_batch({"a": [1]})
        raise InputError("A bad row.")

    (tmp_path / name).write_text("earlier")
    with pytest.raises(InputError, match="A bad row"):
        write_table(batches(), tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "earlier"}
