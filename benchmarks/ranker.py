"""Histories, several labels and `recommend`, with no option but the labels.

shop        60,000 generated rows with histories, beside the true chances
funnel      click and purchase in one model, beside the same model and the default for each
history     the dense MovieLens log with histories: as they are found, as bags, and in DeepCTR's DIN
recommend   an FM's best 10 of 1M items, beside NumPy's product and partial sort
"""

import argparse
import itertools
import tempfile
import timeit
from pathlib import Path

import dense_log
import numpy as np
import pyarrow as pa
from harness import ours, peer, print_row

import tfctr
from tfctr.data import shop
from tfctr.preprocessing.catalogue import CATALOGUE_FILE, write_items
from tfctr.saved_model.runtime import Session

_DIN_GRID = {"dim": (16, 32), "l2": (1e-6, 1e-5, 1e-4)}


def on_shop(seed: int) -> None:
    rows, (test, chances) = shop.histories(60_000, seed)[0], shop.histories(30_000, seed + 100)
    result = tfctr.train(rows, label="click", test=test, seed=seed, trees=False)
    truth = tfctr.metrics.auc(test["click"], chances)
    print_row("shop", f"{result.settings.model}: AUC {result.metrics['auc']:.4f}", f"the truth {truth:.4f}")


def on_funnel(seed: int) -> None:
    rows, test = shop.funnel(100_000, seed), shop.funnel(200_000, seed + 100)
    joint = tfctr.train(rows, label=["click", "purchase"], ignore=["spent"], seed=seed)
    found = joint.predict(test)
    for label in joint.schema.labels:
        own, models = rows.select([label, "user", "ad"]), (joint.settings.model, None)
        alone = [
            tfctr.train(own, label=label, test=test, seed=seed, model=model, trees=False) for model in models
        ]
        loss = tfctr.metrics.log_loss(test[label], found[f"prediction_{label}"])
        cells = (f"alone, {one.settings.model}: {one.metrics['log_loss']:.5f}" for one in alone)
        print_row("funnel", f"{label} ({np.mean(test[label]):.1%})", f"{models[0]}: {loss:.5f}", *cells)
    print_row(
        "funnel", f"{np.sum(found['prediction_purchase'] > found['prediction_click'])} rates out of order"
    )


def on_history(movielens: Path, sides: list[str]) -> None:
    def show(name: str, found: dict[str, float]) -> None:
        print_row(
            "history", name, f"{found['auc']:.4f} / {found['log_loss']:.4f}", f"{found['seconds']:.0f} s"
        )

    with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
        files = dense_log.write(movielens, Path(folder), negatives=2, history=30)
        options = {"label": dense_log.LABEL, **files}
        if "found" in sides:
            show("tfctr", ours("train", trees=False, **options))
        if "bags" in sides:
            show("tfctr, as bags", ours("train", trees=False, multi_valued=dense_log.HISTORIES, **options))
        if "peer" in sides:
            grid = [dict(zip(_DIN_GRID, x, strict=True)) for x in itertools.product(*_DIN_GRID.values())]
            trials = [(peer("din_on_history", **files, **settings), settings) for settings in grid]
            found, settings = min(trials, key=lambda trial: trial[0]["validation_loss"])
            show(f"DeepCTR's DIN, {settings}", found)


def on_recommend(items: int, dim: int) -> None:
    names = pa.array(np.arange(items)).cast(pa.string())
    schema = tfctr.Schema(
        features=[tfctr.Categorical(n, min_count=1) for n in ("user", "item")], task="ranking"
    )
    encoder = tfctr.FeatureEncoder(schema)
    encoder.adapt(tfctr.data.read({"user": np.arange(items) % 1000, "item": names}, schema))
    model = tfctr.FM(encoder.layout, dim, activation=None, seed=0)
    retriever = tfctr.explain.Retriever(model, encoder, ["item"])
    vectors = retriever.item_vectors({"item": names})
    with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
        write_items(pa.table({"item": encoder.vocabulary("item")}), Path(folder))
        version = tfctr.export(
            model, encoder, Path(folder, "m"), extra_files={CATALOGUE_FILE: Path(folder, CATALOGUE_FILE)}
        )
        predictor, session = tfctr.load(version), Session(version)
        for count in (1, 100):
            users = {"user": [str(user) for user in range(count)]}
            queries, seen = retriever.query_vectors(users), [["1", "2"]] * count
            ways = {
                "NumPy": lambda q=queries: np.argpartition(q @ vectors.T, -10, axis=1)[:, -10:],
                "the signature": lambda u=users, s=seen: session.run(
                    "recommend", {**u, "exclude": s, "top": 10}
                ),
                "tfctr.load": lambda u=users, s=seen: predictor.recommend(u, 10, s),
            }
            times = (
                f"{name} {1000 * min(timeit.repeat(run, number=1, repeat=7)):.1f} ms"
                for name, run in ways.items()
            )
            print_row("recommend", f"k={dim}, {count} user(s)", *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="+", choices=["shop", "funnel", "history", "recommend"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--movielens", type=Path, help="the folder with ratings.csv, for history")
    parser.add_argument("--sides", nargs="+", default=["found", "bags", "peer"], help="for history")
    parser.add_argument("--dim", type=int, default=16, help="for recommend")
    options = parser.parse_args()
    cases = {
        "shop": lambda: on_shop(options.seed),
        "funnel": lambda: on_funnel(options.seed),
        "history": lambda: on_history(options.movielens.resolve(), options.sides),
        "recommend": lambda: on_recommend(1_000_000, options.dim),
    }
    for case in options.cases:
        cases[case]()


if __name__ == "__main__":
    main()
