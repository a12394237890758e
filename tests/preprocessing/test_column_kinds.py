"""Columns that are easily taken for something else."""

import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.data.helpers import columns
from tfctr import Categorical, InputError, MultiValued, Numeric, Timestamp, Vector
from tfctr.preprocessing.inference import infer_schema

ROWS = 1500


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def feature_of(values, name="x", **options):
    """None if the column is left out."""
    log = {name: values, "other": np.arange(len(values)) % 2}
    return {f.name: f for f in infer_schema(log, **options).schema.features}.get(name)


def joined(rng, ids, separator, least=1, most=8):
    return [separator.join(map(str, rng.choice(ids, rng.integers(least, most + 1)))) for _ in range(ROWS)]


@pytest.mark.parametrize("separator", [" ", ",", ", ", ";", "\x02", "\t", "/", "#"])
@pytest.mark.parametrize(
    "ids",
    [
        [f"p{i}" for i in range(60)],
        range(70),
        range(100, 200),
        range(20_000),
        [a + b for a in "bdfg" for b in "aeiou"],
    ],
    ids=["named", "small", "three digits", "many", "words"],
)
def test_a_list_is_known_by_its_pieces(rng, ids, separator):
    values = joined(rng, np.array(ids), separator)
    if len(ids) > 1000 and separator in "/#":  # Too few of the pieces recur to split what may be one id.
        assert not isinstance(feature_of(values), MultiValued)
    else:
        assert feature_of(values) == MultiValued("x", separator=separator[0])
    if separator not in "/#":
        assert feature_of(values, multi_valued="x").separator == separator[0]


def test_lists_that_are_sorted_weighted_mostly_single_or_repeated(rng):
    genres = np.array(["Action", "Comedy", "Drama", "Film Noir", "Horror", "Western"])
    by_name = [",".join(sorted(set(rng.choice(genres, 3)))) for _ in range(ROWS)]
    assert feature_of(by_name) == MultiValued("x", separator=",")
    weighted = [" ".join(f"c{i}:{rng.random():.3f}" for i in rng.choice(40, 3)) for _ in range(ROWS)]
    assert feature_of(weighted) == MultiValued("x", separator=" ", weighted=True)
    mostly_single = [row if i % 10 == 0 else row.split()[0] for i, row in enumerate(joined(rng, 50, " ", 2))]
    assert feature_of(mostly_single) == MultiValued("x", separator=" ")
    of_each_user = rng.choice(joined(rng, 500, " ", 5, 20)[:100], ROWS)
    assert feature_of(of_each_user) == MultiValued("x", separator=" ")


def test_text_with_spaces_or_commas_is_one_value(rng):
    words = [f"{a}{b}{c}" for a in "bdfgklmn" for b in "aeiou" for c in "prstxz"]
    titles = [" ".join(rng.choice(words, 2)) + f" {chr(97 + i % 26) * (2 + i // 26)}" for i in range(100)]
    for values in (
        titles,
        [f"{title}, The ({1990 + i % 9})" for i, title in enumerate(titles)],
        [f"Book {i}" for i in range(40)],
        ["Paris, France", "Lyon, France", "France", "Bonn, Germany", "Kiel, Germany"],
        ["Mobile Safari", "Safari", "Chrome Mobile", "Chrome", "Firefox Mobile"],
        [f"Mozilla/5.0 (X11; Linux {i}) Chrome/{j}.0" for i in range(5) for j in range(9)],
        [f"{i}_{j}" for i in range(12) for j in range(12)],
        ["(none)", "(direct)", "(not set)"],
        ['{"a": 1, "b": 2}', '{"a": 2, "b": 2}'],
    ):
        assert feature_of(rng.choice(values, ROWS)) == Categorical("x"), values[0]


def test_two_ids_with_a_comma_are_no_decimal(rng):
    for ids in (70, 5000):
        assert feature_of(joined(rng, ids, ",", most=2)) == MultiValued("x", separator=",")
    amounts = rng.lognormal(3, 1, ROWS)
    for spelt in (
        [f"{x:.2f}".replace(".", ",") for x in amounts],
        [f"{x:.1f}".replace(".", ",") for x in amounts],
        [f"{round(x, 2):g}".replace(".", ",") for x in amounts],
        [f"{int(x)},99" for x in amounts],
        [f"{int(x * 1000):,}" for x in amounts],
        [f"{int(x * 1000):,}".replace(",", " ") for x in amounts],
    ):
        assert feature_of(spelt) == Numeric("x"), spelt[:5]


@pytest.mark.parametrize("ids", [range(1, 10), range(10, 99), range(100, 150)])
def test_where_both_are_likely_the_user_chooses(rng, ids):
    values = joined(rng, np.array(ids), ",", most=2)
    with pytest.raises(InputError, match=r'"x" is ambiguous.*\n.*numeric="x" or multi_valued="x"'):
        feature_of(values)
    assert feature_of(values, numeric="x") == Numeric("x")
    assert feature_of(values, multi_valued="x") == MultiValued("x", separator=",")
    assert feature_of(values, "tags") == MultiValued("tags", separator=",")
    assert feature_of(values, "price") == Numeric("price")


@pytest.mark.parametrize("name", ["ISBN", "x"])
@pytest.mark.parametrize("damaged", [["0.330241664"], ["9.78E+12", "12.5", "n/a", "oops"]])
def test_a_few_damaged_values_leave_an_id_an_id(rng, name, damaged):
    ids = rng.choice(rng.integers(10**9, 10**10, 80), 600).astype(str).tolist()
    assert feature_of(ids + damaged, name) == Categorical(name)


def test_a_few_odd_values_leave_an_amount_an_amount(rng):
    assert feature_of([*rng.geometric(0.1, ROWS).astype(str), "007", "1e2", "100"]) == Numeric("x")
    assert feature_of(np.where(rng.random(ROWS) < 0.01, rng.random(ROWS), 0)) == Numeric("x")


@pytest.mark.parametrize("name", ["x", "subs_num", "group_members", "clicks_per_user", "visits_last_month"])
def test_counts_that_belong_to_an_author_are_numbers(rng, name):
    of_each_author = rng.lognormal(5, 1.4, 300).astype(int)
    assert feature_of(rng.choice(of_each_author, ROWS), name) == Numeric(name)
    assert feature_of(rng.choice(of_each_author, ROWS), "author_id") == Categorical("author_id")


def test_ids_with_gaps_are_no_counts(rng):
    old_and_new = np.r_[rng.choice(3000, 300), rng.choice(200_000, 200)]
    flags = [high * 128 + low for high in (0, 0, 1, 2, 3, 4, 6, 9, 14) for low in (33, 35, 39, 41, 43, 47)]
    for ids in (old_and_new, flags, rng.choice(10**6, 300)):
        assert feature_of(rng.choice(ids, ROWS)) == Categorical("x")


@pytest.mark.parametrize("form", ["frame", "arrow", "parquet"])
def test_a_declared_meaning_wins(rng, tmp_path, form):
    counts = rng.geometric(0.1, ROWS)
    frame = pd.DataFrame({"price": pd.Categorical(counts), "x": counts, "seen": [[i] for i in counts]})
    source = frame if form == "frame" else pa.Table.from_pandas(frame)
    if form == "parquet":
        frame.to_parquet(source := tmp_path / "log.parquet")
    features = infer_schema(source).schema.features
    assert features[:2] == (Categorical("price"), Numeric("x"))
    assert form == "frame" or features[2] == MultiValued("seen")


def test_a_typed_header_declares_each_column(rng, tmp_path):
    log = {
        "label:float": rng.integers(2, size=ROWS),
        "price:token": rng.geometric(0.1, ROWS),
        "shade:float": rng.integers(200, size=ROWS),
        "seen:token_seq": rng.choice(["a b", "c"], ROWS),
        "taste:float_seq": rng.choice(["1 2", "3 4"], ROWS),
        "timestamp:float": 1_700_000_000 + rng.integers(10**6, size=ROWS),
    }
    pd.DataFrame(log).to_csv(path := tmp_path / "log.inter", sep="\t", index=False)
    lists = MultiValued("seen", separator=" "), Vector("taste", 2)
    for label in ("label", "label:float"):
        schema = infer_schema(path, label=label).schema
        assert schema.features == (Categorical("price"), Numeric("shade"), *lists, Timestamp("timestamp"))


def test_a_request_id_is_no_feature(rng):
    five_each = rng.permutation(np.repeat(rng.integers(10**12, size=300), 5))
    any_number = np.repeat(np.arange(300), rng.integers(1, 9, 300))
    for name in ("request_id", "adRequestId", "session_id", "bidid", "visit_id"):
        assert feature_of(five_each, name) is feature_of(any_number, name) is None
        assert feature_of(five_each, name, categorical=name) == Categorical(name)
    assert feature_of(five_each, "query_id") is feature_of([f"{i:032x}" for i in five_each]) is None
    assert feature_of(any_number, "query_id") == Categorical("query_id")
    assert feature_of(five_each, "user_id") == Categorical("user_id")


def test_a_time_in_milliseconds_is_no_length_of_time(rng):
    milliseconds = rng.integers(10**8, size=ROWS)
    assert feature_of(1_700_000_000_000 + milliseconds, "event_time_ms") == Timestamp("event_time_ms")
    assert feature_of(milliseconds, "dwell_time_ms") == Numeric("dwell_time_ms")


def test_clocks_versions_and_unclear_zones(rng):
    clocks = pd.to_datetime(rng.integers(86_400_000, size=ROWS), unit="ms")
    for style in ("%H:%M:%S.%f", "%I:%M %p"):
        log = {"x": list(clocks.strftime(style))}
        schema = infer_schema(log).schema
        assert schema["x"].parts == ("hour",)
        assert [seconds // 3600 for seconds in columns(log, schema)["x"]] == list(clocks.hour)
    assert feature_of(rng.choice([f"00:{i}:10" for i in range(10, 50)], ROWS)) == Categorical("x")
    assert feature_of(rng.choice(["1.2.13", "2.11.20"], ROWS), "app_version") == Categorical("app_version")
    assert feature_of(rng.random(ROWS), "conversion_rate") == Numeric("conversion_rate")
    log = {"x": ["Mon Jan 15 10:00:00 CST 2024", "Tue Jan 16 10:00:00 CST 2024"]}
    with pytest.raises(InputError, match="several time zones have that name"):
        columns(log, infer_schema(log).schema)


def test_decimal_ids_are_spelt_as_a_request_spells_them():
    ids = pa.array(map(decimal.Decimal, ["0", "1", "10", "1.5", "1" + "0" * 20]), pa.decimal128(38, 9))
    log = {"user_id": ids}
    assert columns(log, infer_schema(log).schema)["user_id"] == ["0", "1", "10", "1.5", "1" + "0" * 20]


@pytest.mark.parametrize("name", ["x", "rating", "hist_rating", "category_affinity"])
def test_one_digit_after_a_comma_in_every_row_is_a_decimal(rng, name):
    values = [f"{x:.1f}".replace(".", ",") for x in rng.uniform(0, 10, ROWS)]
    assert feature_of(values, name) == Numeric(name)
    assert feature_of(values, "tags") == MultiValued("tags", separator=",")


def test_a_name_shows_lists_of_one_length_or_of_ids_that_never_recur(rng):
    for separator, values in {"_": joined(rng, 300, "_", 5, 5), " ": joined(rng, 10**9, " ")}.items():
        assert feature_of(values, "history") == MultiValued("history", separator=separator)
    assert feature_of(joined(rng, 300, "@")) == MultiValued("x", separator="@")


def test_a_title_between_tags_in_brackets_is_no_list(rng):
    assert feature_of(rng.choice(["[Video] Red fox [HD]", "[Ad] Old boat [4K]"], ROWS)) == Categorical("x")


@pytest.mark.parametrize("name", ["time_on_site", "days_on_site", "count_user", "dist_to_store", "nb_item"])
def test_a_count_may_end_with_the_name_of_a_thing(rng, name):
    assert feature_of(rng.geometric(0.03, ROWS), name) == Numeric(name)
    assert feature_of(rng.integers(200, size=ROWS), "price_model") == Categorical("price_model")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("age", ["18", "21", "25", "35", "45", "55", "65+"]),
        ("os", ["10.1", "10.2", "11.0", "12.4", "13.1", "14.2", "9.3.5"]),
        ("os_ver", ["10.1.12", "9.3.15", "12.4.10"]),
        ("category_id", ["1-2-13", "3-4-15", "2-11-20"]),
    ],
)
def test_codes_that_resemble_numbers_or_dates(rng, name, values):
    assert feature_of(rng.choice(values, ROWS), name) == Categorical(name)


def test_lists_as_scala_prints_them_and_zero_dates():
    log = {
        "seen": ["WrappedArray(7, 8)", "WrappedArray()", "WrappedArray(9)"],
        "last": ["1970-01-02 00:00:00", "0000-00-00 00:00:00", "1970-01-03 00:00:00"],
    }
    found = columns(log, infer_schema(log).schema)
    assert found == {"seen": ["7|8", "", "9"], "last": [86_400, None, 172_800]}


def test_many_commas_before_three_digits_among_whole_numbers_mark_thousands(rng, tmp_path):
    views = rng.integers(1, 90_000, ROWS).tolist()
    pd.DataFrame({"x": [f"{n:,}" for n in views]}).to_csv(path := tmp_path / "log.csv", index=False)
    assert columns(path, infer_schema(path).schema)["x"] == views
    pd.DataFrame({"x": ["0", *(f"1,{n}" for n in range(100, 200))]}).to_csv(path, index=False)
    with pytest.raises(InputError, match="decimals or thousands"):
        columns(path, infer_schema(path).schema)


def test_durations_that_pandas_saved_as_text_are_seconds(tmp_path):
    seconds = [90.5, None, 0, 93_600, -1]
    frame = pd.DataFrame({"x": pd.to_timedelta(seconds, unit="s"), "other": list("ababa")})
    frame.to_csv(path := tmp_path / "log.csv", index=False)
    assert columns(path, infer_schema(path).schema)["x"] == seconds
