"""Histories: their order, their matches with the candidate, and how they are found."""

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tfctr
from tests.logs import shop
from tfctr import Categorical, FeatureEncoder, InputError, Schema, Sequence
from tfctr.data import read
from tfctr.pipeline.components.schema_gen import schema_gen
from tfctr.preprocessing.inference import infer_schema
from tfctr.preprocessing.leakage import find_leaks

SCHEMA = Schema(
    features=[
        Sequence("seen", shares="item", max_length=5),
        Categorical("item", min_count=1),
        Sequence("kinds", aligned_with="seen"),
    ]
)
BINS = [0, 1, 2, 3, 4, 4]  # for 0 to 5


@pytest.fixture(scope="module")
def encoder():
    encoder = FeatureEncoder(SCHEMA)
    encoder.adapt(read({"seen": ["a|a|a|b", "b|c"], "item": ["a", "a"], "kinds": ["x|y|x|x", "x|y"]}, SCHEMA))
    return encoder


VALUES = st.sampled_from(["a", "b", "c", "", "new", "newer"])


@given(st.lists(st.tuples(st.lists(VALUES, max_size=8), VALUES), min_size=1, max_size=4))
def test_every_way_of_encoding_keeps_the_order_and_counts_the_matches(encoder, rows):
    ids, expected = {"": 0, "a": 2, "b": 3, "c": 4}, []
    for seen, item in rows:
        kept = (seen or [""])[-5:]
        places = [len(kept) - i for i, value in enumerate(kept) if value == item != ""]
        matches = [BINS[len(places)], BINS[min(places, default=0)]]
        expected.append([-1] * (5 - len(kept)) + [ids.get(x, 1) for x in kept] + matches + [ids.get(item, 1)])
    columns = {
        "seen": ["|".join(seen) for seen, _ in rows],
        "item": [item for _, item in rows],
        "kinds": [""] * len(rows),
    }
    [batch] = read(columns, SCHEMA)
    for found in (
        encoder(columns),
        encoder.encode(batch, count_cuts=False),
        encoder.encode_shared(columns)[0],
    ):
        assert_array_equal(np.asarray(found["ids"])[:, :8], expected)
        assert_array_equal(found["values"], np.asarray(found["ids"]) >= 0)


def test_a_shared_history_has_matches_for_each_candidate(encoder):
    once = {"seen": ["a|b|a"], "item": ["a", "b", "c"], "kinds": ["x||y"]}
    batch, shared = encoder.encode_shared(once)
    whole = encoder({**once, "seen": once["seen"] * 3, "kinds": once["kinds"] * 3})["ids"]
    assert_array_equal(batch["ids"], whole)
    assert np.flatnonzero(~shared).tolist() == [5, 6, 7]
    assert whole[0, encoder.layout.slots("kinds")].numpy().tolist() == [-1, -1, 2, 0, 3]

    stale = np.tile(whole[:1], (3, 1))
    stale[:, 7] = whole[:, 7]
    assert_array_equal(encoder.rematched(stale), whole)


def test_lists_that_do_not_align_are_refused(encoder, tmp_path):
    (file := tmp_path / "log.csv").write_text("seen,item,kinds\na|b,a,x|y\na|b|c,a,x|y\n")
    with pytest.raises(InputError, match=r'line 3, column "kinds": "x\|y" has 2 values, and "seen" has 3'):
        list(read(file, SCHEMA))
    assert sum(map(len, read(file, SCHEMA, skip_bad_rows=True))) == 1
    with pytest.raises(tf.errors.InvalidArgumentError, match="seen and kinds must be as long"):
        encoder({"seen": ["a|b"], "item": ["a"], "kinds": ["x"]})


def kinds_of(frame, **options):
    features = infer_schema(frame, label="click", **options).schema.features
    return {f.name: (f.shares, f.aligned_with) if f.kind == "sequence" else f.kind for f in features}


@pytest.mark.parametrize("spelling", ["joined", "lists", "numbers", "a few misaligned"])
def test_inference_finds_histories_and_their_candidates(spelling):
    frame, _ = shop(2000)
    if spelling == "lists":
        frame = frame.assign(seen=frame.seen.str.split("|"), seen_kinds=frame.seen_kinds.str.split("|"))
    elif spelling == "numbers":
        frame = frame.replace("[ic]", "", regex=True).assign(user_id=np.arange(2000) % 600)
        frame = frame.rename(columns={"seen": "history", "seen_kinds": "hist_cate"})
    elif spelling == "a few misaligned":
        frame.loc[::20, "seen_kinds"] += "|c1"
    items, categories = frame.columns[3:5]
    found = kinds_of(frame)
    assert (found[items], found[categories]) == (("item", None), ("category", items))


def test_other_lists_stay_bags_and_options_overrule_inference():
    frame, random = shop(2000)[0], np.random.default_rng(0)
    frame["tags"] = ["|".join(map(str, random.integers(0, 12, n))) for n in random.integers(1, 5, 2000)]
    frame["slot"], frame["actions"] = (
        random.integers(0, 12, 2000),
        frame.seen.str.replace(r"i\d*(\d)", r"do\1", regex=True),
    )
    assert kinds_of(frame)["tags"] == "multi_valued"
    assert kinds_of(frame)["actions"] == (None, "seen")
    told = kinds_of(frame, multi_valued=["seen", "actions"], sequence={"tags": "slot"})
    assert (told["seen"], told["seen_kinds"], told["tags"]) == (
        "multi_valued",
        ("category", None),
        ("slot", None),
    )
    with pytest.raises(InputError, match="must hold the candidate"):
        kinds_of(frame, sequence={"seen": "click"})


@pytest.mark.parametrize("positives_only", [False, True])
def test_a_history_that_was_saved_after_the_click_is_a_leak(positives_only):
    frame, _ = shop(3000)
    late = frame.assign(seen=frame.seen.where(frame.click == 0, frame.seen + "|" + frame.item))

    def leaks(rows):
        label = None if positives_only else "click"
        schema = Schema(label=label, features=[Categorical("item"), Sequence("seen", shares="item")])
        return find_leaks(read(rows[rows.click >= positives_only], schema), schema)

    assert leaks(frame) == []
    assert [(leak.column, leak.certain) for leak in leaks(late)] == [("seen", True)]


def test_a_schema_that_loses_the_candidate_keeps_the_history(tmp_path):
    frame = shop(300)[0]
    infer_schema(frame, label="click").schema.save(file := tmp_path / "schema.toml")
    schema = schema_gen(frame, tfctr.Settings(schema=str(file), ignore=["item", "seen"])).schema
    assert schema["seen_kinds"] == Sequence("seen_kinds", shares="category")
