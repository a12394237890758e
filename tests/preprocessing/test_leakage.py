import numpy as np
import pytest

from tfctr import Categorical, InputError, MultiValued, Numeric, Schema, Timestamp
from tfctr.data import read
from tfctr.data.presets import AVAZU, CRITEO
from tfctr.preprocessing.leakage import find_leaks, stop_or_warn


def verdicts(y, columns, task="binary"):
    """Whether each column that is found is a certain leak."""
    schema = Schema(label="y", features=list(columns), task=task)
    rows = read({"y": y, **{feature.name: values for feature, values in columns.items()}}, schema)
    return {leak.column: leak.certain for leak in find_leaks(rows, schema)}


@pytest.mark.parametrize(("rows", "rate"), [(3000, 0.3), (50_000, 0.01), (600_000, 0.0001)])
def test_columns_that_are_set_only_after_a_click(rows, rate):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < rate
    bought = y & (rng.random(rows) < 0.2)
    leaks = {
        Categorical("purchase"): bought.astype(int),
        Numeric("spend"): bought * rng.lognormal(size=rows),
        Numeric("delay"): np.where(bought, rng.random(rows), -1),
        Timestamp("installed"): np.where(bought, 1.7e9 + rng.integers(10**6, size=rows), np.nan),
        MultiValued("basket"): np.where(bought, "a|b", ""),
    }
    innocent = {
        Categorical("rare"): rng.random(rows) < rate / 5,
        Categorical("keen"): rng.random(rows) < np.where(y, 0.3, 0.03),
        Categorical("user"): rng.integers(rows // 3, size=rows),
        Numeric("noise"): rng.normal(size=rows),
    }
    assert verdicts(y, leaks | innocent) == {feature.name: True for feature in leaks}


def test_clicks_in_one_position_of_five_or_all_at_the_end_are_seen():
    rng = np.random.default_rng(0)
    for y in (np.arange(50_000) % 5 == 3, np.arange(50_000) >= 49_950):
        assert verdicts(y, {Numeric("dwell"): y * rng.random(50_000)}) == {"dwell": True}


@pytest.mark.parametrize("rate", [0.3, 0.002])
def test_a_strong_column_is_not_certain_but_one_that_leaves_no_loss_is(rate):
    rng = np.random.default_rng(0)
    y, noise = rng.random(100_000) < rate, rng.normal(size=100_000)
    columns = {
        Numeric("strong"): 2.9 * y + noise,
        Numeric("sure"): 12 * y + noise,
        Categorical("page"): 5 * y + rng.integers(5, size=100_000),
        Numeric("useful"): y + noise,
    }
    assert verdicts(y, columns) == {"strong": False, "sure": True, "page": True}


def test_a_few_rows_that_all_happen_to_be_clicks_are_chance():
    y = np.arange(2000) % 2
    assert verdicts(y, {Categorical("promo"): (np.arange(2000) < 20) & (y == 1)}) == {}


def test_amounts_that_give_an_amount_away():
    rng = np.random.default_rng(0)
    y = rng.lognormal(0, 1.5, 5000)
    columns = {Numeric("cents"): 100 * y, Numeric("guess"): y * rng.lognormal(0, 0.8, 5000)}
    assert verdicts(y, columns, "regression") == {"cents": True}


def test_only_a_guessed_and_certain_leak_stops():
    y = np.arange(400) % 4 == 0
    schema = Schema(label="y", features=[Categorical("bought"), Numeric("spend")])
    leaks = find_leaks(read({"y": y, "bought": y, "spend": 2.5 * y}, schema), schema)
    with pytest.raises(InputError, match=r'ignore="bought,spend"\. .*categorical="bought".*numeric="spend"'):
        stop_or_warn(leaks, schema, ["bought", "spend"])
    assert [warning.split('"')[1] for warning in stop_or_warn(leaks, schema, [])] == ["bought", "spend"]


@pytest.mark.parametrize(("name", "schema"), [("criteo/train.tsv", CRITEO), ("avazu/train.csv", AVAZU)])
def test_real_logs_raise_no_alarm(real_data, name, schema):
    assert find_leaks(read(real_data / name, schema), schema) == []


@pytest.mark.parametrize("rate", [0.01, 0.2])
def test_a_leak_among_several_usual_values_or_inside_a_list(rate):
    rng, rows = np.random.default_rng(0), 10_000
    y = rng.random(rows) < rate
    bought = y & (rng.random(rows) < 0.3)
    history = np.array([f"a{i}|b{j}" for i, j in rng.integers(500, size=(rows, 2))], object)
    leaks = {
        Categorical("order"): np.where(bought, "shop", rng.choice(["", "NULL", "0"], rows)),
        Categorical("status"): np.where(bought, "bought", rng.choice(["shown", "seen", "hidden"], rows)),
        Numeric("spend"): np.where(bought, rng.random(rows), rng.choice([0, -1], rows)),
        MultiValued("events"): np.where(bought, history + "|buy", history),
        MultiValued("steps", separator="\x02"): np.where(bought, history + "\x02a (b)+é", history),
        MultiValued("pages", separator=" "): np.where(bought, "/cart " + history, history),
    }
    assert verdicts(y, leaks | {MultiValued("history"): history}) == {f.name: True for f in leaks}


def test_honest_columns_where_most_rows_are_positive():
    rng = np.random.default_rng(0)
    user = rng.integers(40, size=5000)
    y = (rng.random(5000) < 0.7) | (user == 0)
    columns = {
        Categorical("keen"): rng.random(5000) < np.where(y, 0.6, 0.025),
        Categorical("user"): user,
        MultiValued("history"): [f"a{i}|b{i}" for i in user],
    }
    assert verdicts(y, columns) == {}
