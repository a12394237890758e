import math

import pyarrow as pa
import tensorflow as tf

from tfctr.data import read
from tfctr.schema import Schema


def columns(source, schema=None, **options):
    """Every row as plain lists, with None for NaN so that results compare equal."""
    table = pa.Table.from_batches(list(read(source, schema, **options)))
    return {name: _without_nan(values) for name, values in table.to_pydict().items()}


def values_of(feature, values):
    """One column in memory, read as this feature."""
    return columns({feature.name: values}, Schema(features=[feature]))[feature.name]


def write_tfrecord(path, rows, compression=""):
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for row in rows:
            example = tf.train.Example()
            for name, value in row.items():
                feature = example.features.feature[name]
                for item in value if isinstance(value, list) else [] if value is None else [value]:
                    kind = {str: "bytes_list", int: "int64_list", float: "float_list"}[type(item)]
                    getattr(feature, kind).value.append(item.encode() if isinstance(item, str) else item)
            writer.write(example.SerializeToString())
    return path


def _without_nan(value):
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and math.isnan(value) else value
