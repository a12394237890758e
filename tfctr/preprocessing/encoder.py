"""Raw columns to the model's batch, by one graph for training and for serving."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import tensorflow as tf

from tfctr import data
from tfctr.errors import InputError, check_format_version
from tfctr.layout import FeatureLayout, Field
from tfctr.preprocessing import datasets
from tfctr.preprocessing.cuts import Cuts
from tfctr.preprocessing.encodings.base import Encoding, Fitted, Slots
from tfctr.preprocessing.encodings.categories import Categories
from tfctr.preprocessing.encodings.lists import SparseRows
from tfctr.preprocessing.encodings.lookup import Lookup
from tfctr.preprocessing.encodings.plan import fit_feature, plan_encodings
from tfctr.preprocessing.graph_checks import lengths_of
from tfctr.preprocessing.statistics import Statistics, compute_statistics
from tfctr.preprocessing.strings import PACKED_SPEC, PackedStrings, pack
from tfctr.preprocessing.tokens import split_list
from tfctr.preprocessing.vocabulary import select_entries, vocabulary_starts, with_coverage
from tfctr.schema import Categorical, Feature, MultiValued, Schema, SparseRow, Timestamp, Tokens, Vector

FORMAT_VERSION = 1
Tensors = dict[str, tf.Tensor]
_LEARNT = ("layout", "fitted", "entries", "statistics", "fields_of", "slot_columns", "cuts", "_lookup")


class FeatureEncoder:
    """Learns vocabularies and bins from a log, then turns its columns into `{"ids", "values"}`.

    In a vocabulary, id 0 is a missing value, id 1 an unseen or rare one, and id -1 is padding.

    >>> import tfctr
    >>> schema = tfctr.Schema(features=[tfctr.Categorical("site")])
    >>> encoder = FeatureEncoder(schema)
    >>> encoder.adapt(tfctr.data.read({"site": ["a", "b", "b"]}, schema))
    >>> encoder({"site": ["b", "a", "new", ""]})["ids"].numpy().ravel().tolist()
    [2, 3, 1, 0]
    """

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def __getattr__(self, name: str) -> Any:
        if name in _LEARNT:
            raise InputError("The encoder has not seen any data. Call encoder.adapt(rows) first.")
        raise AttributeError(f"'FeatureEncoder' object has no attribute {name!r}")

    def adapt(self, rows: Iterable[pa.RecordBatch]) -> None:
        """Learn from rows of `tfctr.data.read`, in one pass."""
        with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
            self.adapt_to(compute_statistics(_batches(rows, self.schema.features), self.schema, Path(folder)))

    def adapt_to(self, statistics: Statistics, numeric_encoding: str = "quantile") -> None:
        """Learn from statistics. `numeric_encoding` is for the features that name none."""
        fitted = {f.name: fit_feature(f, statistics, numeric_encoding) for f in self.schema.features}
        entries, _ = select_entries(self.schema, statistics)
        self.set_state(fitted, entries, with_coverage(statistics, self.schema, entries))
        for name, cuts in self.cuts.items():
            cuts.report_training(statistics.of(self.schema[name])["lengths"])

    def set_state(
        self, fitted: Mapping[str, Fitted], entries: pa.Table, statistics: Mapping[str, Any]
    ) -> None:
        self.fitted, self.entries, self.statistics = fitted, entries, statistics
        self._lookup = Lookup(self.schema, fitted, entries)
        self._encodings = plan_encodings(self.schema, fitted, self._lookup)
        by_column = {name: fields for encoding in self._encodings for name, fields in encoding.fields.items()}
        self.fields_of = {f.name: self._fingerprinted(f, by_column[f.name]) for f in self.schema.features}
        self.layout = FeatureLayout(field for fields in self.fields_of.values() for field in fields)
        # The column that fills each slot, as an index into schema.features.
        widths = {name: sum(field.slots for field in fields) for name, fields in self.fields_of.items()}
        self.slot_columns = np.repeat(np.arange(len(widths)), list(widths.values()))
        places = {name: index for index, name in enumerate(widths)}
        encoded_columns = [places[name] for name in by_column for _ in range(widths[name])]
        self._slot_order = np.argsort(encoded_columns, kind="stable")
        lists = [f for f in self.schema.features if isinstance(f, MultiValued | SparseRow)]
        self.cuts = {feature.name: Cuts(feature, widths[feature.name]) for feature in lists}
        self.__dict__.pop("_encode_packed", None)

    def _fingerprinted(self, feature: Feature, fields: Iterable[Field]) -> list[Field]:
        """Saved models hold these hashes, so what goes into them must stay as it is."""
        if isinstance(feature, Tokens):
            values = pack(self.vocabulary(feature.name))
            digest = hashlib.sha256(values.data)
            digest.update(values.offsets.astype("<i4"))
            digest.update(json.dumps(self.fitted[feature.name].get("fields", [])).encode())
        else:
            digest = hashlib.sha256(json.dumps(self.fitted[feature.name], sort_keys=True).encode())
        start = digest.hexdigest()[:16]
        return [dataclasses.replace(field, fingerprint=f"{start}-{field.size}") for field in fields]

    def vocabulary(self, name: str) -> pa.Array:
        """A feature's values in id order, from id 2."""
        owner = self._lookup.owner(self._with_vocabulary(name))
        start, end = vocabulary_starts(self.entries, self.schema)[owner : owner + 2]
        return self.entries["value"][start:end].combine_chunks()

    def ids_of(self, name: str, values: Any) -> np.ndarray:
        """The id of each of a feature's values. For a list, a value is one item."""
        feature = self._with_vocabulary(name)
        text = _tensor(Categorical(name), values)
        return self._lookup(tf.strings.strip(text), feature, self._lookup.owner(feature)).numpy()

    def _with_vocabulary(self, name: str) -> Tokens:
        feature = self.schema[name]
        if not isinstance(feature, Tokens):
            raise InputError(f'"{name}" is {feature.kind}, so it has no vocabulary.')
        return feature

    @property
    def trackables(self) -> list[Any]:
        """What a SavedModel that calls this encoder must hold."""
        return [self._lookup.table]

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return {feature.name: _input_spec(feature) for feature in self.schema.served_features}

    def __call__(self, columns: Mapping[str, Any]) -> Tensors:
        """The batch for raw columns, given as in a request or as `tfctr.data.read` takes them."""
        tensors = self._tensors(columns)
        tensors |= self._fixed_columns(tensors, tf.shape(next(iter(tensors.values())))[0])
        batch = self._join(lambda encoding: encoding([tensors[name] for name in encoding.columns]))
        return batch if "values" in batch else {**batch, "values": tf.ones_like(batch["ids"], tf.float32)}

    def encode_shared(self, columns: Mapping[str, Any]) -> tuple[Tensors, tf.Tensor]:
        """The batch for columns of length 1 or N, and which of its slots all N rows share."""
        tensors = self._tensors(columns)
        tensors |= self._fixed_columns(tensors, 1)
        names = list(self.fields_of)
        lengths = lengths_of([tensors[name] for name in names])
        rows = tf.reduce_max(lengths) * tf.sign(tf.reduce_min(lengths))  # N may be 0.

        def encode(encoding: Encoding) -> Slots:
            own = [tensors[name] for name in encoding.columns]
            if isinstance(encoding, Categories):
                last = tf.gather(lengths, [names.index(name) for name in encoding.columns])[:, None] - 1
                return encoding.distinct(own, tf.minimum(tf.range(rows), last))
            if len(own) > 1:
                return encoding([tf.broadcast_to(column, [rows]) for column in own])
            return Slots(*(x if x is None else tf.broadcast_to(x, [rows, x.shape[1]]) for x in encoding(own)))

        return self._join(encode, by_slot=True), tf.gather(lengths, self.slot_columns) == 1

    def encode(self, batch: pa.RecordBatch, count_cuts: bool = True) -> dict[str, np.ndarray]:
        """The batch for rows of `tfctr.data.read`. Each distinct category is looked up once.

        `values` is left out where the schema makes them all 1. Lists that are too long are counted in `cuts`.
        """
        columns, positions = {}, {}
        for feature in self.schema.features:
            if feature.name in batch.schema.names or feature.name not in self.schema.training_only:
                column = _column(batch, feature.name)
            else:
                column = pa.repeat(self._fixed_value(feature), len(batch))
            if isinstance(feature, Categorical):
                column = pc.dictionary_encode(column)
                column, positions[feature.name] = column.dictionary, [column.indices.to_numpy()]
            elif count_cuts and feature.name in self.cuts:
                self.cuts[feature.name].count(column)
            if isinstance(feature, SparseRow):
                tokens, lengths = split_list(feature, column)
                tokens, bounds = (
                    pc.dictionary_encode(tokens),
                    np.append(0, np.cumsum(lengths)).astype(np.int32),
                )
                column, positions[feature.name] = tokens.dictionary, [tokens.indices.to_numpy(), bounds]
            columns[feature.name] = _arrow_input(feature, column)
        inputs = tf.nest.map_structure(tf.constant, (list(columns.values()), list(positions.values())))
        encoded = self._encode_packed(*inputs)
        return {key: np.asarray(tensor) for key, tensor in encoded.items()}

    def dataset(
        self, rows: Iterable[pa.RecordBatch], batch_size: int = 4096, shuffle: bool = False, seed: int = 0
    ) -> tf.data.Dataset:
        """Batches for `fit`, `evaluate` or `predict`, with labels and weights if the rows have them.

        The rows are encoded once, into a temporary folder. `shuffle` mixes all of them, anew in each
        epoch, however many there are.
        """
        ranking = self.schema.task == "ranking"
        batches = _batches(rows, self.schema.served_features)
        dataset = datasets.cached_dataset(self.encode, batches, ranking, batch_size, shuffle, seed)
        self.report_cuts()
        return dataset

    def report_cuts(self) -> None:
        """After the last `encode`, warn of the final count of the lists that it cut."""
        for cuts in self.cuts.values():
            cuts.report()

    def save(self, folder: str | os.PathLike[str]) -> None:
        config = {
            "format_version": FORMAT_VERSION,
            "schema": self.schema.get_config(),
            "features": self.fitted,
        }
        Path(folder).mkdir(parents=True, exist_ok=True)
        Path(folder, "encoder.json").write_text(json.dumps(config), encoding="utf-8")
        Path(folder, "statistics.json").write_text(json.dumps(self.statistics), encoding="utf-8")
        pq.write_table(self.entries, Path(folder, "vocabulary.parquet"), compression="zstd")

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> FeatureEncoder:
        config = json.loads(Path(folder, "encoder.json").read_text(encoding="utf-8"))
        check_format_version(config["format_version"], FORMAT_VERSION, f"The encoder in {folder}")
        statistics = json.loads(Path(folder, "statistics.json").read_text(encoding="utf-8"))
        encoder = cls(Schema.from_config(config["schema"]))
        encoder.set_state(
            config["features"], pq.ParquetFile(Path(folder, "vocabulary.parquet")).read(), statistics
        )
        return encoder

    @cached_property
    def _encode_packed(self) -> Callable[..., Tensors]:
        features = self.schema.features
        indexed = [feature for feature in features if isinstance(feature, Categorical | SparseRow)]
        column_specs = [PACKED_SPEC if isinstance(f, Tokens) else _input_spec(f) for f in features]

        def encode_packed(packed: list[Any], position_list: list[list[tf.Tensor]]) -> Tensors:
            columns = {
                feature.name: column.unpack() if isinstance(column, PackedStrings) else column
                for feature, column in zip(features, packed, strict=True)
            }
            positions = {feature.name: own for feature, own in zip(indexed, position_list, strict=True)}

            def encode(encoding: Encoding) -> Slots:
                own = [columns[name] for name in encoding.columns]
                if isinstance(encoding, Categories):
                    rows = tf.stack([positions[name][0] for name in encoding.columns])
                    return encoding.distinct(own, rows, trimmed=True)
                if isinstance(encoding, SparseRows):
                    return encoding.distinct(own[0], *positions[encoding.columns[0]])
                return encoding(own)

            return self._join(encode)

        index = tf.TensorSpec([None], tf.int32)
        specs = [column_specs, [[index] * (1 + isinstance(feature, SparseRow)) for feature in indexed]]
        return tf.function(encode_packed, autograph=False).get_concrete_function(*specs)

    def _join(self, encode: Callable[[Encoding], Slots], by_slot: bool = False) -> Tensors:
        """Every encoding's slots, side by side in the layout's order.

        `by_slot` joins their transposes. A caller that transposes the result then pays for none of
        these, since the graph optimizer cancels them in pairs.
        """
        layout = self.layout
        parts = [encode(encoding) for encoding in self._encodings]

        def join(tensors: list[tf.Tensor]) -> tf.Tensor:
            turn, axis = (lambda x: tf.transpose(x, [1, 0]), 0) if by_slot else (lambda x: x, 1)
            joined = tf.concat(list(map(turn, tensors)), axis)
            if (self._slot_order != np.arange(layout.num_slots)).any():
                joined = tf.gather(joined, self._slot_order, axis=axis)
            return turn(tf.ensure_shape(joined, [layout.num_slots if i == axis else None for i in (0, 1)]))

        batch = {"ids": join([part.ids for part in parts])}
        if any(part.values is not None for part in parts):
            batch["values"] = join(
                [tf.ones_like(p.ids, tf.float32) if p.values is None else p.values for p in parts]
            )
        if any(part.fields is not None for part in parts):
            shifts = [tf.zeros_like(part.ids) if part.fields is None else part.fields for part in parts]
            batch["fields"] = join(shifts) + layout.slot_fields
        return batch

    def _tensors(self, columns: Mapping[str, Any]) -> Tensors:
        tensors = {}
        for feature in self.schema.features:
            if feature.name in columns:
                tensors[feature.name] = _tensor(feature, columns[feature.name])
            elif feature.name not in self.schema.training_only:
                raise _absent(feature.name)
        return tensors

    def _fixed_columns(self, given: Tensors, rows: tf.Tensor | int) -> Tensors:
        absent = [self.schema[name] for name in self.schema.training_only if name not in given]
        return {feature.name: tf.fill([rows], self._fixed_value(feature)) for feature in absent}

    def _fixed_value(self, feature: Feature) -> str | np.float32:
        value = self.schema.training_only[feature.name]
        return value if isinstance(feature, Tokens) else np.float32(value)


def _input_spec(feature: Feature) -> tf.TensorSpec:
    if isinstance(feature, Tokens):
        return tf.TensorSpec([None], tf.string)
    if isinstance(feature, Vector):
        return tf.TensorSpec([None, feature.dim], tf.float32)
    return tf.TensorSpec([None], tf.float64 if isinstance(feature, Timestamp) else tf.float32)


def _absent(name: str) -> InputError:
    return InputError(f'The column "{name}" is absent, and the model needs it.')


def _column(batch: pa.RecordBatch, name: str) -> pa.Array:
    if batch.schema.get_field_index(name) < 0:
        raise _absent(name)
    return batch[name]


def _batches(rows: Iterable[pa.RecordBatch], features: Iterable[Feature]) -> Iterator[pa.RecordBatch]:
    for batch in rows if isinstance(rows, Iterable) else [rows]:
        if not isinstance(batch, pa.RecordBatch):
            raise InputError(f"Pass tfctr.data.read(source, schema), not a {type(rows).__name__}.")
        for feature in features:
            _column(batch, feature.name)
        yield batch


def _tensor(feature: Feature, column: Any) -> tf.Tensor:
    spec = _input_spec(feature)
    if not tf.is_tensor(column):
        column = _from_python(feature, column, spec)
    if spec.dtype == tf.string and column.dtype.is_integer:
        column = tf.strings.as_string(column)
    if (column.dtype == tf.string) != (spec.dtype == tf.string) or not spec.shape.is_compatible_with(
        column.shape
    ):
        raise InputError(
            f'The column "{feature.name}" must be {spec.dtype.name} {spec.shape}, '
            f"not {column.dtype.name} {column.shape}."
        )
    return tf.cast(column, spec.dtype)


def _from_python(feature: Feature, column: Any, spec: tf.TensorSpec) -> tf.Tensor:
    if not np.isscalar(column) and not len(column):
        return tf.zeros([0, *spec.shape[1:]], spec.dtype)
    # TensorFlow would take a datetime for its count of nanoseconds, and a list of lists for a matrix.
    if getattr(getattr(column, "dtype", None), "kind", None) != "M":
        with contextlib.suppress(TypeError, ValueError):
            tensor = tf.convert_to_tensor(column, spec.dtype)
            if spec.is_compatible_with(tensor):
                return tensor
    # Integer ids, None, dates, lists of ids: the readers know how each is spelt.
    alone = dataclasses.replace(feature, shares=None) if isinstance(feature, Tokens) else feature
    batches = data.read({feature.name: column}, Schema(features=[alone]))
    read = _arrow_input(feature, pa.concat_batches(list(batches))[feature.name])
    return read.unpack() if isinstance(read, PackedStrings) else tf.constant(read)


def _arrow_input(feature: Feature, column: pa.Array) -> PackedStrings | np.ndarray:
    if isinstance(feature, Tokens):
        return pack(column)
    if isinstance(feature, Vector):
        return column.flatten().to_numpy().reshape(-1, feature.dim)
    return column.to_numpy()
