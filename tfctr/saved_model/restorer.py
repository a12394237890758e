"""From a version back to Keras."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pyarrow.feather
import pyarrow.parquet
import tensorflow as tf
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfctr.errors import InputError
from tfctr.models.base import reads_slots
from tfctr.models.calling import probe, use_float32
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.weights import stored_weights
from tfctr.serving.folders import GRAPH_FILE, PathLike, resolve
from tfctr.serving.metadata import ASSETS, read_metadata
from tfctr.storage.reading import local_copy

_READERS: dict[str, Callable[[Path], Any]] = {
    **dict.fromkeys(["encoder.json", "statistics.json"], lambda file: json.loads(file.read_bytes())),
    "vocabulary.parquet": pyarrow.parquet.read_metadata,
    "catalogue.arrow": pyarrow.feather.read_table,
}


class NotRebuildable(InputError):
    """The version is intact and can be served, but its Keras model needs code that is not here."""


def restore(path: PathLike) -> tuple[keras.Model, FeatureEncoder]:
    """Rebuild the Keras model and the encoder of an export. The model is uncompiled and in float32.

    Args:
        path: A version folder, or a model folder, whose newest version is then used.

    Examples:
        >>> import tfctr
        >>> encoder = tfctr.FeatureEncoder(tfctr.Schema(features=[tfctr.Categorical("site")]))
        >>> encoder.adapt(tfctr.data.read({"site": ["news", "shop"]}, encoder.schema))
        >>> version = tfctr.export(tfctr.Linear(encoder.layout), encoder, "clicks", validate=False)
        >>> model, encoder = tfctr.restore(version)
        >>> type(model).__name__, encoder.layout.names
        ('Linear', ('site',))
    """
    version = resolve(path)
    metadata = read_metadata(version)
    encoder = restore_encoder(version)
    return restore_model(version, metadata, encoder), encoder


def check_whole(version: Path) -> None:
    """Raise `InputError` if a version has a missing or truncated file. Nothing is kept in memory."""
    with reading(version):
        version = local_copy(version)
        SavedModel.FromString((version / GRAPH_FILE).read_bytes()).meta_graphs[0]
        weights = tf.train.load_checkpoint(str(version / "variables" / "variables"))
        weights.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")  # It is written last.
        for file in (version / ASSETS).iterdir():
            if read := _READERS.get(file.name):
                read(file)


def restore_encoder(version: Path) -> FeatureEncoder:
    with reading(version):
        return FeatureEncoder.load(local_copy(version) / ASSETS)


def restore_model(version: Path, metadata: Mapping[str, Any], encoder: FeatureEncoder) -> keras.Model:
    with reading(version):
        try:
            if metadata["model"] is None:
                raise ValueError("it has no get_config")
            model = keras.saving.deserialize_keras_object(metadata["model"], safe_mode=True)
            use_float32(model)
            if not reads_slots(model):
                probe(model, encoder)  # A subclass may make its weights on the first call.
            for weight, values in zip(model.weights, stored_weights(version), strict=True):
                weight.assign(values)
            if not np.allclose(
                probe(model, encoder), metadata["probe"], rtol=1e-3, atol=1e-4, equal_nan=True
            ):
                raise ValueError("its config gives a model that predicts differently")
        except (TypeError, ValueError, NotImplementedError) as error:
            raise NotRebuildable(
                f"The Keras model in {version} cannot be rebuilt: {str(error).splitlines()[0][:300]}\n"
                "Give each class of your own a get_config and @keras.saving.register_keras_serializable, "
                "use no Python lambda, and call tfctr from a script that imports the class. Predicting and "
                "serving work without that, and so does `tfctr train --quantize`."
            ) from error
    return model


@contextlib.contextmanager
def reading(version: Path) -> Iterator[None]:
    """Report a file that is missing or cut short as bad input."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, LookupError, DecodeError, tf.errors.OpError) as error:
        raise InputError(
            f"{version} is damaged: {error}\n"
            "Copy or export the version again, or roll it back with `tfctr versions`."
        ) from None
