import dataclasses
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import tfctr
from tests.data.helpers import columns
from tfctr import Categorical, InputError, Numeric, Schema, Timestamp, database
from tfctr.data import GROUP, LABEL, TIME, WEIGHT, kept, read

SCHEMA = Schema(label="y", features=[Categorical("x")])
FULL = Schema(label="y", features=[Categorical("x"), Numeric("n")], weight="w", group="x", time="t")
ROW = {"x": "a", "n": 1, "y": 1, "w": 2, "t": 5}


def test_the_types_of_a_batch():
    (batch,) = read([ROW], FULL)
    ids, number = pa.dictionary(pa.int32(), pa.string()), pa.float32()
    assert batch.schema == pa.schema(
        {"x": ids, "n": number, LABEL: number, WEIGHT: number, GROUP: ids, TIME: pa.float64()}
    )


def test_labels_are_required_left_or_read_if_there():
    assert read([ROW], FULL, labels=False).columns == ["x", "n"]
    assert columns([{"x": "a", "n": 1, "w": 3}], FULL) == {"x": ["a"], "n": [1], WEIGHT: [3], GROUP: ["a"]}
    with pytest.raises(InputError, match='no column "y"'):
        read([{"x": "a"}], SCHEMA, labels=True)
    with pytest.raises(InputError, match="names no label"):
        read([ROW], dataclasses.replace(SCHEMA, label=None), labels=True)
    assert columns([ROW], Schema(features=SCHEMA.features, task="ranking"), labels=True) == {"x": ["a"]}


@pytest.mark.parametrize(
    ("change", "message"), [({"w": -1}, "weight"), ({"w": None}, "weight"), ({"t": None}, "no time")]
)
def test_bad_weights_and_times(change, message):
    with pytest.raises(InputError, match=f"row 2.*{message}"):
        list(read([ROW, ROW | change], FULL))


def test_serving_needs_no_training_only_feature():
    schema = dataclasses.replace(FULL, training_only={"n": "0"})
    assert columns([{"x": "a"}], schema, labels=False, serving=True) == {"x": ["a"]}
    with pytest.raises(InputError, match='no column "n"'):
        read([{"x": "a"}], schema, labels=False)


def test_columns_may_be_reordered_or_added_and_kept_ones_keep_their_type():
    frame = pd.DataFrame({"junk": [object()], "id": [2**60], "x": ["a"]}, index=[9])
    assert columns(frame, SCHEMA, keep=["id"]) == {"x": ["a"], kept("id"): [2**60]}


def test_a_header_with_no_rows_gives_no_predictions(write):
    assert list(read(write("x\n"), SCHEMA, labels=False)) == []
    assert list(read(pd.DataFrame({"x": []}), SCHEMA, labels=False)) == []


def test_files_globs_and_folders(write, tmp_path):
    files = [write("y,x\n1,a\n", "logs/day_2.csv"), write('{"x": "b", "y": 0}', "logs/day_10.jsonl")]
    for name in ("_SUCCESS", ".day_2.csv.crc", "README.txt", "_temporary/0/part.csv"):
        write("junk", f"logs/{name}")
    for source in (tmp_path / "logs", f"{tmp_path}/logs/day_*", f"{tmp_path}/**/day_*", files):
        assert read(source, SCHEMA).files == files
        assert columns(source, SCHEMA)["x"] == ["a", "b"]
    assert columns([write("", "empty.csv"), *files, [ROW]], SCHEMA)["x"] == ["a", "b", "a"]


def test_a_literal_name_is_no_glob(write):
    write("y,x\n1,wrong\n", "it's 1.csv")
    assert columns(write("y,x\n1,a\n", "it's [1].csv"), SCHEMA)["x"] == ["a"]


def test_hive_partitions_are_columns(tmp_path):
    table = pa.table(
        {"y": [1, 0, 1], "x": ["007", "a/b", None], "t": ["2024-01-01", "2024-01-02", "2024-01-03"]}
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["t", "x"])
    found = columns(tmp_path, dataclasses.replace(SCHEMA, time="t"))
    assert found == {
        "x": ["007", "a/b", ""],
        LABEL: [1, 0, 1],
        TIME: [1704067200 + 86400 * day for day in range(3)],
    }


def test_what_is_no_source_is_refused_at_once(tmp_path, write):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "empty").mkdir()
    for source, message in [
        (tmp_path / "absent.csv", "no such file"),
        (tmp_path / "*.tsv", "no data files"),
        (tmp_path / "empty", "no data files"),
        (tmp_path / "pipe", "is a pipe"),
        (f"file://{tmp_path}/log.csv", "is a URL"),
        ([], "empty"),
        (7, "cannot be read"),
        ({"x": "a"}, "one value"),
        (write(b"PAR1\x15\x04cut", "cut.parquet"), "cut-off or damaged Parquet"),
        (write('[{"x": 1}]', "array.json"), "one JSON array"),
        ([write("y,x\n1,a\n"), write("y,z\n1,a\n", "other.csv")], 'other.csv has no column "x"'),
    ]:
        with pytest.raises(InputError, match=message):
            read(source, SCHEMA)
    with pytest.raises(InputError, match="needs a schema"):
        read([ROW])


def test_passes_are_independent_and_may_be_abandoned(small_batches):
    rows = read({"x": range(500)}, SCHEMA)
    first, second = iter(rows), iter(rows)
    assert [next(it)["x"][0].as_py() for it in (first, first, second)] == ["0", "50", "0"]
    first.close()
    assert columns(rows)["x"] == [str(i) for i in range(500)]


def test_reading_imports_no_tensorflow(write):
    code = (
        "import sys; from tfctr.data import read; from tfctr.preprocessing.inference import infer_schema;"
        "import tfctr.preprocessing.leakage; "
        "list(read(sys.argv[1], infer_schema(sys.argv[1]).schema)); sys.exit('tensorflow' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, write("y,x\n1,a\n0,b\n")], check=True)


def test_the_database_is_in_utc_and_fetches_nothing(tmp_path):
    with database.connect(spill=tmp_path / "it's", threads=1) as connection:
        settings = dict(connection.sql("SELECT name, value FROM duckdb_settings()").fetchall())
    assert settings["autoinstall_known_extensions"] == settings["autoload_known_extensions"] == "false"
    assert (settings["TimeZone"], settings["threads"]) == ("UTC", "1")
    assert settings["temp_directory"] == str(tmp_path / "it's")


def test_a_feature_cannot_take_the_name_of_a_batchs_label():
    schema = Schema(label="y", features=[Categorical(LABEL)])
    with pytest.raises(InputError, match="Rename the column"):
        read({"y": [1], LABEL: ["a"]}, schema)


def test_a_feather_file_is_named_as_one(tmp_path):
    with pa.ipc.new_file(str(tmp_path / "log"), pa.schema([("a", pa.string())])):
        pass
    with pytest.raises(InputError, match="Feather"):
        read(tmp_path / "log", Schema(features=[Categorical("a")]))


def test_a_time_may_have_a_decimal_comma():
    spelt = ["1710000000,5", "2024-03-09 16:00:00,500", "1710000000500,0"]
    (batch,) = read({"t": spelt}, Schema(features=[Timestamp("t")]))
    assert batch["t"].to_pylist() == [1710000000.5] * 3


def test_a_result_is_not_written_over_its_input(tmp_path):
    (tmp_path / "log.csv").write_text("x,y\na,1\n")
    rows = read(tmp_path, SCHEMA)
    rows.check_output(tmp_path / "other.csv")
    with pytest.raises(InputError, match="overwrite the input"):
        rows.check_output(tmp_path / "." / "log.csv")


def test_an_optional_feature_is_missing_in_the_files_that_lack_it(tmp_path):
    (tmp_path / "1.csv").write_text("click,site\n1,a\n")
    (tmp_path / "2.csv").write_text("click,site,promo,price,tags,taste,when\n0,b,p,2,x|y,1 2,2026-01-01\n")
    added = [
        tfctr.Categorical("promo"),
        tfctr.Numeric("price"),
        tfctr.MultiValued("tags"),
        tfctr.Vector("taste", 2),
        tfctr.Timestamp("when"),
    ]
    features, names = [tfctr.Categorical("site"), *added], [feature.name for feature in added]
    with pytest.raises(tfctr.InputError, match=r'1\.csv has no column "promo"'):
        tfctr.data.read(tmp_path, tfctr.Schema(label="click", features=features))
    old, new = tfctr.data.read(tmp_path, tfctr.Schema(label="click", features=features, optional=names))
    (row,) = old.to_pylist()
    assert (row["promo"], row["tags"], new["promo"].to_pylist()) == ("", "", ["p"])
    assert np.isnan([row["price"], *row["taste"], row["when"]]).all()
