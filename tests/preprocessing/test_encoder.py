import json

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfctr
from tests.preprocessing.fitting import fitted, from_rows, requested, whole
from tfctr import Categorical, FeatureEncoder, InputError, MultiValued, Numeric, SparseRow, Timestamp, Vector
from tfctr.registry import NUMERIC_ENCODINGS

FEATURES = [
    Categorical("item"),
    Categorical("word"),
    Categorical("hashed", hash_buckets=7),
    Categorical("last", shares="item"),
    MultiValued("history", shares="item", max_length=2),
    MultiValued("weighted", weighted=True),
    SparseRow("libffm"),
    SparseRow("libsvm", field_aware=False),
    *(Numeric(f"{encoding} {n}", encoding) for encoding in NUMERIC_ENCODINGS for n in (1, 2)),
    Vector("vector", 3),
    Timestamp("time", parts=["period", "hour"]),
]


def random_column(feature, rows, missing, random):
    def text():
        ids = random.integers(12, size=random.integers(1, 5))
        return {
            "word": random.choice(["城市", "a b", "NA", "x\0y", "1.5"]),
            "history": "|".join(map(str, ids)),
            "weighted": "|".join(f"w{i}:{i / 4}" for i in ids),
            "libffm": " ".join(f"{i % 3}:{i}:{i / 4}" for i in ids),
            "libsvm": " ".join(f"{i}:{i / 4}" for i in ids),
        }.get(feature.name, f"{ids[0]}.0")

    absent = random.random(rows) < missing
    if isinstance(feature, Numeric | Timestamp | Vector):
        numbers = random.normal(0, 9, (rows, feature.dim) if isinstance(feature, Vector) else rows).round(1)
        numbers[absent] = np.nan
        return 1.7e9 + 3600 * numbers if isinstance(feature, Timestamp) else numbers
    return np.array(["" if gone else str(text()) for gone in absent], object)


def assert_same(found, expected):
    found = {"values": np.ones_like(expected["values"]), **found}
    assert found.keys() == expected.keys()
    for key, array in expected.items():
        assert_allclose(np.asarray(found[key]), array, rtol=1e-6, strict=True, err_msg=key)


@pytest.mark.parametrize("seed", range(6))
def test_every_way_of_encoding_gives_the_same_batch(seed, tmp_path):
    random = np.random.default_rng(seed)
    features = [FEATURES[i] for i in random.permutation(len(FEATURES))[: [99, 99, 9, 6, 3, 1][seed]]]
    if FEATURES[0] not in features and any(getattr(f, "shares", None) for f in features):
        features.append(FEATURES[0])

    def log(rows, shares):
        return {f.name: random_column(f, rows, random.choice(shares), random) for f in features}

    encoder = fitted(features, log(30, [1] if seed == 1 else [0, 0.3, 0.3, 1]))
    columns = log(9, [0, 0.3, 0.3, 1])
    expected, batch = requested(encoder, columns), whole(columns, encoder.schema)
    layout = encoder.layout
    assert (expected["ids"] < layout.sizes[expected.get("fields", layout.slot_fields)]).all()

    def rows(part):
        return {key: array[part] for key, array in expected.items()}

    encoder.save(tmp_path)
    assert FeatureEncoder.load(tmp_path).layout == layout
    assert_same(FeatureEncoder.load(tmp_path)(columns), expected)
    lists = {name: column.tolist() for name, column in columns.items()}
    assert_same(encoder(lists), expected)
    assert_same(encoder(pd.DataFrame(lists)), expected)
    assert_same(next(iter(encoder.dataset([batch[:4], batch[:0], batch[4:]]))), expected)
    assert_same(
        next(iter(tf.data.Dataset.from_tensor_slices(lists | _doubles(columns)).batch(9).map(encoder))),
        expected,
    )
    for part in (slice(None), slice(4, 5), slice(0)):
        assert_same(encoder.encode(batch[part]), rows(part))
        assert_same(encoder({name: column[part] for name, column in lists.items()}), rows(part))
    assert_same(
        encoder({name: _emptied(column) for name, column in columns.items()}),
        {"values": np.ones_like(expected["values"])}
        | from_rows(encoder, {name: _emptied(column) for name, column in columns.items()}),
    )

    shared = np.r_[False, random.random(len(features) - 1) < 0.5]
    for count in (9, 0):
        picks = {f.name: np.arange(1 if one else count) for f, one in zip(features, shared, strict=True)}
        found, shared_slots = encoder.encode_shared({name: columns[name][picks[name]] for name in columns})
        repeated = {name: columns[name][np.broadcast_to(picks[name], count)] for name in columns}
        assert_same(found, requested(encoder, repeated))
        assert shared_slots.numpy().tolist() == shared[encoder.slot_columns].tolist()


def _doubles(columns):
    """As float32, a time would be a minute off."""
    return {name: column for name, column in columns.items() if column.dtype == float}


def _emptied(column):
    return np.full_like(column, np.nan if column.dtype == float else "")


def test_a_columns_slots_do_not_depend_on_its_neighbours():
    random = np.random.default_rng(0)
    features = [f for f in FEATURES if not getattr(f, "shares", None) and f.name != "libffm"]
    features = [features[i] for i in random.permutation(len(features))]
    columns = {feature.name: random_column(feature, 30, 0.2, random) for feature in features}
    alone = [requested(fitted([feature], columns), columns) for feature in features]
    expected = {key: np.hstack([batch[key] for batch in alone]) for key in ("ids", "values")}
    assert_same(fitted(features, columns)(columns), expected)


def test_columns_may_be_given_as_the_readers_take_them():
    frame = pd.DataFrame(
        {
            "item": pd.array([7, None, 8], "Int64"),
            "word": pd.Categorical(["a", "b", None]),
            "flag": [True, False, True],
            "history": [[7, 8], [8, 8], [7, 9]],
            "price": pd.array([1, None, 3], "Int64"),
        }
    )
    features = [*map(Categorical, ["item", "word", "flag"]), MultiValued("history", shares="item")]
    encoder = fitted([*features, Numeric("price")], frame)
    assert_same(encoder(frame), from_rows(encoder, frame))
    assert_same(encoder(frame.to_dict("list")), from_rows(encoder, frame))


def test_training_only_columns_take_their_fixed_value_when_absent():
    columns = {"position": [1, 2, 2], "site": ["a", "b", "b"], "depth": [1.0, 2.0, 3.0]}
    features = [Categorical("position"), Categorical("site"), Numeric("depth")]
    encoder = fitted(features, columns, training_only={"position": 1, "depth": "2"})
    assert list(encoder.input_specs) == ["site"]
    assert from_rows(encoder, columns)["ids"].tolist() == [[3, 3, 1], [2, 2, 2], [2, 2, 3]]
    request = {"site": ["a", "b"]}
    served = next(iter(tfctr.data.read(request, encoder.schema, serving=True)))
    for batch in (encoder(request), encoder.encode_shared(request)[0], encoder.encode(served)):
        assert np.asarray(batch["ids"]).tolist() == [[3, 3, 2], [3, 2, 2]]


def test_misuse_is_explained(tmp_path):
    encoder = fitted([Categorical("a"), Vector("v", 2)], columns := {"a": ["x"], "v": [[1, 2]]})
    fresh, batch = FeatureEncoder(encoder.schema), whole(columns, encoder.schema)
    encoder.save(tmp_path)
    config = json.loads((tmp_path / "encoder.json").read_text())
    (tmp_path / "encoder.json").write_text(json.dumps(config | {"format_version": 99}))
    for message, misuse in [
        ("Call encoder.adapt", lambda: fresh.layout),
        ("Call encoder.adapt", lambda: fresh(columns)),
        ("Call encoder.adapt", lambda: fresh.encode_shared(columns)),
        ("Call encoder.adapt", lambda: fresh.dataset([batch])),
        ("Call encoder.adapt", lambda: fresh.save(tmp_path / "fresh")),
        ("Pass tfctr.data.read", lambda: fresh.adapt(pd.DataFrame(columns))),
        ("Pass tfctr.data.read", lambda: encoder.dataset(tmp_path / "log.csv")),
        ("no rows", lambda: fresh.adapt([batch[:0]])),
        ("no rows", lambda: encoder.dataset([])),
        ("batch_size", lambda: encoder.dataset([batch], batch_size=0)),
        ('"v" is absent', lambda: encoder({"a": ["x"]})),
        ('"v" is absent', lambda: encoder.encode(batch.select(["a"]))),
        ('"v" is absent', lambda: fresh.adapt([batch.select(["a"])])),
        ("does not have 2 numbers", lambda: encoder(columns | {"v": [[1, 2, 3]]})),
        ('"a" must be string', lambda: encoder(columns | {"a": tf.constant([1.0])})),
        ('"a" is one value', lambda: encoder(columns | {"a": "x"})),
        ("no vocabulary", lambda: encoder.vocabulary("v")),
        ("format version 99", lambda: FeatureEncoder.load(tmp_path)),
    ]:
        with pytest.raises(InputError, match=message):
            misuse()
