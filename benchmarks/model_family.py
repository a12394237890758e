"""Which model finds which kind of planted signal. It measures quality, so any machine will do.

python benchmarks/model_family.py
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np

import tfctr
from tfctr.terminal import render_table

RANK = 4
MODELS: dict[str, Callable[..., keras.Model]] = {
    "Linear": tfctr.Linear,
    "Poly2": lambda sizes, **options: tfctr.Poly2(sizes, 2**18, **options),
    "FM": lambda sizes, **options: tfctr.FM(sizes, RANK, init_scale=0.1, **options),
    "FFM": lambda sizes, **options: tfctr.FFM(sizes, RANK, init_scale=0.1, **options),
    "FM, order 3": lambda sizes, **options: tfctr.FM(sizes, RANK, order=3, init_scale=0.1, **options),
}


class Planted(NamedTuple):
    """Rows of which the first 70% are for training, the next 10% for stopping, and the rest for the test."""

    sizes: list[int]
    ids: np.ndarray
    logits: np.ndarray
    labels: np.ndarray

    def part(self, name: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        start, end = {"train": (0, 0.7), "validation": (0.7, 0.8), "test": (0.8, 1)}[name]
        rows = slice(int(start * len(self.ids)), int(end * len(self.ids)))
        return self.ids[rows], self.labels[rows], self.logits[rows]


def plant(size: int, ids: np.ndarray, interactions: np.ndarray, random: np.random.Generator) -> Planted:
    main_effects = sum(random.normal(0, 0.3, size)[column] for column in ids.T)
    logits = main_effects + 2 * interactions / interactions.std()
    labels = random.random(len(ids)) < 1 / (1 + np.exp(-logits))
    return Planted([size] * ids.shape[1], ids.astype(np.int32), logits, labels.astype(np.float32))


def product(size: int, columns: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Σ_k Π_f v_{f,k}, with new factors. They are centred, so that no lower order can learn it."""
    factors = random.normal(size=(columns.shape[1], size, RANK))
    factors -= factors.mean(axis=1, keepdims=True)
    return np.prod([table[column] for table, column in zip(factors, columns.T, strict=True)], axis=0).sum(1)


def unseen_pairs(rows: int, random: np.random.Generator) -> Planted:
    """A low-rank matrix, no cell of which is drawn twice: every test pair is new."""
    size = int(np.sqrt(2 * rows))
    ids = np.column_stack(np.divmod(random.choice(size**2, rows, replace=False), size))
    return plant(size, ids, product(size, ids, random), random)


def field_dependent(rows: int, random: np.random.Generator) -> Planted:
    """Each pair of five fields has factors of its own."""
    size = rows // 2000
    ids = random.integers(size, size=(rows, 5))
    pairs = sum(product(size, ids[:, pair], random) for pair in itertools.combinations(range(5), 2))
    return plant(size, ids, np.asarray(pairs), random)


def three_way(rows: int, random: np.random.Generator) -> Planted:
    """Only the three fields together say anything."""
    size = rows // 2000
    ids = random.integers(size, size=(rows, 3))
    return plant(size, ids, product(size, ids, random), random)


def held_out_auc(name: str, data: Planted) -> float:
    (ids, labels, _), validation = data.part("train"), data.part("validation")[:2]
    model = MODELS[name](data.sizes, l2=0.5 / len(ids), seed=0)
    if tfctr.solvers.applies_to(model):
        tfctr.solvers.fit(model, ids, labels, validation_data=validation, epochs=40, patience=4, threads=1)
    else:
        keras.utils.set_random_seed(0)
        model.compile(tfctr.optimizers.SparseAdam(0.03), "binary_crossentropy", steps_per_execution=16)
        stop = keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True)
        model.fit(ids, labels, 512, epochs=20, verbose=0, validation_data=validation, callbacks=[stop])
    ids, labels, _ = data.part("test")
    return tfctr.metrics.auc(labels, model(ids))


def main(rows: int = 60_000) -> None:
    lines = []
    for draw in (unseen_pairs, field_dependent, three_way):
        data = draw(rows, np.random.default_rng(0))
        aucs = [*(held_out_auc(name, data) for name in MODELS), tfctr.metrics.auc(*data.part("test")[1:])]
        lines.append([draw.__name__.replace("_", " "), *(f"{auc:.3f}" for auc in aucs)])
    print(f"Test AUC on {rows:,} synthetic rows each, with {RANK} factors planted and fitted\n")
    print(render_table(["signal", *MODELS, "the truth"], lines))


if __name__ == "__main__":
    main()
