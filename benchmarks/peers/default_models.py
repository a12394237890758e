"""Each peer's test scores on one table: default_models.py PEER JSON_ARGUMENTS

CatBoost has its defaults. The others stop early on a random tenth of the training rows.
"""

import os
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics
from sklearn.model_selection import KFold, train_test_split
from sklearn.preprocessing import KBinsDiscretizer, OneHotEncoder, TargetEncoder
from worker import log_loss, run_task

Figures = dict[str, float]
THREADS = len(os.sched_getaffinity(0))


class Table:
    """Training and test rows. `names` are the columns of tab-separated files with no header."""

    def __init__(
        self,
        data: str,
        test: str,
        label: str,
        categorical: list[str],
        seed: int,
        task: str = "binary",
        multi_valued: tuple[str, ...] = (),
        ignore: tuple[str, ...] = (),
        names: list[str] | None = None,
    ) -> None:
        self.ids, self.lists = [*categorical, *multi_valued], multi_valued
        self.seed, self.is_binary = seed, task == "binary"
        options = {"dtype": dict.fromkeys(self.ids, str), "names": names, "sep": "\t" if names else ","}
        self.train, self.test = (
            pd.read_csv(path, **options).drop(columns=list(ignore)).fillna(dict.fromkeys(self.ids, ""))
            for path in (data, test)
        )
        self.labels, self.test_labels = (rows.pop(label).to_numpy() for rows in (self.train, self.test))
        self.numbers = [name for name in self.train if name not in self.ids]
        self.fitting, self.stopping = train_test_split(
            range(len(self.train)), test_size=0.1, random_state=seed
        )

    def scores(self, predictions: np.ndarray) -> Figures:
        if not self.is_binary:
            return {"rmse": metrics.root_mean_squared_error(self.test_labels, predictions)}
        auc = metrics.roc_auc_score(self.test_labels, predictions)
        return {"auc": auc, "log_loss": log_loss(self.test_labels, predictions)}

    def predictions(self, model: Any, rows: Any) -> np.ndarray:
        return model.predict_proba(rows)[:, 1] if self.is_binary else model.predict(rows)

    def one_hot(self) -> tuple[Any, Any, list[int]]:
        """Sparse training and test rows, with numbers in quantile bins, and each field's size."""
        import scipy.sparse

        rows, fields = pd.concat([self.train, self.test]), []
        for name, column in rows.items():
            if name in self.lists:
                items = column.str.get_dummies("|")
                fields.append(scipy.sparse.csr_matrix(items.div(items.sum(axis=1).clip(1), axis=0)))
                continue
            known = OneHotEncoder(min_frequency=2, handle_unknown="infrequent_if_exist")
            if name in self.numbers:
                known, column = KBinsDiscretizer(32), column.fillna(column.min() - 1)
            fields.append(known.fit(column[: len(self.train)].to_frame()).transform(column.to_frame()))
        matrix = scipy.sparse.hstack(fields, "csr")
        return matrix[: len(self.train)], matrix[len(self.train) :], [field.shape[1] for field in fields]


def catboost(**table: Any) -> Figures:
    from catboost import CatBoostClassifier, CatBoostRegressor

    rows = Table(**table)
    make = CatBoostClassifier if rows.is_binary else CatBoostRegressor
    model = make(random_seed=rows.seed, thread_count=THREADS, verbose=0)
    return rows.scores(rows.predictions(model.fit(rows.train, rows.labels, rows.ids), rows.test))


def lightgbm(**table: Any) -> Figures:
    """On the numbers, each id's count, and its out-of-fold mean label."""
    from lightgbm import LGBMClassifier, LGBMRegressor, early_stopping

    rows = Table(**table)
    train, test = ([part[rows.numbers].to_numpy(float)] for part in (rows.train, rows.test))
    if rows.ids:
        means = TargetEncoder(
            target_type="continuous", smooth=20, cv=KFold(shuffle=True, random_state=rows.seed)
        )
        train.append(means.fit_transform(rows.train[rows.ids], rows.labels))
        test.append(means.transform(rows.test[rows.ids]))
    for name in rows.ids:
        counts = rows.train[name].value_counts()
        train.append(rows.train[name].map(counts) - 1)
        test.append(rows.test[name].map(counts).fillna(0))
    train, test = np.column_stack(train), np.column_stack(test)
    make = LGBMClassifier if rows.is_binary else LGBMRegressor
    model = make(
        n_estimators=2000, learning_rate=0.02, colsample_bytree=0.5, random_state=rows.seed, verbose=-1
    )
    held = [(train[rows.stopping], rows.labels[rows.stopping])]
    stop = early_stopping(100, verbose=False)
    model.fit(train[rows.fitting], rows.labels[rows.fitting], eval_set=held, callbacks=[stop])
    return rows.scores(rows.predictions(model, test))


def xlearn(**table: Any) -> Figures:
    """FFM with its default settings."""
    from peer_tasks import new_xlearn

    rows = Table(**table)
    train, test, sizes = rows.one_hot()
    fields = np.repeat(np.arange(len(sizes)), sizes)
    parts = {
        name: (train[own], rows.labels[own]) for name, own in (("fit", rows.fitting), ("stop", rows.stopping))
    }
    for name, (matrix, labels) in {**parts, "test": (test, np.zeros(test.shape[0]))}.items():
        lists = matrix.tolil()
        with open(name, "w") as file:  # noqa: PTH123
            for label, ids, values in zip(labels, lists.rows, lists.data, strict=True):
                print(label, *(f"{fields[i]}:{i}:{x}" for i, x in zip(ids, values, strict=True)), file=file)
    learner = new_xlearn("ffm")
    learner.setTrain("fit")
    learner.setValidate("stop")
    learner.fit({"task": "binary" if rows.is_binary else "reg", "epoch": 100}, "model")
    learner.setTest("test")
    if rows.is_binary:
        learner.setSigmoid()
    learner.predict("model", "predictions")
    return rows.scores(np.loadtxt("predictions"))


def myfm(**table: Any) -> Figures:
    """200 samples of rank 10, with a prior for each field."""
    from myfm import MyFMClassifier, MyFMRegressor

    rows = Table(**table)
    train, test, sizes = rows.one_hot()
    model = (MyFMClassifier if rows.is_binary else MyFMRegressor)(10, random_seed=rows.seed)
    model.fit(train, rows.labels, n_iter=200, n_kept_samples=180, group_shapes=sizes)
    return rows.scores(model.predict_proba(test) if rows.is_binary else model.predict(test))


if __name__ == "__main__":
    run_task(catboost, lightgbm, xlearn, myfm)
