import numpy as np
import pytest

import tfctr
from tests.logs import clicks, log, saved


def with_promotions(rows, seed):
    frame, chances = clicks(rows, seed)
    random = np.random.default_rng([seed, 1])
    promoted = random.random(rows) < 0.5
    odds = chances / (1 - chances) * np.where(promoted, 3, 1 / 3)
    return frame.assign(
        promo=np.where(promoted, "yes", "no"), click=(random.random(rows) < odds / (1 + odds)).astype(int)
    )


def effect_of_promotion(result):
    rows, predictor = log(500, 9), tfctr.load(result.version)
    return (
        predictor.predict(rows.assign(promo="yes")).mean() - predictor.predict(rows.assign(promo="no")).mean()
    )


@pytest.mark.parametrize("warm", [True, False], ids=["warm", "afresh"])
def test_a_new_column_is_announced_and_naming_it_adds_it(train, tmp_path, warm):
    def daily(**options):
        return train(tmp_path / "log", warm_start=tmp_path / "model" if warm else None, epochs=8, **options)

    saved(log(4000).assign(id=range(4000)), tmp_path / "log" / "1.csv")
    daily()
    saved(with_promotions(4000, 1).assign(id=range(4000)), tmp_path / "log" / "2.csv")
    assert 'a new column, "promo", which' in " ".join(daily().warnings)
    with pytest.raises(tfctr.GateError, match='"promo" is new'):
        daily(categorical="promo")
    with pytest.raises(tfctr.InputError, match='no column "prom"'):
        daily(categorical="prom")
    assert effect_of_promotion(daily(categorical="promo", force=True)) > 0.2
    saved(with_promotions(4000, 2).assign(id=range(4000)), tmp_path / "log" / "3.csv")
    last = daily()
    assert effect_of_promotion(last) > 0.2 and "new column" not in " ".join(last.warnings)


def test_a_notebook_hears_of_one_more_column_until_it_is_named(train):
    rows = with_promotions(900, 0)
    train(rows.drop(columns="promo"), epochs=1)
    said = [
        "promo" in " ".join(train(rows, **options).warnings) for options in ({}, {}, {"ignore": "promo"}, {})
    ]
    assert said == [True, True, False, False]


@pytest.mark.parametrize(
    "options",
    [
        {"model": "ffm", "embedding_dim": 4},
        {"model": "ffm", "embedding_dim": 4, "solver": "graph"},
        {"model": "deepfm", "hidden_units": (8,), "head": "concat"},
    ],
    ids=["ffm", "ffm by Adam", "deepfm"],
)
def test_a_warm_start_that_gains_columns_keeps_what_it_knew(train, tmp_path, options):
    first, fresh = train(log(3000), epochs=3, **options), log(500, 9)
    today = with_promotions(300, 1).assign(tags="a^b", views=np.arange(300) % 50)
    added = {"categorical": "promo", "multi_valued": "tags", "numeric": "views", "learning_rate": 1e-9}
    second = train(today, warm_start=first.version, force=True, epochs=1, **added, **options)
    assert second.schema["tags"].separator == "^"
    before, after = (tfctr.load(result.version).predict(fresh) for result in (first, second))
    assert np.corrcoef(before, after)[0, 1] > 0.995
