"""tfctr's side of the benchmarks, one task a process: tasks.py TASK JSON_ARGUMENTS"""

import json
import os
import time
import timeit
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow.parquet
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

import tfctr
from tfctr.data import presets, read
from tfctr.machine import start_tensorflow

Figures = dict[str, float]


def fit_fused(model: str, dim: int, train: str, test: str, epochs: int, settings: Figures) -> Figures:
    from tfctr.solvers.fused import FusedSolver

    sizes, ids, labels = load_rows(train)
    fitted = getattr(tfctr, model.upper())(sizes, dim, l2=settings["l2"], seed=0)
    tfctr.solvers.fit(fitted, ids[:64], labels[:64], learning_rate=1e-9)  # This compiles the kernel.
    start = time.perf_counter()
    tfctr.solvers.fit(fitted, ids, labels, epochs=epochs, learning_rate=settings["learning_rate"])
    seconds = time.perf_counter() - start
    _, ids, labels = load_rows(test)
    weights = sum(weight.shape.num_elements() * weight.value.dtype.size for weight in fitted.weights)
    return {
        "seconds": seconds,
        "log_loss": log_loss(labels, fitted.predict(ids, 512, verbose=0)),
        "model_bytes": weights + FusedSolver(fitted, logistic=True).state.nbytes,
    }


def fit_shape(model: str, dim: int, train: str, test: str, epochs: int) -> Figures:
    """The better of two whole calls, each on a new model."""
    layout, batch, labels = _load_shape(train)
    times = []
    for _ in range(2):
        fitted = getattr(tfctr, model.upper())(layout, dim, seed=0)
        start = time.perf_counter()
        tfctr.solvers.fit(fitted, batch, labels, epochs=epochs)
        times.append(time.perf_counter() - start)
    _, batch, labels = _load_shape(test)
    return {"seconds": min(times), "log_loss": log_loss(labels, fitted.predict(batch, 512, verbose=0))}


def fit_keras(model: str, dim: int, train: str, batch_size: int, stacked: bool) -> Figures:
    import keras

    layout, batch, labels = _load_shape(train)
    network = getattr(tfctr, model.upper())(layout, dim, seed=0)
    if stacked:
        inputs, fields = layout.inputs(), layout.num_fields
        factors = tfctr.FeatureEmbedding(layout, network.embedding.dim, l2=1e-5)(inputs)
        if model == "fm":
            pairs = tfctr.FMInteraction()(factors)
        else:
            pairs = tfctr.FieldAwareInteraction()(keras.layers.Reshape((fields, fields, dim))(factors))
        network = keras.Model(
            inputs, keras.ops.sigmoid(tfctr.Linear(layout, activation=None)(inputs) + pairs)
        )
    network.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
    rows = min(len(labels), 100 * batch_size)
    return {"rows": rows} | time_epochs(network, {"ids": batch["ids"][:rows]}, labels[:rows], batch_size)


def fit_network(model: str, train: str, dim: int, hidden_units: list[int], length: int) -> Figures:
    """Also the operations in its dense layers, and the rate of a large matrix product."""
    import tensorflow as tf

    sizes, ids, labels = network_rows(train, length)
    fields = [tfctr.Field(f"f{i}", size) for i, size in enumerate(sizes)]
    if length:
        fields += [tfctr.Field(f"h{i}", sizes[i], length, f"f{i}", history="h") for i in (0, 1)]
    outputs = 2 if model == "mmoe" else 1
    make = {"deepfm": tfctr.DeepFM, "dcn": tfctr.DCN, "din": tfctr.DIN, "mmoe": tfctr.MMoE}[model]
    network = make(tfctr.FeatureLayout(fields), dim, hidden_units, num_outputs=outputs, seed=0)
    network.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
    found = time_epochs(network, ids, np.column_stack([labels] * outputs), BATCH_SIZE)
    square = tf.ones((2048, 2048))
    limit = 2 * 2048**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=9))
    # A kernel is in three products: forward, and for each of its two gradients.
    dense = sum(np.prod(weight.shape) for weight in network.weights if "kernel" in weight.name)
    return found | {"share_of_limit": 6 * int(dense) * len(ids) / found["seconds"] / limit}


def sample(train: str, test: str, rank: int, sweeps: int, seed: int) -> Figures:
    from tfctr.solvers.gibbs import SWEEPS_AN_EPOCH, GibbsSampler

    layout, batch, labels = _load_shape(train)
    mean, deviation = labels.mean(), labels.std()
    for epochs in (1, sweeps // SWEEPS_AN_EPOCH):  # The first run compiles the kernels.
        start = time.perf_counter()
        sampler = GibbsSampler(tfctr.FM(layout, 4 * (rank + 1), activation=None), False, seed)
        for _ in range(epochs):
            sampler.learn([{**batch, "labels": (labels - mean) / deviation}])
    seconds, (_, batch, labels) = time.perf_counter() - start, _load_shape(test)
    return {
        "seconds": seconds,
        "rmse": float(deviation) * sampler.loss([{**batch, "labels": (labels - mean) / deviation}]) ** 0.5,
    }


def _load_shape(path: str) -> tuple[Any, dict[str, np.ndarray], np.ndarray]:
    with np.load(path) as found:
        pairs = enumerate(zip(found["sizes"].tolist(), found["slots"].tolist(), strict=True))
        layout = tfctr.FeatureLayout(tfctr.Field(str(i), size, slots) for i, (size, slots) in pairs)
        return layout, {key: found[key] for key in ("ids", "values") if key in found}, found["labels"]


def fit_deepfm(dim: int, policy: str, train: str, **rest: Any) -> Figures:
    model = tfctr.DeepFM(load_rows(train)[0], dim, HIDDEN_UNITS, dtype=policy, seed=0)
    model.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
    return time_keras_fit(model, lambda ids: ids, train, **rest)


def ingest_by_library(data: str) -> Figures:
    sparse = tfctr.Schema(label="label", features=[tfctr.SparseRow()])
    schema = sparse if data.endswith(".ffm") else presets.CRITEO
    encoder = tfctr.FeatureEncoder(schema)
    start = time.perf_counter()
    rows = read(data, schema)
    encoder.adapt(rows)
    for _ in encoder.dataset(rows, BATCH_SIZE):
        pass
    return {"seconds": time.perf_counter() - start}


def ingest_by_pipeline(data: str) -> Figures:
    from tfctr.pipeline.artifacts import Store
    from tfctr.pipeline.flow import prepare
    from tfctr.pipeline.runner import open_job

    settings = tfctr.Settings(schema=None if data.endswith(".ffm") else "criteo", output="model")
    start = time.perf_counter()
    store = Store(settings.work_folder)
    with store.locked():
        prepare(open_job(data, settings, store))
    return {"seconds": time.perf_counter() - start}


def prepare_on_cluster(data: str, workers: int) -> Figures:
    """On as many cores as workers, which the driver shares. With no workers, on the driver and all cores.

    Each process has imported TensorFlow before the clock starts.
    """
    import dataclasses

    from tfctr.distributed.workers import connected
    from tfctr.machine import start_tensorflow
    from tfctr.pipeline.artifacts import Store
    from tfctr.pipeline.flow import prepare
    from tfctr.pipeline.runner import open_job

    start_tensorflow()
    for thread in psutil.Process().threads() if workers else ():
        os.sched_setaffinity(thread.id, sorted(os.sched_getaffinity(thread.id))[:workers])
    settings = tfctr.Settings(schema="criteo", output="model", model="fm")
    store = Store(settings.work_folder)
    with store.locked(), connected("local" if workers else None, workers) as cluster:
        if cluster:
            list(cluster.map(lambda _: [time.sleep(3)], range(workers)))
        start = time.perf_counter()
        prepare(dataclasses.replace(open_job(data, settings, store), workers=cluster))
        return {"seconds": time.perf_counter() - start, **{t.component: t.seconds for t in store.timings}}


def train_in_steps(data: str, **options: Any) -> Figures:
    result = tfctr.train(data, schema="criteo", output="model", **options)
    assets = result.version / "assets.extra"
    columns = json.loads((assets / "statistics.json").read_bytes())["features"].values()
    kept = pyarrow.parquet.read_metadata(assets / "vocabulary.parquet").num_rows
    sizes = {"distinct ids": sum(column.get("distinct", 0) for column in columns), "kept ids": kept}
    on_disk = sum(file.stat().st_size for file in Path(".tfctr").rglob("*"))
    return {
        **result.metrics,
        **sizes,
        "work bytes": on_disk,
        **{t.component: t.seconds for t in result.timings},
    }


def count_values(data: str) -> None:
    schema = tfctr.Schema(features=[tfctr.Categorical("id")])
    tfctr.FeatureEncoder(schema).adapt(tfctr.data.read(data, schema))


def table_size(model: str) -> Figures:
    return {"table_rows": tfctr.load(model).model.layout.num_rows}


def train(data: str, output: str = "model", **options: Any) -> Figures:
    return tfctr.train(data, output=output, **options).metrics


if __name__ == "__main__":
    start_tensorflow()
    run_task(
        fit_fused,
        fit_shape,
        fit_keras,
        fit_network,
        sample,
        fit_deepfm,
        ingest_by_library,
        ingest_by_pipeline,
        prepare_on_cluster,
        train_in_steps,
        count_values,
        table_size,
        train,
    )
