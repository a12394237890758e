"""One table gives one schema and the same rows, however it is spelt, ordered and stored."""

import dataclasses
import datetime as dt
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from tests.data.helpers import columns, write_tfrecord
from tfctr import Categorical, MultiValued, Numeric, Timestamp
from tfctr.data import LABEL
from tfctr.preprocessing.inference import infer_schema

ROWS = 1600
LISTS = {
    **{repr(separator): separator.join for separator in ("|", "^", " ", ",", ", ", ";", "\x02")},
    "typed": list,
    "Python": str,
    "JSON": json.dumps,
    "NumPy": lambda ids: str(np.array(ids)),
    "NumPy's values": lambda ids: str(list(np.array(ids))),
    "tuple": lambda ids: str(tuple(ids)),
    "Spark": lambda ids: f"[{', '.join(ids)}]",
    "Go": lambda ids: f"[{' '.join(ids)}]",
    "PostgreSQL": lambda ids: f"{{{','.join(ids)}}}",
}
TIMES = [
    *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S.000", "%Y-%m-%d %H:%M:%S,000", "%Y/%m/%d %H:%M:%S"),
    *("%d/%m/%Y %H:%M:%S.000", "%m/%d/%Y %I:%M:%S.000 %p", "%d.%m.%Y %H:%M:%S", "%m %d, %Y %H:%M:%S"),
    *("%b %d, %Y at %I:%M:%S %p", "%a %b %d %H:%M:%S +0000 %Y", "%a %b %d %H:%M:%S UTC %Y", "%c"),
    *("[%d/%b/%Y:%H:%M:%S +0000]", "%d%b%Y:%H:%M:%S", "%d-%b-%y %I.%M.%S.000000 %p", "%Y.%m.%d %H:%M:%S"),
    *("%Y%m%dT%H%M%SZ", "%Y%m%d %H:%M:%S:000", "%Y-%m-%d_%H-%M-%S", "%Y%m%d%H%M%S", "%Y%m%d%H%M%S000"),
    *("%a %b %d %Y %H:%M:%S GMT+0000 (Coordinated Universal Time)", "%Y年%m月%d日 %H:%M:%S"),
    *("seconds", "milliseconds"),
]
MISSING = [None, "", "NA", "NULL", "\\N", "nan", "—", "-", "n/a"]
FORMATS = ["frame", "csv", "tsv.gz", "csv.xz", "parquet", "jsonl", "tfrecord", "shards"]
KINDS = [Categorical("ad"), Numeric("a"), Numeric("b"), MultiValued("c"), Timestamp("d")]


def table(seed):
    rng = np.random.default_rng(seed)
    prefix = ["", "p"][seed % 2]
    return [
        {
            "y": int(rng.integers(2)),
            "ad": f"ad{rng.integers(20)}",
            "a": None if rng.random() < 0.4 else int(rng.integers(1, 4000)) / 8,
            "b": int(rng.geometric(0.15)),
            "c": [f"{prefix}{i}" for i in rng.integers(60, size=rng.integers(1, 7) * (rng.random() < 0.6))],
            "d": 1_700_000_000 + int(rng.integers(10**7)),
        }
        for _ in range(ROWS)
    ]


def spelt(row, lists, times, missing):
    if times.endswith("seconds"):
        time = row["d"] * (1 if times == "seconds" else 1000)
    else:
        time = dt.datetime.fromtimestamp(row["d"], dt.UTC).strftime(times)
    number = missing if row["a"] is None else row["a"] if missing is None else str(row["a"])
    return {**row, "a": number, "c": LISTS[lists](row["c"]), "d": time}


def stored(rows, form, folder):
    frame, path = pd.DataFrame(rows), folder / f"log.{form}"
    if form == "frame":
        return frame
    if form == "tfrecord":
        return write_tfrecord(path, rows)
    if form == "jsonl":
        path.write_text(
            "".join(json.dumps({k: v for k, v in r.items() if v is not None}) + "\n" for r in rows)
        )
    elif form == "parquet":
        frame.to_parquet(path, row_group_size=500)
    elif form == "shards":
        for start in range(0, ROWS, 400):
            frame[start : start + 400].to_csv(folder / f"{start}.csv", index=False)
        return folder
    else:
        frame.to_csv(path, index=False, sep="\t" if "tsv" in form else ",")
    return path


def check(folder, seed, lists, times, missing, form, order):
    rows = table(seed)
    if order:  # The missing values come first.
        rows.sort(key=lambda row: (bool(row[order]), row[order] or 0))
    source = stored([spelt(row, lists, times, missing) for row in rows], form, folder)
    schema = infer_schema(source, label="y").schema
    # Only the options that record the spelling may differ.
    spelling = ("separator", "bracketed", "format")
    kinds = [
        type(f)(**{k: v for k, v in dataclasses.asdict(f).items() if k not in spelling})
        for f in schema.features
    ]
    assert sorted(kinds, key=lambda f: f.name) == sorted(KINDS, key=lambda f: f.name)
    assert (schema.label, schema.optional, schema.time) == ("y", (), None)
    found = columns(source, schema)
    found["c"] = [[i.strip() for i in cell.split(schema["c"].separator) if i] for cell in found["c"]]
    assert found == {LABEL if name == "y" else name: [row[name] for row in rows] for name in rows[0]}


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    """The sample is a part of the table, and less than the rows that sorting leaves empty."""
    monkeypatch.setattr("tfctr.data.sample.SAMPLE_ROWS", 600)
    monkeypatch.setattr("tfctr.data.formats.lines._PIECE_BYTES", 2048)


@settings(
    max_examples=40, phases=[Phase.generate], suppress_health_check=[HealthCheck.function_scoped_fixture]
)
@given(
    st.integers(0, 99),
    *map(st.sampled_from, (list(LISTS), TIMES, MISSING, FORMATS, [None, "a", "b", "c", "d"])),
)
def test_any_mix_of_spellings(tmp_path_factory, seed, lists, times, missing, form, order):
    check(tmp_path_factory.mktemp("spellings"), seed, lists, times, missing, form, order)


@pytest.mark.parametrize("i", range(len(TIMES)))
@pytest.mark.parametrize("order", [None, "c"])
def test_each_spelling_and_format(tmp_path, i, order):
    lists, missing, form = (options[i % len(options)] for options in (list(LISTS), MISSING, FORMATS))
    check(tmp_path, i + bool(order), lists, TIMES[i], missing, form, order)
