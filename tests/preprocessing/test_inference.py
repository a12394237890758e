import json

import numpy as np
import pandas as pd
import pytest

from tfctr import Categorical, InputError, MultiValued, Numeric, Schema, SparseRow, Timestamp, Vector
from tfctr.data import LABEL, TIME, kept, read
from tfctr.data.presets import AVAZU, CRITEO
from tfctr.preprocessing.inference import describe, infer_schema
from tfctr.preprocessing.leakage import find_leaks

ROWS = 2000


@pytest.fixture(scope="module")
def log():
    """Each column with the feature that it should become. Most names give nothing away."""
    rng = np.random.default_rng(0)

    def pick(values):
        return [values[i] for i in rng.integers(len(values), size=ROWS)]

    seconds = 1_700_000_000 + rng.integers(10**6, size=ROWS)
    dates = pd.to_datetime(seconds, unit="s")
    return [
        (Categorical("uniform"), rng.integers(300, size=ROWS)),
        (Categorical("hashed"), pick(rng.integers(2**62, size=200).tolist())),
        (Categorical("scattered"), rng.permutation(5000)[rng.zipf(1.3, ROWS) % 5000]),
        (Categorical("userId"), rng.geometric(0.05, ROWS)),
        (Categorical("holed"), pick([101.0, 205.0, 777.0, 950.0, np.nan])),
        (Categorical("padded"), pick(["007", "7", "12", "13", "14"])),
        (Categorical("release"), pick(["1.1", "1.10", "1.2"])),
        (Categorical("country"), pick(["NA", "DE"])),
        (Categorical("mobile"), pick([True, False])),
        (Numeric("geometric"), rng.geometric(0.2, ROWS) - 1),
        (Numeric("bell"), rng.poisson(40, ROWS)),
        (Numeric("heavy"), rng.lognormal(6, 2, ROWS).astype(int)),
        (Numeric("user_age"), rng.integers(18, 70, ROWS)),
        (Numeric("real"), rng.normal(size=ROWS)),
        (Timestamp("when"), dates),
        (Timestamp("ts"), seconds * 1000),
        (Timestamp("hour", format="%y%m%d%H"), dates.strftime("%y%m%d%H").astype(int)),
        (Timestamp("european", format="%d/%m/%Y"), dates.strftime("%d/%m/%Y %H:%M")),
        (MultiValued("history", separator="^"), pick(["1^2", "3", ""])),
        (MultiValued("tags"), pick([["a", "b"], ["c"], []])),
        (MultiValued("barred", separator="^"), pick([["a|b", "c"], ["d"]])),
        (MultiValued("spaces"), pick(["tag:17|tag:52", "tag:3"])),
        (MultiValued("interests", weighted=True), pick(["a:0.5|b:2", "c:1"])),
        (Vector("embedding", 3), rng.normal(size=(ROWS, 3)).round(3).tolist()),
        ("counter", np.arange(ROWS)),
        ("token", [f"{value:x}" for value in rng.integers(2**62, size=ROWS)]),
        ("same", ["x"] * ROWS),
        ("blank", [None] * ROWS),
        ("click", rng.integers(2, size=ROWS)),
        (Numeric("floor"), rng.lognormal(7.3, 0.3, ROWS).astype(int)),
        (Numeric("lent"), 25 * rng.integers(40, 800, ROWS)),
    ]


@pytest.mark.parametrize("form", ["frame", "csv", "parquet", "jsonl"])
def test_each_kind_of_column_in_each_format(log, tmp_path, form):
    frame = pd.DataFrame({getattr(feature, "name", feature): values for feature, values in log})
    source = frame if form == "frame" else tmp_path / f"log.{form}"
    if form == "jsonl":
        frame.to_json(source, orient="records", lines=True, date_format="iso")
    elif form != "frame":
        getattr(frame, f"to_{form}")(source, index=False)
    inference = infer_schema(source, label="CLICK")
    assert inference.schema == Schema(label="click", features=[f for f, _ in log if not isinstance(f, str)])
    assert [c.name for c in inference.columns if c.role == "left out"] == [
        "counter",
        "token",
        "same",
        "blank",
    ]
    holed = next(column for column in inference.columns if column.name == "holed")
    assert (holed.distinct, holed.missing) == (4, pytest.approx(frame.holed.isna().mean()))
    assert sum(map(len, read(source, inference.schema, labels=True))) == ROWS


def test_a_few_bad_values_do_not_retype_a_column():
    data = {"y": [0, 1] * 10, "x": ["12 USD", *(f"{i}.5" for i in range(19))]}
    with pytest.raises(InputError, match='"12 USD" is not a number'):
        list(read(data, infer_schema(data, label="y").schema))


def test_what_the_sample_cannot_show_is_kept(monkeypatch):
    monkeypatch.setattr("tfctr.data.sample.SAMPLE_ROWS", 1000)
    data = {
        "sorted": np.repeat([5, 9], 1000),
        "late": [None] * 1000 + ["a"] * 1000,
        "user_id": [*range(1000)] * 2,
    }
    assert infer_schema(data).schema.features == tuple(map(Categorical, data))


def test_options_overrule_and_roles_are_recorded():
    data = {
        "y": [0, 1] * 10,
        **{name: [1.5, 2, 3, 4] * 5 for name in ("a", "b", "w")},
        "c": ["x y", "z"] * 10,
        "user_id": [1, 2] * 10,
        "request_id": np.repeat(range(5), 4),
        "day": np.repeat([1, 2], 10),
    }
    options = {"ignore": ["A"], "categorical": ["b"], "multi_valued": ["c"], "weight": "w", "time": "day"}
    schema = infer_schema(data, label="y", group="request_id", numeric=["user_id"], **options).schema
    features = [Categorical("b"), MultiValued("c", separator=" "), Numeric("user_id")]
    assert schema == Schema(label="y", features=features, weight="w", group="request_id", time="day")
    by_user = infer_schema(data, label="y", group="user_id").schema
    assert {column.name: column.role for column in describe(by_user)}["user_id"] == "categorical, group"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "clicks"}, 'no column "clicks". Did you mean "click"'),
        ({"label": "click", "ignore": ["sight"]}, 'no column "sight"'),
        ({"label": "click", "numeric": ["click"]}, "both label and numeric"),
        ({"label": "click", "ignore": ["site"]}, "no column to predict from"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        infer_schema({"click": [0, 1], "site": ["a", "b"]}, **options)


@pytest.mark.parametrize(
    ("folder", "time"),
    [("dt=2024-01-0{}", "dt"), ("dt=2024010{}", "dt"), ("year=2024/month=1/day={}", "date")],
)
def test_a_date_partition_is_the_time_and_no_feature(tmp_path, folder, time):
    for day, country in [(1, "de"), (2, "fr")]:
        path = tmp_path / "run=7" / folder.format(day) / f"country={country}"
        path.mkdir(parents=True)
        (path / "part.jsonl").write_text("\n".join(json.dumps({"y": i, "x": "ab"[i]}) for i in (0, 1)))
    schema = infer_schema(tmp_path, label="y").schema
    assert schema == Schema(label="y", features=[Categorical("x"), Categorical("country")], time=time)
    assert [batch[TIME][0].as_py() for batch in read(tmp_path, schema)] == [1704067200, 1704153600]


@pytest.mark.parametrize("text", ["1,a,0.5\n0,b,1.5\n", "yes,a,x\nno,b,y\nyes,b,x\n", "1,,,,a\n0,1,2,3,b\n"])
def test_a_file_with_no_header_loses_no_row(tmp_path, text):
    path = tmp_path / "log.csv"
    path.write_text(text)
    schema = infer_schema(path, label="column_1").schema
    assert schema.columns[:3] == ("column_1", "column_2", "column_3")
    assert sum(map(len, read(path, schema, labels=True))) == text.count("\n")
    with pytest.raises(InputError, match="no header"):
        infer_schema(path, label="click")


def test_real_logs_get_their_presets(real_data):
    assert infer_schema(real_data / "avazu/train.csv", label="click").schema.features == AVAZU.features
    for name in ("deepctr/criteo_sample.txt", "libffm/train.tiny.csv"):
        assert infer_schema(real_data / "formats" / name, label="label").schema.features == CRITEO.features
    headless = infer_schema(real_data / "criteo/test.tsv", label="column_1").schema
    assert [f.kind for f in headless.features] == [f.kind for f in CRITEO.features]


@pytest.mark.parametrize(
    ("name", "label", "not_categorical"),
    [
        ("movielens/ratings.csv", "rating", [Timestamp("timestamp")]),
        (
            "formats/deepctr/movielens_sample.txt",
            "rating",
            [Timestamp("timestamp"), MultiValued("genres"), Numeric("age")],
        ),
        ("formats/fuxictr/train.parquet", "clk", []),
        (
            "formats/fuxictr/train_sample.csv",
            "clk",
            [Timestamp("time_stamp"), Numeric("price"), MultiValued("click_sequence", "^")],
        ),
        ("formats/libffm/bigdata.tr.txt", None, [SparseRow()]),
        ("formats/xlearn/agaricus_test.txt", None, [SparseRow(field_aware=False)]),
    ],
)
def test_real_files_need_only_a_label(real_data, name, label, not_categorical):
    schema = infer_schema(
        real_data / name, label=label, task="regression" if label == "rating" else "binary"
    ).schema
    assert [f for f in schema.features if not isinstance(f, Categorical)] == not_categorical
    assert find_leaks(read(real_data / name, schema, labels=True), schema) == []


@pytest.mark.parametrize("task", ["binary", "regression"])
def test_only_columns_that_give_the_label_away_are_named(task):
    rng = np.random.default_rng(0)
    y = (rng.random(8000) < 0.01) if task == "binary" else rng.integers(1, 6, 8000)
    data = {
        "y": y,
        "copy": y.astype(str),
        "dwell": y * (1 + rng.random(8000) / 10),
        "row": np.arange(8000),
        "useful": y + rng.normal(size=8000),
    }
    features = [Categorical("copy"), Numeric("dwell"), Categorical("row"), Numeric("useful")]
    schema = Schema(label="y", features=features, task=task)
    (batch,) = read(data, schema)
    assert [leak.column for leak in find_leaks([batch], schema)] == ["copy", "dwell"]


def test_padding_makes_no_second_value_and_a_session_is_no_feature():
    log = {"y": [0, 1] * 3, "a": ["x", " x "] * 3, "b": list("pqpqpp"), "session": [1, 1, 1, 2, 2, 2]}
    assert [f.name for f in infer_schema(log, label="y", group="session").schema.features] == ["b"]


def test_durations_are_numbers_of_seconds():
    log = pd.DataFrame({"y": [0, 1, 0], "wait": pd.to_timedelta([1500, None, 60_000], "ms")})
    (batch,) = read(log, infer_schema(log, label="y").schema)
    np.testing.assert_array_equal(batch["wait"], [1.5, np.nan, 60])


@pytest.mark.parametrize(("name", "time"), [("date", None), ("date", "date"), ("when", "when")])
@pytest.mark.parametrize(("step", "style"), [("D", {}), ("7h", {}), ("7h", {"sep": ";", "decimal": ","})])
def test_a_spreadsheets_serial_dates_are_the_dates(tmp_path, name, time, step, style):
    dates = pd.date_range("2024-01-01", periods=40, freq=step, unit="s")
    serials = ((dates - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1)).round(5)
    log = pd.DataFrame({"y": [0, 1] * 20, name: serials, "salary": serials * 1.1})
    log.to_csv(path := tmp_path / "log.csv", index=False, float_format="%.10g", **style)
    schema = infer_schema(path, label="y", time=time).schema
    assert schema.features == (Timestamp(name, format="spreadsheet"), Numeric("salary"))
    (batch,) = read(path, schema)
    assert batch[name].to_pylist() == batch[TIME if time else name].to_pylist() == dates.asi8.tolist()


def test_a_dataframe_with_no_header_has_numbers_for_names():
    log = pd.DataFrame([[1, "a", 0.5, 9], [0, "b", 1.5, 8]])
    schema = infer_schema(log, label=0, ignore=log.columns[3:]).schema
    assert schema == Schema(label=0, features=[Categorical(1), Numeric(2)])
    (batch,) = read(log, schema, keep=3)
    assert batch.to_pydict() == {"1": ["a", "b"], "2": [0.5, 1.5], LABEL: [1, 0], kept("3"): [9, 8]}
