import joblib
import numpy as np
import polars as pl
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

import tfctr
from tests.logs import QUICK, log
from tfctr.sklearn import CTRClassifier, CTRRegressor

# A weight of 2 gives the same objective as a repeated row, but other steps of a stochastic solver.
EXEMPT = dict.fromkeys(
    ["check_sample_weight_equivalence_on_dense_data", "check_sample_weight_equivalence_on_sparse_data"],
    "stochastic training",
)
# It wants eight digits. Vector instructions round a row's float32 sum by the row's place in the batch.
EXEMPT["check_methods_sample_order_invariance"] = "float32"


@pytest.mark.slow
@parametrize_with_checks(
    [kind(model="linear", search=False) for kind in (CTRClassifier, CTRRegressor)],
    expected_failed_checks=lambda _: EXEMPT,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.fixture(scope="module")
def fitted():
    rows = log(4000).assign(noise=np.random.default_rng(5).choice(["a", "b"], 4000))
    labels = np.where(rows.pop("click"), "yes", "no")
    return rows, CTRClassifier(**QUICK).fit(rows, labels)


def test_every_kind_of_frame_a_pickle_and_an_export_predict_alike(fitted, tmp_path):
    rows, model = fitted
    chances = model.predict_proba(rows)
    assert model.classes_.tolist() == ["no", "yes"] and chances[:, 1].mean() == pytest.approx(
        log(4000).click.mean(), abs=0.02
    )
    assert_allclose(model.predict_proba(pl.from_pandas(rows).lazy()), chances)
    assert_allclose(model.predict_proba(rows[::-1])[::-1], chances, atol=1e-6)
    joblib.dump(model, tmp_path / "model.joblib")
    assert_allclose(joblib.load(tmp_path / "model.joblib").predict_proba(rows), chances, atol=1e-6)
    assert_allclose(tfctr.load(model.export(tmp_path / "served")).predict(rows), chances[:, 1], atol=1e-6)


def test_a_column_of_noise_is_the_least_important(fitted):
    shares = fitted[1].feature_importances_
    assert shares.sum() == pytest.approx(1) and shares.argmin() == 3 and shares[3] < 0.05


def test_a_sparse_pipeline_is_cross_validated_and_searched():
    labels = (rows := log(4000)).pop("click")
    one_hot = make_column_transformer((OneHotEncoder(), ["site", "ad"]))
    search = GridSearchCV(
        make_pipeline(one_hot, CTRClassifier(search=False)),
        {"ctrclassifier__model": ["linear", "fm"]},
        cv=2,
        scoring="roc_auc",
    )
    assert (
        search.fit(rows, labels).best_params_ == {"ctrclassifier__model": "fm"} and search.best_score_ > 0.7
    )
    assert cross_val_score(CTRClassifier(**QUICK), rows, labels, cv=2, scoring="roc_auc").min() > 0.7


def test_weights_count_and_a_sparse_columns_importance_shows():
    random = np.random.default_rng(0)
    rows = scipy.sparse.random_array((3000, 6), density=0.5, rng=random).tocsr()
    heavy = random.random(3000) < 0.5
    labels = 3 * rows.toarray()[:, 4] + heavy
    model = CTRRegressor(model="linear").fit(rows, labels, sample_weight=np.where(heavy, 4.5, 0.5))
    assert model.feature_importances_.argmax() == 4
    assert (model.predict(rows) - 3 * rows.toarray()[:, 4]).mean() == pytest.approx(0.9, abs=0.05)


def test_train_takes_a_lazy_frame():
    options = {"label": "click", "model": "linear", "search": False}
    assert (
        tfctr.train(pl.from_pandas(log(300)).lazy(), **options).scores
        == tfctr.train(log(300), **options).scores
    )
