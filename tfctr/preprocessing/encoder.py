"""Raw columns to the model's batch, by one graph for training and for serving."""

from __future__ import annotations

import contextlib
import dataclasses
import hashlib
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow as tf

from tfctr import data
from tfctr.errors import InputError, check_format_version
from tfctr.features.base import Encoded, Encoding, Feature, Fitted
from tfctr.features.categorical import Categorical
from tfctr.features.graph_checks import lengths_of
from tfctr.features.strings import PackedStrings, pack
from tfctr.features.tokens import Tokens
from tfctr.layout import FeatureLayout, Field
from tfctr.preprocessing import datasets
from tfctr.preprocessing.lookup import Lookup
from tfctr.preprocessing.statistics import Statistics, compute_statistics
from tfctr.preprocessing.vocabulary import select_entries, vocabulary_starts, with_coverage
from tfctr.schema import Schema

FORMAT_VERSION = 1
Tensors = dict[str, tf.Tensor]
_LEARNT = (
    "layout",
    "fitted",
    "entries",
    "statistics",
    "fields_of",
    "slot_columns",
    "cuts",
    "compares",
    "_lookup",
)


class FeatureEncoder:
    """Fits vocabularies and bins to a log, then turns raw columns into a batch of `{"ids", "values"}`.

    In a vocabulary, id 0 is a missing value, id 1 an unseen or rare one, and id -1 is padding. After `adapt`,
    `layout` holds the fields to build a model with.

    Args:
        schema: The features to encode.

    Examples:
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
        """Fit the vocabularies and bins to rows from `tfctr.data.read`, in one pass."""
        with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
            self.adapt_to(compute_statistics(_batches(rows, self.schema.features), self.schema, Path(folder)))

    def adapt_to(
        self, statistics: Statistics, numeric_encoding: str = "quantile", min_count: int | None = None
    ) -> None:
        """Fit to precomputed statistics. The options are for the features that do not set their own."""
        fitted = {f.name: fit_feature(f, statistics, numeric_encoding) for f in self.schema.features}
        entries, _ = select_entries(self.schema, statistics, min_count=min_count)
        self.set_state(fitted, entries, with_coverage(statistics, self.schema, entries))
        for name, cuts in self.cuts.items():
            cuts.report_training(statistics.of(self.schema[name])["lengths"])

    def set_state(
        self, fitted: Mapping[str, Fitted], entries: pa.Table, statistics: Mapping[str, Any]
    ) -> None:
        self.fitted, self.entries, self.statistics = fitted, entries, statistics
        self._lookup = Lookup(self.schema, fitted, entries)
        together = defaultdict(list)
        for feature in self.schema.features:
            together[feature.encoded_by(fitted[feature.name], self._lookup)].append(feature)
        self._encodings = [
            encoding(features, [fitted[feature.name] for feature in features], self._lookup)
            for (encoding, _), features in together.items()
        ]
        self.fields_of = {feature.name: self._fingerprinted(feature) for feature in self.schema.features}
        self.layout = FeatureLayout(field for fields in self.fields_of.values() for field in fields)
        # The column that fills each slot, as an index into schema.features.
        widths = {name: sum(field.slots for field in fields) for name, fields in self.fields_of.items()}
        self.slot_columns = np.repeat(np.arange(len(widths)), list(widths.values()))
        places = {name: index for index, name in enumerate(widths)}
        encoded_columns = [
            places[name]
            for encoding in self._encodings
            for name in encoding.columns
            for _ in range(widths[name])
        ]
        self._slot_order = np.argsort(encoded_columns, kind="stable")
        slots = {name: fields[0].slots for name, fields in self.fields_of.items()}
        self.cuts = {f.name: cuts for f in self.schema.features if (cuts := f.cuts(slots[f.name]))}
        # By field, the other column that it compares its own with.
        self.compares = {field: name for e in self._encodings for field, name in e.compares.items()}
        self.__dict__.pop("_encode_packed", None)

    def _fingerprinted(self, feature: Feature) -> list[Field]:
        """Saved models hold these hashes, so what goes into them must stay as it is."""
        if feature.vocabulary is not None:
            values = pack(self.vocabulary(feature.name))
            digest = hashlib.sha256(values.data)
            digest.update(values.offsets.astype("<i4"))
            digest.update(json.dumps(self.fitted[feature.name].get("fields", [])).encode())
        else:
            digest = hashlib.sha256(json.dumps(self.fitted[feature.name], sort_keys=True).encode())
        start, fields = digest.hexdigest()[:16], feature.fields(self.fitted[feature.name], self._lookup)
        return [dataclasses.replace(field, fingerprint=f"{start}-{field.size}") for field in fields]

    def vocabulary(self, name: str) -> pa.Array:
        """A feature's values in id order, from id 2."""
        owner = self._lookup.owner(self._with_vocabulary(name))
        start, end = vocabulary_starts(self.entries, self.schema)[owner : owner + 2]
        return self.entries["value"][start:end].combine_chunks()

    def ids_of(self, name: str, values: Any) -> np.ndarray:
        """The id of each of a feature's values. For a list, a value is one item."""
        return self.look_up(name, _tensor(Categorical(name), values)).numpy()

    def look_up(self, name: str, text: tf.Tensor) -> tf.Tensor:
        feature = self._with_vocabulary(name)
        return self._lookup(tf.strings.strip(text), feature, self._lookup.owner(feature))

    def _with_vocabulary(self, name: str) -> Tokens:
        feature = self.schema[name]
        if feature.vocabulary is None:
            raise InputError(f'"{name}" is {feature.kind}, so it has no vocabulary.')
        return cast("Tokens", feature)

    @property
    def trackables(self) -> list[Any]:
        """What a SavedModel that calls this encoder must hold."""
        return [self._lookup.table]

    @property
    def input_specs(self) -> dict[str, tf.TensorSpec]:
        return {feature.name: _input_spec(feature) for feature in self.schema.served_features}

    @property
    def batch_spec(self) -> dict[str, tf.TensorSpec]:
        dtypes = {"ids": tf.int32, "values": tf.float32}
        if any(feature.has_own_fields for feature in self.schema.features):
            dtypes["fields"] = tf.int32
        return {key: tf.TensorSpec([None, self.layout.num_slots], dtype) for key, dtype in dtypes.items()}

    def completed(self, batch: Mapping[str, Any]) -> Tensors:
        """A batch with every key of `batch_spec`, those that it left out at their defaults."""
        defaults = {"values": np.float32(1), "fields": self.layout.slot_fields}
        return {
            key: tf.convert_to_tensor(batch[key])
            if key in batch
            else tf.broadcast_to(defaults[key], tf.shape(batch["ids"]))
            for key in self.batch_spec
        }

    def __call__(self, columns: Mapping[str, Any]) -> Tensors:
        """The batch for raw columns, given as in a request or as `tfctr.data.read` takes them."""
        tensors = self._tensors(columns)
        tensors |= self._fixed_columns(tensors, tf.shape(next(iter(tensors.values())))[0])
        batch = self._join(lambda encoding: encoding([tensors[name] for name in encoding.inputs]))
        return batch if "values" in batch else {**batch, "values": tf.ones_like(batch["ids"], tf.float32)}

    def encode_shared(self, columns: Mapping[str, Any]) -> tuple[Tensors, tf.Tensor]:
        """The batch for columns of length 1 or N, and which of its slots all N rows share."""
        tensors = self._tensors(columns)
        tensors |= self._fixed_columns(tensors, 1)
        names = list(self.fields_of)
        lengths = lengths_of([tensors[name] for name in names])
        rows = tf.reduce_max(lengths) * tf.sign(tf.reduce_min(lengths))  # N may be 0.

        def encode(encoding: Encoding) -> Encoded:
            own_lengths = tf.gather(lengths, list(map(names.index, encoding.inputs)))
            return encoding.shared([tensors[name] for name in encoding.inputs], own_lengths, rows)

        shared = tf.gather(lengths, self.slot_columns) == 1
        if self.compares:
            others = self.slot_columns.copy()
            for field, name in self.compares.items():
                others[self.layout.slots(field)] = names.index(name)
            shared &= tf.gather(lengths, others) == 1
        return self._join(encode, by_slot=True), shared

    def rematched(self, ids: Any) -> Any:
        """Recompute the histories' count and recency fields, in ids whose candidate was replaced."""
        for encoding in self._encodings:
            ids = encoding.rematched(ids, self.layout)
        return ids

    def encode(self, batch: pa.RecordBatch, count_cuts: bool = True) -> dict[str, np.ndarray]:
        """The batch for rows of `tfctr.data.read`. Each distinct category is looked up once.

        `values` is left out where the schema makes them all 1. Lists that are too long are counted in `cuts`.
        """
        inputs = []
        for feature in self.schema.features:
            if feature.name in batch.schema.names or feature.name not in self.schema.training_only:
                column = _column(batch, feature.name)
            else:
                column = pa.repeat(self._fixed_value(feature), len(batch))
            if count_cuts and feature.name in self.cuts:
                self.cuts[feature.name].count(column)
            inputs.append(feature.in_bulk(column))
        encoded = self._encode_packed(tf.nest.map_structure(tf.constant, inputs))
        return {key: np.asarray(tensor) for key, tensor in encoded.items()}

    def dataset(
        self, rows: Iterable[pa.RecordBatch], batch_size: int = 4096, shuffle: bool = False, seed: int = 0
    ) -> tf.data.Dataset:
        """Batches for `fit`, `evaluate` or `predict`, with labels and weights if the rows have them.

        The rows are encoded once, into a temporary folder. `shuffle` mixes all of them, anew in each
        epoch, however many there are.
        """
        batches = _batches(rows, self.schema.served_features)
        dataset = datasets.cached_dataset(
            self.encode, batches, self.schema.objective, batch_size, shuffle, seed
        )
        self.report_cuts()
        return dataset

    def report_cuts(self) -> None:
        """After the last `encode`, log a warning with the number of lists that were truncated."""
        for cuts in self.cuts.values():
            cuts.report()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the fitted encoder into a folder, as JSON and Parquet."""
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
        """Read an encoder from a folder that `save` wrote."""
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
        def encode_packed(inputs: list[list[Any]]) -> Tensors:
            unpacked = (
                [x.unpack() if isinstance(x, PackedStrings) else x for x in parts] for parts in inputs
            )
            columns = dict(zip(self.fields_of, unpacked, strict=True))
            return self._join(lambda encoding: encoding.bulk([columns[name] for name in encoding.inputs]))

        def spec(part: Any) -> tf.TensorSpec:
            tensor = tf.constant(part)
            return tf.TensorSpec([None, *tensor.shape[1:]] if tensor.shape.rank else [], tensor.dtype)

        one_row = [feature.in_bulk(feature.to_arrow(feature.missing(1))) for feature in self.schema.features]
        return tf.function(encode_packed, autograph=False).get_concrete_function(
            tf.nest.map_structure(spec, one_row)
        )

    def _join(self, encode: Callable[[Encoding], Encoded], by_slot: bool = False) -> Tensors:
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

    def _fixed_value(self, feature: Feature) -> Any:
        return feature.fixed_value(self.schema.training_only[feature.name])


def fit_feature(feature: Feature, statistics: Statistics, numeric_encoding: str) -> Fitted:
    return feature.with_settings({"numeric_encoding": numeric_encoding}, as_defaults=True).fit(
        statistics.counted(feature)
    )


def _input_spec(feature: Feature) -> tf.TensorSpec:
    return tf.TensorSpec([None, *feature.shape], feature.dtype)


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
    # Integer ids, None, dates, lists of ids: the readers know how to convert each.
    read = pa.concat_batches(list(data.read({feature.name: column}, Schema(features=[feature.alone()]))))[
        feature.name
    ]
    return pack(read).unpack() if feature.is_text else tf.constant(feature.to_numpy(read))
