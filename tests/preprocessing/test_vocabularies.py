import dataclasses
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

import tfctr
from tests.preprocessing.fitting import fitted, from_rows, ids_of, requested, whole
from tfctr import Categorical, InputError, MultiValued, Numeric, Schema, Timestamp
from tfctr.features import counters
from tfctr.preprocessing.extension import extend
from tfctr.preprocessing.statistics import compute_statistics

DAY = 86_400


def test_ids_go_by_count_and_rare_values_share_one():
    values = [f"v{n}" for n in np.random.default_rng(0).zipf(1.5, 2000)]
    ranked = sorted(Counter(values).items(), key=lambda item: (-item[1], item[0]))
    features = [Categorical("a", min_count=5), Categorical("b", max_size=7), Categorical("c")]
    encoder = fitted(features, dict.fromkeys("abc", values))
    ids = from_rows(encoder, dict.fromkeys("abc", values))["ids"]
    for column, (name, least, most) in enumerate([("a", 5, None), ("b", 2, 7), ("c", 2, None)]):
        kept = [value for value, count in ranked if count >= least][:most]
        assert encoder.vocabulary(name).to_pylist() == kept
        assert encoder.layout.sizes[column] == 2 + len(kept)
        assert ids[:, column].tolist() == [2 + kept.index(v) if v in kept else 1 for v in values]
        coverage = encoder.statistics["features"][name]["coverage"]
        assert coverage == pytest.approx(np.isin(values, kept).mean())


def test_a_vocabulary_is_its_columns_own_unless_shared():
    features = [
        Categorical("last", shares="item"),
        Categorical("item", min_count=2),
        MultiValued("seen", shares="item"),
        Categorical("site"),
    ]
    columns = {"last": ["a", "b"], "item": ["a", "c"], "seen": ["a|b", "d"], "site": ["b", "z"]}
    encoder = fitted(features, columns)
    assert encoder.vocabulary("seen").to_pylist() == ["a", "b"]
    assert encoder.layout.offsets.tolist() == [0, 0, 0, 4]
    request = {"last": ["b", "z"], "item": ["b", ""], "seen": ["b", "z|a"], "site": ["b", "a"]}
    assert requested(encoder, request)["ids"].tolist() == [[3, 3, 3, -1, 2], [1, 0, 1, 2, 1]]


def test_small_integer_ids_do_not_cross_between_columns():
    values = np.array([np.roll(np.repeat(np.arange(6), np.arange(6, 0, -1)), n) + n for n in range(6)]) % 6
    columns = {f"c{n}": column.astype(str) for n, column in enumerate(values)}
    encoder = fitted(list(map(Categorical, columns)), columns)
    assert (requested(encoder, columns)["ids"] == 2 + (values.T - np.arange(6)) % 6).all()


def test_hashing_needs_no_vocabulary():
    encoder = fitted([Categorical("id", hash_buckets=50)], {"id": ["1", "2"]})
    values = [f"never seen {n}" for n in range(1000)]
    expected = 2 + tf.strings.to_hash_bucket_fast(values, 2**63 - 1).numpy() % 50
    assert ids_of(encoder, [*values, ""]) == [*expected, 0]
    assert (len(encoder.entries), encoder.layout.num_rows, len(set(expected))) == (0, 52, 50)
    assert len(set(ids_of(encoder, ["12345", "12345.0"]))) == 1


def test_ids_never_pass_through_a_float(tmp_path):
    values = ["007", "7", "1e5", "100000", "NA", "16777216", "16777217", str(2**64 - 1), str(2**64 - 2)]
    (tmp_path / "log.csv").write_text("id,y\n" + "".join(f"{value},1\n" for value in values))
    encoder = fitted([Categorical("id")], tmp_path / "log.csv")
    ids = ids_of(encoder, values)
    assert sorted(ids) == list(range(2, 2 + len(values)))
    assert from_rows(encoder, tmp_path / "log.csv")["ids"].ravel().tolist() == ids
    assert ids_of(encoder, np.array([2**64 - 1, 7], np.uint64)) == [ids[7], ids[1]]
    assert ids_of(encoder, tf.constant([16777217])) == [ids[6]]


@pytest.mark.parametrize(
    "training",
    [
        ["12345", "-6"],
        ["12345.0", "-6.00"],
        ["12345", "12345.0", "-6"],
        ["12345", "-6", "guest", "unknown"],
        ["12345", "-6", "n.a."],
        [12345.0, -6.0, None],
    ],
    ids=str,
)
def test_point_zero_is_the_same_id_in_a_file_a_frame_and_a_request(training, tmp_path):
    encoder = fitted([Categorical("id")], {"id": training})
    expected = [2 + encoder.vocabulary("id").to_pylist().index(value) for value in ("12345", "-6")] + [0]
    frame = pd.DataFrame({"id": [12345, -6, None], "other": 1})
    frame.to_csv(tmp_path / "log.csv", index=False)
    assert from_rows(encoder, frame)["ids"].ravel().tolist() == expected
    assert from_rows(encoder, tmp_path / "log.csv")["ids"].ravel().tolist() == expected
    for request in (["12345.0", "-6.0", ""], ["12345", "-6", ""], frame["id"]):
        assert ids_of(encoder, request) == expected
    assert encoder.statistics["features"]["id"]["distinct"] == len(encoder.vocabulary("id"))


def test_versions_stay_apart():
    versions = ["1", "1.0", "1.1", "1.10"]
    assert ids_of(fitted([Categorical("version")], {"version": versions}), versions) == [2, 3, 4, 5]


@pytest.mark.parametrize("buckets", [None, 10_000])
def test_a_request_may_spell_a_value_as_the_file_did(buckets):
    spelt = ["True", "FALSE", "true", " padded\t", " "]
    encoder = fitted([Categorical("a", hash_buckets=buckets)], {"a": spelt})
    expected = from_rows(encoder, {"a": spelt})["ids"].ravel().tolist()
    assert len(set(expected) - {0, 1}) == 3
    assert ids_of(encoder, spelt) == expected
    assert encoder.encode_shared({"a": spelt})[0]["ids"].numpy().ravel().tolist() == expected


def test_row_ids_get_no_rows():
    encoder = fitted([Categorical("id")], {"id": np.arange(5000)})
    assert encoder.layout.num_rows == 2
    assert ids_of(encoder, ["17"]) == [1]


def test_statistics_are_those_of_the_whole_log(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "SAMPLE_SIZE", 1000)
    random, rows = np.random.default_rng(0), 20_000
    frame = pd.DataFrame({"y": random.integers(2, size=rows), "w": random.random(rows, np.float32)})
    frame["x"] = np.where(random.random(rows) < 0.1, np.nan, np.arange(rows))
    frame["c"] = random.choice(["", *"abcdefg"], rows)
    schema = Schema(label="y", weight="w", features=[Numeric("x"), Categorical("c")])
    batch = whole(frame, schema)
    found = compute_statistics(
        [batch[:0], *(batch[i : i + 700] for i in range(0, rows, 700))], schema, tmp_path
    )
    assert found.rows == rows
    assert found.summary["label_mean"] == pytest.approx(frame["y"].mean())
    assert found.summary["label_deviation"] == pytest.approx(frame["y"].std(ddof=0))
    assert found.summary["weighted_label_mean"] == pytest.approx(np.average(frame["y"], weights=frame["w"]))
    assert found.of(schema["x"])["missing"] == frame["x"].isna().mean()
    assert found.of(schema["c"])["missing"] == (frame["c"] == "").mean()
    assert found.of(schema["c"])["distinct"] == 7
    # The column is sorted, so a sample of its start or its end would show.
    assert 900 < len(found.counted(schema["x"]).sample) <= 2000
    np.testing.assert_allclose(found.of(schema["x"])["deciles"], np.linspace(0, rows, 11), atol=0.05 * rows)


def extended(old, columns, folder, schema=None, **options):
    schema = schema or old.schema
    folder.mkdir(exist_ok=True)
    return extend(
        old, schema, compute_statistics(tfctr.data.read(columns, schema), schema, folder), **options
    )


def table_rows(encoder, columns):
    layout = encoder.layout
    return requested(encoder, columns)["ids"] + layout.offsets[layout.slot_fields]


def test_a_warm_start_keeps_old_rows_and_adds_new_ones(tmp_path):
    features = [
        Categorical("last", shares="item"),
        Categorical("item"),
        Numeric("x"),
        Categorical("user", hash_buckets=9),
        Categorical("site"),
        Timestamp("t", parts=["weekday"]),
    ]

    def log(items, sites, numbers, day):
        same = {"last": items, "item": items, "user": items}
        return {**same, "site": sites, "x": numbers, "t": [1.7e9 + day * DAY] * len(items)}

    yesterday = log(["a", "a", "b"], ["s", "s", "r"], [1, 2, 3], 0)
    today = log(["c", "c", "b"], ["q", "q", "q"], [10, 20, 30], 1)
    old = fitted(features, yesterday)
    new, old_rows = extended(old, today, tmp_path)
    assert new.entries.select(["value", "count"]).to_pydict() == {
        "value": list("abcsrq"),
        "count": [4, 4, 4, 2, 1, 3],
    }
    assert new.fitted["x"] == old.fitted["x"]
    np.testing.assert_array_equal(old_rows[table_rows(new, yesterday)], table_rows(old, yesterday))
    assert sorted(old_rows) == [-1, -1, *range(old.layout.num_rows)]
    assert old_rows[table_rows(new, today)[0, [0, 1, 4]]].tolist() == [-1, -1, -1]
    assert requested(old, today)["ids"][0, -1] == 1 < requested(new, today)["ids"][0, -1]


def test_a_warm_start_forgets_only_what_is_too_old(tmp_path):
    def log(values, day):
        return {"a": values, "t": [1.7e9 + day * DAY] * len(values)}

    encoder = fitted([Categorical("a")], log(["gone", "stays"], 0), time="t")
    encoder, _ = extended(encoder, log(["recent"], 5), tmp_path / "5", max_age=7 * DAY)
    assert encoder.vocabulary("a").to_pylist() == ["gone", "stays", "recent"]
    encoder, old_rows = extended(encoder, log(["stays", "new"], 10), tmp_path / "10", max_age=7 * DAY)
    assert encoder.vocabulary("a").to_pylist() == ["stays", "recent", "new"]
    assert old_rows.tolist() == [0, 1, 3, 4, -1]


@pytest.mark.parametrize(
    ("yesterday", "today", "vocabulary"),
    [
        (["1.0", "1.1"], ["1.0", "2.0"], ["1.0", "1.1", "2.0"]),
        (["1"], ["1.0", "2.0", "2.5"], ["1", "2", "2.5"]),
    ],
)
def test_a_warm_start_spells_ids_as_the_old_encoder_did(yesterday, today, vocabulary, tmp_path):
    new, _ = extended(fitted([Categorical("a")], {"a": yesterday}), {"a": today}, tmp_path)
    assert new.vocabulary("a").to_pylist() == vocabulary
    assert min(ids_of(new, today)) == 2
    assert new.statistics["features"]["a"]["coverage"] == 1


def test_a_warm_start_refuses_rows_that_would_mean_something_else(tmp_path):
    old = fitted([Categorical("a", hash_buckets=8)], {"a": ["x"]})
    schema = dataclasses.replace(old.schema, features=[Categorical("a", hash_buckets=16)])
    with pytest.raises(InputError, match='"a" is not as in the old model'):
        extended(old, {"a": ["x"]}, tmp_path, schema)


def test_a_float_id_with_a_decimal_comma_is_the_whole_number():
    whole = fitted([Categorical("id")], {"id": ["12,0", "12,0", "12", "1,0"]})
    assert whole.ids_of("id", ["12", "12.0", " 12,0", 12, "1", "1,000", None]).tolist() == [
        2,
        2,
        2,
        2,
        3,
        1,
        0,
    ]
    pairs = fitted([Categorical("id")], {"id": ["3,0", "3,1", "3"]})
    assert sorted(pairs.ids_of("id", ["3,0", "3,1", "3"])) == [2, 3, 4]
