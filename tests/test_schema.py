import numpy as np
import pytest

from tfctr import Categorical, InputError, MultiValued, Numeric, Schema, SparseRow, Timestamp, Vector


def test_a_schema_survives_its_file(tmp_path):
    schema = Schema(
        label='clicked "now"',
        task="ranking",
        weight="w",
        group="query",
        time="time",
        columns=["a", "b"],
        training_only={"a.b\n城市": 1, "price": 2.5},
        features=[
            Categorical("a.b\n城市", min_count=np.int64(1), max_size=10),
            Categorical("user", hash_buckets=99),
            MultiValued("seen", "\t", 5, weighted=True, normalize=False, shares="user"),
            SparseRow(field_aware=False, compress=False),
            Numeric("price", "piecewise", 7),
            Vector("vector", 3),
            Timestamp("time", "%d/%m/%Y", ["period"]),
        ],
    )
    schema.save(tmp_path / "schema.toml")
    assert Schema.load(tmp_path / "schema.toml") == schema


SITE = 'features = [{ name = "site", kind = "categorical" }]\n'


def feature(options):
    return f'features = [{{ name = "x", {options} }}]'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SITE + "format_version = 2\nnew = 1", "format version 2"),
        (SITE + "label = ", "not a TOML file"),
        (SITE + "label = 1.5", "label must be a column's name"),
        (SITE + 'label = ""', "label is empty"),
        (SITE + 'format_version = "1"', "must be a whole number from 1, not '1'"),
        (SITE + 'lable = "y"', 'no option "lable"'),
        (SITE + 'label = "site"', "is the label"),
        (SITE + 'task = "ordinal"', "task is one of"),
        (SITE + 'columns = "a,b"', "columns must be a list"),
        (SITE + 'training_only = ["site"]', "training_only must be a table"),
        (SITE + "training_only = { site = [1] }", "training_only must be a table"),
        (SITE + "training_only = { other = 1 }", 'no feature "other"'),
        (SITE + "training_only = { site = 1 }", "no features to predict from"),
        ('label = "y"', "no features"),
        ('features = ["site"]', "list of tables"),
        ('[features]\nname = "site"', "list of tables"),
        ('features = [{ kind = "numeric" }]', 'Feature 1 needs the option "name"'),
        ('features = [{ name = true, kind = "numeric" }]', "name must be a column's name"),
        (feature('kind = "text"'), "kind is one of"),
        (feature('kind = ["numeric"]'), "kind is one of"),
        (feature('kind = "vector"'), 'needs the option "dim"'),
        (feature('kind = "vector", dim = 4097'), "from 1 to 4,096"),
        (feature('kind = "numeric", min_count = 2'), 'no option "min_count"'),
        (feature('kind = "numeric", encoding = "log"'), "encoding is one of"),
        (feature('kind = "numeric", bins = 2.5'), "bins must be a whole number"),
        (feature('kind = "categorical", min_count = "5"'), "min_count must be a whole number"),
        (feature('kind = "categorical", hash_buckets = true'), "hash_buckets must be a whole number"),
        (feature('kind = "categorical", max_size = 0'), "from 1 to"),
        (feature('kind = "categorical", shares = "x"'), "no vocabulary of its own"),
        (feature('kind = "multi_valued", weighted = "false"'), "weighted must be true or false"),
        (feature('kind = "multi_valued", separator = ""'), "separator must be some text"),
        (feature('kind = "multi_valued", separator = ":", weighted = true'), "marks the weights"),
        (feature('kind = "timestamp", parts = "hour"'), "parts must be a list"),
        (feature('kind = "timestamp", parts = ["month"]'), "parts are from"),
        (feature('kind = "timestamp", parts = ["hour", "hour"]'), "twice"),
    ],
)
def test_a_mistake_in_a_file_is_named(text, message, tmp_path):
    (tmp_path / "schema.toml").write_text(text)
    with pytest.raises(InputError, match=rf"schema\.toml.*{message}"):
        Schema.load(tmp_path / "schema.toml")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": ["site"]}, "features must be a list of features"),
        ({"features": [Categorical("a"), Numeric("a")]}, '"a" twice'),
        ({"features": [Categorical("a", shares="b"), Numeric("b")]}, "no vocabulary"),
        ({"features": [Numeric("a"), Numeric("b")], "training_only": {"a": "top"}}, 'fixed at "top"'),
        ({"features": [Vector("a", 2), Numeric("b")], "training_only": {"a": "1"}}, "categorical or numeric"),
    ],
)
def test_a_schema_that_cannot_work_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Schema(**options)


def test_a_file_may_start_with_a_byte_order_mark_but_must_exist(tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Schema.load(tmp_path / "schema.toml")
    (tmp_path / "schema.toml").write_text(SITE, encoding="utf-8-sig")
    assert Schema.load(tmp_path / "schema.toml") == Schema(features=[Categorical("site")])
