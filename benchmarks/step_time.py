"""Time training steps through plain `model.fit`, on 39 fields of Zipf-distributed ids.

Prints DeepFM's step at 100k, 1.1M and 10M ids, and the rows a second of FM and FFM on the graph path.
"""

import argparse
import statistics
import time

import tfctr  # isort: skip  It switches TensorFlow's cloud probe off, so it comes first.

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


def step_seconds(cases: list[tuple[str, str, int, int]], steps: int) -> list[float]:
    """Each case's median over several epochs, after one that traces the step. They take turns."""
    runs, times = [], [[] for _ in cases]
    for name, policy, num_ids, batch_size in cases:
        sizes, batches = zipf_batches(num_ids, batch_size, steps)
        model = getattr(tfctr, name)(sizes, dtype=policy, seed=0)
        model.compile(tfctr.optimizers.SparseAdam(), "binary_crossentropy")
        runs.append((model, batches))
    for _ in range(_ROUNDS + 1):
        for (model, batches), seconds in zip(runs, times, strict=True):
            start = time.perf_counter()
            model.fit(batches, shuffle=False, verbose=0)
            seconds.append((time.perf_counter() - start) / steps)
    return [statistics.median(seconds[1:]) for seconds in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30, help="steps in each timed epoch")
    cases = [("DeepFM", "float32", num_ids, 4096) for num_ids in (100_000, 1_100_000, 10_000_000)]
    cases += [("DeepFM", "mixed_bfloat16", 1_100_000, 4096)]
    cases += [("FM", "float32", 1_100_000, 4096), ("FFM", "float32", 1_100_000, 512)]
    times = step_seconds(cases, parser.parse_args().steps)
    for (name, policy, num_ids, batch_size), seconds in zip(cases, times, strict=True):
        print(
            f"{name:7}{policy:15}{num_ids:>11,} ids  batch {batch_size:<5}"
            f"{1000 * seconds:7.1f} ms a step {batch_size / seconds:>10,.0f} rows/s"
        )
    print(f"A step at 10M ids takes {times[2] / times[0]:.2f} times a step at 100k.")


if __name__ == "__main__":
    main()
