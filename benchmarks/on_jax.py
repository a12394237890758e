"""Train each model on Keras's JAX backend, on a GPU if there is one. It needs no TensorFlow.

Prints a step's time through `model.fit`, the loss before and after, and how far the trained model's
predictions are from those of the same weights on the CPU.
"""

import argparse
import os
import time

os.environ["KERAS_BACKEND"] = "jax"

import jax
import keras
import numpy as np

import tfctr

_MODELS = ("Linear", "FM", "FwFM", "FFM", "DeepFM", "DCN", "FinalMLP", "DIN", "MMoE")
_SHARES, _HISTORY = np.geomspace(1, 40_000, 39), 30


def generated(name: str, num_ids: int, rows: int) -> tuple[tfctr.FeatureLayout, np.ndarray, np.ndarray]:
    """39 fields of Zipf ids, and for DIN a history. The click depends on a pair of them."""
    sizes = np.maximum(10, num_ids * _SHARES / _SHARES.sum()).astype(int).tolist()
    fields = [tfctr.Field(str(i), size) for i, size in enumerate(sizes)]
    if name == "DIN":
        fields.append(tfctr.Field("seen", sizes[-1], _HISTORY, fields[-1].name, history="seen"))
    layout, random = tfctr.FeatureLayout(fields), np.random.default_rng(0)
    ids = ((layout.sizes[layout.slot_fields] + 1.0) ** random.random((rows, layout.num_slots)) - 1).astype(
        "i"
    )
    logits = 3.0 * ((ids[:, 0] + ids[:, 1]) % 2) - ids[:, 2] / 2 - 1
    labels = (random.logistic(size=rows) < logits).astype("f")
    return layout, ids, np.column_stack([labels] * (2 if name == "MMoE" else 1))


def measure(name: str, num_ids: int, batch_size: int, steps: int) -> str:
    layout, ids, labels = generated(name, num_ids, batch_size * steps)
    model = getattr(tfctr, name)(layout, num_outputs=labels.shape[1], seed=0)
    model.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    losses = model.fit(ids, labels, batch_size, epochs=4, verbose=0, callbacks=[clock]).history["loss"]
    step, found = np.median(np.diff(ends)) / steps, model.predict_on_batch(ids[:batch_size])
    weights = model.get_weights()
    with jax.default_device(jax.devices("cpu")[0]):
        twin = type(model).from_config(model.get_config())
        twin.set_weights(weights)
        gap = np.abs(np.asarray(twin(ids[:batch_size])) - found).max()
    return (
        f"| {name} | {1000 * step:.1f} | {batch_size / step:,.0f} | {losses[0]:.3f} to {losses[-1]:.3f} "
        f"| {gap:.0e} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ids", type=int, default=1_100_000)
    parser.add_argument("--batch-size", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=100, help="in an epoch")
    parser.add_argument("--models", nargs="+", default=_MODELS, choices=_MODELS)
    options = parser.parse_args()
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, Keras {keras.__version__}")
    print("| model | ms a step | rows a second | loss | largest gap to the CPU |")
    for name in options.models:
        print(measure(name, options.ids, options.batch_size, options.steps), flush=True)


if __name__ == "__main__":
    main()
