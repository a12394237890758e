"""A row's score, split exactly into the model's own terms."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from keras import ops

from tfctr.errors import InputError
from tfctr.explain.slicing import Encoded, slices
from tfctr.layers import Slots, pool_fields
from tfctr.layers.slots import Tensor
from tfctr.models import FFM, FM, DeepFM, Linear, Poly2
from tfctr.preprocessing.encoder import FeatureEncoder


@dataclasses.dataclass(frozen=True)
class Contributions:
    """The parts of each row's score, which is calibrated and comes before any sigmoid."""

    names: tuple[str, ...]  # of the fields
    bias: np.ndarray  # [rows]
    fields: np.ndarray  # [rows, fields]: the first-order terms
    pairs: np.ndarray  # [rows, fields, fields]: each pair once, at f <= g; at f = g, the pairs within a field
    higher_order: np.ndarray  # [rows]: an FM's terms of order 3 and above
    deep: np.ndarray  # [rows]: DeepFM's network

    @property
    def score(self) -> np.ndarray:
        """The sum of all the parts, `[rows]`."""
        terms = self.fields.sum(axis=1, dtype=np.float64) + self.pairs.sum(axis=(1, 2), dtype=np.float64)
        return self.bias + terms + self.higher_order + self.deep

    def to_arrow(self, first_row: int = 0) -> pa.RecordBatch:
        """The parts that are not zero, one a line: `row`, `part`, `field`, `other_field`, `contribution`."""
        count = len(self.names)
        left, right = np.triu_indices(count)
        kinds = np.repeat(np.arange(5), [1, count, len(left), 1, 1])
        firsts = np.r_[count, np.arange(count), left, count, count]
        seconds = np.r_[np.full(1 + count, count), right, count, count]
        terms = [self.bias, self.fields, self.pairs[:, left, right], self.higher_order, self.deep]
        numbers = np.column_stack(terms)
        rows, columns = np.nonzero((numbers != 0) | (kinds == 0))  # The bias stays, so no row is absent.
        names = pa.array([*self.names, None], pa.string())
        return pa.record_batch(
            {
                "row": rows + first_row,
                "part": pa.array(["bias", "field", "pair", "higher_order", "deep"]).take(kinds[columns]),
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
    """A subclass may score in its own way, so the type must match exactly."""
    return type(model) in (Linear, Poly2, FM, FFM, DeepFM)


def check_can_split(model: Any) -> None:
    if not can_split(model):
        raise InputError(
            f"The score of a {type(model).__name__} cannot be split: only Linear, Poly2, FM, FFM and DeepFM "
            "have known terms. Permutation importance works for any model."
        )


def contributions(model: Any, batch: Encoded) -> Contributions:
    """Split the scores of encoded rows.

    >>> model = FM([2, 2], embedding_dim=1)
    >>> _ = model.embedding.table.assign([[1.0], [2.0], [3.0], [4.0]])
    >>> contributions(model, {"ids": np.array([[1, 0]])}).pairs.tolist()
    [[[0.0, 6.0], [0.0, 0.0]]]
    """
    return Contributions.concatenate(split_slices(model, batch))


def explain_rows(model: Any, encoder: FeatureEncoder, rows: Iterable[pa.RecordBatch]) -> Contributions:
    """Split the scores of rows from `tfctr.data.read`."""
    no_rows = {"ids": np.empty((0, encoder.layout.num_slots), np.int32)}
    batches = itertools.chain([no_rows], map(encoder.encode, rows))
    return Contributions.concatenate(part for batch in batches for part in split_slices(model, batch))


def pair_strengths(model: Any, batch: Encoded) -> np.ndarray | None:
    """How much each pair of fields moves the score: its term's standard deviation over the rows.

    The result is symmetric, `[fields, fields]`. It is None for a model with no pair terms to show.
    """
    rows = len(batch["ids"])
    if not can_split(model) or type(model) is Linear or not rows:
        return None
    sums, squares = np.zeros((2, model.layout.num_fields, model.layout.num_fields))
    for part in split_slices(model, batch):
        pairs = part.pairs.astype(np.float64)
        sums += pairs.sum(axis=0)
        squares += np.einsum("rfg,rfg->fg", pairs, pairs)
    deviations = np.sqrt(np.maximum(squares / rows - (sums / rows) ** 2, 0))
    return np.maximum(deviations, deviations.T)


def split_slices(model: Any, batch: Encoded) -> Iterator[Contributions]:
    """`contributions`, a few rows at a time."""
    check_can_split(model)
    return (_split(model, model.slots(part)) for part in slices(model, batch))


def _split(model: Any, slots: Slots) -> Contributions:
    rows, count = slots.rows.shape[0], model.layout.num_fields
    fields, pairs = np.zeros((rows, count), np.float32), np.zeros((rows, count, count), np.float32)
    bias, higher_order, deep = np.zeros((3, rows), np.float32)
    if not rows:
        return Contributions(model.layout.names, bias, fields, pairs, higher_order, deep)
    weights, factors = model.lookup(slots)
    if model.has_linear:
        bias, fields = bias + model.bias.numpy(), _pooled(model, weights, slots)
    if isinstance(model, Poly2):
        pairs = _hashed_pairs(model, slots)
    elif isinstance(model, FFM):
        pairs = _field_aware_pairs(model, factors, slots)
    elif isinstance(model, FM):
        second, *others = ops.split(factors, model.order - 1, axis=2)
        pairs = _factor_pairs(model, second, slots)
        for layer, block in zip(model.interactions[1:], others, strict=True):
            higher_order = higher_order + ops.convert_to_numpy(layer(block))[:, 0]
    elif isinstance(model, DeepFM):
        # The sum head is the concat head with weights of 1 on the FM's terms.
        kernel, fm_width = model.output_layer.kernel.numpy()[:, 0], count + model.embedding_dim
        if model.head == "sum":
            kernel = np.concatenate([np.ones(fm_width, np.float32), kernel])
        on_fields, on_factors, on_hidden = np.split(kernel, [count, fm_width])
        fields, pairs = fields * on_fields, _factor_pairs(model, factors, slots, on_factors)
        deep = ops.convert_to_numpy(ops.cast(model.deep(factors, slots.fields), "float32")) @ on_hidden
    scale, shift = model.calibration.numpy()
    terms = (scale * term for term in (fields, pairs, higher_order, deep))
    return Contributions(model.layout.names, scale * bias + shift, *terms)


def _pooled(model: Any, x: Tensor, slots: Slots) -> np.ndarray:
    return ops.convert_to_numpy(pool_fields(x, slots.fields, model.layout.num_fields))


def _slot_fields(slots: Slots) -> np.ndarray:
    return np.broadcast_to(np.asarray(slots.fields), tuple(slots.rows.shape))


def _once_each(between: np.ndarray, within: np.ndarray) -> np.ndarray:
    pairs, diagonal = np.triu(between), np.arange(within.shape[1])
    pairs[:, diagonal, diagonal] = within
    return pairs


def _factor_pairs(model: Any, factors: Tensor, slots: Slots, on_factors: Any = 1.0) -> np.ndarray:
    sums, squares = _pooled(model, factors, slots), _pooled(model, ops.square(factors), slots)
    within = 0.5 * np.sum((np.square(sums) - squares) * on_factors, axis=2)
    return _once_each((sums * on_factors) @ sums.transpose(0, 2, 1), within)


def _field_aware_pairs(model: FFM, factors: Tensor, slots: Slots) -> np.ndarray:
    (rows, width), count, k = slots.rows.shape, model.layout.num_fields, model.embedding_dim
    sums = _pooled(model, factors, slots).reshape(rows, count, count, k)  # [rows, f, g, k]
    by_field = ops.convert_to_numpy(factors).reshape(rows, width, count, k)
    own = by_field[np.arange(rows)[:, None], np.arange(width), _slot_fields(slots)]  # [rows, slots, k]
    own_sums = np.einsum("rffk->rfk", sums)
    within = 0.5 * np.sum(np.square(own_sums) - _pooled(model, np.square(own), slots), axis=2)
    pairs = _once_each(np.einsum("rfgk,rgfk->rfg", sums, sums), within)
    if not model.normalize:
        return pairs
    norms = np.square(ops.convert_to_numpy(slots.values)).sum(axis=1)
    return pairs / np.where(norms > 0, norms, 1)[:, None, None]


def _hashed_pairs(model: Poly2, slots: Slots) -> np.ndarray:
    (rows, width), count = slots.rows.shape, model.layout.num_fields
    left, right = (_slot_fields(slots)[:, side] for side in np.triu_indices(width, 1))
    cells = (np.arange(rows)[:, None] * count + np.minimum(left, right)) * count + np.maximum(left, right)
    sums = np.bincount(cells.ravel(), ops.convert_to_numpy(model.pair_terms(slots)).ravel(), rows * count**2)
    return sums.reshape(rows, count, count).astype(np.float32)
