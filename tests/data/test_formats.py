import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfctr.data
from tests.data.helpers import columns, write_tfrecord
from tfctr import Categorical, InputError, MultiValued, Numeric, Schema, Timestamp, Vector
from tfctr.data import LABEL, from_sparse, read
from tfctr.data.presets import CRITEO
from tfctr.data.synthetic import write_criteo

FEATURES = [
    Categorical("site"),
    Categorical("user"),
    Numeric("price"),
    MultiValued("tags"),
    Vector("v", 2),
    Timestamp("t"),
]
SCHEMA = Schema(label="y", features=FEATURES)
ONE = Schema(label="y", features=[Categorical("x")])
WORD = st.text(st.sampled_from("a7é城\"',; \t\n\\#"), min_size=1, max_size=5).map(lambda word: f"<{word}>")
FLOAT = st.floats(width=32, allow_nan=False, allow_infinity=False, allow_subnormal=False)
ROW = st.fixed_dictionaries(
    {
        "y": st.integers(0, 1),
        "site": st.none() | WORD | st.sampled_from(["007", "NA", "1e5", "2024-01-01"]),
        "user": st.integers(-(2**63), 2**63 - 1),
        "price": st.none() | FLOAT,
        "tags": st.lists(WORD, max_size=3),
        "v": st.lists(FLOAT, min_size=2, max_size=2),
        "t": st.integers(10**9, 18 * 10**8),
    }
)


@given(st.lists(ROW, min_size=1, max_size=6))
def test_a_table_in_any_format_reads_back_the_same(tmp_path_factory, rows):
    folder, frame = tmp_path_factory.mktemp("formats"), pd.DataFrame(rows)
    frame.to_csv(folder / "log.csv", index=False)
    frame.assign(t=pd.to_datetime(frame.t, unit="s")).to_csv(folder / "log.tsv.gz", sep="\t")
    pq.write_table(pa.Table.from_pylist(rows), folder / "log.parquet")
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_tfrecord(folder / "log.tfrecord", rows)
    expected = {
        "site": [row["site"] or "" for row in rows],
        "user": [str(row["user"]) for row in rows],
        "tags": ["|".join(row["tags"]) for row in rows],
        LABEL: [row["y"] for row in rows],
        **{name: [row[name] for row in rows] for name in ("price", "v", "t")},
    }
    for source in (rows, frame, pa.Table.from_pylist(rows), *sorted(folder.iterdir())):
        assert columns(source, SCHEMA) == expected, source


def test_json_values_that_change_type_stay_exact(write, small_batches):
    late = [2**64 - 1, "007", None, True]
    lines = [{"y": 0, "x": 7}] * 300 + [{"y": 1, "x": x} for x in late] + [{"y": 1}]
    path = write("\n".join(map(json.dumps, lines)), "log.jsonl")
    assert columns(path, ONE)["x"] == ["7"] * 300 + [str(2**64 - 1), "007", "", "true", ""]


def test_a_feature_may_first_appear_late(write, tmp_path, small_batches, monkeypatch):
    monkeypatch.setattr("tfctr.data.formats.jsonl._SCAN_BYTES", 500)
    rows = [{"y": 0}] * 1200 + [{"y": 1, "x": "a"}]
    for path in (
        write("\n".join(map(json.dumps, rows)), "log.jsonl"),
        write_tfrecord(tmp_path / "log", rows),
    ):
        assert columns(path, ONE)["x"] == [""] * 1200 + ["a"]
        with pytest.raises(InputError, match='no column "z"'):
            read(path, ONE, keep=["z"])


def test_a_shard_may_lack_a_rare_feature(write, tmp_path):
    shards = [
        write_tfrecord(tmp_path / "0", [{"y": 0}]),
        write('{"y": 0}', "1"),
        write('{"y": 1, "x": 7}', "2"),
    ]
    assert columns(shards, ONE)["x"] == ["", "", "7"]


@pytest.mark.parametrize("line", ['{"y": 1, "x": "cut', "[1]", '{"y": 5, "x": "a"}'])
def test_a_bad_json_line_is_named(write, line):
    path = write(f'{{"y": 1, "x": "a"}}\n\n{line}\n', "log.jsonl")
    with pytest.raises(InputError, match=r"log.jsonl, line 3\b"):
        list(read(path, ONE))
    assert columns(path, ONE, skip_bad_rows=True)["x"] == ["a"]


@pytest.mark.parametrize(("name", "compression"), [("log [1].tfrecord", ""), ("log.tfrecord.gz", "GZIP")])
def test_tfrecord_whole_and_cut_off(tmp_path, name, compression):
    path = write_tfrecord(tmp_path / name, [{"y": 1, "x": 7}, {"y": 0.0, "x": "a"}] * 20, compression)
    assert columns(path, ONE) == {"x": ["7", "a"] * 20, LABEL: [1, 0] * 20}
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(InputError, match="cut off or damaged"):
        list(read(path, ONE))


def test_datasets_batched_or_not_ragged_or_sparse(small_batches):
    lists = [[i] * (i % 3) for i in range(120)]
    ragged = tf.ragged.constant(lists)
    tensors = {
        "y": np.arange(120) % 2,
        "x": [f"é{i}" for i in range(120)],
        "v": np.ones((120, 2), np.float32),
    }
    rows = tf.data.Dataset.from_tensor_slices({**tensors, "r": ragged, "s": ragged.to_sparse()})
    schema = Schema(
        label="y", features=[Categorical("x"), Vector("v", 2), MultiValued("r"), MultiValued("s")]
    )
    expected = columns({**tensors, "r": lists, "s": lists}, schema)
    for dataset in (rows, rows.ragged_batch(7)):
        assert columns(dataset, schema) == expected
        assert [len(batch) for batch in read(dataset, schema)] == [50, 50, 20]
    pairs = tf.data.Dataset.from_tensor_slices(({"user": {"x": [7]}}, [1]))
    assert columns(pairs, Schema(label="label", features=[Categorical("user/x")])) == {
        "user/x": ["7"],
        LABEL: [1],
    }
    for dataset, message in [(rows.repeat(), "never ends"), (tf.data.Dataset.range(3), "must be dicts")]:
        with pytest.raises(InputError, match=message):
            read(dataset, schema)


def test_the_criteo_builder_keeps_the_rows_and_their_order(tmp_path):
    folders = {"data_dir": tmp_path / "tfds", "manual_dir": tmp_path}
    with pytest.raises(InputError, match=r"train\.txt"):
        tfctr.data.from_tfds("criteo_display_ads", **folders)
    path = write_criteo(tmp_path / "train.txt", 30)
    assert columns(tfctr.data.from_tfds("criteo_display_ads", **folders), CRITEO) == columns(path, CRITEO)


def test_a_sparse_matrix_becomes_the_same_rows():
    rng = np.random.default_rng(0)
    dense = (rng.random((20, 6)) * (rng.random((20, 6)) < 0.3)).astype(np.float32)
    fields, columns_of = [1, 0, 1, 2, 0, 1], {0: [1, 4], 1: [0, 2, 5], 2: [3]}
    for matrix in (
        scipy.sparse.csr_matrix(dense),
        scipy.sparse.csc_array(dense),
        tf.sparse.from_dense(dense),
    ):
        for options, column_of in [({}, {0: range(6)}), ({"fields": fields, "slots": 6}, columns_of)]:
            batch, rebuilt = from_sparse(matrix, **options), np.zeros_like(dense)
            for at in zip(*np.nonzero(batch["ids"] >= 0), strict=True):
                rebuilt[at[0], column_of[batch["fields"][at]][batch["ids"][at]]] += batch["values"][at]
            np.testing.assert_array_equal(rebuilt, dense)


def test_repeated_sparse_entries_add_up_and_bad_matrices_are_refused():
    matrix = scipy.sparse.coo_array(([1, 2, 4], ([0, 0, 0], [1, 1, 0])), shape=(2, 2))
    batch = from_sparse(matrix)
    assert (batch["ids"].tolist(), batch["values"].tolist()) == ([[0, 1], [-1, -1]], [[4, 3], [0, 0]])
    for bad, options in [
        (matrix, {"slots": 1}),
        (matrix, {"fields": [0]}),
        (matrix * np.inf, {}),
        (np.eye(2), {}),
    ]:
        with pytest.raises(InputError):
            from_sparse(bad, **options)


def test_tfds_asks_no_cloud_bucket_by_default():
    from tensorflow_datasets.core.utils import gcs_utils

    assert gcs_utils._is_gcs_disabled
