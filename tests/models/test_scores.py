import keras
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from tests import oracles
from tests.batches import HISTORIES, LAYOUT, MODELS, WITH_HISTORIES, labels, random_batch, random_model
from tfctr import DIN, FFM, FM, DeepFM, FeatureLayout, Field, InputError, Poly2, TargetAttention
from tfctr.layers.dropout import PooledDropout


@pytest.mark.parametrize("kind", [kind for kind in MODELS if kind != "poly2"])
def test_the_score_equals_the_formula(kind):
    model = random_model(kind)
    for keys in (["ids"], ["ids", "values"], ["ids", "values", "fields"]):
        batch = random_batch(keys)
        assert_allclose(model.score(batch), oracles.score(model, batch), atol=1e-5)


@pytest.mark.parametrize("kind", [kind for kind in WITH_HISTORIES if kind != "poly2"])
def test_the_scores_of_several_outputs_with_histories_equal_the_formula(kind):
    model, batch = random_model(kind, HISTORIES, num_outputs=3), random_batch(layout=HISTORIES)
    assert_allclose(model.score(batch), oracles.score(model, batch), atol=2e-5)


def test_din_equals_its_formula_and_is_saved_whole(tmp_path):
    model, batch = random_model("din", HISTORIES), random_batch(["ids"], layout=HISTORIES)
    assert_allclose(model.score(batch), oracles.score(model, batch), atol=1e-5)
    model.save(tmp_path / "model.keras")
    assert_array_equal(keras.models.load_model(tmp_path / "model.keras")(batch), model(batch))
    with pytest.raises(InputError, match="sequence="):
        DIN(LAYOUT)


def test_attention_stacks_on_embeddings_and_leaves_masked_items_out():
    item, seen = keras.Input((1,), dtype="int32"), keras.Input((4,), dtype="int32")
    table, layer = keras.layers.Embedding(9, 3, mask_zero=True), TargetAttention()
    inputs = [np.array([[1], [2]]), np.array([[0, 0, 5, 1], [3, 4, 5, 6]])]
    model, vectors = keras.Model([item, seen], layer(table(item), table(seen))), table.embeddings.numpy()
    vectors = vectors * (np.arange(9) > 0)[:, None]
    expected = oracles.attention(layer, vectors[inputs[0][:, 0]], vectors[inputs[1]])
    assert_allclose(model(inputs), expected, atol=1e-6)
    assert_allclose(keras.Model([item, seen], layer([table(item), table(seen)]))(inputs), expected, atol=1e-6)


@pytest.mark.parametrize("kind", ["ffm", "concat"])
@pytest.mark.parametrize(
    ("layout", "keys"),
    [
        (FeatureLayout([4, 5, 3]), ["ids", "values"]),
        (FeatureLayout([Field("a", 5, 4), Field("b", 5, 0, shares="a")]), ["ids", "values", "fields"]),
    ],
)
def test_layouts_of_one_slot_a_field_and_of_libffm_rows(kind, layout, keys):
    model, batch = random_model(kind, layout), random_batch(keys, layout=layout)
    assert_allclose(model.score(batch), oracles.score(model, batch), atol=1e-5)


def test_ffm_with_one_field_is_fm():
    layout = FeatureLayout([Field("bag", 5, slots=4)])
    fm, ffm, batch = random_model("fm", layout), FFM(layout, 3), random_batch(layout=layout)
    ffm.set_weights(fm.get_weights())
    assert_allclose(ffm(batch), fm(batch), atol=1e-6)


def test_fm_on_user_and_item_is_biased_matrix_factorisation():
    model = random_model("fm", [3, 4])
    biases, factors = model.linear_embedding.table.numpy(), model.embedding.table.numpy()
    expected = model.bias.numpy() + biases[:3] + biases[3:].T + factors[:3] @ factors[3:].T
    assert_allclose(model.score(np.array(list(np.ndindex(3, 4)))), expected.reshape(-1, 1), atol=1e-6)


def test_poly2_gives_each_pair_its_own_weight():
    model = Poly2([40, 40], num_buckets=2**20)
    model.pair_embedding.table.assign(np.arange(2**20)[:, None])
    buckets = np.ravel(model.score(np.array(list(np.ndindex(40, 40)))))
    assert len(set(buckets)) > 1590  # 1,600 random buckets collide about once.
    assert buckets[:3].tolist() == [582155, 16364, 1045572]  # Saved models rely on the hash.


def test_poly2_sums_weight_times_values_over_pairs():
    model, batch = Poly2(LAYOUT, num_buckets=7), random_batch()
    model.pair_embedding.table.assign(np.full((7, 1), 0.5))
    values = oracles.embed(LAYOUT, np.ones((LAYOUT.num_rows, 1)), batch)
    assert_allclose(model.score(batch), 0.5 * oracles.fm_pairs(values), atol=1e-5)


def test_calibration_comes_before_the_sigmoid():
    model, batch = random_model("fm"), random_batch()
    model.calibration.assign([0.5, -2.0])
    assert_allclose(model(batch), expit(0.5 * oracles.score(model, batch) - 2), atol=1e-6)


def test_a_confident_mistake_still_has_a_gradient_under_mixed_precision():
    model = random_model("deepfm", dtype="mixed_bfloat16")
    model.bias.assign([40.0])
    model.compile(keras.optimizers.SGD(1.0), "binary_crossentropy")
    model.train_on_batch(random_batch(), 0 * labels())
    assert_allclose(model.bias.numpy(), 39)


def test_mixed_precision_rounds_only_the_network():
    batch = {"ids": np.array([[3, 1, 2, 3, 4, 1]]), "values": np.array([[257, 1, 1, 1, 1, 1]], np.float32)}
    assert_array_equal(
        *(random_model("fm", activation=None, dtype=d)(batch) for d in ("float32", "mixed_bfloat16"))
    )
    model, batch = random_model("deepfm", activation=None, dtype="mixed_bfloat16"), random_batch()
    assert model.hidden_layers[0].compute_dtype == "bfloat16"
    assert_allclose(model(batch), oracles.score(model, batch), atol=0.03)


def test_dropout_acts_only_in_training():
    model, batch = random_model("concat"), random_batch()
    assert_array_equal(model(batch), model(batch, training=False))
    assert not np.allclose(model(batch, training=True), model(batch, training=True))


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = np.asarray(PooledDropout(0.25, seed=0)(np.ones((2000, 200), np.float32)))
    assert_allclose([(dropped == 0).mean(), dropped.mean()], [0.25, 1], atol=0.015)


@pytest.mark.parametrize("kind", MODELS)
def test_a_saved_model_keeps_its_options_and_predictions(kind, tmp_path):
    model, batch = random_model(kind, l2=0.25, linear_l2=0.5, activation=None), random_batch()
    model.calibration.assign([2.0, 1.0])
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.get_config() == model.get_config()
    assert_array_equal(loaded(batch), model(batch))


@pytest.mark.parametrize("kind", ["deepfm", "poly2"])
def test_a_frozen_model_stays_frozen_when_rebuilt(kind):
    model = random_model(kind)
    model.trainable = False
    assert not any(weight.trainable for weight in type(model).from_config(model.get_config()).weights)


def test_setting_l2_reaches_the_tables():
    model = FM([3], l2=0.1)
    model.l2 = 0.2
    assert (model.embedding.l2, model.linear_embedding.l2) == (0.2, 0.2)
    model.linear_l2 = 0.0
    assert (model.embedding.l2, model.linear_embedding.l2) == (0.2, 0.0)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (FM, {"order": 1}),
        (FM, {"l2": -1}),
        (FFM, {"embedding_dim": 0}),
        (DeepFM, {"head": "x"}),
        (DeepFM, {"dropout": 1}),
    ],
)
def test_a_bad_option_is_refused(model, options):
    with pytest.raises(InputError):
        model([3, 3], **options)
