"""Files as other programs write them: each is read, or refused with its true cause."""

import csv
import dataclasses
import datetime as dt
import io
import json
import lzma
import pickle
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.data.helpers import columns, values_of
from tfctr import Categorical, InputError, Numeric, Schema, SparseRow, Timestamp
from tfctr.data import LABEL, read
from tfctr.preprocessing.inference import infer_schema

SCHEMA = Schema(label="y", features=[Categorical("x"), Categorical("z")])
TEXT, READ = "y,x,z\n1,Málaga,5\n0,b,6\n", {"x": ["Málaga", "b"], "z": ["5", "6"], LABEL: [1, 0]}
CELLS = st.lists(
    st.tuples(*[st.text('ab",; ', max_size=5).map(lambda s: f"{s}c".strip())] * 2), min_size=1, max_size=9
)
with_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


@with_fixtures
@given(CELLS, st.sampled_from(",;\t"), st.sampled_from(["", '"']))
def test_quotes_as_spark_escapes_them(write, small_batches, rows, delimiter, end):
    rows = [("a", "b")] * 40 + [(x + end, z) for x, z in rows] * 10
    text = io.StringIO("y,x,z\n".replace(",", delimiter))
    text.seek(0, io.SEEK_END)
    style = {"doublequote": False, "escapechar": "\\", "quoting": csv.QUOTE_NONNUMERIC}
    csv.writer(text, delimiter=delimiter, **style).writerows((1, *row) for row in rows)
    found = columns(write(text.getvalue()), SCHEMA)
    assert list(zip(found["x"], found["z"], strict=True)) == rows


def test_a_backslash_before_a_closing_quote_is_text(write):
    text = 'y,x,z\n1,"C:\\dir\\",5\n0,"{""a"": ""\\""""}","b\\"\n1,"two \\"lines\\"\nof it",7\n'
    found = columns(write(text), SCHEMA)
    assert found["x"] == ["C:\\dir\\", '{"a": "\\""}', 'two "lines"\nof it'] and found["z"] == [
        "5",
        "b\\",
        "7",
    ]


@pytest.mark.parametrize("header", ["y\tx\tz\n", ""])
def test_a_quote_that_opens_a_cell_of_unquoted_tab_separated_text(write, small_batches, header):
    titles = (['"Lost', "plain", '12"', '"Quoted" Kart', '"Lost'] + ["plain"] * 70) * 3
    rows = list(zip(titles, titles[2:] + titles[:2], strict=True))
    path = write(header + "".join(f"1\t{x}\t{z}\n" for x, z in rows))
    found = columns(path, dataclasses.replace(SCHEMA, columns=["y", "x", "z"]))
    assert list(zip(found["x"], found["z"], strict=True)) == rows


def test_tab_separated_text_may_still_quote_its_values(write):
    found = columns(write('y\tx\tz\n1\t"a\tb"\t"two\nlines"\n0\t"say ""hi"""\tc\n'), SCHEMA)
    assert (found["x"], found["z"]) == (["a\tb", 'say "hi"'], ["two\nlines", "c"])


@pytest.mark.parametrize("header", ["y::x::z\n", ""])
def test_double_colons(write, header):
    path = write(header + "1::Up: a story, told (2009)::A|B\n0::7::C\n" * 5, "log.dat")
    found = columns(path, dataclasses.replace(SCHEMA, columns=["y", "x", "z"]))
    assert (found["x"][:2], found["z"][:2]) == (["Up: a story, told (2009)", "7"], ["A|B", "C"])
    numbers = write("5::19::1\n29::16::0\n", "ratings.dat")
    assert columns(numbers, infer_schema(numbers, label="column_3").schema)[LABEL] == [1, 0]
    assert columns(write("y,x,z\n1,::1,a::b\n"), SCHEMA)["x"] == ["::1"]


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_a_header_that_savetxt_made_a_comment(tmp_path, delimiter):
    path, header = tmp_path / "log.txt", delimiter.join("yxz")
    np.savetxt(path, [[1, 5, 0.25], [0, 29, 3]], delimiter=delimiter, header=header)
    assert columns(path, SCHEMA) == {"x": ["5.0", "29.0"], "z": ["0.25", "3.0"], LABEL: [1, 0]}
    assert len(infer_schema(path, label="y").schema.features) == 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-32", "gb18030"])
def test_an_encoding_is_named_not_guessed(write, encoding):
    path = write(TEXT.encode(encoding))
    with pytest.raises(InputError, match="encoding="):
        columns(path, SCHEMA)
    assert columns(path, SCHEMA.read_with(encoding=encoding)) == READ


def test_a_wrong_encoding(write):
    with pytest.raises(InputError, match="is not ascii text"):
        columns(write(TEXT), SCHEMA.read_with(encoding="ascii"))
    with pytest.raises(InputError, match='no encoding "ansi-ish"'):
        infer_schema(write(TEXT), encoding="ansi-ish")


def test_xz_is_read_and_an_archive_is_to_be_unpacked(write, tmp_path):
    packed = lzma.compress(TEXT.encode())
    assert columns(write(packed, "log.csv.xz"), SCHEMA) == READ
    with pytest.raises(InputError, match="cut off or damaged"):
        columns(write(packed[:-20], "cut.csv.xz"), SCHEMA)
    folder = write(TEXT, "logs/log.csv").parent
    for kind in ("zip", "tar", "gztar", "xztar"):
        with pytest.raises(InputError, match=r"archive.* Unpack it"):
            read(shutil.make_archive(str(tmp_path / kind), kind, folder), SCHEMA)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("-1 |user u5 |item i9 price:0.2\n1 |user u2 |item i1\n", "Vowpal Wabbit"),
        ("1 2.0 'tag|f a b\n0 1.0 'other|f c\n", "Vowpal Wabbit"),
        ("1 | 3:0.5 7:1\n0 | 2:1\n", "Vowpal Wabbit"),
        ("|user u5 |item i9\n", "Vowpal Wabbit"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        ("<!DOCTYPE html>\n<html>Sign in</html>\n", "HTML page"),
        ("% a note\n@RELATION clicks\n", "ARFF"),
        (pickle.dumps({"y": [1]}), "pickle"),
        ("y,x,z\n" + "0,a,[3,15,24,14,15,20]\n1,b,[2,6,1,3,5,7]\n" * 9, 'list in column "z" has no quotes'),
        ("y,x,z\n" + "0,a,3,15,24,14,15,20\n1,b,2,6,1,3,5\n" * 9, "should have 3.\nQuote any value or list"),
    ],
)
def test_the_true_cause_is_named(write, content, message):
    path = write(content)
    for attempt in (lambda: columns(path, SCHEMA), lambda: infer_schema(path, label="y")):
        with pytest.raises(InputError, match=message):
            attempt()


def test_an_orc_file_is_named(tmp_path):
    pyarrow.orc.write_table(pa.table({"x": ["a"]}), tmp_path / "log")
    with pytest.raises(InputError, match="ORC"):
        read(tmp_path / "log", SCHEMA)


def test_a_table_with_padded_bars_is_not_vowpal_wabbit(write):
    schema = dataclasses.replace(SCHEMA, columns=["y", "x", "z"])
    assert columns(write("1 | Málaga | 5\n0 | b | 6\n"), schema) == READ


@pytest.mark.parametrize("text", ["1:2.0 3:1 5:1\n0:1 4:1\n", "-1:0.5 3:1\n1:2 4:1\n", "0 3:1\n1:2.0 4:1\n"])
def test_libsvm_with_a_weight_beside_the_label(write, text):
    path = write(text, "log.svm")
    assert infer_schema(path).schema.features == (SparseRow(field_aware=False),)
    with pytest.raises(InputError, match="label:weight"):
        list(read(path, labels=True))


@pytest.mark.parametrize(
    ("marker", "name"),
    [("_delta_log/0.json", "Delta"), (".hoodie/x", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_with_a_log_of_commits_is_refused_by_name(write, tmp_path, marker, name):
    file = write(TEXT, "table/day=1/part.csv")
    write("{}", f"table/{marker}")
    for source in (tmp_path, file.parent, f"{tmp_path}/**/*.csv", file):
        with pytest.raises(InputError, match=name):
            read(source, SCHEMA)


def test_only_finished_and_live_files_are_read(write, tmp_path):
    live = write(TEXT, "out/part-0-tid-2-a.csv")
    for name in ("_temporary/0/part.csv", "part-0-tid-1-a.csv", "part-0-tid-3-a.csv", "new.csv._COPYING_"):
        write(TEXT, f"out/{name}")
    for name in ("_SUCCESS", "_started_2", "_started_3"):
        write("", f"out/{name}")
    write(json.dumps({"added": [live.name], "removed": ["part-0-tid-1-a.csv"]}), "out/_committed_2")
    by_a_shell = list(live.parent.iterdir())
    for source in (tmp_path, f"{tmp_path}/**/*.csv", f"{tmp_path}/**", f"{tmp_path}/out/*", by_a_shell):
        assert read(source, SCHEMA).files == [live]


def test_sparks_last_day_stays_in_its_year(tmp_path):
    table = pa.table({"t": pa.array([dt.datetime(9999, 12, 31)], pa.timestamp("us"))})
    pq.write_table(table, tmp_path / "log", use_deprecated_int96_timestamps=True, store_schema=False)
    expected = dt.datetime(9999, 12, 31, tzinfo=dt.UTC).timestamp()
    assert columns(tmp_path / "log", Schema(features=[Timestamp("t")]))["t"] == [expected]


def test_a_dash_is_missing_and_a_comma_among_whole_numbers_in_json_marks_thousands(write):
    assert values_of(Numeric("x"), ["—", "–", "--", "1.5"]) == [None, None, None, 1.5]
    path = write('{"x": 7}\n{"x": "1,024"}\n', "log.jsonl")
    assert columns(path, infer_schema(path).schema)["x"] == [7, 1024]


@pytest.mark.parametrize(
    ("labels", "positive"),
    [(["Clicked", "ignored", "none"], "clicked"), ([2, 1, 1], 2), ([2.0, 1.0, 1.0], "2")],
)
def test_a_label_of_other_values_needs_the_positive_one(labels, positive):
    log = {"y": labels, "x": list("abc"), "z": list("abc")}
    with pytest.raises(InputError, match='positive="VALUE"'):
        columns(log, SCHEMA)
    assert columns(log, SCHEMA.read_with(positive=positive))[LABEL] == [1, 0, 0]
    with pytest.raises(InputError, match='no row has the value "klicked"'):
        columns(log, SCHEMA.read_with(positive="klicked"), labels=True)
    with pytest.raises(InputError, match="every row needs one"):
        columns({**log, "y": [*labels[:2], None]}, SCHEMA.read_with(positive=positive))


@pytest.mark.parametrize("empty", [",", '"",""', " , "])
def test_a_line_of_only_commas_is_a_row_to_predict(write, small_batches, empty):
    gap = f"{empty}\n" * 200
    path = write(f",\nx,z\n{empty}\na,1\n{gap}\nb,2\n{gap}")
    assert columns(path, SCHEMA, labels=False)["x"] == ["", "a", *[""] * 200, "b"]


def test_in_one_column_a_blank_line_is_a_row_to_predict(write):
    assert columns(write("x\na\n\nb\n\n"), Schema(features=[Categorical("x")]))["x"] == ["a", "", "b"]


@pytest.mark.parametrize("header", ["y::x::z\n", ""])
def test_double_colons_where_every_line_holds_a_comma(write, header):
    path = write(header + "1::Toy, The::a\n0::Up, Down::b\n" * 10, "log.dat")
    schema = infer_schema(path, label="y" if header else "column_1").schema
    assert columns(path, schema)[schema.features[0].name][:2] == ["Toy, The", "Up, Down"]
    assert len(infer_schema(write("1,a::b::c\n0,a::d::e\n" * 10)).columns) == 2
