"""Exports with histories, several outputs or a catalogue, through each way of calling them."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import tfctr
from tests.logs import funnel, saved, shop
from tests.serving.stand_in import StandIn
from tfctr.cli import build_app
from tfctr.saved_model import recommender
from tfctr.serving import Client

pytestmark = pytest.mark.slow

QUICK = {"search": False, "epochs": 2, "embedding_dim": 4}


def command(*words):
    done = CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == 0
    return done.stdout


@pytest.fixture
def clients(request):
    def start(version):
        request.addfinalizer((server := StandIn(version, "model")).close)
        for compact, protocol in ((False, "rest"), (False, "grpc"), (True, "grpc")):
            server.compact = compact
            with Client(server.addresses[protocol], "model") as client:
                yield client

    return start


@pytest.mark.parametrize("task", ["labels", "classes"])
def test_several_outputs(task, clients, tmp_path):
    rows, other = shop(4000)[0], funnel(4000, base=2)
    if task == "labels":
        rows["purchase"], label = rows.click * other.purchase, "purchase"
        options = {"label": "click,purchase", "model": "din", "hidden_units": [8]}
    else:
        rows["click"], label = np.array(["no", "yes", "<twice>"])[rows.click * (1 + other.click)], "<twice>"
        options = {"label": "click", "task": "multiclass", "model": "fm"}
    result = tfctr.train(rows, output=tmp_path / "model", force=True, **options, **QUICK)
    expected, page = result.predict(rows[:9]), result.report.read_text()
    assert ("Curves: " in page) == (task == "labels") and "<twice>" not in page
    shared = rows.loc[0, ["seen", "seen_kinds"]].to_dict()
    ranked = result.predict(rows[:9].assign(**shared))
    file = saved(rows[:9], tmp_path / "rows.csv")
    command("predict", result.version, file, "--output", tmp_path / "out.parquet")
    pairs = [(pd.read_parquet(tmp_path / "out.parquet"), expected)]
    for client in clients(result.version):
        pairs += [
            (client.predict(rows[:9]), expected),
            (client.rank(shared, rows[:9][["item", "category"]]), ranked),
        ]
        with pytest.raises(tfctr.InputError, match="no catalogue"):
            client.recommend(rows[:1])
    for found, wanted in pairs:
        pd.testing.assert_frame_equal(pd.DataFrame(found), pd.DataFrame(wanted), check_like=True, atol=1e-5)

    explained = json.loads(
        command("explain", result.version, saved(rows[:300], file), "--label", label, "--json")
    )
    assert explained["row"]["prediction"] == pytest.approx(
        next(x[0] for n, x in expected.items() if n.endswith(label))
    )
    assert set(explained["importance"]) == {"item", "category", "seen", "seen_kinds"}
    with pytest.raises(tfctr.InputError, match="no catalogue"):
        command("recommend", result.version, file)


@pytest.mark.parametrize("model", ["fm", "deepfm"])
def test_recommend_gives_the_best_items_that_are_not_excluded(model, clients, tmp_path, monkeypatch):
    monkeypatch.setattr(recommender, "_ITEMS_AT_ONCE", 16)
    monkeypatch.setattr(recommender, "_SCORES_AT_ONCE", 100)
    rows = shop(3000, items=40, categories=5)[0].drop(columns="click")
    rows["top"] = np.where(np.arange(3000) % 3, "a", "b")  # as one of the signature's own inputs is called
    result = tfctr.train(rows, item="item", model=model, output=tmp_path / "model", force=True, **QUICK)
    assert bool(result.predictor.encoder.compares) == (model != "fm")
    users, items = rows[:5].drop(columns=["item", "category"]), rows[["item", "category"]].drop_duplicates()
    every = users.reset_index().merge(items, how="cross")
    every["score"] = result.predict(every)
    seen = users.seen.str.split("|")
    left = every[[item not in seen[user] for user, item in zip(every["index"], every.item, strict=True)]]
    best = left.sort_values(["index", "score"], ascending=[True, False]).groupby("index").head(4)

    for caller in itertools.chain([result.predictor], clients(result.version)):
        found = caller.recommend(users, 4, seen)
        assert found["items"].ravel().tolist() == best.item.tolist()
        assert_allclose(found["scores"].ravel(), best.score, atol=1e-5)
        few = caller.recommend(users.loc[0].to_dict(), 3, [*items.item[1:], "unknown"])
        assert few["items"].tolist() == [[items.item[0], "", ""]] and np.isneginf(few["scores"][0, 1:]).all()
        with pytest.raises(tfctr.InputError, match="top must"):
            caller.recommend(users, 0)
    file, output = saved(users, tmp_path / "users.csv"), tmp_path / "best.csv"
    command(
        "recommend",
        result.version,
        file,
        "--top",
        4,
        "--exclude",
        "seen",
        "--keep",
        "top",
        "--output",
        output,
    )
    assert (
        pd.read_csv(output)[["row", "item"]].values.tolist()
        == best.assign(row=best["index"] + 1)[["row", "item"]].values.tolist()
    )
