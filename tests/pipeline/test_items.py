"""Retraining a model that ranks from positives alone."""

import numpy as np
import pandas as pd
import pytest

import tfctr
from tfctr.evaluation.exports import evaluate_export
from tfctr.pipeline import flow
from tfctr.preprocessing.catalogue import Catalogue, read_items
from tfctr.serving.metadata import assets_path

OPTIONS = {"label": None, "item": "item", "epochs": 2, "force": True}


def choices(items, rows=600, seed=0):
    random = np.random.default_rng(seed)
    chosen = random.choice(items, rows)
    columns = {"user": random.integers(0, 20, rows), "item": chosen, "genre": chosen % 3}
    return pd.DataFrame({name: [f"{name[0]}{value}" for value in values] for name, values in columns.items()})


def items_of(result):
    return read_items(assets_path(result.version)).to_pandas()


def test_the_gate_scores_both_models_on_the_same_negatives(train, monkeypatch):
    runs = []
    monkeypatch.setattr(flow, "write_report", runs.append)
    old = train(choices(range(30)), **OPTIONS)
    test = choices(range(10, 50), rows=40, seed=2)
    new = train(choices(range(10, 50), seed=1), test=test, **OPTIONS)

    # The candidate's scores say which item each row holds. The published model is asked about that item.
    everything = test[["user"]].merge(items_of(new), how="cross")
    ours, theirs = (tfctr.load(r.version).predict(everything).reshape(len(test), -1) for r in (new, old))
    evaluation = runs[-1].evaluation
    scored = evaluation.scored["test"]["predictions"].reshape(len(test), -1)
    drawn = np.abs(scored[:, :, None] - ours[:, None, :]).argmin(axis=2)
    expected = np.take_along_axis(theirs, drawn, axis=1)
    np.testing.assert_allclose(evaluation.published["predictions"], expected.ravel(), atol=1e-5)
    assert (drawn[:, 1:] != drawn[:, :1]).all()
    assert evaluate_export(new.version, test) == pytest.approx(new.metrics, abs=1e-5)


def test_a_warm_start_keeps_its_items_so_one_that_nobody_chooses_any_more_sinks(train):
    first = train(choices([0] * 20 + [*range(1, 20)]), **OPTIONS)
    today = choices(range(3, 25), rows=3000, seed=1)
    today.loc[today.item == "i3", "genre"] = "changed"
    second = train(today, warm_start=first.version, **OPTIONS | {"epochs": 10, "learning_rate": 0.05})

    items = items_of(second).set_index("item")
    assert set(items.index) == {f"i{i}" for i in range(25)}
    assert items.genre[["i1", "i3"]].tolist() == ["g1", "changed"]
    rows = items.reset_index().assign(user="u1")
    before, after = (pd.Series(tfctr.load(r.version).predict(rows), items.index) for r in (first, second))
    assert before.idxmax() == "i0" and after["i0"] < after.drop(["i0", "i1", "i2"]).min()


def test_forgotten_items_leave_the_catalogue(train):
    first = train(choices(range(10)).assign(when="2026-03-01"), time="when", ignore="when", **OPTIONS)
    later = choices(range(5, 15)).assign(when="2026-05-01")
    second = train(later, warm_start=first.version, forget_after="30d", **OPTIONS)
    assert set(items_of(second).item) == {f"i{i}" for i in range(5, 15)}


def test_an_item_keeps_features_of_every_kind(train):
    rows = choices(range(10), rows=200)
    number = rows.item.str[1:].astype(int)
    rows = rows.assign(price=number / 3, tags=rows.genre + "|x", day=pd.to_datetime(number, unit="D"))
    rows["vector"] = [[n, 1.0] for n in number]
    kinds = [tfctr.Numeric("price"), tfctr.MultiValued("tags"), tfctr.Timestamp("day")]
    features = [tfctr.Categorical("user"), *kinds, tfctr.Vector("vector", dim=2), tfctr.Categorical("item")]
    options = {"schema": tfctr.Schema(features=features), "item_features": "price,tags,day,vector", **OPTIONS}
    first = train(rows, **options)
    version = train(rows, warm_start=first.version, **options).version

    catalogue = Catalogue.load(assets_path(version), encoder := tfctr.load(version).encoder)
    (batch,) = tfctr.data.read(rows, encoder.schema)
    chunk = encoder.encode(batch)
    for key, array in chunk.items():
        np.testing.assert_array_equal(
            catalogue.encoded[key][catalogue.places(chunk)], array[:, catalogue.slots]
        )
    assert len(catalogue.slots) == encoder.layout.num_slots - 1


@pytest.mark.parametrize("file", ["validation", "test"])
def test_a_file_with_no_positives_is_refused(train, file):
    rows = choices(range(10), rows=100)
    with pytest.raises(tfctr.InputError, match="no label above 0"):
        train(rows.assign(click=1), item="item", **{file: rows.assign(click=0)})


def test_held_out_rows_with_no_positives_do_not_judge(train):
    rows = choices(range(200), rows=1200)
    assert list(train(rows.assign(click=rows.index < 10), item="item", epochs=1).scores) == ["validation"]
