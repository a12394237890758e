"""Time training steps through plain `model.fit`, on 39 fields of Zipf-distributed ids.

Prints DeepFM's step at 100k, 1.1M and 10M ids, and the rows a second of FM and FFM on the graph path.
"""

import argparse
import statistics
import time

import tfctr  # isort: skip  It quietens TensorFlow's start-up, so it comes first.

import keras
import numpy as np
import tensorflow as tf

_FIELD_SHARES = np.geomspace(1, 40_000, 39)
_ROUNDS = 5


def zipf_batches(num_ids: int, batch_size: int, steps: int) -> tuple[list[int], tf.data.Dataset]:
    """Field sizes that add up to about `num_ids`, and batches in which id n has a chance near 1/n."""
    sizes = np.maximum(10, num_ids * _FIELD_SHARES / _FIELD_SHARES.sum()).astype(int)
    random = np.random.default_rng(0)
    ids = ((sizes + 1.0) ** random.random((steps, batch_size, len(sizes))) - 1).astype(np.int32)
    labels = (random.random((steps, batch_size)) < 0.25).astype(np.float32)
    batches = {"ids": ids, "values": np.ones(ids.shape, np.float32)}
    return sizes.tolist(), tf.data.Dataset.from_tensor_slices((batches, labels)).cache().prefetch(2)


def step_seconds(name: str, num_ids: int, batch_size: int, steps: int, policy: str = "float32") -> float:
    """The median over several epochs, after one that traces the step."""
    sizes, batches = zipf_batches(num_ids, batch_size, steps)
    model = getattr(tfctr, name)(sizes, dtype=policy, seed=0)
    model.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: ends.append(time.perf_counter()))
    model.fit(batches, epochs=_ROUNDS + 1, shuffle=False, verbose=0, callbacks=[clock])
    seconds = statistics.median(np.diff(ends)) / steps
    print(
        f"{name:7}{policy:15}{sum(sizes):>11,} ids  batch {batch_size:<5}"
        f"{1000 * seconds:7.1f} ms a step {batch_size / seconds:>10,.0f} rows/s",
        flush=True,
    )
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30, help="steps in each timed epoch")
    steps = parser.parse_args().steps
    small, _, large = (step_seconds("DeepFM", ids, 4096, steps) for ids in (100_000, 1_100_000, 10_000_000))
    print(f"A step at 10M ids takes {large / small:.2f} times a step at 100k.")
    step_seconds("DeepFM", 1_100_000, 4096, steps, "mixed_bfloat16")
    step_seconds("FM", 1_100_000, 4096, steps)
    step_seconds("FFM", 1_100_000, 512, steps)


if __name__ == "__main__":
    main()
