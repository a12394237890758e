import itertools
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tfctr
from tfctr.cli.import_libffm import import_libffm
from tfctr.serving import libffm_import
from tfctr.serving.libffm_import import read_libffm

IDS, FIELDS = 9, 3


def model_bytes(weights, normalize, lanes=4):
    ids, fields, k = weights.shape
    numbers = []
    for vector in weights.reshape(-1, k).tolist():
        for start in range(0, k, lanes):
            numbers += (vector[start : start + lanes] + [0.0] * lanes)[:lanes] + [1.5] * lanes
    return struct.pack(f"<iii?{len(numbers)}f", ids, fields, k, normalize, *numbers)


def libffm_prediction(weights, normalize, row):
    known = [(f, j, x) for f, j, x in row if j < IDS and f < FIELDS]
    pairs = itertools.combinations(known, 2)
    score = sum(weights[j1, f2] @ weights[j2, f1] * x1 * x2 for (f1, j1, x1), (f2, j2, x2) in pairs)
    return 1 / (1 + np.exp(-score / (sum(x * x for _, _, x in row) if normalize and row else 1)))


def random_weights(k):
    return np.random.default_rng(k).normal(0, 0.3, (IDS, FIELDS, k)).astype(np.float32)


def random_rows(*lengths):
    """With repeats, pairs within a field, values beyond 1, and ids and fields that the model lacks."""
    random = np.random.default_rng(0)
    return [
        [(random.integers(FIELDS + 1), random.integers(IDS + 2), round(random.normal(), 2)) for _ in range(n)]
        for n in lengths
    ]


def line(row):
    return " ".join(f"{field}:{id_}:{value}" for field, id_, value in row)


@pytest.mark.parametrize(
    ("k", "normalize", "lanes"), [(4, True, 4), (6, False, 4), (4, False, 1), (3, True, 1)]
)
def test_predictions_are_libffms(tmp_path, monkeypatch, k, normalize, lanes):
    monkeypatch.setattr(libffm_import, "_BYTES_AT_ONCE", 416)
    weights, rows = random_weights(k), random_rows(*range(12), 30)
    (tmp_path / "model").write_bytes(model_bytes(weights, normalize, lanes))
    model, encoder = read_libffm(tmp_path / "model")
    found = np.ravel(model(encoder({"features": list(map(line, rows))})))
    assert_allclose(found, [libffm_prediction(weights, normalize, row) for row in rows], atol=1e-5)


def test_the_command_exports_a_model_that_reads_libffms_files(tmp_path, capsys):
    weights, rows = random_weights(5), random_rows(3, 0, 8, 200)
    (tmp_path / "model").write_bytes(model_bytes(weights, True))
    (tmp_path / "rows.txt").write_text("".join(f"1 {line(row)}\n" for row in rows))
    import_libffm(tmp_path / "model", tmp_path / "served", max_length=200)
    found = tfctr.load(capsys.readouterr().out.strip()).predict(tmp_path / "rows.txt")
    assert_allclose(found, [libffm_prediction(weights, True, row) for row in rows], atol=1e-5)


WHOLE = model_bytes(random_weights(2), True)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "not a libffm model"),
        (b"1 0:3:1 1:7:1 2:9:1\n", "not a libffm model"),
        (b"n 9\nm 3\nk 4\nnormalization 1\n", "text model"),
        (WHOLE[:-4], "cut off"),
        (WHOLE[: 13 + (len(WHOLE) - 13) // 2], "cut off"),  # The size of a whole file with one lane.
        (WHOLE + bytes(4), "it has 881"),
        (struct.pack("<iii?", 2**31 - 1, 1000, 4, True), "cut off"),
        (model_bytes(np.full((2, 2, 4), np.nan), True), "id 0 are NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_is_no_whole_model_is_refused(tmp_path, content, message):
    if content is not None:
        (tmp_path / "model").write_bytes(content)
    with pytest.raises(tfctr.InputError, match=message):
        read_libffm(tmp_path / "model")
