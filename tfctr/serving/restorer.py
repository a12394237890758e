"""From a version back to Keras."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfctr.errors import InputError
from tfctr.models import CTRModel
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.serving.folders import PathLike, resolve
from tfctr.serving.metadata import ASSETS, read_metadata
from tfctr.serving.scoring import probe, use_float32
from tfctr.serving.weights import read_weights


class NotRebuildable(InputError):
    """The version is sound and can be served, but its Keras model needs code that is not here."""


def restore(path: PathLike) -> tuple[keras.Model, FeatureEncoder]:
    """The model, uncompiled and in float32, and the encoder of a version or of a model folder's newest."""
    version = resolve(path)
    metadata = read_metadata(version)
    encoder = restore_encoder(version)
    return restore_model(version, metadata, encoder), encoder


def restore_encoder(version: Path) -> FeatureEncoder:
    with reading(version):
        return FeatureEncoder.load(version / ASSETS)


def restore_model(version: Path, metadata: Mapping[str, Any], encoder: FeatureEncoder) -> keras.Model:
    with reading(version):
        try:
            if metadata["model"] is None:
                raise ValueError("it has no get_config")
            model = keras.saving.deserialize_keras_object(metadata["model"], safe_mode=True)
            use_float32(model)
            if not isinstance(model, CTRModel):
                probe(model, encoder)  # A subclass may make its weights on the first call.
            read_weights(model, version)
            if not np.allclose(
                probe(model, encoder), metadata["probe"], rtol=1e-3, atol=1e-4, equal_nan=True
            ):
                raise ValueError("its config gives a model that predicts differently")
        except (TypeError, ValueError, NotImplementedError) as error:
            raise NotRebuildable(
                f"The Keras model in {version} cannot be rebuilt: {str(error).splitlines()[0][:300]}\n"
                "Give each class of your own a get_config and @keras.saving.register_keras_serializable, "
                "import it first, and use no Python lambda. Predicting and serving work without that."
            ) from error
    return model


@contextlib.contextmanager
def reading(version: Path) -> Iterator[None]:
    """Report a file that is missing or cut short as bad input."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, tf.errors.OpError) as error:
        raise InputError(f"{version} is damaged: {error}\nCopy or export the version again.") from None
