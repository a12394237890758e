import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

from tests.batches import labels, random_batch, random_model
from tfctr import FeatureEmbedding
from tfctr.optimizers import SparseAdagrad, SparseAdam, SparseFtrl

FTRL = {
    "initial_accumulator_value": 0.1,
    "l1_regularization_strength": 0.3,
    "l2_regularization_strength": 0.2,
    "beta": 0.1,
}
PAIRS = [
    (SparseAdam, keras.optimizers.Adam, {}),
    (SparseAdagrad, keras.optimizers.Adagrad, {"initial_accumulator_value": 0.1}),
    (SparseFtrl, keras.optimizers.Ftrl, FTRL),
]
SPARSE = [pair[0] for pair in PAIRS]


def slices(rows, values):
    return tf.IndexedSlices(tf.constant(values, tf.float32), tf.constant(rows))


@pytest.mark.parametrize(("sparse", "dense", "options"), PAIRS)
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_touching_every_row_with_repeats_equals_the_dense_optimizer(sparse, dense, options, l2):
    table = FeatureEmbedding([3], 2, l2, init_scale=1.0, seed=0).table
    bias = keras.Variable([0.5, -1.0])
    twins = [keras.Variable(table.numpy()), keras.Variable(bias.numpy())]
    schedule = keras.optimizers.schedules.ExponentialDecay(0.1, 1, 0.8)
    ours, theirs, rows = sparse(schedule, **options), dense(schedule, **options), [2, 0, 2, 1, 2]
    for values in np.random.default_rng(0).normal(size=(5, 5, 2)).astype(np.float32):
        summed = 2 * l2 * twins[0].numpy()
        np.add.at(summed, rows, values)
        ours.apply([slices(rows, values), tf.constant(values[0])], [table, bias])
        theirs.apply([tf.constant(summed), tf.constant(values[0])], twins)
    assert_allclose(table.numpy(), twins[0].numpy(), atol=1e-4)
    assert_allclose(bias.numpy(), twins[1].numpy(), atol=1e-4)


@pytest.mark.parametrize(("optimizer", "rate"), [(SparseAdam, 0.03), (SparseAdagrad, 0.5), (SparseFtrl, 0.5)])
def test_rare_and_common_rows_reach_the_optimum_of_the_whole_table_penalty(optimizer, rate):
    """Row r has the loss ½(w - 1)² once in periods[r] steps, so its optimum is 1 / (1 + 2 l2 period)."""
    periods, table, optimizer = (
        np.array([1, 3, 10]),
        FeatureEmbedding([4], 1, 0.1, 0.0).table,
        optimizer(rate),
    )
    optimizer.build([table])

    @tf.function
    def train():
        for step in tf.range(1, 2001):
            rows = tf.cast(tf.where(step % periods == 0)[:, 0], tf.int32)
            optimizer.apply([tf.IndexedSlices(tf.gather(table.value, rows) - 1, rows)], [table])

    train()
    assert_allclose(table.numpy()[:, 0], [*1 / (1 + 0.2 * periods), 0], atol=0.01)
    assert optimizer.state_of(table)["touches"].numpy().tolist() == [2000, 666, 200, 0]


@pytest.mark.parametrize("optimizer", SPARSE)
def test_a_huge_penalty_on_a_rare_row_shrinks_it_without_overshooting(optimizer):
    table, optimizer = FeatureEmbedding([2], 1, l2=1000.0).table, optimizer(0.5)
    table.assign([[0.01], [0.01]])
    optimizer.build([table])
    optimizer.iterations.assign(100_000)
    optimizer.apply([slices([0], [[-1e-3]])], [table])
    assert 0 <= table.numpy()[0, 0] < 1e-6
    assert table.numpy()[1, 0] == np.float32(0.01)


@pytest.mark.parametrize("optimizer", SPARSE)
def test_an_assigned_learning_rate_is_used_even_if_zero(optimizer):
    model, optimizer = random_model("fm"), optimizer()
    model.compile(optimizer, "binary_crossentropy")
    changes = []
    for rate in (0.0, 0.1):
        optimizer.learning_rate, before = rate, model.embedding.table.numpy()
        model.train_on_batch(random_batch(), labels())
        changes.append(np.abs(model.embedding.table.numpy() - before).max())
    assert changes[0] < 1e-6
    assert 0.05 < changes[1] < 1


def test_a_stock_embedding_with_repeated_ids_takes_one_adam_step():
    embedding = keras.layers.Embedding(3, 1, embeddings_initializer="zeros")
    model = keras.Sequential([keras.Input((), dtype="int32"), embedding])
    model.compile(SparseAdam(0.1), "mse")
    model.train_on_batch(np.ones(16, np.int32), np.ones((16, 1)))
    assert_allclose(embedding.get_weights()[0][:, 0], [0, 0.1, 0], atol=1e-5)


def test_a_table_looked_up_twice_takes_one_adam_step():
    layer, optimizer = FeatureEmbedding([3], 2, init_scale=0.0), SparseAdam(0.1)

    @tf.function(autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = layer(np.array([[1]])) - 3 * layer(np.array([[1]]))
        optimizer.apply([tape.gradient(loss, layer.table)], [layer.table])

    step()
    assert_allclose(layer.table.numpy()[:, 0], [0, 0.1, 0], atol=1e-5)
    assert_allclose(optimizer.state_of(layer.table)["momentum"].numpy()[1], -0.2, atol=1e-6)


@pytest.mark.parametrize("optimizer", SPARSE)
def test_training_goes_on_from_a_saved_model_as_if_unbroken(optimizer, tmp_path):
    model = random_model("fm", l2=0.01)
    model.compile(optimizer(), "binary_crossentropy")
    model.train_on_batch(random_batch(size=2), labels(2))
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    for each in (model, loaded):
        each.train_on_batch(random_batch(size=2, seed=1), labels(2))
    assert_allclose(loaded.embedding.table.numpy(), model.embedding.table.numpy())


@pytest.mark.parametrize(
    ("options", "dtype"),
    [({"clipnorm": 1e6}, "float32"), ({"global_clipnorm": 1e6}, "float32"), ({}, "mixed_float16")],
)
def test_clipping_that_never_bites_and_loss_scaling_change_no_step(options, dtype):
    models = [random_model("fm", l2=0.01), random_model("fm", l2=0.01, dtype=dtype)]
    for model, optimizer in zip(models, [SparseAdam(0.1), SparseAdam(0.1, **options)], strict=True):
        model.compile(optimizer, "binary_crossentropy")
        for seed in range(2):
            model.train_on_batch(random_batch(size=2, seed=seed), labels(2))
    assert_allclose(models[1].embedding.table.numpy(), models[0].embedding.table.numpy(), atol=1e-5)


@pytest.mark.parametrize("option", ["clipnorm", "global_clipnorm", "clipvalue"])
def test_clipping_sees_the_sum_of_an_ids_repeats(option):
    table, optimizer = keras.Variable(np.zeros((2, 1), np.float32)), SparseAdam(**{option: 2.0})
    optimizer.apply([slices([1] * 4, [[1.0]] * 4)], [table])
    assert_allclose(optimizer.state_of(table)["momentum"].numpy()[:, 0], [0, 0.2], atol=1e-6)
