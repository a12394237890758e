import dataclasses
import gzip
import re

import pyarrow as pa
import pytest

from tests.data.helpers import columns
from tfctr import Categorical, InputError, Numeric, Schema
from tfctr.data import LABEL, kept, read

SCHEMA = Schema(label="click", features=[Categorical("site_id"), Numeric("price")])
CLEAN = "click,site_id,price\n1,007,1.5\n0,7,\n0,NA,1200\n"
EXPECTED = {"site_id": ["007", "7", "NA"], "price": [1.5, None, 1200], LABEL: [1, 0, 0]}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.rstrip(),
        *(CLEAN.replace(",", delimiter) for delimiter in ("\t", ";", "|", "\x01", ", ")),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n", 2),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace("\n", "\n,,\n"),
        "Clicks, March\n\n" + CLEAN,
        "Click report,,\n,,\n" + CLEAN,
        "click,,\nExported,today\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("click,site_id,price", "CLICK, Site ID ,Price"),
        CLEAN.replace("0,7,", "click,site_id,price\n0,7,"),
        "click,site_id,price\n1,007,1.5,\n0,7,,\n0,NA,1200,\n",
        "click;site_id;price\n1;007;1,5\n0;7;\n0;NA;1.200,0\n",
        'click,site_id,price\n1,007,"1.5"\n0,7,n/a\n0,NA,"$1,200"\n',
        '"click", "site_id", "price"\n"1", "007", "1.5"\n"0", "7", ""\n"0", "NA", "1200"\n',
        'price,note,site_id,click\n1.5,"two\nlines, ""quoted""",007,1\nNULL,12" pizza,7,0\n1.2e3,,NA,0\n',
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_result(write, text):
    assert columns(write(text), SCHEMA, labels=True) == EXPECTED


@pytest.mark.parametrize("suffix", ["gz", "zst", "bz2"])
def test_compressed_text(tmp_path, suffix):
    with pa.output_stream(tmp_path / f"log.csv.{suffix}") as stream:
        stream.write(CLEAN.encode())
    assert columns(tmp_path / f"log.csv.{suffix}", SCHEMA) == EXPECTED


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,a", "line 5 has 2 columns, and should have 3"),
        ("1", "line 5 has 1 column,"),
        ("1,a,2,3", "line 5 has 4 columns"),
        ("1,a,2,", "line 5 has 4 columns"),
        (
            "1,a,12 USD",
            'line 5, column "price": "12 USD" is not a number.\nFix the value, or pass categorical=',
        ),
        (",a,2", 'line 5, column "click": an empty value is no label'),
        ("2,a,2", 'line 5, column "click": "2" is not a binary label'),
        ("maybe,a,2", 'line 5, column "click": "maybe" is not a binary label'),
    ],
)
def test_a_bad_line_is_named_or_skipped_and_counted(write, caplog, line, message):
    path = write(f"{CLEAN}{line}\n1,z,3\n")
    with pytest.raises(InputError, match=re.escape(f"{path}, {message}")):
        list(read(path, SCHEMA))
    rows = read(path, SCHEMA, skip_bad_rows=True)
    (batch,) = rows
    assert batch["site_id"].to_pylist() == batch["site_id"].dictionary.to_pylist() == ["007", "7", "NA", "z"]
    assert rows.skipped == 1
    assert "skipped 1 bad row" in caplog.text and "line 5" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + '1,a,"2', "line 5 opens a quote"),
        (CLEAN + '1,"a,2\n0,b,3\n1,c",4\n', "line 5 opens a quote"),
        (CLEAN + "-1,a,2\n", 'line 5, column "click": "-1" is a third label value'),
        (CLEAN.encode() + b"1,K\xf6ln,2\n", "line 5 is not UTF-8"),
        (CLEAN.encode("utf-16"), "UTF-16"),
        (gzip.compress(CLEAN.encode()), r"End its name with \.gz"),
        ("", "is empty"),
        ("\n\n", "is empty"),
        ("click,site_id,price\n", "has no rows"),
        ("click,site,price\n1,a,2\n", 'no column "site_id". Did you mean "site"'),
        ("click,site_id,price,price\n1,a,2,3\n", 'two columns named "price"'),
        ('click,site_id,price\n1,a,"1,200"\n', 'line 2, column "price": "1,200" is ambiguous'),
        ("click;site_id;price\n1;a;87\n0;b;1.200\n", 'line 3, column "price": "1.200" is ambiguous'),
    ],
)
def test_what_cannot_be_read_is_refused_even_when_skipping(write, content, message):
    with pytest.raises(InputError, match=message):
        list(read(write(content), SCHEMA, labels=True, skip_bad_rows=True))


def test_a_cut_off_gzip_is_refused(write):
    packed = gzip.compress((CLEAN + "".join(f"1,{i},{i}\n" for i in range(50_000))).encode())
    for cut in (len(packed) // 2, len(packed) - 4):
        with pytest.raises(InputError, match=r"log.csv.gz is cut off or damaged at or after line \d+,\d{3}"):
            list(read(write(packed[:cut], "log.csv.gz"), SCHEMA))


def test_a_column_that_changes_after_100_000_rows(write):
    start = "click,site_id,price\n" + "1,5,2\n" * 100_000
    found = columns(write(start + "0,x9,2.5\n"), SCHEMA)
    assert (len(found["price"]), found["site_id"][-1], found["price"][-1]) == (100_001, "x9", 2.5)
    with pytest.raises(InputError, match='line 100,002, column "price"'):
        list(read(write(start + "0,5,free\n"), SCHEMA))


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_rows_and_line_numbers_survive_batch_boundaries(write, small_batches, end):
    text = "Title\nclick,site_id,price\n" + "".join(f'1,"a\n""{i}",{i}\n\n' for i in range(500))
    rows = read(write(text.replace("\n", end)), SCHEMA)
    sizes = [len(batch) for batch in rows]
    assert len(sizes) > 5 and sizes == [len(batch) for batch in rows]
    assert columns(rows)["site_id"] == [f'a\n"{i}' for i in range(500)]
    with pytest.raises(InputError, match="line 1,503,"):
        list(read(write((text + "1,a,x\n").replace("\n", end)), SCHEMA))


def test_a_decimal_comma_is_remembered_for_later_rows(write, small_batches):
    text = "click;site_id;price\n1;a;0,5\n" + "1;a;1,250\n" * 300
    assert columns(write(text), SCHEMA)["price"] == [0.5] + [1.25] * 300


def test_a_file_with_no_header_takes_the_schemas_columns(write):
    schema = dataclasses.replace(SCHEMA, columns=["click", "site_id", "price"])
    assert columns(write(CLEAN), schema) == columns(write(CLEAN.partition("\n")[2]), schema) == EXPECTED
    unlabelled = write("a,1.5\nb,\n")
    assert columns(unlabelled, schema) == {"site_id": ["a", "b"], "price": [1.5, None]}
    with pytest.raises(InputError, match='the label "click" is absent'):
        read(unlabelled, schema, labels=True)
    with pytest.raises(InputError, match="line 1 has 2 columns"):
        list(read(write("1,a\n0,b,2\n"), schema))
    with pytest.raises(InputError, match="has no header"):
        read(write("1,a,2\n0,b,3\n"), SCHEMA)


def test_an_added_column_does_not_shift_those_of_a_file_with_no_header(write):
    schema = Schema(label="column_1", features=[Numeric("column_2")], columns=["column_1", "column_2"])
    with pytest.raises(InputError, match="no header and 3 columns, where the schema lists 2"):
        read(write("0,1,5\n1,0,7\n"), schema)


def test_any_name_is_a_column_name(write):
    names = ["a b", "a_b", "A.B", "城市", 'x"); DROP TABLE t; --', "=cmd", "<script>"]
    header = ",".join('"{}"'.format(name.replace('"', '""')) for name in names)
    schema = Schema(features=[Categorical(name) for name in names])
    assert columns(write(f"{header}\n0,1,2,3,4,5,6\n"), schema) == {n: [str(i)] for i, n in enumerate(names)}
    with pytest.raises(InputError, match='no column "a_b"'):
        read(write("a b,other\n1,2\n"), Schema(features=schema.features[:2]))


def test_one_column_is_not_split(write):
    schema = Schema(features=[Categorical("tags")])
    assert columns(write('tags\na|b\nc d\n""\ne|f\n'), schema) == {"tags": ["a|b", "c d", "", "e|f"]}


def test_kept_text_is_untouched(write):
    found = columns(write("id,site_id,price\n 007,a,1.50\n"), SCHEMA, keep=["id", "price"])
    assert (found[kept("id")], found[kept("price")], found["price"]) == ([" 007"], ["1.50"], [1.5])


def test_limits(write):
    with pytest.raises(InputError, match="line 2 is longer than the limit of 16 MiB"):
        read(write("click,site_id,price\n" + "x" * (17 * 2**20)), SCHEMA)
    with pytest.raises(InputError, match="10,003 columns, and the limit is 10,000"):
        read(write("click,site_id,price," + ",".join(f"c{i}" for i in range(10_000))), SCHEMA)
