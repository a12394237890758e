"""What a training step and an inference call do, and what they do not."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests import oracles
from tests.batches import LAYOUT, MODELS, labels, random_batch, random_model
from tfctr import metrics
from tfctr.native.memory import writable
from tfctr.optimizers import SparseAdagrad, SparseAdam, SparseFtrl

OPTIMIZERS = [SparseAdam, SparseAdagrad, SparseFtrl]


def operations(function, *arguments):
    graph = tf.function(function, autograph=False).get_concrete_function(*arguments).graph
    return graph.get_operations()


def tensors(batch):
    return keras.tree.map_structure(tf.constant, batch)


@pytest.mark.parametrize("kind", ["fm", "fm4", "libffm", "concat"])
@pytest.mark.parametrize("keys", [["ids"], ["ids", "values", "fields"]])
def test_the_tables_gradient_equals_the_formulas_and_names_each_row_once(kind, keys):
    model, batch = random_model(kind), random_batch(keys, size=4)
    with tf.GradientTape() as tape:
        score = model.score(batch)
    found = tape.gradient(score, model.embedding.table)
    expected = oracles.gradient(
        lambda table: oracles.score(model, batch, table), model.embedding.table.numpy()
    )
    assert_allclose(tf.convert_to_tensor(found), expected, atol=1e-5)
    row_numbers = oracles.embed(
        LAYOUT, 1 + np.arange(LAYOUT.num_rows)[:, None], {**batch, "values": batch["ids"] * 0 + 1}
    )
    assert sorted(found.indices.numpy()) == sorted(set(row_numbers.ravel() - 1) - {-1})


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize("l2", [0.0, 0.05])
def test_stock_adam_gets_the_whole_objectives_step_when_ids_repeat(stacked, l2):
    inner, batch = random_model("fm", l2=l2), random_batch(size=3)
    inputs = LAYOUT.inputs()
    model = keras.Model(inputs, inner(inputs)) if stacked else inner
    before = inner.embedding.table.numpy()

    def objective(table):
        score = oracles.score(inner, batch, table)
        return np.mean(np.logaddexp(0, score) - labels(3) * score) + l2 * np.sum(table**2)

    slope = oracles.gradient(objective, before)
    model.compile("adam", "binary_crossentropy")
    model.train_on_batch(batch, labels(3))
    expected = -0.001 * slope / (np.abs(slope) + 1e-7 / np.sqrt(0.001))  # Adam's first step.
    assert_allclose(inner.embedding.table.numpy() - before, expected, atol=1e-6)


@pytest.mark.parametrize(("kind", "optimizer"), list(zip(MODELS, OPTIMIZERS * 3, strict=False)))
def test_xla_compiles_a_step_and_gives_the_same_weights(kind, optimizer):
    results = []
    for jit_compile in (False, True):
        model = random_model(kind, l2=0.01)
        model.compile(optimizer(), "binary_crossentropy", metrics=[metrics.AUC()], jit_compile=jit_compile)
        assert model.jit_compile == jit_compile
        for seed in range(3):
            model.train_on_batch(random_batch(size=2, seed=seed), labels(2))
        results.append(model.get_weights())
    if kind == "concat":  # XLA draws other dropout masks, so compare only which rows moved.
        start = random_model(kind).get_weights()
        results = [
            [new != old for new, old in zip(r, start, strict=True) if len(old) == LAYOUT.num_rows]
            for r in results
        ]
    for plain, compiled in zip(*results, strict=True):
        assert_allclose(compiled, plain, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "optimizer", "dtype"),
    [
        ("ffm", SparseAdagrad, "float32"),
        ("fm", SparseFtrl, "float32"),
        ("deepfm", SparseAdam, "float32"),
        ("deepfm", SparseAdam, "mixed_bfloat16"),
    ],
)
@pytest.mark.parametrize("kernels", [True, False])
def test_a_step_makes_no_tensor_of_a_tables_size(kind, optimizer, dtype, kernels, monkeypatch):
    monkeypatch.setattr("tfctr.backend.sparse.KERNEL_ROWS", 0 if kernels else 10**9)
    model = MODELS[kind]([50_000, 50_003], dtype=dtype)
    model.compile(optimizer(), "binary_crossentropy")
    data = tensors((np.array([[1, 2], [1, -1]]), labels(2)))
    step = tf.function(model.train_step, autograph=False)
    step(data)
    graph = step.get_concrete_function(data).graph
    # A kernel is handed the variable's own memory, which then must stay where it is.
    outputs = [x for op in graph.get_operations() for x in op.outputs]
    outputs = [
        x
        for x in outputs
        if x.op.type != "ReadVariableOp" or not all("PyFunc" in op.type for op in x.consumers())
    ]
    addresses = set()
    for _ in range(4):
        step(data)
        with writable(model.embedding.table) as table:
            addresses.add(table.ctypes.data)
        del table
    assert len(addresses) == 1
    assert [x.name for x in outputs if x.shape.rank and 100_003 in x.shape.as_list()] == []
    types = [op.type for op in graph.get_operations()]
    assert types.count("Unique") == (0 if kernels else 2)  # The tables' own, which Grappler merges.
    assert kernels or types.count("ResourceScatterUpdate") >= 6
    assert not any(x.dtype == tf.string for x in outputs)


@pytest.mark.parametrize("kind", MODELS)
def test_inference_holds_nothing_of_training_and_reads_no_whole_table(kind):
    found = operations(random_model(kind), tensors(random_batch()))
    assert not {op.type for op in found} & {
        "Unique",
        "IdentityN",
        "PartitionedCall",
        "StatefulPartitionedCall",
    }
    reads = [op.outputs[0].shape[0] for op in found if op.type == "ReadVariableOp"]
    assert LAYOUT.num_rows not in reads


def test_a_batch_of_only_padding_moves_no_row():
    model = random_model("fm", l2=0.1)
    model.compile(SparseAdam(), "binary_crossentropy")
    before = model.embedding.table.numpy()
    model.train_on_batch(np.full((2, 6), -1), labels(2))
    assert (model.embedding.table.numpy() == before).all()
