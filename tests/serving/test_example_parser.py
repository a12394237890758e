import numpy as np
import pytest
import tensorflow as tf

import tfctr
from tests.serving.test_signatures import example
from tfctr.saved_model.example_fast_path import have_usual_types
from tfctr.saved_model.example_parser import parse_examples

LONG = "n" * 200
FEATURES = [
    *(tfctr.Categorical(name) for name in ("id", "a.b (城)")),
    *(tfctr.Numeric(name) for name in ("paid", LONG)),
    tfctr.MultiValued("tags", separator="|"),
    tfctr.Vector("vector", 2),
    tfctr.Timestamp("time"),
]
USUAL = {
    "id": "x" * 16,
    "a.b (城)": "é",
    "paid": 0.5,
    LONG: -1.0,
    "tags": ["a", "", "b"],
    "vector": [1.0, 2.0],
    "time": 7,
}


def parsed(rows):
    found = parse_examples(tf.constant(list(map(example, rows)), tf.string), FEATURES)
    return {name: column.numpy() for name, column in found.items()}


def is_fast(*rows):
    return bool(have_usual_types(tf.constant(list(map(example, rows))), FEATURES))


def test_both_parsers_give_the_same_columns():
    random = np.random.default_rng(0)
    for count in (1, 1, 2, 3, 9):
        rows = [
            {k: v if random.random() < 0.7 else [] for k, v in USUAL.items() if random.random() < 0.7}
            for _ in range(count)
        ]
        assert is_fast(*rows)
        assert not is_fast(*rows, {"id": 3})
        fast, slow = parsed(rows), parsed([*rows, {"id": 3}])
        np.testing.assert_equal(fast, {name: column[:-1] for name, column in slow.items()})
    assert parsed([USUAL, {}])["tags"].tolist() == [b"a||b", b""]
    assert parsed([])["vector"].shape == (0, 2)


def test_an_unusual_type_is_noticed_whatever_the_length_of_its_list():
    for count in [*range(1, 140), *range(1265, 1290), *range(1395, 1410), 20_000]:
        assert not is_fast({"tags": [1] * count})
    assert all(is_fast({"id": "x" * length}) for length in range(300))
    assert not any(is_fast(USUAL, {name: 3}) for name in ("a.b (城)", "paid", LONG))


@pytest.mark.parametrize("kind", ["bytes_list", "float_list"])
def test_an_empty_list_of_any_type_is_missing(kind):
    message = tf.train.Example()
    for name in USUAL:
        getattr(message.features.feature[name], kind).SetInParent()
    found = parse_examples(tf.constant([message.SerializeToString()]), FEATURES)
    np.testing.assert_equal({name: column.numpy() for name, column in found.items()}, parsed([{}]))
