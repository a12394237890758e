"""LightGBM grows the trees, and `BoostedTrees` holds them as tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

import lightgbm
import numpy as np

from tfctr.chunks import Chunk
from tfctr.layers.trees import BoostedTrees
from tfctr.layout import FeatureLayout
from tfctr.training.trees.inputs import Inputs

_MOST_LEAVES = 6400  # in all trees. Serving tests every node.
_PATIENCE = 100  # trees
_FEWEST_ROWS = 30_000  # that a tree is grown on, copies included, where there are so many


class Shape(NamedTuple):
    num_leaves: int
    learning_rate: float
    num_trees: int

    @classmethod
    def for_rows(cls, rows: int, num_leaves: int) -> Shape:
        """More rows bear longer steps, and need them to converge within the bound on leaves."""
        rate = np.clip(0.05 * (rows / 30_000) ** 0.5, 0.06, 0.15) * (num_leaves / 8) ** 0.5
        return cls(num_leaves, float(rate), _MOST_LEAVES // num_leaves)


def grow(
    shape: Shape,
    inputs: Inputs,
    columns: np.ndarray,
    options: dict[str, Any],
    validation: tuple[np.ndarray, Chunk] | None,
) -> lightgbm.Booster:
    """With `validation`, its inputs and rows, the trees after the best one are dropped."""
    parameters = {
        "num_leaves": shape.num_leaves,
        "learning_rate": shape.learning_rate,
        "feature_fraction": 0.5,
        "bagging_fraction": min(max(1 / inputs.copies, _FEWEST_ROWS / len(inputs.numbers)), 0.7),
        "bagging_freq": 1,
        "lambda_l2": 3,
        "min_data_in_leaf": 10,
        "use_missing": False,
        "num_threads": 1,  # On cores that other jobs use too, OpenMP's threads take up to 50 times as long.
        "force_col_wise": True,  # Otherwise it times two ways, and a run would not repeat.
        "deterministic": True,
        "verbosity": -1,
        **options,
    }
    data = lightgbm.Dataset(
        inputs.numbers[:, columns], inputs.rows["labels"], weight=inputs.rows.get("weights")
    )
    if validation is None:
        return lightgbm.train(parameters, data, shape.num_trees)
    held = data.create_valid(validation[0], validation[1]["labels"], weight=validation[1].get("weights"))
    return lightgbm.train(
        parameters,
        data,
        shape.num_trees,
        [held],
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )


def as_tensors(booster: lightgbm.Booster, columns: np.ndarray) -> dict[str, np.ndarray]:
    """`columns` has the input that each of the booster's features is."""
    trees = booster.dump_model()["tree_info"]
    leaves = max(2, *(tree["num_leaves"] for tree in trees))
    tested, thresholds, node_values = (
        np.zeros((leaves - 1, len(trees)), t) for t in (np.int32, np.float64, np.float32)
    )
    paths, leaf_values = (np.zeros((leaves, len(trees)), t) for t in (np.int32, np.float32))
    turns = np.full_like(paths, -1)  # No row reaches a leaf that its tree lacks.
    for index, tree in enumerate(trees):
        waiting = [(tree["tree_structure"], 0, 0)]
        for node, path, turn in waiting:
            if "leaf_value" in node:
                at = node.get("leaf_index", 0), index
                paths[at], turns[at], leaf_values[at] = path, turn, node["leaf_value"]
                continue
            at, bit = (node["split_index"], index), 1 << node["split_index"]
            tested[at], thresholds[at] = columns[node["split_feature"]], node["threshold"]
            node_values[at] = node["internal_value"]
            waiting += [(node["left_child"], path | bit, turn), (node["right_child"], path | bit, turn | bit)]
    narrow = thresholds.astype(np.float32)  # Rounded down, it divides all float32 inputs as before.
    return {
        "tested": tested,
        "thresholds": np.where(narrow > thresholds, np.nextafter(narrow, -np.inf), narrow),
        "node_values": node_values,
        "paths": paths,
        "turns": turns,
        "leaf_values": leaf_values,
    }


def new_layer(layout: FeatureLayout, inputs: Inputs, tensors: dict[str, np.ndarray]) -> BoostedTrees:
    num_leaves, num_trees = tensors["paths"].shape
    trees = BoostedTrees(layout, inputs.pairs, len(inputs.tables["keys"]) - 1, num_trees, num_leaves)
    for name, values in (inputs.tables | tensors).items():
        getattr(trees, name).assign(values)
    return trees
