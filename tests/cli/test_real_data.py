"""Public samples train, export and predict with no more than a label or a preset."""

import pytest

import tfctr

pytestmark = pytest.mark.slow

SAMPLES = {
    "deepctr/criteo_sample.txt": ("--label label", 200),
    "deepctr/criteo_sample.tr.tfrecords": ("--label label", 160),
    "deepctr/movielens_sample.txt": ("--label rating --task regression", 200),
    "fuxictr/train.parquet": ("--label clk", 100),
    "fuxictr/train_sample.csv": ("--label clk", 100),
    "libffm/bigdata.tr.txt": ("", 200),
    "libffm/train.tiny.csv": ("--schema criteo", 1999),
    "xlearn/agaricus_test.txt": ("", 1611),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_trains_and_predicts(tfctr_command, real_data, tmp_path, name):
    (options, rows), data = SAMPLES[name], real_data / "formats" / name
    trained = tfctr_command(
        "train", data, *options.split(), "--output", tmp_path / "model", "--no-search", "--epochs", "2"
    )
    assert trained.status == 0, trained.err
    header, *predictions = tfctr_command("predict", tmp_path / "model", data).out.split()
    assert header == "prediction" and len(predictions) == rows
    assert len(set(predictions)) > 50 and "nan" not in predictions


def test_criteo_reaches_the_auc_of_the_peers(real_data, tmp_path):
    folder = real_data / "criteo"
    result = tfctr.train(
        folder / "train.tsv",
        test=folder / "test.tsv",
        schema="criteo",
        model="fm",
        solver="fused",
        embedding_dim=16,
        output=tmp_path / "m",
    )
    assert result.metrics["auc"] >= 0.745
