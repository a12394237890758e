"""scikit-learn estimators. They need the `sklearn` extra."""

from tfctr.lazy import import_extra

import_extra("sklearn", "sklearn", "tfctr.sklearn")

from tfctr.sklearn.estimators import CTRClassifier, CTRRegressor  # noqa: E402

__all__ = ["CTRClassifier", "CTRRegressor"]
