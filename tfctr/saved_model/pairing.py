"""Refuse to export a model with another encoder than the one that it was built for."""

import keras

from tfctr.backend.internals import all_layers
from tfctr.errors import InputError
from tfctr.layout import FeatureLayout
from tfctr.models import CTRModel

_ADVICE = "Export it with the encoder that it was trained with, which encoder.save(folder) keeps."


def check_pair(model: keras.Model, layout: FeatureLayout) -> None:
    """`layout` is the encoder's."""
    if not model.built:
        raise InputError("The model has no weights yet. Train it, or call it on a batch, first.")
    for layer in all_layers(model):
        if isinstance(own := getattr(layer, "layout", None), FeatureLayout):
            takes_whole_batch = own.names == layout.names or (layer is model and isinstance(model, CTRModel))
            if takes_whole_batch and own.sizes.tolist() != layout.sizes.tolist():
                raise InputError(f"The model was built for {own}, but this encoder gives {layout}. {_ADVICE}")
            _check_fields(own, layout)


def _check_fields(own: FeatureLayout, layout: FeatureLayout) -> None:
    """A layer may have some of the encoder's fields only, and fields that no encoder made."""
    if own.names != layout.names and sorted(own.names) == sorted(layout.names):
        raise InputError(f"The model was built for the fields in the order {', '.join(own.names)}. {_ADVICE}")
    by_name = dict(zip(layout.names, layout.fields, strict=True))
    for field in own.fields:
        # A column may have been renamed since.
        candidates = [by_name[field.name]] if field.name in by_name else layout.fields
        if field.fingerprint and all(field.fingerprint != other.fingerprint for other in candidates):
            raise InputError(
                f'The model was built for another encoder: the ids of "{field.name}" stand for other '
                f"values in this one. {_ADVICE}"
            )
