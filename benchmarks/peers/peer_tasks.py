"""The peers' side of the benchmarks, one task a process: peer_tasks.py TASK JSON_ARGUMENTS

Each task imports only what it needs, since imports count in a whole command's time and memory.
"""

import os
import time
from pathlib import Path
from typing import Any

import deepctr_model
import numpy as np
from deepctr_model import deepfm, inputs
from worker import (
    BATCH_SIZE,
    HIDDEN_UNITS,
    load_rows,
    log_loss,
    network_rows,
    run_task,
    time_epochs,
    time_keras_fit,
)

Figures = dict[str, float]


def fit_xlearn(model: str, train: str, test: str, test_arrays: str, **rest: Any) -> Figures:
    """xLearn prints the time of each epoch itself."""
    _train_xlearn(model, train, "model.bin", quiet=False, **rest)
    _predict_xlearn(model, test, "model.bin", "predictions.txt")
    loss = log_loss(load_rows(test_arrays)[2], np.loadtxt("predictions.txt"))
    return {"log_loss": loss, "model_bytes": Path("model.bin").stat().st_size}


def fit_deepctr(dim: int, train: str, **rest: Any) -> Figures:
    return time_keras_fit(_compiled_deepfm(load_rows(train)[0], dim), inputs, train, **rest)


def fit_network(
    model: str, train: str, dim: int, hidden_units: list[int], length: int, **options: Any
) -> Figures:
    sizes, ids, labels = network_rows(train, length)
    given = {"length": length, **options} if length else {}
    network = getattr(deepctr_model, model)(sizes, dim, tuple(hidden_units), **given)
    labels = [labels] * len(network.outputs)
    network.compile("adam", ["binary_crossentropy"] * len(labels))
    return time_epochs(network, inputs(ids, length), labels if len(labels) > 1 else labels[0], BATCH_SIZE)


def din_on_history(data: str, test: str, dim: int, l2: float) -> Figures:
    """On dense_log.py's files. It stops early on the last tenth of the training rows."""
    import pandas as pd
    from dense_log import COLUMNS, HISTORIES, LABEL
    from sklearn.metrics import roc_auc_score

    frame = pd.concat(parts := [pd.read_csv(path, dtype=str).fillna("") for path in (data, test)])
    names, length = ["movieId", "genre", *(c for c in COLUMNS if c not in ("movieId", "genre"))], 30
    codes = [{value: i + 1 for i, value in enumerate(frame[name].unique())} for name in names]
    columns = [frame[name].map(own).to_numpy()[:, None] for name, own in zip(names, codes, strict=True)]
    for name, own in zip(HISTORIES, codes, strict=False):
        lists = ([own[value] for value in text.split("|") if value] for text in frame[name])
        columns.append(np.array([[0] * (length - len(one)) + one for one in lists]))
    ids, labels = np.hstack(columns).astype(np.int32), frame[LABEL].to_numpy(np.float32)
    cuts = [len(parts[0]) * 9 // 10, len(parts[0])]
    fitting, validation, held_out = zip(
        (inputs(own, length) for own in np.split(ids, cuts)), np.split(labels, cuts), strict=True
    )
    sizes = [len(own) + 1 for own in codes]
    network = deepctr_model.din(sizes, dim, (256, 128, 64), length, l2_reg_embedding=l2)
    from tensorflow import keras

    network.compile("adam", "binary_crossentropy", metrics=[keras.metrics.BinaryCrossentropy("log_loss")])
    stop = keras.callbacks.EarlyStopping("val_log_loss", patience=1, mode="min", restore_best_weights=True)
    network.fit(*fitting, 1024, 30, verbose=0, validation_data=validation, callbacks=[stop])
    chances = network.predict(held_out[0], BATCH_SIZE, verbose=0)
    return {
        "auc": roc_auc_score(held_out[1], chances),
        "log_loss": log_loss(held_out[1], chances),
        "validation_loss": float(stop.best),
    }


def sample(train: str, test: str, rank: int, sweeps: int, seed: int) -> Figures:
    import myfm
    import scipy.sparse

    def matrix(path: str) -> tuple[Any, np.ndarray, list[int]]:
        with np.load(path) as found:
            sizes, ids, values = found["sizes"], found["ids"], found["values"]
            columns = (ids + np.repeat(sizes.cumsum() - sizes, found["slots"]))[ids >= 0]
            entries = values[ids >= 0].astype(float), (np.nonzero(ids >= 0)[0], columns)
            return scipy.sparse.csr_matrix(entries, (len(ids), sizes.sum())), found["labels"], sizes.tolist()

    rows, labels, sizes = matrix(train)
    start = time.perf_counter()
    model = myfm.MyFMRegressor(rank, random_seed=seed)
    model.fit(rows, labels, n_iter=sweeps, n_kept_samples=sweeps * 7 // 8, group_shapes=sizes)
    seconds, (rows, labels, _) = time.perf_counter() - start, matrix(test)
    return {"seconds": seconds, "rmse": float(np.sqrt(np.mean((model.predict(rows) - labels) ** 2)))}


def ingest(data: str) -> Figures:
    import recipe

    start = time.perf_counter()
    recipe.fit_encode(recipe.read(data))
    return {"seconds": time.perf_counter() - start}


def train(model: str, dim: int, data: str, folder: str, epochs: int, settings: Figures) -> None:
    import recipe
    from sparse_text import write_sparse

    frame = recipe.read(data)
    (classes, ids), labels = recipe.fit_encode(frame), frame["label"].to_numpy(np.float32, copy=True)
    del frame
    np.savez(f"{folder}/classes.npz", **{name: values.astype(str) for name, values in classes.items()})
    if model == "deepfm":
        network = _compiled_deepfm(recipe.field_sizes(classes), dim)
        network.fit(inputs(ids), labels, BATCH_SIZE, epochs, verbose=0)
        network.save_weights(f"{folder}/model.weights.h5")
    else:
        write_sparse("rows.txt", model, recipe.field_sizes(classes), ids, labels)
        _train_xlearn(model, "rows.txt", f"{folder}/model.bin", dim, epochs, settings, quiet=True)


def predict(model: str, dim: int, data: str, folder: str, output: str) -> None:
    import pyarrow.csv
    import recipe
    from sparse_text import write_sparse

    classes = dict(np.load(f"{folder}/classes.npz"))
    sizes, ids = recipe.field_sizes(classes), recipe.encode(recipe.read(data), classes)
    if model == "deepfm":
        network = deepfm(sizes, dim, HIDDEN_UNITS)
        network.load_weights(f"{folder}/model.weights.h5")
        table = pyarrow.table({"": network.predict(inputs(ids), BATCH_SIZE, verbose=0).ravel()})
        pyarrow.csv.write_csv(table, output, pyarrow.csv.WriteOptions(include_header=False))
    else:
        write_sparse("rows.txt", model, sizes, ids, np.zeros(len(ids)))
        _predict_xlearn(model, "rows.txt", f"{folder}/model.bin", output)


def _compiled_deepfm(sizes: list[int], dim: int) -> Any:
    network = deepfm(sizes, dim, HIDDEN_UNITS)
    network.compile("adam", "binary_crossentropy")
    return network


def new_xlearn(model: str) -> Any:
    import xlearn

    learner = getattr(xlearn, f"create_{model}")()
    # It would take every core of the machine, where tfctr takes those that the process may use.
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    learner._set_Param({"nthread": threads, "log": "xlearn"})
    return learner


def _train_xlearn(
    model: str, rows: str, path: str, dim: int, epochs: int, settings: Figures, quiet: bool
) -> None:
    learner, parameters = new_xlearn(model), {"task": "binary", "k": dim, "epoch": epochs, **settings}
    learner.setTrain(rows)
    if not parameters.pop("norm"):
        learner.disableNorm()
        Path(f"{path}.unnormalized").touch()  # The model's file does not say so, and predicting needs it.
    if quiet:
        learner.setQuiet()
    learner.fit(parameters, path)


def _predict_xlearn(model: str, rows: str, path: str, output: str) -> None:
    learner = new_xlearn(model)
    learner.setTest(rows)
    learner.setSigmoid()
    if Path(f"{path}.unnormalized").exists():
        learner.disableNorm()
    learner.predict(path, output)


if __name__ == "__main__":
    run_task(fit_xlearn, fit_deepctr, fit_network, din_on_history, sample, ingest, train, predict)
