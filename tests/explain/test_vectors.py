import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import tfctr
from tests.batches import random_model
from tfctr.explain import Retriever, get_embeddings, set_embeddings, top_k, top_k_metrics


def test_embeddings_are_read_by_raw_value(encoder):
    model = random_model("fm", encoder.layout)
    rows = model.embedding.table.numpy()[encoder.layout.rows("item")]
    three = 2 + encoder.vocabulary("item").to_pylist().index("3")
    for column, values in (("item", ["3", "3.0", "new", ""]), ("[red]last", [3, 3.0, 99, None])):
        assert_array_equal(get_embeddings(model, encoder, column, values), rows[[three, three, 1, 0]])
    assert_array_equal(get_embeddings(model, encoder, "item"), rows[2:])


@pytest.mark.parametrize("kind", ["fm", "ffm"])
def test_pretrained_vectors_change_only_their_own_rows(encoder, kind):
    model = random_model(kind, encoder.layout)
    before, vectors = (
        model.embedding.table.numpy().copy(),
        np.arange(3.0 * model.embedding_dim).reshape(3, -1),
    )
    assert set_embeddings(model, encoder, "=tags", ["z", "unknown", "x"], vectors) == 2
    found = get_embeddings(model, encoder, "=tags", ["z", "x"]).reshape(2, -1, model.embedding_dim)
    assert (found == vectors[[0, 2], None]).all()
    assert (model.embedding.table.numpy() != before).any(axis=1).sum() == 2


@pytest.mark.parametrize(
    ("kind", "column", "values", "vectors", "message"),
    [
        ("fm", "user", ["a"], [[1, 2]], r"shape \(1, 3\)"),
        ("fm", "user", ["a"], [[1, 2, np.nan]], "NaN"),
        ("fm", "user", ["A"], [[1, 2, 3]], "None of the 1 values"),
        ("fm", "price", [1], [[1, 2, 3]], "is numeric"),
        ("linear", "user", ["a"], [[1]], "0 tables"),
    ],
)
def test_unusable_vectors_are_refused(encoder, kind, column, values, vectors, message):
    with pytest.raises(tfctr.InputError, match=message):
        set_embeddings(random_model(kind, encoder.layout), encoder, column, values, vectors)


def test_the_dot_product_is_the_served_logit(predictor, log):
    of_item = ["item", "=tags", "price"]
    items = {name: log[name][:6] for name in of_item}
    queries = {name: values[10:14] for name, values in log.items() if name not in of_item}
    retriever = Retriever(predictor.model, predictor.encoder, of_item)
    scores = retriever.query_vectors(queries) @ retriever.item_vectors(items).T
    crossed = {name: [x for x in values for _ in range(6)] for name, values in queries.items()}
    crossed |= {name: values * 4 for name, values in items.items()}
    assert_allclose(1 / (1 + np.exp(-scores.ravel())), predictor.predict(crossed), atol=1e-5)


@pytest.mark.parametrize("kind", ["fm4", "ffm", "deepfm"])
def test_other_models_have_no_such_vectors(encoder, kind):
    with pytest.raises(tfctr.InputError, match="FM of order 2"):
        Retriever(random_model(kind, encoder.layout), encoder, ["item"])


@given(st.integers(1, 9), st.lists(st.lists(st.integers(0, 6)), min_size=1, max_size=4))
def test_top_k_is_the_sorted_unseen_items(k, seen):
    random = np.random.default_rng(k)
    queries, items = random.normal(size=(len(seen), 3)), random.normal(size=(7, 3))
    positions, scores = top_k(queries, items, k, seen)
    for row, query in enumerate(queries):
        best = sorted(set(range(7)) - set(seen[row]), key=lambda item: -query @ items[item])[:k]
        assert positions[row].tolist() == best + [-1] * (k - len(best))
        assert_allclose(scores[row, : len(best)], items[best] @ query, rtol=1e-5)


@pytest.mark.parametrize("seen", [[["a"]], [[-1]], [[2]], []])
def test_seen_items_must_be_positions(seen):
    with pytest.raises(tfctr.InputError, match="seen"):
        top_k(np.ones((1, 1)), np.ones((2, 1)), 1, seen)


def test_top_k_metrics_count_the_relevant_items_that_a_list_missed():
    found = top_k_metrics(np.array([[4, 2], [1, -1], [0, 1]]), [[2, 7, 8], [1], []])
    second = 1 / np.log2(3)
    assert found == pytest.approx({"recall@2": (1 / 3 + 1) / 2, "ndcg@2": (second / (1 + second) + 1) / 2})
