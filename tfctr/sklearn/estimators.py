"""`tfctr.train` as a classifier and as a regressor."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from tfctr import terminal
from tfctr.errors import InputError, in_python_words
from tfctr.names import loosely
from tfctr.pipeline.inheritance import COLUMN_LISTS
from tfctr.pipeline.runner import run
from tfctr.preprocessing.encoder import FeatureEncoder
from tfctr.saved_model.exporter import export
from tfctr.saved_model.predictor import Predictor
from tfctr.schema import Schema
from tfctr.settings import Settings
from tfctr.sklearn import tables
from tfctr.sklearn.importances import importances
from tfctr.sklearn.options import OPTIONS, Options


class _Estimator(Options, BaseEstimator):
    predictor_: Predictor
    feature_importances_: np.ndarray

    def export(self, directory: str | os.PathLike[str], **options: Any) -> Path:
        """Publish the fitted model for TensorFlow Serving, as the next version in a model folder.

        Args:
            directory: The model folder. Requests name the columns as `X` did, or else x0, x1 and so on.
            **options: Those of `tfctr.export`.
        """
        check_is_fitted(self)
        return export(self.predictor_.model, self.predictor_.encoder, directory, **options)

    def _fit(self, rows: Any, labels: np.ndarray, weights: Any, task: str) -> Self:
        names, self._is_sparse = tables.column_names(self), scipy.sparse.issparse(rows)
        columns = tables.as_columns(rows, names, self._is_sparse)
        label, weight = (_unused(name, names) for name in ("target", "sample_weight"))
        roles: dict[str, Any] = {"label": label, "task": task}
        extra = {label: labels}
        if weights is not None:
            extra[weight], roles["weight"] = column_or_1d(weights, dtype=np.float64), weight
            if not extra[weight].any():
                raise InputError("Every sample weight is zero, so no row counts.")
        check_consistent_length(rows, *extra.values())
        options = {option.name: getattr(self, option.name) for option in OPTIONS}
        for kind in COLUMN_LISTS:  # A column may be given by its place.
            if not isinstance(options[kind], str):
                options[kind] = [_column_name(column, names) for column in options[kind] or ()]
        if self._is_sparse:
            roles["schema"] = Schema(label=label, features=[tables.SPARSE])
        elif isinstance(rows, np.ndarray) and rows.dtype.kind == "f":
            named = Settings.of(**options).get_config()
            taken = {name for kind in COLUMN_LISTS for name in named[kind]} | {self.time, self.group}
            options["numeric"] = [*named["numeric"], *(name for name in names if name not in taken)]
        with terminal.messages_shown(logging.INFO if self.verbose else logging.ERROR):
            result = run(columns | extra, Settings.of(**options, **roles))
        self.predictor_, self.settings_, self.scores_ = result.predictor, result.settings, result.scores
        self.warnings_ = list(map(in_python_words, result.warnings))
        self.feature_importances_ = importances(self.predictor_, columns, names, self._is_sparse)
        return self

    def _predict(self, rows: Any) -> Any:
        check_is_fitted(self, "predictor_")
        columns = tables.as_columns(
            tables.checked(self, rows, reset=False), tables.column_names(self), self._is_sparse
        )
        return self.predictor_.predict(columns)

    def _checked_labels(self, labels: Any, dtype: Any) -> np.ndarray:
        if labels is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        return column_or_1d(check_array(labels, dtype=dtype, ensure_2d=False, input_name="y"), warn=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Traced graphs cannot be pickled, so they are made anew from the model and the encoder's state."""
        state = dict(super().__getstate__())
        if predictor := state.pop("predictor_", None):
            encoder = predictor.encoder
            state["predictor_"] = (
                predictor.model,
                encoder.schema.get_config(),
                encoder.fitted,
                encoder.entries,
                encoder.statistics,
            )
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "predictor_" in state:
            model, schema, *fitted = state["predictor_"]
            (encoder := FeatureEncoder(Schema.from_config(schema))).set_state(*fitted)
            self.predictor_ = Predictor(model, encoder)


class CTRClassifier(ClassifierMixin, _Estimator):
    """Predicts a click, or one of several classes, with the model that `tfctr.train` finds.

    `X` is a pandas or Polars frame, a NumPy array or a SciPy sparse matrix. Text and missing values need no
    preparation. It takes `tfctr.train`'s options for the columns, the model and the training, and `verbose`.

    Attributes:
        classes_: The classes, in the order of `predict_proba`'s columns.
        feature_importances_: Each column's share in moving the predictions.
        predictor_: The Keras `model` and its `encoder`.
        settings_: The options, with every choice that the fit made.
        scores_: The measures on the rows that the fit kept back.
        warnings_: What `tfctr.train` would have warned of.

    Examples:
        >>> X, y = [["news", 1.5], ["games", 2.5]] * 20, ["click", "skip"] * 20
        >>> CTRClassifier(model="linear", search=False).fit(X, y).predict([["news", 1.5]]).tolist()
        ['click']
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows. Some of them choose the settings first, and one in 50 is only scored."""
        rows, labels = tables.checked(self, X, reset=True), self._checked_labels(y, None)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise InputError("y has only one class, so there is nothing to learn.")
        if len(self.classes_) == 2:
            return self._fit(rows, codes, sample_weight, "binary")
        self._class_names = [str(value) for value in self.classes_]  # as an export serves them
        if not all(re.fullmatch(r"[A-Za-z]\w*|0|[1-9]\d*", name) for name in self._class_names):
            self._class_names = list(map(str, range(len(self.classes_))))
        return self._fit(rows, np.array(self._class_names)[codes], sample_weight, "multiclass")

    def predict_proba(self, X: Any) -> np.ndarray:
        """Each class's probability, `[rows, classes]`."""
        found = self._predict(X)
        if len(self.classes_) == 2:
            return np.column_stack([1 - found.astype(float), found])
        chances = np.column_stack([found[f"probability_{name}"] for name in self._class_names]).astype(float)
        return chances / chances.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]


class CTRRegressor(RegressorMixin, _Estimator):
    """Predicts a rating or an amount. Its input, options and attributes are those of `CTRClassifier`.

    Examples:
        >>> X, y = [["ann", "jaws"], ["bob", "jaws"]] * 20, [5.0, 1.0] * 20
        >>> CTRRegressor(model="fm", search=False).fit(X, y).predict([["ann", "jaws"]]).shape
        (1,)
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on the rows. Some of them choose the settings first, and one in 50 is only scored."""
        rows, labels = tables.checked(self, X, reset=True), self._checked_labels(y, np.float64)
        if len(labels) == 1:
            raise InputError("X has 1 sample, so there is nothing to learn.")
        return self._fit(rows, labels, sample_weight, "regression")

    def predict(self, X: Any) -> np.ndarray:
        """One prediction a row, between the lowest and the highest label."""
        return self._predict(X).astype(float)


def _column_name(column: Any, names: list[str]) -> str:
    if not isinstance(column, int | np.integer):
        return column
    if not -len(names) <= column < len(names):
        raise InputError(f"X has {len(names)} columns, so none is at position {column}.")
    return names[column]


def _unused(name: str, taken: list[str]) -> str:
    """tfctr matches names loosely, so the letters must differ."""
    while any(loosely(name) == loosely(other) for other in taken):
        name += "x"
    return name
