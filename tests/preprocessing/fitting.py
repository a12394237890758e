"""Encoders fitted to a few columns, and their batches as NumPy arrays."""

import numpy as np
import pyarrow as pa

import tfctr


def fitted(features, columns, **options):
    schema = tfctr.Schema(features=features, **options)
    encoder = tfctr.FeatureEncoder(schema)
    encoder.adapt(tfctr.data.read(columns, schema))
    return encoder


def whole(source, schema):
    return pa.concat_batches(list(tfctr.data.read(source, schema)))


def requested(encoder, columns):
    return {key: np.asarray(tensor) for key, tensor in encoder(columns).items()}


def from_rows(encoder, source):
    return encoder.encode(whole(source, encoder.schema))


def ids_of(encoder, column):
    """The ids of a request, for an encoder of one column with one slot."""
    return requested(encoder, {encoder.schema.features[0].name: column})["ids"].ravel().tolist()
