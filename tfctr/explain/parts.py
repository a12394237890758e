"""A row's score, split exactly into the model's own terms."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.errors import InputError
from tfctr.layers import Slots
from tfctr.models.base import shortcut
from tfctr.models.scorer import Encoded, slices
from tfctr.preprocessing.encoder import FeatureEncoder


@dataclasses.dataclass(frozen=True)
class Contributions:
    """Each row's score, split into parts. The score is calibrated, and comes before any sigmoid.

    Args:
        names: The names of the fields.
        bias: `[rows]`: the constant term.
        fields: `[rows, fields]`: the first-order terms.
        pairs: `[rows, fields, fields]`: each pair of fields once, at f <= g. The diagonal holds the pairs
            within a field.
        higher_order: `[rows]`: an FM's terms of order 3 and above.
        deep: `[rows]`: a network's part.
        trees: `[rows, fields]`: each field's part of what boosted trees add.

    Examples:
        >>> import numpy as np, tfctr
        >>> model = tfctr.Linear([2, 2])
        >>> _ = model.linear_embedding.table.assign([[1.0], [2.0], [3.0], [4.0]])
        >>> parts = tfctr.explain.contributions(model, {"ids": np.array([[1, 0]])})
        >>> parts.fields.tolist(), parts.score.tolist()
        ([[2.0, 3.0]], [5.0])
    """

    names: tuple[str, ...]  # of the fields
    bias: np.ndarray  # [rows]
    fields: np.ndarray  # [rows, fields]: the first-order terms
    pairs: np.ndarray  # [rows, fields, fields]: each pair once, at f <= g; at f = g, the pairs within a field
    higher_order: np.ndarray  # [rows]: an FM's terms of order 3 and above
    deep: np.ndarray  # [rows]: a network's part
    trees: np.ndarray  # [rows, fields]: each field's part of what boosted trees add

    @property
    def score(self) -> np.ndarray:
        """The sum of all the parts, `[rows]`."""
        terms = self.fields.sum(axis=1, dtype=np.float64) + self.pairs.sum(axis=(1, 2), dtype=np.float64)
        return self.bias + terms + self.higher_order + self.deep + self.trees.sum(axis=1, dtype=np.float64)

    def to_arrow(self, first_row: int = 0) -> pa.RecordBatch:
        """The parts that are not zero, one a line: `row`, `part`, `field`, `other_field`, `contribution`."""
        count = len(self.names)
        left, right = np.triu_indices(count)
        kinds = np.repeat(np.arange(6), [1, count, len(left), 1, 1, count])
        firsts = np.r_[count, np.arange(count), left, count, count, np.arange(count)]
        seconds = np.r_[np.full(1 + count, count), right, np.full(2 + count, count)]
        terms = [self.bias, self.fields, self.pairs[:, left, right], self.higher_order, self.deep, self.trees]
        numbers = np.column_stack(terms)
        rows, columns = np.nonzero((numbers != 0) | (kinds == 0))  # The bias stays, so no row is absent.
        names = pa.array([*self.names, None], pa.string())
        return pa.record_batch(
            {
                "row": rows + first_row,
                "part": pa.array(["bias", "field", "pair", "higher_order", "deep", "trees"]).take(
                    kinds[columns]
                ),
                "field": names.take(firsts[columns]),
                "other_field": names.take(seconds[columns]),
                "contribution": numbers[rows, columns],
            }
        )

    @classmethod
    def concatenate(cls, parts: Iterable[Contributions]) -> Contributions:
        parts = list(parts)
        arrays = [field.name for field in dataclasses.fields(cls) if field.name != "names"]
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in arrays}
        return cls(parts[0].names, **joined)


def can_split(model: Any) -> bool:
    """Whether `contributions` can split a model's scores. It needs a class that defines `terms`.

    Args:
        model: Any model.

    Examples:
        >>> import keras, tfctr
        >>> can_split(tfctr.FM([10, 20])), can_split(keras.Sequential())
        (True, False)
    """
    return shortcut(model, "terms") is not None


def check_can_split(model: Any) -> None:
    if not can_split(model):
        raise InputError(
            f"The score of a {type(model).__name__} cannot be split: its class defines no `terms`. "
            "Permutation importance works for any model."
        )


def contributions(model: Any, batch: Encoded, output: int = 0) -> Contributions:
    """Split the scores of encoded rows into the model's terms.

    Args:
        model: A model for which `can_split` is true.
        batch: Encoded rows: a dict of "ids", and optionally "values" and "fields".
        output: The index of the label or class, for a model with several outputs.

    Examples:
        >>> from tfctr import FM
        >>> model = FM([2, 2], embedding_dim=1)
        >>> _ = model.embedding.table.assign([[1.0], [2.0], [3.0], [4.0]])
        >>> contributions(model, {"ids": np.array([[1, 0]])}).pairs.tolist()
        [[[0.0, 6.0], [0.0, 0.0]]]
    """
    return Contributions.concatenate(split_slices(model, batch, output))


def explain_rows(
    model: Any, encoder: FeatureEncoder, rows: Iterable[pa.RecordBatch], output: int = 0
) -> Contributions:
    """Split the scores of raw rows into the model's terms.

    Args:
        model: A model for which `can_split` is true.
        encoder: The `FeatureEncoder` that the model was trained with.
        rows: Batches from `tfctr.data.read`.
        output: The index of the label or class, for a model with several outputs.

    Examples:
        >>> import tfctr
        >>> schema = tfctr.Schema(features=[tfctr.Categorical("ad"), tfctr.Categorical("site")])
        >>> rows = tfctr.data.read({"ad": ["a", "b", "a"], "site": ["x", "x", "y"]}, schema)
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(rows)
        >>> parts = explain_rows(tfctr.FM(encoder.layout), encoder, rows)
        >>> parts.names, parts.pairs.shape
        (('ad', 'site'), (3, 2, 2))
    """
    no_rows = {"ids": np.empty((0, encoder.layout.num_slots), np.int32)}
    batches = itertools.chain([no_rows], map(encoder.encode, rows))
    return Contributions.concatenate(part for batch in batches for part in split_slices(model, batch, output))


def pair_strengths(model: Any, batch: Encoded, output: int = 0) -> np.ndarray | None:
    """How much each pair of fields moves the score: its term's standard deviation over the rows.

    The result is symmetric, `[fields, fields]`. It is None for a model with no pair terms to show.

    Args:
        model: Any model.
        batch: Encoded rows: a dict of "ids", and optionally "values" and "fields".
        output: The index of the label or class, for a model with several outputs.

    Examples:
        >>> import numpy as np, tfctr
        >>> model = tfctr.FM([2, 2], embedding_dim=1)
        >>> _ = model.embedding.table.assign([[1.0], [2.0], [3.0], [4.0]])
        >>> pair_strengths(model, {"ids": np.array([[0, 0], [1, 0]])}).tolist()
        [[0.0, 1.5], [1.5, 0.0]]
    """
    rows = len(batch["ids"])
    if not can_split(model) or not rows:
        return None
    sums, squares = np.zeros((2, model.layout.num_fields, model.layout.num_fields))
    for part in split_slices(model, batch, output):
        pairs = part.pairs.astype(np.float64)
        sums += pairs.sum(axis=0)
        squares += np.einsum("rfg,rfg->fg", pairs, pairs)
    deviations = np.sqrt(np.maximum(squares / rows - (sums / rows) ** 2, 0))
    return np.maximum(deviations, deviations.T) if squares.any() else None


def split_slices(model: Any, batch: Encoded, output: int = 0) -> Iterator[Contributions]:
    """`contributions`, a few rows at a time."""
    check_can_split(model)
    return (_split(model, model.slots(part), output) for part in slices(model, batch))


def _split(model: Any, slots: Slots, output: int) -> Contributions:
    rows, count = slots.rows.shape[0], model.layout.num_fields
    shapes = {
        "bias": (),
        "fields": (count,),
        "pairs": (count, count),
        "higher_order": (),
        "deep": (),
        "trees": (count,),
    }
    found = model.terms(slots, *[output] * (model.num_outputs > 1)) if rows else {}
    if rows and model.trees is not None:
        (share, of_trees, added), (mean, by_field) = model.trees.mix.numpy(), model.trees.terms(slots)
        found = {name: share * term for name, term in found.items()} | {"trees": of_trees * by_field}
        found["bias"] = found.get("bias", 0) + of_trees * mean + added
    scale, shift = model.calibration.numpy().reshape(2, -1)[:, output]
    terms = {
        name: np.zeros((rows, *shape), np.float32) + scale * found.get(name, 0)
        for name, shape in shapes.items()
    }
    return Contributions(model.layout.names, terms.pop("bias") + shift, **terms)
