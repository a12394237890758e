"""tf.Examples whose features all have their usual list type, through TensorFlow's own parser.

That parser is about ten times as fast as taking the messages apart, but fails on any other type.
"""

import re
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfctr.features.base import Feature
from tfctr.features.graph_checks import require, shapes_of

# By a column's type: the usual list type, and the byte that such a list starts with on the wire.
_USUAL = {"string": (tf.string, 0x0A), "float32": (tf.float32, 0x12), "float64": (tf.int64, 0x1A)}
_ABSENT = {"string": "", "float32": np.nan, "float64": np.iinfo(np.int64).min}
_LONGEST = 2**14  # In a shorter message, every length takes one byte or two.


def have_usual_types(serialized: tf.Tensor, features: Sequence[Feature]) -> tf.Tensor:
    """One scan of the bytes. A value that only looks like an unusual entry costs time, and no more."""
    entries = [_unusual_entry(own, dtype) for dtype, own in _by_type(features).items()]
    unusual = tf.strings.regex_full_match(serialized, rf"\C*\n(?:{'|'.join(entries)})\C*")
    return ~tf.reduce_any(unusual | (tf.strings.length(serialized) >= _LONGEST))


def _unusual_entry(features: Sequence[Feature], dtype: str) -> str:
    """A pattern for the key, the value's length, and the first byte of another type of list."""
    keys = (
        (rf"\x{size:02x}" if (size := len(feature.name.encode())) < 128 else r"\C\C")
        + re.escape(feature.name)
        for feature in features
    )
    tag = _USUAL[dtype][1]
    other = "[" + "".join(rf"\x{own:02x}" for _, own in _USUAL.values() if own != tag) + "]"
    # A pattern cannot tell that a length's first byte is high. Where its second could also be the usual tag,
    # or the start of the next entry, the list's own length shows that it is one.
    unclear = (rf"\C\x{byte:02x}{other}\C[\x{byte - 1:02x}\x{byte:02x}]" for byte in (tag, 0x0A))
    starts = "|".join([rf"[\x01-\x7f]{other}", rf"\C[^\x{tag:02x}\n]{other}", *unclear])
    return rf"(?:{'|'.join(keys)})\x12(?:{starts})"


def parse_usual_examples(serialized: tf.Tensor, features: Sequence[Feature]) -> dict[str, tf.Tensor]:
    lists = [feature for feature in features if feature.shape or feature.joined_by]
    scalars = [feature for feature in features if feature not in lists]
    parsed = tf.raw_ops.ParseExampleV2(
        serialized=serialized,
        names=tf.constant([], tf.string),
        sparse_keys=tf.constant([feature.name for feature in lists], tf.string),
        num_sparse=len(lists),
        sparse_types=[_USUAL[feature.dtype][0] for feature in lists],
        dense_keys=tf.constant([feature.name for feature in scalars], tf.string),
        dense_defaults=[tf.constant(_ABSENT[f.dtype], _USUAL[f.dtype][0]) for f in scalars],
        dense_shapes=[[None]] * len(scalars),  # A fixed length would refuse an empty list.
        ragged_keys=tf.constant([], tf.string),
        ragged_value_types=[],
        ragged_split_types=[],
    )
    rows, columns = tf.size(serialized), dict[str, tf.Tensor]()
    padded = dict(zip((feature.name for feature in scalars), parsed.dense_values, strict=True))
    for own in _by_type(scalars).values():
        columns |= _scalars([padded[feature.name] for feature in own], own, rows)
    for feature, places, values in zip(lists, parsed.sparse_indices, parsed.sparse_values, strict=True):
        if feature.shape:
            columns[feature.name] = _vector(places, values, feature, rows)
        else:
            columns[feature.name] = tf.strings.unsorted_segment_join(
                values, places[:, 0], rows, feature.joined_by
            )
    return columns


def require_rules(wrong: tf.Tensor, features: Sequence[Feature]) -> None:
    """Fail the request, naming the first feature that is `wrong`."""
    messages = [f"In a tf.Example, the feature {f.name} takes {f.example_rule.wording}." for f in features]
    require(~tf.reduce_any(wrong), tf.gather(messages, tf.argmax(wrong)))


def _by_type(features: Sequence[Feature]) -> dict[str, list[Feature]]:
    return {dtype: own for dtype in _USUAL if (own := [f for f in features if f.dtype == dtype])}


def _scalars(padded: list[tf.Tensor], features: Sequence[Feature], rows: tf.Tensor) -> dict[str, tf.Tensor]:
    """Each of `padded` is as wide as its longest list, so 0 wide if no row has the feature."""
    dtype, widths = features[0].dtype, tf.stack(shapes_of(padded))[:, 1]
    require_rules(widths > 1, features)
    absent = tf.fill([rows, 1], tf.constant(_ABSENT[dtype], padded[0].dtype))
    values = tf.gather(
        tf.transpose(tf.concat([absent, *padded], axis=1)), tf.cumsum(widths) * tf.sign(widths)
    )
    if values.dtype == tf.int64:
        values = tf.where(values == _ABSENT[dtype], np.float64(np.nan), tf.cast(values, dtype))
    return dict(zip((feature.name for feature in features), tf.unstack(values, len(features)), strict=True))


def _vector(places: tf.Tensor, values: tf.Tensor, feature: Feature, rows: tf.Tensor) -> tf.Tensor:
    (size,), counts = (
        feature.shape,
        tf.math.unsorted_segment_sum(tf.ones_like(places[:, 0]), places[:, 0], rows),
    )
    require_rules(tf.reduce_any((counts > 0) & (counts != size), keepdims=True), [feature])
    absent = tf.fill([rows, size], tf.constant(np.nan, feature.dtype))
    return tf.tensor_scatter_nd_update(
        absent, tf.minimum(places, [2**31, size - 1]), tf.cast(values, feature.dtype)
    )
