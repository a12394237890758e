import io
import sys

from tests.logs import log, saved


def test_the_schema_is_never_saved_over_the_data(tfctr_command, tmp_path):
    data = saved(log(20), tmp_path / "log.csv")
    before = data.read_bytes()
    status, _, err = tfctr_command("inspect", data, "--output", data)
    assert status == 2 and ".toml" in err and data.read_bytes() == before


def test_a_given_schema_is_checked_against_the_data(tfctr_command, tmp_path):
    data, schema = saved(log(20), tmp_path / "log.csv"), tmp_path / "new" / "schema.toml"
    assert tfctr_command("inspect", data, "--output", schema).status == 0
    assert (
        "left out: city"
        in tfctr_command("inspect", saved(log(20).assign(city=1), data), "--schema", schema).out
    )
    status, _, err = tfctr_command("inspect", saved(log(20).drop(columns="ad"), data), "--schema", schema)
    assert status == 2 and 'no column "ad"' in err


def test_names_are_printed_whatever_the_encoding_of_the_output(tfctr_command, tmp_path, monkeypatch):
    data = saved(log(20).rename(columns={"site": "国"}), tmp_path / "log.csv")
    monkeypatch.setattr(sys, "stdout", out := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    assert tfctr_command("inspect", data).status == 0
    assert rb"\u56fd" in out.buffer.getvalue()
