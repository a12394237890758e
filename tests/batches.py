"""Small layouts, batches and models with weights large enough to matter."""

import keras
import numpy as np

from tfctr import DCN, DIN, FFM, FM, DeepFM, FeatureLayout, Field, FinalMLP, FwFM, Linear, MMoE, Poly2

LAYOUT = FeatureLayout(
    [
        Field("item", 6, reserved=2),
        Field("tags", 4, slots=3),
        Field("last", 6, shares="item"),
        Field("hour", 3),
    ]
)
MODELS = {
    "linear": lambda layout, **options: Linear(layout, **options),
    "poly2": lambda layout, **options: Poly2(layout, num_buckets=1009, **options),
    "fm": lambda layout, **options: FM(layout, 3, **options),
    "fm4": lambda layout, **options: FM(layout, 2, order=4, **options),
    "ffm": lambda layout, **options: FFM(layout, 2, **options),
    "libffm": lambda layout, **options: FFM(layout, 2, linear=False, normalize=True, **options),
    "deepfm": lambda layout, **options: DeepFM(layout, 3, (5, 4), **options),
    "concat": lambda layout, **options: DeepFM(layout, 3, (5,), dropout=0.25, head="concat", **options),
    "fwfm": lambda layout, **options: FwFM(layout, 3, **options),
    "dcn": lambda layout, **options: DCN(layout, 2, (5,), **options),
    "stacked dcn": lambda layout, **options: DCN(layout, 2, (5,), cross_rank=3, stacked=True, **options),
    "finalmlp": lambda layout, **options: FinalMLP(layout, 3, (5, 6), heads=2, **options),
    "mmoe": lambda layout, **options: MMoE(layout, 2, (5, 4), experts=3, **options),
}
HISTORIES = FeatureLayout(
    [
        Field("item", 6),
        Field("seen", 6, slots=3, shares="item", history="seen"),
        Field("kind", 4),
        Field("seen_kinds", 4, slots=3, shares="kind", history="seen"),
        Field("searches", 5, slots=2, history="searches"),
    ]
)
WITH_HISTORIES = {**MODELS, "din": lambda layout, **options: DIN(layout, 2, (5,), **options)}


def random_model(kind, layout=LAYOUT, **options):
    model = WITH_HISTORIES[kind](layout, seed=0, **options)
    random = np.random.default_rng(0)
    for weight in model.trainable_weights:
        weight.assign(random.normal(0, 0.4, weight.shape))
    return model


def random_batch(keys=("ids", "values"), size=8, layout=LAYOUT, seed=0):
    """With repeats, padding, ids outside their field, and a first row that is all padding."""
    random, shape = np.random.default_rng(seed), (size, layout.num_slots)
    batch = {
        "ids": random.integers(-1, 5, shape, dtype=np.int32),
        "values": random.uniform(-1.5, 1.5, shape).astype(np.float32),
        "fields": random.integers(0, layout.num_fields, shape, dtype=np.int32),
    }
    batch["ids"][0] = -1
    return {key: batch[key] for key in keys}


def labels(size=8):
    return (np.arange(size, dtype=np.float32) % 2)[:, None]


def gradient(function, x):
    """The gradient of `function(x).sum()`, by the backend in use."""
    x = keras.ops.convert_to_tensor(x, "float32")
    if keras.backend.backend() == "jax":
        import jax

        return np.asarray(jax.jit(jax.grad(lambda x: function(x).sum()))(x))
    import tensorflow as tf

    with tf.GradientTape() as tape:
        tape.watch(x)
        result = function(x)
    return tf.convert_to_tensor(tape.gradient(result, x)).numpy()
