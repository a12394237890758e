"""Lets a Functional model on `layout.inputs()` take a batch without `values` or `fields`.

Keras wants an optional input to be present as None, and has no hook to say otherwise. So two of its methods
are wrapped. They change only calls to models whose inputs are a batch.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any

import keras
from keras.src.models import Functional

from tfctr.batch_checks import check_keys


def _completed(model: Any, inputs: Any) -> Any:
    declared = model.input
    if not isinstance(declared, Mapping) or "ids" not in declared:
        return inputs
    optional = {key: None for key in ("values", "fields") if key in declared}  # Keras checks that they are.
    if isinstance(inputs, Mapping):
        check_keys(inputs, declared)  # Keras drops the others before any layer sees them.
        return {**optional, **inputs}
    return {**optional, "ids": inputs} if optional and not keras.tree.is_nested(inputs) else inputs


def _completing(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(model: Any, inputs: Any) -> Any:
        return method(model, _completed(model, inputs))

    return wrapper


def _keeping_optional(get_config: Callable[..., Any]) -> Callable[..., Any]:
    """Keras 3.12 forgets that an input is optional when it saves a model."""

    @functools.wraps(get_config)
    def wrapper(layer: Any) -> dict[str, Any]:
        return get_config(layer) | ({"optional": True} if layer.optional else {})

    return wrapper


def allow_absent_keys() -> None:
    keras.layers.InputLayer.get_config = _keeping_optional(keras.layers.InputLayer.get_config)
    Functional._assert_input_compatibility = _completing(Functional._assert_input_compatibility)
    Functional._standardize_inputs = _completing(Functional._standardize_inputs)
