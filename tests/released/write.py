"""Write one of each stored thing, with its predictions, for `test_released.py` to open in later releases.

Run it once for a release, in that release's checkout, and never edit what it wrote:

    python tests/released/write.py tests/released/COMMIT
"""

import contextlib
import json
import shutil
import struct
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd

import tfctr
from tfctr.serving import deployment, versions
from tfctr.serving.libffm_import import read_libffm

QUICK = {"search": False, "embedding_dim": 4, "threads": 1, "workdir": "work"}
EVERY_KIND = [
    tfctr.Categorical("ad"),
    tfctr.Categorical("site", hash_buckets=16),
    tfctr.MultiValued("seen", shares="ad"),
    tfctr.MultiValued("tags", separator="^", weighted=True),
    tfctr.Numeric("price", encoding="quantile"),
    tfctr.Numeric("views", encoding="log_square"),
    tfctr.Numeric("age", encoding="piecewise", bins=4),
    tfctr.Numeric("score", encoding="value"),
    tfctr.Vector("taste", dim=2),
    tfctr.Timestamp("when", parts=("hour", "weekday", "period")),
    tfctr.Categorical("position"),
]


def write_logs(day: int, rows: int) -> None:
    random = np.random.default_rng(day)
    ad, site = random.integers(0, 12, rows), random.integers(0, 6, rows)
    logit = -0.7 + (ad - 5.5) / 3 + np.where((ad + site) % 2, 0.7, -0.7)
    click = (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int)
    columns = {
        "click": click,
        "stars": np.clip(np.round(3.5 + logit / 2 + random.normal(0, 0.5, rows)), 1, 5).astype(int),
        "request": day * rows + np.arange(rows) // 5,
        "ad": [f"a{i}" for i in ad],
        "brand": [f"b{i % 3}" for i in ad],
        "site": [f"s{i}" for i in site],
        "seen": ["|".join(f"a{i}" for i in random.integers(0, 12, n)) for n in random.integers(0, 3, rows)],
        "tags": [f"t{i % 3}:2^t{i % 5}:1" for i in random.integers(0, 15, rows)],
        "price": np.where(random.random(rows) < 0.1, np.nan, random.lognormal(0, 1, rows).round(1)),
        "views": random.poisson(6, rows),
        "age": random.integers(18, 70, rows),
        "score": random.normal(0, 1, rows).round(1),
        "taste": [f"{x:.1f} {y:.1f}" for x, y in random.normal(0, 1, (rows, 2))],
        "when": 1_767_225_600 + 86_400 * day + np.sort(random.integers(0, 86_400, rows)),
        "position": random.integers(1, 4, rows),
    }
    pd.DataFrame(columns).to_csv(
        f"logs/{day}.csv.gz", index=False, compression={"method": "gzip", "mtime": 0}
    )
    lines = (f"{y} 0:{a}:1 1:{12 + s}:0.5\n" for y, a, s in zip(click, ad, site, strict=True))
    Path(f"logs/{day}.ffm").write_text("".join(lines))


def write_exports() -> None:
    schema = tfctr.Schema(label="click", time="when", features=EVERY_KIND, training_only={"position": "1"})
    schema.save("schema.toml")
    few = tfctr.Schema(label="click", features=[*map(tfctr.Categorical, ["ad", "brand", "site"])])
    runs = {
        "binary": {"schema": schema, "model": "deepfm", "hidden_units": (8,), "label_delay": "2h"},
        "regression": {"schema": few, "label": "stars", "task": "regression", "model": "ffm"},
        "ranking": {"schema": few, "task": "ranking", "group": "request", "model": "fm"},
        "item": {"schema": few, "item": "ad", "model": "fm"},
        "int8": {"schema": few, "model": "fm", "quantize": "int8", "downsample": 0.5},
    }
    for name, options in runs.items():
        tfctr.train("logs/0.csv.gz", output=f"exports/{name}", **QUICK, **options)
    tfctr.train("logs/0.ffm", output="exports/sparse_row", model="ffm", **QUICK)

    weights = np.ones((18, 2, 2, 4), "<f4")  # ids, fields, weights and accumulators, k
    weights[:, :, 0] = np.random.default_rng(0).normal(0, 0.1, (18, 2, 4))
    Path("work/libffm").write_bytes(struct.pack("<iiiB", 18, 2, 4, 1) + weights.tobytes())
    tfctr.export(*read_libffm("work/libffm", max_length=4), "exports/libffm")

    folder = "exports/deployed"  # Version 2 is rolled back, so 3 is 1 again.
    for day in (0, 1):
        tfctr.train(f"logs/{day}.csv.gz", schema=few, output=folder, warm_start=folder, model="fm", **QUICK)
    deployment.deploy(folder, {"stable": 1})
    versions.rollback(folder)
    Path(folder, ".deployment.lock").unlink(missing_ok=True)


def write_keras_files() -> None:
    encoder = tfctr.restore("exports/binary")[1]
    layout, batches = encoder.layout, encoder.dataset(tfctr.data.read("logs/0.csv.gz", encoder.schema), 256)
    batch = layout.inputs()
    pairs = tfctr.FMInteraction(reduce=False)(tfctr.FeatureEmbedding(layout, 2)(batch))
    score = tfctr.FFM(layout, 2, activation=None)(batch) + keras.layers.Dense(1)(pairs)
    models = {
        "linear": (tfctr.Linear(layout), tfctr.optimizers.SparseFtrl()),
        "poly2": (tfctr.Poly2(layout, num_buckets=64), tfctr.optimizers.SparseAdagrad()),
        "fm": (tfctr.FM(layout, 2, order=3), tfctr.optimizers.SparseAdam()),
        "deepfm": (tfctr.DeepFM(layout, 2, (4,)), tfctr.optimizers.SparseAdam()),
        "stacked": (keras.Model(batch, keras.layers.Activation("sigmoid")(score)), "adam"),
    }
    for name, (model, optimizer) in models.items():
        measures = [tfctr.metrics.AUC(), tfctr.metrics.LogLoss(), tfctr.metrics.Calibration()]
        model.compile(optimizer, "binary_crossentropy", metrics=measures)
        model.fit(batches, shuffle=False, verbose=0)
        model.save(f"keras/{name}.keras")
    tfctr.export(models["stacked"][0], encoder, "exports/stacked")


def predictions() -> dict[str, list[float]]:
    """For the first rows of the last day."""
    found = {}
    for version in sorted(Path("exports").glob("*/[0-9]")):
        log = "logs/2.ffm" if version.parent.name in ("sparse_row", "libffm") else "logs/2.csv.gz"
        found[version.as_posix()] = tfctr.load(version).predict(log)[:20].tolist()
    encoder = tfctr.restore("exports/binary")[1]
    (rows,) = tfctr.data.read("logs/2.csv.gz", encoder.schema)
    for file in sorted(Path("keras").iterdir()):
        found[file.as_posix()] = np.ravel(keras.saving.load_model(file)(encoder.encode(rows[:20]))).tolist()
    return found


def main(folder: Path) -> None:
    for name in ("logs", "keras"):
        (folder / name).mkdir(parents=True)
    with contextlib.chdir(folder):
        for day in range(3):
            write_logs(day, 1500)
        write_exports()
        write_keras_files()
        options = {"model": "deepfm", "hidden_units": (8,), "epochs": 2, "search": False, "label_delay": "2h"}
        tfctr.Settings(schema="schema.toml", training_only="position=2", **options).save("settings.toml")
        Path("predictions.json").write_text(json.dumps(predictions()) + "\n")
        shutil.rmtree("work")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
