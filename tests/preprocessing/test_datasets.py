import gc
import tempfile

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import tfctr
from tests.preprocessing.fitting import fitted
from tfctr.preprocessing import encoded_rows

ROWS = 50_003


@pytest.fixture
def small_segments(monkeypatch):
    monkeypatch.setattr(encoded_rows, "SEGMENT_BYTES", 128 * 10_000)


@pytest.fixture(scope="module")
def sorted_log():
    """Sorted by label. A row's weight is its number."""
    row = np.arange(ROWS)
    return {"y": row >= ROWS // 2, "row": row, "a": row % 5, "query": row % 5000}


def dataset_of(log, task="binary", **options):
    encoder = fitted([tfctr.Categorical("a")], log, label="y", weight="row", group="query", task=task)
    return encoder.dataset(tfctr.data.read(log, encoder.schema), batch_size=1000, **options)


def order_of(dataset):
    return np.concatenate([weights for _, _, weights in dataset]).astype(int)


def test_rows_keep_their_order_unless_shuffled(sorted_log, small_segments):
    assert order_of(dataset_of(sorted_log)).tolist() == list(range(ROWS))


def test_a_sorted_log_larger_than_a_segment_is_mixed_anew_in_each_epoch(sorted_log, small_segments):
    dataset = dataset_of(sorted_log, shuffle=True)
    batches = list(dataset.as_numpy_iterator())
    assert [len(y) for _, y, _ in batches] == [1000] * 50 + [3]
    assert len(dataset) == 51
    assert max(abs(y.mean() - 0.5) for _, y, _ in batches[:-1]) < 0.08  # Chance alone gives about 0.04.
    for x, y, row in batches:
        assert (x["ids"][:, 0] == 2 + row % 5).all()
        assert (y[:, 0] == (row >= ROWS // 2)).all()
    first, second = order_of(batches), order_of(dataset)
    assert sorted(first) == sorted(second) == list(range(ROWS))
    assert abs(np.corrcoef(np.argsort(first), np.argsort(second))[0, 1]) < 0.05
    assert (order_of(dataset_of(sorted_log, shuffle=True)) == first).all()
    assert (order_of(dataset_of(sorted_log, shuffle=True, seed=1)) != first).any()


def test_ranking_numbers_a_batchs_groups_and_shuffles_them_whole(sorted_log, small_segments):
    batches = list(dataset_of(sorted_log, "ranking", shuffle=True).as_numpy_iterator())
    order = order_of(batches)
    assert sorted(order) == list(range(ROWS))
    assert np.count_nonzero(np.diff(order % 5000)) == 4999
    interleaved = dataset_of(sorted_log | {"query": np.arange(ROWS) % 7}, "ranking").as_numpy_iterator()
    for groups, (_, y, row) in [*((5000, batch) for batch in batches), (7, next(interleaved))]:
        assert (pd.factorize(y[:, 1])[0] == pd.factorize(row % groups)[0]).all()


@pytest.mark.filterwarnings("error")
def test_the_encoded_rows_last_as_long_as_the_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    dataset = dataset_of({"y": [0, 1], "row": [0, 1], "a": [1, 2], "query": [1, 1]}).take(1)
    gc.collect()
    assert order_of(dataset).tolist() == [0, 1]
    assert len(list(tmp_path.glob("tfctr-*"))) == 1
    del dataset
    for _ in range(3):
        gc.collect()
    assert not list(tmp_path.glob("tfctr-*"))


@pytest.fixture(scope="module")
def clicks():
    random, rows = np.random.default_rng(0), 3001
    site, price = random.integers(8, size=rows), random.normal(size=rows)
    return pd.DataFrame(
        {
            "click": (site % 2 * 2 - 1 + price + random.logistic(size=rows) / 2 > 0).astype(int),
            "site": site,
            "price": price,
            "genres": random.choice(["a|b", "c", ""], rows),
            "last_site": random.integers(8, size=rows),
            "user_vector": list(random.normal(size=(rows, 4))),
            "time": 1.7e9 + random.integers(10**6, size=rows),
            "weight": random.uniform(0.5, 2, rows),
            "query": random.integers(300, size=rows),
        }
    )


# Keras says this of every Dataset, unless `fit` is given shuffle=False.
@pytest.mark.filterwarnings("error", "ignore:`shuffle=True` was passed")
@pytest.mark.parametrize("task", ["binary", "ranking"])
def test_a_log_trains_a_keras_model(clicks, task, caplog):
    features = [
        tfctr.Categorical("site"),
        tfctr.Numeric("price"),
        tfctr.MultiValued("genres", separator="|"),
        tfctr.Categorical("last_site", shares="site"),
        tfctr.Vector("user_vector", dim=4),
        tfctr.Timestamp("time"),
    ]
    encoder = fitted(features, clicks, label="click", weight="weight", group="query", task=task)
    rows, optimizer = tfctr.data.read(clicks, encoder.schema), tfctr.optimizers.SparseAdam(0.02)
    if task == "binary":
        model = tfctr.DeepFM(encoder.layout, embedding_dim=4, hidden_units=(8,), seed=0)
        model.compile(optimizer, "binary_crossentropy", metrics=[tfctr.metrics.AUC()])
    else:
        model = tfctr.FM(encoder.layout, embedding_dim=4, activation=None, seed=0)
        model.compile(optimizer, tfctr.losses.PairwiseLogistic())
    model.fit(encoder.dataset(rows, batch_size=128, shuffle=True), epochs=2, verbose=0)
    unlabelled = encoder.dataset(tfctr.data.read(clicks, encoder.schema, labels=False))
    predictions = model.predict(unlabelled, verbose=0).ravel()
    assert roc_auc_score(clicks["click"], predictions) > 0.8
    loss = model.evaluate(encoder.dataset(rows), verbose=0, return_dict=True)["loss"]
    if task == "binary":
        summed = log_loss(clicks["click"], predictions, sample_weight=clicks["weight"], normalize=False)
        assert loss == pytest.approx(summed / len(clicks), rel=1e-2)
    else:
        assert loss < 0.5  # Equal scores give ln 2.
    assert not [record for record in caplog.records if record.name == "tfctr"]
