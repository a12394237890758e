import keras
import numpy as np
import pytest
import scipy.sparse
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from tfctr import FFM, FM, DeepFM, FeatureLayout, Field, InputError, Linear, TrainingError, solvers
from tfctr.chunks import ORDER, concatenate, take
from tfctr.data import from_sparse, synthetic
from tfctr.solvers import FusedSolver, shuffling
from tfctr.solvers.kernel import (
    FACTOR_SQUARES,
    FACTORS_AT_FULL_RATE,
    TOUCHES,
    WEIGHT_SQUARES,
    WEIGHTS_AT_FULL_RATE,
)

# Each (fields, k) is compiled on first use, so the tests share a few.
LAYOUT = FeatureLayout([Field("item", 6), Field("tags", 6, slots=3), Field("last", 6, shares="item"), 3])
MODELS = {
    "linear": Linear,
    "fm3": lambda layout, **options: FM(layout, 3, **options),
    "fm16": lambda layout, **options: FM(layout, 16, **options),
    "fm20": lambda layout, **options: FM(layout, 20, **options),
    "ffm": lambda layout, **options: FFM(layout, 4, **options),
    "libffm": lambda layout, **options: FFM(layout, 5, linear=False, normalize=True, **options),
}
VALUES = [[1.5, -0.5, 0.25, 2.0, 1.0, -1.0]]
ROWS = {
    "ids alone": {"ids": [[1, 0, 3, 5, 4, 2]]},
    "padded, out of range and weighted": {"ids": [[1, -1, 3, 5, 6, 2]], "values": VALUES, "weights": [2.5]},
    "with fields": {"ids": [[1, 0, 3, 5, 4, 2]], "values": VALUES, "fields": [[3, 3, 1, 0, 2, 1]]},
    "no features": {"ids": [[-1] * 6], "values": VALUES},
}


def random_model(kind, logistic=True, **options):
    model = MODELS[kind](LAYOUT, activation="sigmoid" if logistic else None, **{"l2": 0.0} | options)
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.2, weight.shape))
    model.calibration.assign([0.7, -0.3])
    return model


def chunk_of(**arrays):
    return {
        key: np.asarray(a, np.int32 if key in ("ids", "fields") else np.float32) for key, a in arrays.items()
    }


def keras_loss(model, chunk, logistic):
    loss = keras.losses.BinaryCrossentropy() if logistic else keras.losses.MeanSquaredError()
    batch = {key: tf.constant(chunk[key]) for key in ("ids", "values", "fields") if key in chunk}
    return loss(chunk["labels"][:, None], model(batch), chunk.get("weights"))


def adagrad_step(model, solver, chunk):
    """Each variable after a step on TensorFlow's gradient, with one accumulator a table row."""
    present = (chunk["ids"] >= 0) & (chunk["ids"] < LAYOUT.sizes[chunk.get("fields", LAYOUT.slot_fields)])
    norm = (present * chunk.get("values", 1) ** 2).sum()
    twin = FusedSolver(type(model).from_config(model.get_config()), solver.logistic)
    twin.model.set_weights(model.get_weights())
    twin.state[:, FACTOR_SQUARES] = 1e-9
    twin.learn([chunk])
    added = twin.state[:, FACTOR_SQUARES]
    # Variables, their accumulators, and the row's size, beyond 1 of which a step is shortened.
    parts = [(model.bias, solver.bias_state[1], 1)]
    for layer, column, size in (
        (model.linear_embedding, WEIGHT_SQUARES, norm / WEIGHTS_AT_FULL_RATE),
        (model.embedding, FACTOR_SQUARES, norm * getattr(model, "embedding_dim", 0) / FACTORS_AT_FULL_RATE),
    ):
        parts.append((layer and layer.table, solver.state[:, column], size))
    for variable, before, size in parts:
        if variable is not None:
            with tf.GradientTape() as tape:
                loss = keras_loss(model, chunk, solver.logistic)
            gradient = (
                tf.convert_to_tensor(tape.gradient(loss, variable.value))
                .numpy()
                .reshape(len(variable.numpy()), -1)
            )
            squares = (gradient**2).mean(axis=1)
            if model.embedding and variable is model.embedding.table and present.any():
                # An example's slots share one squared slope, which an FM takes as their mean.
                rows = np.asarray(model.slots(chunk).rows)[present]
                x = np.broadcast_to(chunk.get("values", 1), present.shape)[present]
                slope, mean = added[rows] / x**2, np.mean(squares[rows] / x**2)
                assert_allclose(slope, mean, rtol=0.01 if isinstance(model, FM) else 0.7)
                squares[rows] = x**2 * slope.mean()
            step = gradient / np.sqrt(max(size, 1) * (before + squares))[:, None]
            yield variable, variable.numpy() - solver.learning_rate * step.reshape(variable.shape)


@pytest.mark.parametrize("logistic", [True, False], ids=["binary", "regression"])
@pytest.mark.parametrize("kind", MODELS)
def test_a_step_is_adagrad_on_the_keras_models_gradient(kind, logistic):
    model = random_model(kind, logistic)
    solver = FusedSolver(model, logistic, learning_rate=0.1)
    for number, (name, row) in enumerate(ROWS.items()):
        chunk = chunk_of(**row, labels=[number % 2 if logistic else number - 1.5])
        loss, expected = float(keras_loss(model, chunk, logistic)), list(adagrad_step(model, solver, chunk))
        assert len(expected) == len(model.trainable_weights)
        assert solver.learn([chunk]) == pytest.approx(loss, rel=1e-4), name
        for variable, after in expected:
            assert_allclose(variable.numpy(), after, atol=2e-6, err_msg=f"{name}: {variable.path}")


@pytest.mark.parametrize("logistic", [True, False], ids=["binary", "regression"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_loss_is_the_keras_models_and_measuring_it_changes_nothing(kind, logistic):
    random, shape = np.random.default_rng(0), (200, LAYOUT.num_slots)
    chunk = chunk_of(
        ids=random.integers(-2, 8, shape),
        values=random.normal(size=shape),
        fields=random.integers(-1, 5, shape),
        labels=random.integers(2, size=200),
        weights=random.random(200),
    )
    model = random_model(kind, logistic, l2=0.1)
    solver, before = FusedSolver(model, logistic), model.get_weights()
    halves = [{key: array[part] for key, array in chunk.items()} for part in (slice(50), slice(50, None))]
    assert solver.loss(halves) == pytest.approx(float(keras_loss(model, chunk, logistic)), rel=1e-4)
    assert_array_equal(flat(model.get_weights()), flat(before))
    assert solver.rows_seen == 0


def flat(arrays):
    return np.concatenate([np.ravel(array) for array in arrays])


def test_an_id_beyond_int32_touches_no_row():
    model = random_model("linear")
    before = model.linear_embedding.table.numpy()
    solvers.fit(model, np.full((4, 6), 2**32 + 1), np.ones(4))
    assert_array_equal(model.linear_embedding.table.numpy(), before)


@pytest.mark.parametrize("logistic", [True, False], ids=["binary", "regression"])
def test_l2_is_that_of_the_whole_table_for_rare_and_frequent_ids(logistic):
    random, rows, l2 = np.random.default_rng(0), 4000, 0.002
    shares = np.r_[0.5, 0.3, 0.1, np.full(20, 0.005)]
    ids = np.column_stack([random.choice(23, rows, p=shares), random.integers(3, size=rows)])
    design = np.hstack([np.eye(23)[ids[:, 0]], np.eye(3)[ids[:, 1]]])
    score = design @ random.normal(size=26)
    if logistic:
        labels = score + random.logistic(size=rows) > 0
        best = LogisticRegression(alpha=2 * l2 * rows, tol=1e-8).fit(design, labels).coef_[0]
    else:
        labels, centred = score + random.normal(0, 0.3, rows), design - design.mean(axis=0)
        best = np.linalg.solve(centred.T @ centred / rows + l2 * np.eye(26), centred.T @ labels / rows)
    model = Linear([23, 3], l2=l2, activation="sigmoid" if logistic else None)
    solvers.fit(model, ids, labels, epochs=300, learning_rate=0.1, threads=1)
    found = model.linear_embedding.table.numpy().ravel()
    assert_allclose(found, best, atol=0.05)
    assert np.linalg.norm(found[3:23]) == pytest.approx(np.linalg.norm(best[3:23]), rel=0.05)


@pytest.mark.parametrize("by_frequency", [False, True])
def test_factors_reach_the_penalised_factorization(by_frequency):
    # On a full n×n grid, L2 on both factors lowers each singular value by l2 n².
    n, l2, random = 6, 0.02, np.random.default_rng(0)
    left, right = (np.linalg.qr((x := random.normal(size=(n, 2))) - x.mean(axis=0))[0] for _ in range(2))
    ids, singular = np.indices((n, n)).reshape(2, -1).T, np.array([5.0, 3.0])
    labels = (left * singular @ right.T).ravel()
    model = FM([n, n], 3, l2=l2, activation=None, seed=0, init_scale=0.1)
    solver = FusedSolver(model, False, 0.1, threads=1, l2_by_frequency=by_frequency)
    order = np.concatenate([random.permutation(n * n) for _ in range(2000)])
    solver.learn([chunk_of(ids=ids[order], labels=labels[order])])
    lowered = singular - l2 * n**2 * (n**-0.5 if by_frequency else 1)
    assert_allclose(model(ids).numpy().reshape(n, n), left * lowered @ right.T, atol=0.02)


@pytest.fixture(scope="module")
def parity():
    """Labels that only pairs explain."""
    ids = np.random.default_rng(0).integers(10, size=(45_000, 2))
    return ids, ids.sum(axis=1) % 2


def trained(*data, **options):
    model = FM([10, 10], 3, seed=0)
    return model, solvers.fit(model, *data, **options).history


def test_one_thread_repeats_exactly_and_two_learn_as_well(parity):
    first, again, other, two = (
        trained(*parity, epochs=2, **options)
        for options in ({"threads": 1}, {"threads": 1}, {"threads": 1, "seed": 1}, {"threads": 2})
    )
    assert_array_equal(flat(first[0].get_weights()), flat(again[0].get_weights()))
    assert (flat(first[0].get_weights()) != flat(other[0].get_weights())).any()
    assert two[1]["loss"][-1] < 2 * first[1]["loss"][-1] < 0.1


def test_the_keras_model_is_trained_in_place_and_goes_on_working(parity):
    ids, labels = (array[:5000] for array in parity)
    model = FM([10, 10], 3, l2=1e-5, seed=0)
    model.compile("adam", "binary_crossentropy")
    assert model.evaluate(ids, labels, batch_size=5000, verbose=0) > 0.69
    for _ in range(2):  # Reading a variable works differently once it has been read sparsely.
        variable = model.embedding.table.value
        earlier = [*model.get_weights(), variable.read_value(), tf.identity(variable), np.asarray(variable)]
        copies = flat(earlier)
        solvers.fit(model, ids, labels, epochs=2)
        assert_array_equal(flat(earlier), copies)
    assert (model.predict(ids, batch_size=5000, verbose=0).round().ravel() == labels).all()
    first, second = model.fit(ids, labels, batch_size=500, epochs=2, verbose=0).history["loss"]
    assert second < first < 0.1


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_dataset_a_list_and_arrays_give_the_same_model(parity, shuffle):
    ids, labels = (array[:1000] for array in parity)
    weights, options = np.linspace(0, 2, 1000), {"epochs": 2, "shuffle": shuffle}
    expected, _ = trained(ids, labels, sample_weight=weights, **options)
    dataset = tf.data.Dataset.from_tensor_slices(({"ids": ids}, labels[:, None], weights)).batch(300)
    for source in (dataset, list(dataset)):
        assert_array_equal(flat(trained(source, **options)[0].get_weights()), flat(expected.get_weights()))


@pytest.mark.parametrize("buffer_bytes", [shuffling.BUFFER_BYTES, 40_000])
def test_a_dataset_sorted_by_label_trains_well(parity, monkeypatch, buffer_bytes):
    monkeypatch.setattr(shuffling, "BUFFER_BYTES", buffer_bytes)
    ids, labels = parity[0], np.arange(45_000) >= 27_000
    model, _ = trained(tf.data.Dataset.from_tensor_slices((ids, labels)).batch(500))
    assert np.mean(model(ids)) == pytest.approx(0.4, abs=0.03)


def test_a_shuffle_through_a_file_keeps_each_row_once_and_whole(monkeypatch):
    monkeypatch.setattr(shuffling, "BUFFER_BYTES", 1000)
    batches = ({"ids": part[:, None], "labels": part / 2} for part in np.array_split(np.arange(1003), 40))
    rows = concatenate(take(c, c.pop(ORDER)) for c in shuffling.shuffled(batches, np.random.default_rng(0)))
    assert_array_equal(np.sort(rows["ids"].ravel()), np.arange(1003))
    assert_array_equal(rows["labels"] * 2, rows["ids"].ravel())


@pytest.mark.parametrize(("table", "option"), [("embedding", "l2"), ("linear_embedding", "linear_l2")])
def test_a_penalty_set_on_a_table_is_applied_and_saved(parity, table, option):
    expected = FM([10, 10], 3, seed=0, **{"l2": 0.001, "linear_l2": 0.001, option: 0.1})
    changed = FM([10, 10], 3, seed=0, l2=0.001)
    getattr(changed, table).l2 = 0.1
    for model in (expected, changed, rebuilt := FM.from_config(changed.get_config())):
        solvers.fit(model, *parity, threads=1)
    for model in (changed, rebuilt):
        assert_array_equal(flat(model.get_weights()), flat(expected.get_weights()))


@pytest.mark.parametrize("epochs", [2, 200])
def test_validation_stops_training_and_keeps_the_best_weights(parity, epochs):
    ids, labels = (array[:500] for array in parity)
    noisy = np.where(np.arange(500) % 4, labels, 1 - labels)
    model, history = trained(ids, labels, epochs=epochs, validation_data=(ids, noisy), patience=3)
    losses = history["val_loss"]
    assert len(losses) == min(epochs, np.argmin(losses) + 1 + 3) < 200
    assert float(keras_loss(model, chunk_of(ids=ids, labels=noisy), True)) == pytest.approx(min(losses), 1e-5)


IDS, LABELS = np.zeros((4, 2), int), np.zeros(4)
OFFSET = IDS + np.array([0, 10])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ((IDS,), {}, "labels are missing"),
        (([(IDS,)],), {}, "labels are missing"),
        ((IDS, LABELS[:3]), {}, "differ in their rows"),
        ((IDS, LABELS), {"sample_weight": [1]}, "differ in their rows"),
        ((IDS, LABELS - 1), {}, "labels from 0 to 1"),
        ((IDS, LABELS + np.nan), {}, "labels from 0 to 1"),
        ((IDS + 0.0, LABELS), {}, "ids must be integers"),
        ((IDS[:, :1], LABELS), {}, "ids must be integers"),
        (({"ids": IDS, "values": IDS[:, :1]}, LABELS), {}, "values must have the shape"),
        ((IDS[:0], LABELS[:0]), {}, "no rows"),
        ((IDS, LABELS), {"sample_weight": LABELS - 2}, "0 or more"),
        ((IDS, LABELS), {"learning_rate": -1}, "above 0"),
        (([(IDS, LABELS)],), {"sample_weight": LABELS}, "A dataset holds its own"),
        ((tf.data.Dataset.from_tensors((IDS, LABELS)), LABELS), {}, "A dataset holds its own"),
        (([(IDS, LABELS), (IDS, LABELS, LABELS)],), {}, "The batches differ"),
        (({"ids": IDS, "value": IDS}, LABELS), {}, 'Did you mean "values"'),
        (({"id": IDS}, LABELS), {}, 'needs the key "ids"'),
        ((OFFSET, LABELS), {}, "offset across fields"),
        (([(OFFSET, LABELS)],), {}, "offset across fields"),
        ((IDS, LABELS), {"validation_data": (OFFSET, LABELS)}, "offset across fields"),
    ],
)
def test_bad_input_is_explained(data, options, message):
    with pytest.raises(InputError, match=message):
        trained(*data, **options)


def test_a_spent_generator_and_a_nan_loss_stop_training():
    with pytest.raises(InputError, match="generator"):
        trained(iter([(IDS, LABELS)]), epochs=2)
    with pytest.raises(TrainingError, match="NaN"):
        trained({"ids": IDS, "values": IDS + np.nan}, LABELS)


def test_other_models_and_losses_are_refused():
    hinge = Linear([2, 2], activation=None)
    hinge.compile(loss="hinge")
    for model in (DeepFM([2, 2], 2, (2,)), FM([2, 2], 2, order=3), Linear([2, 2], activation="relu"), hinge):
        with pytest.raises(InputError, match="The fused solver"):
            solvers.fit(model, IDS, LABELS)


def test_a_sparse_matrix_trains_an_fm_of_one_field():
    random = np.random.default_rng(0)
    matrix = (random.random((4000, 6)) < 0.4).astype(np.float32)
    batch, labels = from_sparse(scipy.sparse.csr_array(matrix)), matrix[:, 0] * matrix[:, 1]
    model = FM([6], 16)
    solvers.fit(model, batch, labels, epochs=5)
    assert ((model.predict(batch, verbose=0)[:, 0] > 0.5) == labels).all()


def test_threads_with_their_own_hot_rows_count_every_touch_and_learn_like_one(monkeypatch):
    sizes, ids, labels = synthetic.encoded(70_000, num_fields=6, num_ids=3000)
    losses = []
    for threads in (1, 4):
        solver = FusedSolver(FM(sizes, 16, seed=0), True, threads=threads)
        solver.learn([{"ids": ids, "labels": labels}] * 2)
        counts = np.bincount((ids + solver.model.layout.offsets).ravel(), minlength=sum(sizes))
        assert_allclose(solver.state[:, TOUCHES], 2 * counts, atol=2)  # A race on a cold row may lose one.
        losses.append(solver.loss([{"ids": ids, "labels": labels}]))
    assert losses[1] == pytest.approx(losses[0], rel=0.03)

    monkeypatch.setattr("tfctr.solvers.fused._MOST_COUNTED", 100_000)
    solver.learn([{"ids": ids, "labels": labels}])
    assert solver.rows_seen < 100_000
    assert solver.state[0, TOUCHES] / solver.rows_seen == pytest.approx(counts[0] / len(ids), rel=0.02)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("row", ROWS)
def test_scores_are_the_models(kind, row):
    model, chunk = random_model(kind), chunk_of(**ROWS[row])
    batch = {key: chunk[key] for key in ("ids", "values", "fields") if key in chunk}
    assert_allclose(FusedSolver(model, True).scores(batch), tf.function(model.score)(batch)[:, 0], atol=1e-5)


def test_fit_takes_its_rate_and_penalties_from_the_data_unless_they_are_given(monkeypatch):
    steps, run = [], FusedSolver._run_threads
    monkeypatch.setattr(FusedSolver, "_run_threads", lambda *given: steps.append(given[4]) or run(*given))
    for rows, options, rate in [(100, {}, None), (400, {}, None), (400, {"l2": 1e-5}, 0.3)]:
        ids, model = (
            np.zeros((rows, LAYOUT.num_slots), int),
            FFM.from_config(FFM(LAYOUT, 4, **options).get_config()),
        )
        solvers.fit(model, ids, np.arange(rows) % 2, learning_rate=rate)
    few, many, given = steps
    assert (few.l2, few.linear_l2) == pytest.approx((2 * many.l2, 4 * many.linear_l2))
    assert many.l2_by_frequency and 0.05 < many.rate <= 1 / LAYOUT.num_slots + 1e-6
    assert (given.rate, given.l2, given.l2_by_frequency) == pytest.approx((0.3, 1e-5, False))
