import datetime as dt
import decimal
import math
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.helpers import columns, values_of
from tfctr import Categorical, InputError, MultiValued, Numeric, Schema, Timestamp, Vector
from tfctr.data import LABEL

MOMENT = dt.datetime(2024, 3, 19, 14, tzinfo=dt.UTC)
IDS = ["007", "7", "1e5", "100000", "NA", "16777217", "16777216", str(2**64 - 1), "1.1", "1.10"]


def test_ids_stay_apart_in_a_file(write):
    path = write("id,other\n" + "".join(f"{value},x\n" for value in IDS))
    assert columns(path, Schema(features=[Categorical("id")]))["id"] == IDS


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([2**64 - 1, 16777217, None, -1], [str(2**64 - 1), "16777217", "", "-1"]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        ([12345.0, 1.5, math.nan, 1e15], ["12345.0", "1.5", "", "1000000000000000.0"]),
        (np.array([0.1, 2e6], np.float32), ["0.1", "2000000.0"]),
        (pd.Series([1, None], dtype="Int64"), ["1", ""]),
        (pd.Series(["a", 7, None, math.nan, pd.NA]), ["a", "7", "", "", ""]),
        (pd.Categorical(["b", None], categories=["a", "b"]), ["b", ""]),
        ([True, False, None], ["true", "false", ""]),
        (["True", "TRUE", "true", " a ", "a", None, ""], ["true", "true", "true", "a", "a", "", ""]),
        (["é".encode(), b"\xff\x01", None], ["é", "ff01", ""]),
        ([dt.date(2024, 3, 19)], ["2024-03-19"]),
        ([MOMENT], ["2024-03-19 14:00:00"]),
        ([decimal.Decimal(12)], ["12"]),
        ([uuid.UUID(int=1)], ["00000000-0000-0000-0000-000000000001"]),
        (pd.Series(pd.period_range("2024-03-19", periods=1)), ["2024-03-19"]),
        ([None, None], ["", ""]),
        ([[7], [], None], ["7", "", ""]),
    ],
)
def test_typed_ids_are_spelt_as_text(values, expected):
    assert values_of(Categorical("x"), values) == expected


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["", "NaN", "n/a", "NULL", "\\N", None, "0"], [None] * 6 + [0]),
        (
            ["-3", "+2", " 4 ", "1e18", "inf", "-Infinity", "1e999"],
            [-3, 2, 4, np.float32(1e18), math.inf, -math.inf, math.inf],
        ),
        (["1,5", "1.234,5", "1 234,5", "2,500"], [1.5, 1234.5, 1234.5, 2.5]),
        (["1,234.5", "2,500", "50%", "€3"], [1234.5, 2500, 0.5, 3]),
        ([1e300, None], [math.inf, None]),
        ([2**62 + 1], [2**62]),
        ([True, False], [1, 0]),
        (["True", "false"], [1, 0]),
        ([decimal.Decimal("1.5")], [1.5]),
    ],
)
def test_numbers(values, expected):
    assert values_of(Numeric("x"), values) == expected


@pytest.mark.parametrize(
    "labels",
    [
        ["1", "0"],
        ["+1", "-1"],
        ["1.0", "0.0"],
        ["1,0", "0,0"],
        ["True", "FALSE"],
        ["yes", "No"],
        [1, -1],
        [True, False],
    ],
)
def test_every_spelling_of_a_label(labels):
    assert columns({"y": labels, "x": [1, 2]}, Schema(label="y", features=[Numeric("x")]))[LABEL] == [1, 0]


@pytest.mark.parametrize("task", ["regression", "ranking"])
def test_other_tasks_take_any_finite_label(task):
    schema = Schema(label="y", features=[Numeric("x")], task=task)
    assert columns({"y": ["4.5", "-2", "yes"], "x": [1, 2, 3]}, schema)[LABEL] == [4.5, -2, 1]
    with pytest.raises(InputError, match=r"row 2.*not a finite number"):
        columns({"y": [1, math.inf], "x": [1, 2]}, schema)


@pytest.mark.parametrize(
    "value",
    [
        *("2024-03-19 14:00:00", "2024-03-19T14:00:00Z", "2024-03-19T16:00:00+02:00", "2024-03-19 14:00"),
        *("2024-03-19 14:00:00.000 UTC", "2024/03/19 14:00:00", "19/03/2024 14:00", "3/19/24 2:00 PM"),
        *("19.03.2024 14:00:00", "19-Mar-2024 14:00", "March 19, 2024 2:00:00 PM"),
        *("Tue, 19 Mar 2024 14:00:00 GMT", "19/Mar/2024:15:00:00 +0100"),
        *("Tue Mar 19 07:00:00 PDT 2024", "Tue Mar 19 2024 19:30:00 GMT+0530 (IST)", "14:00 19/03/2024"),
        *("Mar. 19th, 2024, 2:00 p.m.", "2024-03-19-14", "20240319140000.000000", 20240319140000000),
        *("24031914", 24031914, 2024031914, 20240319140000, "1710856800", 1710856800.0, 1710856800000),
        *(
            1710856800 * 10**9,
            MOMENT,
            MOMENT.replace(tzinfo=None),
            pd.Timestamp(MOMENT).tz_convert("Asia/Tokyo"),
        ),
    ],
    ids=str,
)
def test_every_spelling_of_a_time(value):
    assert values_of(Timestamp("t"), [value, None]) == [MOMENT.timestamp(), None]


@pytest.mark.parametrize(
    "value",
    [
        "19/03/2024 14:00:00,250",
        "3/19/24 2:00:00.25 PM",
        "19 Mar 2024 15:00:00:250 +01:00",
        20240319140000250,
    ],
)
def test_milliseconds_are_kept(value):
    assert values_of(Timestamp("t"), [value]) == [MOMENT.timestamp() + 0.25]


def test_the_order_of_day_and_month_is_shown_by_the_column_or_given():
    first_of_february = dt.datetime(2024, 2, 1, tzinfo=dt.UTC).timestamp()
    assert values_of(Timestamp("t"), ["01/02/2024", "13/02/2024"])[0] == first_of_february
    assert values_of(Timestamp("t"), ["02/01/2024", "02/13/2024"])[0] == first_of_february
    for format, value in [
        ("%d/%m/%Y", "01/02/2024"),
        ("%m-%d-%Y", "02-01-2024"),
        ("%d%m%Y", "01022024"),
        ("%y%m%d%H", "240201"),
    ]:
        spellings = [value, "2024-02-01", "1706745600"]
        assert values_of(Timestamp("t", format=format), spellings) == [first_of_february] * 3


def test_a_format_says_whether_small_numbers_are_days_or_seconds():
    spellings = ["45370.58333", "45370,583333333", "2024-03-19 14:00", "1710856800"]
    assert values_of(Timestamp("t", format="spreadsheet"), spellings) == [MOMENT.timestamp()] * 4
    assert values_of(Timestamp("t", format="%s"), [45370.5]) == [45370.5]
    assert values_of(Timestamp("t"), [0, 45370, 90000]) == [0, 45370, 90000]


def test_lists_in_every_form():
    feature = MultiValued("x")
    assert values_of(feature, [["a", "b"], [], None]) == ["a|b", "", ""]
    assert values_of(feature, ["['a', \"b'c\"]", "[1, 2]", "[1 2]", "[]", "[UNK]", "a|b"]) == [
        "a|b'c",
        "1|2",
        "1|2",
        "",
        "[UNK]",
        "a|b",
    ]
    assert values_of(feature, [list(range(10_000))]) == ["|".join(map(str, range(10_000)))]
    weighted = MultiValued("x", weighted=True)
    maps = pa.array([[("a", 0.5), ("b", 2.0)], None], pa.map_(pa.string(), pa.float64()))
    assert values_of(weighted, maps) == values_of(weighted, ["a:0.5|b:2.0", ""]) == ["a:0.5|b:2.0", ""]


@pytest.mark.parametrize(
    "value", [[0.5, 2], "[0.5, 2]", "[0.5 2. ]", "0.5|2", "0.5,2", np.array([0.5, 2])], ids=str
)
def test_vectors_in_every_form(value):
    assert values_of(Vector("x", 2), [None, value]) == [[None, None], [0.5, 2]]


@pytest.mark.parametrize(
    ("feature", "values", "message"),
    [
        (Categorical("x"), [1.0, 2.0**53], "too large to be an exact id"),
        (Categorical("x"), np.array([1, 16777217], np.float32), "too large to be an exact id"),
        (Categorical("x"), [[1], [1, 2]], "is a list"),
        (Categorical("x"), [None, {"a": 1}], "nested"),
        (Numeric("x"), ["1,5", "2.5", "3,5"], "has a decimal point"),
        (Numeric("x"), ["1", "1-2"], "not a number"),
        (MultiValued("x"), [["a"], ["b", "c|d"]], '"c.d" holds the separator'),
        (MultiValued("x"), ["a", "a|" * 1_000_000], "limit of 1,000,000"),
        (MultiValued("x", weighted=True), ["a:1", "a:1|b"], '"b" is not id:weight'),
        (MultiValued("x", weighted=True), ["a:1", "b:nan"], "not id:weight"),
        (MultiValued("x", bracketed=True), ["[1]", str(np.arange(2000))], "printed only in part"),
        (Vector("x", 2), [[1, 2], [1, 2, 3]], "does not have 2 numbers"),
        (Vector("x", 2), ["1|2", "1|x"], '"x" is not a number'),
        (Timestamp("x"), ["03/03/2024", "01/02/2024"], "day or the month may come first.\n.*format"),
        (Timestamp("x"), [None, 20120105], "ambiguous"),
        (Timestamp("x"), [None, 45292.5], "serial number for a date.*\n.*spreadsheet"),
        (Timestamp("x", format="%y%m%d%H"), [None, 45292], "serial number"),
        (Timestamp("x", format="%d %b %Y"), ["1 Jan 2024", "45292"], "serial number"),
        (Timestamp("x"), ["2024-02-01", "2024-02-30"], "not a date"),
        (Timestamp("x"), ["2024-02-01", "soon"], "not a date"),
        (Timestamp("x"), [14102100, 14102199, 14102101], "not a time like"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_value_is_named_with_its_row(feature, values, message):
    with pytest.raises(InputError, match=f'row 2, column "x": .*{message}'):
        values_of(feature, values)
