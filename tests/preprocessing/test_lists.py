import math

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import tfctr
from tests.preprocessing.fitting import fitted, from_rows, requested, whole
from tfctr import InputError, MultiValued, SparseRow


def test_missing_unseen_and_padding_are_three_things():
    encoder = fitted([MultiValued("tags", separator=", ")], {"tags": ["a, b, c"]})
    batch = requested(encoder, {"tags": ["", "new", " b , , a, ", "a, b, c, a, a", ", "]})
    assert batch["ids"].tolist() == [[0, -1, -1], [1, -1, -1], [3, 2, -1], [4, 2, 2], [0, -1, -1]]
    assert_allclose(batch["values"], [[1, 0, 0], [1, 0, 0], [0.5, 0.5, 0], [1 / 3] * 3, [1, 0, 0]])


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [(True, [[0.25, -0.75], [0, 0], [0.2, 0.8]]), (False, [[0.5, -1.5], [0, 0], [1e6, 1e6]])],
)
def test_a_weight_follows_the_last_colon(normalize, expected):
    column = {"tags": ["urn:a:0.5|b:-1.5", "b:0", "b:2e9|urn:a:8e9"]}
    encoder = fitted([MultiValued("tags", weighted=True, normalize=normalize)], column)
    for batch in (requested(encoder, column), from_rows(encoder, column)):
        assert batch["ids"].tolist() == [[3, 2], [2, -1], [2, 3]]
        assert_allclose(batch["values"], expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("feature", "good", "bad"),
    [
        (MultiValued("a", weighted=True), "5:1", ["5|7"]),
        (SparseRow("a"), "0:5:1", ["0:5", "1:0:5:1"]),
        (SparseRow("a", field_aware=False), "5:1", ["1 5:1", "0 5:1"]),
    ],
)
def test_a_request_of_the_wrong_form_is_refused_by_name(feature, good, bad):
    encoder = fitted([feature], {"a": [good]})
    with pytest.raises(tf.errors.InvalidArgumentError, match="of the column a must be"):
        tf.function(encoder, autograph=False)({"a": tf.constant(bad)})


def test_a_huge_list_is_cut_to_its_end_and_counted_once(caplog):
    columns = {"tags": ["|".join(map(str, range(10_000))), *["9999|9998"] * 200]}
    encoder = fitted([MultiValued("tags")], columns)
    for _ in range(2):
        encoder.dataset(tfctr.data.read(columns, encoder.schema))
    (message,) = caplog.messages
    assert '"tags": 1 list(s) were cut to their last 32 values, which left out 9,968' in message
    assert from_rows(encoder, columns)["ids"][0].tolist() == [1] * 30 + [2, 3]
    from_rows(encoder, {"tags": ["|".join("x" * 40)]})
    assert "left out 8." in caplog.messages[1]


def test_cuts_in_new_rows_are_counted_without_a_warning_for_each_batch(caplog):
    encoder = fitted([MultiValued("tags")], {"tags": ["a|b"]})
    batch = whole({"tags": ["a|b|c", "a|||b||", "a|b|c|d|e", "a long value"]}, encoder.schema)
    encoder.encode(batch, count_cuts=False)
    for _ in range(30):
        encoder.encode(batch)
    assert (encoder.cuts["tags"].lists, encoder.cuts["tags"].values) == (60, 120)
    encoder.report_cuts()
    encoder.report_cuts()
    assert [message.split()[1] for message in caplog.messages] == ["2", "20", "60"]


def test_libffm_rows_keep_their_fields_and_the_table_follows_the_ids_seen(tmp_path):
    big = 2**31
    (tmp_path / "log.ffm").write_text(f"1 3:007:1 9:{big}:0.5 9:0:-20\n0\n0 03:7:1\t9:{2**64}:1 9:000:1\n")
    encoder = fitted([SparseRow()], tmp_path / "log.ffm")
    assert encoder.vocabulary("features").to_pylist() == ["0", "7", str(2**64), str(big)]
    assert (encoder.layout.num_rows, encoder.layout.num_fields) == (6, 2)
    batch = from_rows(encoder, tmp_path / "log.ffm")
    assert batch["ids"].tolist() == [[3, 5, 2, -1, -1], [0, -1, -1, -1, -1], [3, 4, 2, -1, -1]]
    assert batch["fields"][[0, 2], :3].tolist() == [[0, 1, 1]] * 2
    assert_allclose(batch["values"][0], [1, 0.5, -1 - math.log(20), 0, 0], rtol=1e-6)
    batch = requested(encoder, {"features": [" 9:0007:0.05  5:7:1 3:70:1 12:7:1\r\n"]})
    assert batch["ids"].tolist() == [[3, 1, 1, 1, -1]]
    assert (batch["fields"][0, 0], batch["values"][0, 0]) == (1, np.float32(0.05))


def test_libsvm_rows_are_one_field_and_may_keep_their_values():
    encoder = fitted([SparseRow(field_aware=False, compress=False, max_length=2)], {"features": ["1:1 2:1"]})
    batch = requested(encoder, {"features": ["1:5 02:-300 3:1e30", "1:nan"]})
    assert {key: array.tolist() for key, array in batch.items()} == {
        "ids": [[3, 1], [2, -1]],
        "values": [[-300, 1e6], [0, 0]],
    }


def test_too_many_fields_are_refused():
    with pytest.raises(InputError, match="1,025 fields; the limit is 1,024"):
        fitted([SparseRow()], {"features": [f"{field}:1:1" for field in range(1025)]})
