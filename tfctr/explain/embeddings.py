"""A column's vectors, by raw value."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfctr import backend
from tfctr.backend.internals import all_layers
from tfctr.errors import InputError
from tfctr.features.base import FIRST_VALUE
from tfctr.layers import FeatureEmbedding
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.terminal import logger


def get_embeddings(model: Any, encoder: FeatureEncoder, column: str, values: Any = None) -> np.ndarray:
    """The embedding of each of a column's values, `[values, width]`.

    A value outside the vocabulary gets the embedding that all unseen values share.

    Args:
        model: A model with one embedding table, or a `FeatureEmbedding`.
        encoder: The `FeatureEncoder` that the model was trained with.
        column: The name of a feature with a vocabulary.
        values: Raw values. By default `encoder.vocabulary(column)`.

    Examples:
        >>> import tfctr
        >>> encoder = tfctr.FeatureEncoder(tfctr.Schema(features=[tfctr.Categorical("item")]))
        >>> encoder.adapt(tfctr.data.read({"item": ["tea", "jam", "oil"]}, encoder.schema))
        >>> get_embeddings(tfctr.FM(encoder.layout, embedding_dim=4), encoder, "item").shape
        (3, 4)
    """
    ids = encoder.ids_of(column, encoder.vocabulary(column) if values is None else values)
    rows = encoder.layout.rows(column).start + ids
    return np.asarray(_embedding(model, encoder).gather(rows[:, None]))[:, 0]


def set_embeddings(model: Any, encoder: FeatureEncoder, column: str, values: Any, vectors: ArrayLike) -> int:
    """Set a column's embeddings to pretrained vectors, and return how many of the values were set.

    Args:
        model: A model with one embedding table, or a `FeatureEmbedding`.
        encoder: The `FeatureEncoder` that the model was built for.
        column: The name of a feature with a vocabulary.
        values: Raw values. Those outside the vocabulary are skipped.
        vectors: One vector for each value. Where a table row has several blocks of `embedding_dim` numbers
            (FFM, or an FM above order 2), a vector of that length fills each block.

    Examples:
        >>> import tfctr
        >>> encoder = tfctr.FeatureEncoder(tfctr.Schema(features=[tfctr.Categorical("item")]))
        >>> encoder.adapt(tfctr.data.read({"item": ["tea", "jam"]}, encoder.schema))
        >>> model = tfctr.FM(encoder.layout, embedding_dim=2)
        >>> set_embeddings(model, encoder, "item", ["tea"], [[1.0, 2.0]])
        1
        >>> get_embeddings(model, encoder, "item", ["tea"]).tolist()
        [[1.0, 2.0]]
    """
    layer, ids, given = (
        _embedding(model, encoder),
        encoder.ids_of(column, values),
        np.asarray(vectors, np.float32),
    )
    k = getattr(model, "embedding_dim", layer.dim)
    if given.shape not in ((len(ids), k), (len(ids), layer.dim)):
        raise InputError(
            f"The vectors must have the shape ({len(ids)}, {k}), one a value, not {given.shape}. "
            "Build the model with their length as embedding_dim, or make them a Vector column."
        )
    if not np.isfinite(given).all():
        raise InputError(f"Vector {np.isfinite(given).all(axis=1).argmin():,} holds NaN or infinity.")
    known = ids >= FIRST_VALUE
    if not known.any():
        raise InputError(f'None of the {len(ids):,} values is in the vocabulary of "{column}".')
    if not known.all():
        logger.info(f'"{column}" has no row for {np.sum(~known):,} of the values.')
    rows = encoder.layout.rows(column).start + ids[known]
    backend.write_rows(layer.table, rows, np.tile(given[known], layer.dim // given.shape[1]))
    return int(known.sum())


def _embedding(model: Any, encoder: FeatureEncoder) -> FeatureEmbedding:
    if isinstance(getattr(model, "embedding", None), FeatureEmbedding):
        model = model.embedding
    layers = all_layers(model, FeatureEmbedding)
    if layers != [model]:
        layers = [layer for layer in layers if layer.dim > 1]  # The others hold first-order weights.
    if len(layers) != 1:
        raise InputError(
            f"This {type(model).__name__} has {len(layers)} tables of vectors. Pass a model with one, "
            "or the FeatureEmbedding that you mean."
        )
    if layers[0].layout.sizes.tolist() != encoder.layout.sizes.tolist():
        raise InputError(f"The table was built for {layers[0].layout}, not for this encoder's fields.")
    return layers[0]
