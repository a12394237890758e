"""Checks the data of `fit`, `evaluate` and `predict` once, before their first step.

A compiled step cannot raise an error about its ids, and a check in each step would slow it. So a model
that holds a `FeatureEmbedding` is first called eagerly on a few rows, which lets each layer check the
very ids that reach it. Keras has no hook for this in a stacked model, so the three methods are wrapped.
"""

import contextlib
import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from tfctr.backend.internals import all_layers
from tfctr.batch_checks import FITTING, checked_rows
from tfctr.errors import InputError

_STEPS = {"fit": "train_step", "evaluate": "test_step", "predict": "predict_step"}


def check_before_steps(checking_layer: type) -> None:
    for name in _STEPS:
        setattr(keras.Model, name, _checking(getattr(keras.Model, name), name, checking_layer))


def _checking(method: Callable[..., Any], name: str, checking_layer: type) -> Callable[..., Any]:
    @functools.wraps(method)
    def wrapper(model: Any, x: Any = None, *arguments: Any, **options: Any) -> Any:
        # A step of the model's own may change the data before the model is called.
        is_stock = getattr(type(model), _STEPS[name]) is getattr(keras.Model, _STEPS[name])
        if is_stock and all_layers(model, checking_layer):
            if name != "predict":
                _check_metrics(model)
            if inspect.isgenerator(x):
                first = list(itertools.islice(x, 1))
                x = (batch for batch in itertools.chain(first, x))
                _try(model, lambda: _features(first[0]), name == "fit")
            else:
                _try(model, lambda: _some_rows(x, name == "fit"), name == "fit")
        return method(model, x, *arguments, **options)

    return wrapper


def _check_metrics(model: Any) -> None:
    """A loss that takes logits says what the model gives."""
    compiled = getattr(model, "_compile_metrics", None)
    if compiled is not None and getattr(model.loss, "from_logits", False):
        for metric in keras.tree.flatten([compiled._user_metrics, compiled._user_weighted_metrics]):
            if not getattr(metric, "from_logits", True):
                kind = type(metric).__name__
                raise InputError(f"The loss takes logits, so the metric must too: {kind}(from_logits=True).")


def _try(model: Any, read: Callable[[], Any], fitting: bool) -> None:
    strategy = getattr(model, "_distribute_strategy", None)  # The call may make the model's weights.
    token = FITTING.set(fitting)
    try:
        if (batch := read()) is not None:
            with strategy.scope() if strategy else contextlib.nullcontext():
                model(keras.tree.map_structure(_as_tensor, batch), training=False)
    except InputError:
        raise
    except Exception:  # Keras reports any other fault itself, and takes more kinds of data than this does.
        pass
    finally:
        FITTING.reset(token)


def _some_rows(x: Any, fitting: bool) -> Any:
    if (tf := sys.modules.get("tensorflow")) and isinstance(x, tf.data.Dataset):  # JAX may run without it.
        # One of unknown length may be a stream, and `predict` must not lose its first rows.
        rereadable = fitting or x.cardinality() != tf.data.UNKNOWN_CARDINALITY
        return _features(next(iter(x))) if rereadable else None
    if isinstance(x, keras.utils.PyDataset):
        return _features(x[0])
    return keras.tree.map_structure(lambda rows: None if rows is None else rows[checked_rows(len(rows))], x)


def _features(batch: Any) -> Any:
    return keras.utils.unpack_x_y_sample_weight(batch)[0]


def _as_tensor(x: Any) -> Any:
    return x if x is None or keras.ops.is_tensor(x) else keras.ops.convert_to_tensor(np.asarray(x))
