"""scikit-learn estimators. They need the `sklearn` extra."""

from tfctr.lazy import import_extra
from tfctr.machine import start_tensorflow

import_extra("sklearn", "sklearn", "tfctr.sklearn")

start_tensorflow()  # before Keras imports it noisily
from tfctr.sklearn.estimators import CTRClassifier, CTRRegressor  # noqa: E402

__all__ = ["CTRClassifier", "CTRRegressor"]
