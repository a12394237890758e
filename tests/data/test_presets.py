import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import OneHotEncoder

from tests.data.helpers import columns
from tfctr import InputError
from tfctr.data import LABEL, read, synthetic
from tfctr.data.presets import AVAZU, CRITEO, load_schema


def test_criteo_in_every_published_shape(tmp_path):
    path = synthetic.write_criteo(tmp_path / "train.txt", 200)
    expected = columns(path, CRITEO, labels=True)
    frame = pd.read_csv(path, sep="\t", names=CRITEO.columns, dtype={f"C{i}": str for i in range(1, 27)})
    assert expected["C20"] == frame.C20.fillna("").tolist()
    np.testing.assert_array_equal(np.array(expected["I1"], float), frame.I1)
    frame.rename(columns={"label": "Label"}).to_csv(tmp_path / "kaggle.csv", index_label="Id")
    assert columns(tmp_path / "kaggle.csv", CRITEO, labels=True) == expected
    del expected[LABEL], frame["label"]
    frame.to_csv(tmp_path / "test.txt", sep="\t", header=False, index=False)
    frame.to_csv(tmp_path / "test.csv", index_label="Id")
    assert columns(tmp_path / "test.txt", CRITEO) == columns(tmp_path / "test.csv", CRITEO) == expected


@pytest.mark.parametrize(
    ("name", "schema", "rows"),
    [
        ("criteo/test.tsv", CRITEO, 10_000),
        ("avazu/test.csv", AVAZU, 7000),
        ("formats/deepctr/criteo_sample.txt", CRITEO, 200),
        ("formats/deepctr/criteo_sample.tr.tfrecords", CRITEO, 160),
        ("formats/libffm/train.tiny.csv", CRITEO, 1999),
    ],
)
def test_presets_read_the_real_files(real_data, name, schema, rows):
    assert sum(map(len, read(real_data / name, schema, labels=True))) == rows


@pytest.mark.parametrize("schema", [CRITEO, AVAZU])
@pytest.mark.parametrize("labels", [True, None])
def test_a_preset_refuses_another_log_when_it_is_opened(write, schema, labels):
    def refusal(header, width):
        with pytest.raises(InputError, match="Check that the schema is for this log") as caught:
            read(write(header + (",".join(["7"] * width) + "\n") * 9), schema, labels=labels)
        return str(caught.value)

    width, count = len(schema.columns), len(schema.features)
    assert f"Its columns are click, site, price.\nIt lacks {count} of" in refusal("click,site,price\n", 3)
    assert "Its columns are x0, x1" in refusal(",".join(f"x{i}" for i in range(width)) + "\n", width)
    assert f"no header and 3 columns, where the schema lists {width}" in refusal("", 3)


def test_load_schema(tmp_path):
    AVAZU.save(tmp_path / "schema.toml")
    assert load_schema("avazu") == load_schema(tmp_path / "schema.toml") == load_schema(AVAZU) == AVAZU
    with pytest.raises(InputError, match="criteo, avazu"):
        load_schema("criteoo")


@pytest.mark.parametrize(
    ("write", "schema", "rate"),
    [(synthetic.write_criteo, CRITEO, 0.25), (synthetic.write_avazu, AVAZU, 0.17)],
)
def test_a_generated_log_is_seeded_and_has_its_click_rate(tmp_path, write, schema, rate):
    first, again, other = (
        write(tmp_path / str(i), 5000, seed).read_bytes() for i, seed in enumerate([1, 1, 2])
    )
    assert first == again != other
    assert np.mean(columns(tmp_path / "0", schema)[LABEL]) == pytest.approx(rate, abs=0.03)


def test_the_planted_truth_carries_over_to_another_seed_and_needs_pairs():
    sizes, ids, labels = synthetic.encoded(20_000, num_fields=4, num_ids=40)
    _, new_ids, new_labels = synthetic.encoded(10_000, num_fields=4, num_ids=40, seed=1)
    assert ids.min() == 0 and (ids.max(axis=0) + 1).tolist() == sizes

    def auc(features):
        encoder = OneHotEncoder(handle_unknown="ignore")
        model = LogisticRegression().fit(encoder.fit_transform(features(ids)), labels)
        return roc_auc_score(new_labels, model.decision_function(encoder.transform(features(new_ids))))

    linear = auc(lambda ids: ids)
    assert linear > 0.6
    assert auc(lambda ids: (ids[:, :, None] * 40 + ids[:, None]).reshape(len(ids), -1)) > linear + 0.02
