import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.data.helpers import columns
from tfctr import InputError, Schema, SparseRow
from tfctr.data import GROUP, LABEL, read

TOKEN = st.tuples(st.integers(0, 99), st.sampled_from([0, 1, 7, 2**31, 2**64]), st.floats(-1e6, 1e6))
LINE = st.tuples(
    st.booleans(),
    st.lists(TOKEN, max_size=5),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", " \n", "\r\n", " # 1:2 note\n", "\n\n", "\n# comment\n"]),
)


@given(st.lists(LINE, max_size=12), st.booleans(), st.booleans(), st.sampled_from([("0", "1"), ("-1", "+1")]))
def test_any_lines_read_back(tmp_path_factory, lines, field_aware, qid, labels):
    lines = [*lines, (True, [(0, 0, 1.0)], " ", "")]
    tokens = [[":".join(map(str, token[not field_aware :])) for token in line[1]] for line in lines]
    text = "".join(
        gap.join([labels[click], *[f"qid:{i // 2}"] * qid, *tokens[i]]) + end
        for i, (click, _, gap, end) in enumerate(lines)
    )
    path = tmp_path_factory.mktemp("libsvm") / "log.txt"
    path.write_bytes(text.encode())
    expected = {"features": [" ".join(row) for row in tokens], LABEL: [line[0] for line in lines]}
    assert columns(path) == expected | ({GROUP: [str(i // 2) for i in range(len(lines))]} if qid else {})
    assert read(path).schema.features == (SparseRow(field_aware=field_aware),)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 0:1:1 2:3", '"2:3" is not field:id:value'),
        ("1 0:1:", '"0:1:" is not'),
        ("1 0:1:nan", "is not"),
        ("1 0:1:1e99", "is not"),
        ("1 0:-1:1", "is not"),
        ("1 10000:1:1", "below 10,000"),
        ("3 0:1:1", "not a binary label"),
        ("0:1:1", "no label"),
    ],
)
def test_a_bad_line_is_named(write, line, message):
    path = write(f"# made today\n1 0:1:1 1:2:1\n\n{line}\n0 0:5:1 1:2:1\n")
    with pytest.raises(InputError, match=f"line 4, .*{message}"):
        list(read(path))
    assert columns(path, skip_bad_rows=True)[LABEL] == [1, 0]


def test_lines_without_labels_can_be_predicted(write):
    schema = Schema(label="label", features=[SparseRow(field_aware=False)])
    expected = {"features": ["1:1 5:2", "3:1"]}
    assert columns(write("1:1 5:2\n3:1\n"), schema) == expected
    assert columns(write("features\n1:1 5:2\n3:1\n"), schema) == expected
    assert columns({"features": ["1:1  5:2", "3:1"]}, schema) == expected
    with pytest.raises(InputError, match='no column "label"'):
        read(write("1:1 5:2\n"), schema, labels=True)
