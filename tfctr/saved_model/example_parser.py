"""Serialized tf.Example to the raw columns of a request.

TensorFlow's own parser wants one list type a feature, but senders mix them: the REST API alone turns
`3` into an int64 list and `3.5` into a float list. Such messages are taken apart a level at a time.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from google.protobuf import descriptor_pb2, text_format

from tfctr.features.base import UNSEEN, Feature
from tfctr.features.strings import fingerprint
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.example_fast_path import have_usual_types, parse_usual_examples, require_rules

_DESCRIPTORS = text_format.Parse(
    """file { name: "tfctr_example.proto"
      message_type { name: "Bytes" field { name: "values" number: 1 type: TYPE_BYTES label: LABEL_REPEATED } }
      message_type { name: "Floats"
        field { name: "values" number: 1 type: TYPE_FLOAT label: LABEL_REPEATED } }
      message_type { name: "Ints" field { name: "values" number: 1 type: TYPE_INT64 label: LABEL_REPEATED } }
      message_type { name: "Parts"
        field { name: "first" number: 1 type: TYPE_BYTES label: LABEL_OPTIONAL }
        field { name: "second" number: 2 type: TYPE_BYTES label: LABEL_OPTIONAL }
        field { name: "third" number: 3 type: TYPE_BYTES label: LABEL_OPTIONAL } } }""",
    descriptor_pb2.FileDescriptorSet(),
).SerializeToString()


class _Lists(NamedTuple):
    counts: tf.Tensor  # [..., 3]
    texts: tf.Tensor  # [..., longest], padded, as are the others
    floats: tf.Tensor
    ints: tf.Tensor


Spellings = Mapping[str, Mapping[int, str]]


def boolean_spellings(encoder: FeatureEncoder) -> Spellings:
    """The REST API turns JSON's false and true into 0 and 1. By feature, those that mean the word."""
    spellings: dict[str, dict[int, str]] = {}
    for feature in encoder.schema.served_features:
        if feature.vocabulary and not feature.is_whole_row:
            known = encoder.ids_of(feature.name, ["0", "1", "false", "true"]) != UNSEEN
            for number, word in enumerate(["false", "true"]):
                if known[2 + number] and not known[number]:
                    spellings.setdefault(feature.name, {})[number] = word
    return spellings


def parse_examples(
    serialized: tf.Tensor, features: Sequence[Feature], spellings: Spellings | None = None
) -> dict[str, tf.Tensor]:
    """An absent feature is missing. A feature of the wrong type or length is an error that names it."""
    return tf.cond(
        have_usual_types(serialized, features),
        lambda: parse_usual_examples(serialized, features),
        lambda: _parse_any_types(serialized, features, spellings or {}),
    )


def _parse_any_types(
    serialized: tf.Tensor, features: Sequence[Feature], spellings: Spellings
) -> dict[str, tf.Tensor]:
    scalars = [f for f in features if not (f.shape or f.joined_by)]
    others = [f for f in features if f not in scalars]
    found = _find(serialized, [feature.name for feature in scalars + others])  # [features, batch]
    columns = _scalars(_read_lists(found[: len(scalars)], scalars), scalars, spellings) if scalars else {}
    for index, feature in enumerate(others, len(scalars)):
        lists = _read_lists(found[index : index + 1], [feature])
        columns[feature.name] = (
            _vector(lists, feature) if feature.shape else _joined(lists, feature, spellings)
        )[0]
    return columns


def _decode(messages: tf.Tensor, kind: str, fields: Sequence[str], dtype: tf.DType) -> list[tf.Tensor]:
    """How many values each field has, then each field's values."""
    source = b"bytes://" + _DESCRIPTORS
    counts, values = tf.io.decode_proto(messages, kind, fields, [dtype] * len(fields), source)
    return [counts, *values]


def _find(serialized: tf.Tensor, names: Sequence[str]) -> tf.Tensor:
    """Each name's serialized Feature in each example, or "". The last one wins, as it does in a map."""
    # The server puts a request's context in front of each example, which gives two feature maps.
    maps = tf.strings.reduce_join(_decode(serialized, "Bytes", ["values"], tf.string)[1], axis=1)
    entries = _decode(maps, "Bytes", ["values"], tf.string)[1]  # [batch, entries]
    _, keys, values = _decode(tf.reshape(entries, [-1]), "Parts", ["first", "second"], tf.string)
    with tf.init_scope():
        wanted = fingerprint(names).numpy()
    order, keys = np.argsort(wanted).astype(np.int32), fingerprint(keys[:, 0])
    column = tf.gather(order, tf.minimum(tf.searchsorted(wanted[order], keys), len(names) - 1))
    rows, width = tf.unstack(tf.shape(entries), 2)
    entry = tf.range(rows * width)
    cell = tf.where(tf.gather(wanted, column) == keys, column * rows + entry // width, -1)
    last = tf.maximum(tf.math.unsorted_segment_max(entry + 1, cell, len(names) * rows), 0)
    return tf.reshape(tf.gather(tf.concat([[""], values[:, 0]], axis=0), last), [len(names), rows])


def _read_lists(found: tf.Tensor, features: Sequence[Feature]) -> _Lists:
    _, *parts = _decode(found, "Parts", ["first", "second", "third"], tf.string)
    kinds = zip(parts, ["Bytes", "Floats", "Ints"], [tf.string, tf.float32, tf.int64], strict=True)
    counts, values = zip(*(_decode(p[..., 0], kind, ["values"], t) for p, kind, t in kinds), strict=True)
    lists = _Lists(tf.concat(counts, axis=-1), *values)
    most = np.array([feature.example_rule.most for feature in features], np.int32)[
        :, None
    ]  # [features, 1, 3]
    wrong = lists.counts > most
    if features[0].shape:
        wrong |= (lists.counts > 0) & (lists.counts < most)
    require_rules(tf.reduce_any(wrong, axis=[1, 2]), features)
    return lists


def _as_text(ints: tf.Tensor, features: Sequence[Feature], spellings: Spellings) -> tf.Tensor:
    """`ints` is `[features, batch, values]`."""
    text = tf.strings.as_string(ints)
    for number in (0, 1):
        words = [spellings.get(feature.name, {}).get(number, str(number)) for feature in features]
        if set(words) != {str(number)}:
            text = tf.where(ints == number, tf.constant(words, shape=[len(words), 1, 1]), text)
    return text


def _scalars(lists: _Lists, features: Sequence[Feature], spellings: Spellings) -> dict[str, tf.Tensor]:
    _, has_float, has_int = tf.unstack(lists.counts > 0, 3, axis=-1)  # [features, batch]
    wide = tf.where(has_int, tf.cast(lists.ints[..., 0], tf.float64), np.nan)
    by_type = {
        "string": tf.where(has_int, _as_text(lists.ints, features, spellings)[..., 0], lists.texts[..., 0]),
        "float32": tf.where(has_float, lists.floats[..., 0], tf.cast(wide, tf.float32)),
        "float64": tf.where(has_float, tf.cast(lists.floats[..., 0], tf.float64), wide),
    }
    columns = {dtype: tf.unstack(values, len(features)) for dtype, values in by_type.items()}
    return {feature.name: columns[feature.dtype][index] for index, feature in enumerate(features)}


def _vector(lists: _Lists, feature: Feature) -> tf.Tensor:
    # With no list of its type in the batch, an array is one wide, and broadcasts.
    absent = np.full(feature.shape, np.nan, np.float32)
    ints = tf.where(lists.counts[..., 2:] > 0, tf.cast(lists.ints, tf.float32), absent)
    numbers = tf.where(lists.counts[..., 1:2] > 0, lists.floats, ints)
    return tf.cast(tf.ensure_shape(numbers, [1, None, *feature.shape]), feature.dtype)


def _joined(lists: _Lists, feature: Feature, spellings: Spellings) -> tf.Tensor:
    def join(items: tf.Tensor, count: tf.Tensor) -> tf.Tensor:
        places = tf.range(tf.shape(items)[-1])
        separated = tf.where(places > 0, feature.joined_by, "") + items
        return tf.strings.reduce_join(tf.where(places < count, separated, ""), axis=-1)

    return join(lists.texts, lists.counts[..., :1]) + join(
        _as_text(lists.ints, [feature], spellings), lists.counts[..., 2:]
    )
