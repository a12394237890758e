"""What matters to a model over a whole log, from a sample of bounded size."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from tfctr.chunks import Chunk, batch_of
from tfctr.data import GROUP
from tfctr.errors import InputError
from tfctr.explain.importance import permutation_importance
from tfctr.explain.parts import pair_strengths, split_slices
from tfctr.features.strings import fingerprint_column
from tfctr.models.scorer import Encoded
from tfctr.preprocessing.datasets import encode_chunk
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.values.columns import decoded


@dataclasses.dataclass(frozen=True)
class Summary:
    """Feature importance and pair strengths over a log, as `summarize` returns them.

    Args:
        rows: The number of rows in the log.
        sampled: The number of rows that the figures were computed on.
        loss: The name of the loss whose rise `importance` measures.
        importance: Each column's permutation importance, largest first. None if the rows have no labels.
        pairs: (field, field, strength), strongest first.

    Examples:
        >>> summary = Summary(500, 500, "log loss", {"ad": 0.04, "site": 0.01}, [("ad", "site", 0.2)])
        >>> next(iter(summary.importance))  # the most important column
        'ad'
    """

    rows: int  # in the log
    sampled: int
    loss: str  # the name of what `importance` measures
    importance: dict[str, float] | None  # largest first; None without labels
    pairs: list[tuple[str, str, float]]  # (field, field, strength), strongest first


def summarize(
    model: Any,
    encoder: FeatureEncoder,
    rows: Iterable[pa.RecordBatch],
    sample: int = 20_000,
    predict: Callable[[Encoded], np.ndarray] | None = None,
    add_negatives: Callable[[Chunk], Chunk] | None = None,
    label: str | None = None,
) -> Summary:
    """Permutation importance and pair strengths, computed on a random sample of a log.

    Args:
        model: A Keras model on the encoder's batch.
        encoder: The `FeatureEncoder` that the model was trained with.
        rows: Batches from `tfctr.data.read`.
        sample: The maximum number of rows to use.
        predict: A function that scores encoded rows in place of the model.
        add_negatives: For a log with only positives, a function that turns each encoded row into a labelled
            group.
        label: Chooses among several labels or classes. By default the first.

    Examples:
        >>> import tfctr
        >>> features = [tfctr.Categorical("ad"), tfctr.Categorical("site")]
        >>> schema = tfctr.Schema(label="click", features=features)
        >>> rows = tfctr.data.read({"ad": ["a", "b"], "site": ["x", "y"], "click": [1, 0]}, schema)
        >>> encoder = tfctr.FeatureEncoder(schema)
        >>> encoder.adapt(rows)
        >>> summary = summarize(tfctr.FM(encoder.layout), encoder, rows)
        >>> summary.rows, sorted(summary.importance)
        (2, ['ad', 'site'])
    """
    task = encoder.schema.objective
    output = task.output_named(label)
    judged = task.label_named(task.columns[output] if task.columns else None)
    chosen, count = _sample(rows, sample, by_group=task.by_group)
    chunk = encode_chunk(encoder.encode, chosen)
    labelled, importance, pairs = add_negatives(chunk) if add_negatives else chunk, None, []
    if len(labelled.get("labels", ())):
        importance = permutation_importance(
            predict or model,
            encoder,
            batch_of(labelled),
            labelled["labels"],
            labelled.get("weights"),
            labelled.get("groups"),
            label=judged.name,
        )
    if (strengths := pair_strengths(model, batch_of(chunk), output)) is not None:
        names = encoder.layout.names
        pairs = [(names[f], names[g], float(strengths[f, g])) for f, g in np.argwhere(np.triu(strengths))]
    pairs.sort(key=lambda pair: -pair[2])
    return Summary(count, len(chosen), judged.task.importance_name, importance, pairs)


def split_rows(
    model: Any, encoder: FeatureEncoder, rows: Iterable[pa.RecordBatch], output: int = 0
) -> Iterator[pa.RecordBatch]:
    """Every row's `Contributions.to_arrow`, as a stream. Rows count from 1."""
    first = 1
    for batch in rows:
        for part in split_slices(model, encoder.encode(batch), output):
            yield part.to_arrow(first)
            first += len(part.bias)


class RowKeeper:
    """Passes batches on and keeps one `row`, counted from 1, which spares reading the log again for it."""

    row: pa.RecordBatch

    def __init__(self, rows: Iterable[pa.RecordBatch], number: int) -> None:
        self._rows, self._number = rows, number

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        before = 0
        for batch in self._rows:
            if before < self._number <= before + len(batch):
                self.row = batch.slice(self._number - before - 1, 1)
            before += len(batch)
            yield batch
        if before < self._number:
            raise InputError(f"There is no row {self._number:,}: the data has {before:,} rows.")


def _sample(rows: Iterable[pa.RecordBatch], size: int, by_group: bool) -> tuple[pa.RecordBatch, int]:
    """The rows with the smallest random keys, and the number of all rows. A group's rows share a key."""
    random, chosen, keys, count = np.random.default_rng(0), None, np.empty(0, np.int64), 0
    for batch in rows:
        count += len(batch)
        if by_group and GROUP in batch.schema.names:
            drawn = fingerprint_column(batch[GROUP])
        else:
            drawn = random.integers(2**63, size=len(batch))
        if len(keys) == size:  # Most rows of a long log cannot enter the sample, so drop them early.
            hopeful = drawn <= keys[-1]
            batch, drawn = batch.filter(hopeful), drawn[hopeful]
        # Plain text, or the sample would hold on to the dictionary of every batch.
        batch = decoded(batch)
        keys = np.concatenate([keys, drawn])
        smallest = np.lexsort((random.random(len(keys)), keys))[:size]
        chosen = (batch if chosen is None else pa.concat_batches([chosen, batch])).take(smallest)
        keys = keys[smallest]
    if chosen is None:
        raise InputError("The data has no rows to explain.")
    return chosen, count
