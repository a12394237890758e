"""A daily warm start on a folder of logs, one day of which has broken labels."""

import numpy as np
import pytest

import tfctr
from tests.logs import log, saved
from tfctr.serving.metadata import read_metadata


@pytest.fixture
def arrive(tmp_path):
    def write(day, broken=False):
        rows = log(15_000, seed=day)
        rows["when"] = 1_800_000_000 + 86_400 * day + np.linspace(0, 86_399, len(rows)).astype(int)
        if broken:
            rows["click"] = np.random.default_rng(0).permutation(rows.click)
        saved(rows, tmp_path / "logs" / f"{day}.csv")

    return write


@pytest.fixture
def daily(train, tmp_path):
    def run(**options):
        options = {"time": "when", "ignore": "when", "epochs": 8, **options}
        return train(str(tmp_path / "logs" / "*.csv"), warm_start=tmp_path / "model", **options)

    return run


def learnt(result):
    return sorted(file["name"] for file in read_metadata(result.version)["data"]["files"])


@pytest.mark.parametrize("options", [{}, {"label_delay": "1h"}], ids=["at once", "late labels"])
def test_a_refused_day_is_left_out_of_later_runs(arrive, daily, options, caplog):
    arrive(0)
    daily(**options)
    arrive(1, broken=True)
    for _ in range(2):
        with pytest.raises(tfctr.GateError, match="hardly better"):
            daily(**options)
    arrive(2)
    third = daily(**options)
    assert "1.csv. Mend" in caplog.text and "0.csv" in learnt(third) and "1.csv" not in learnt(third)
    assert read_metadata(third.version)["training"]["rows"] < 30_000
    again = daily(**options)
    assert again.version == third.version and not again.is_new


def test_mending_a_file_clears_the_one_that_came_with_it(arrive, daily):
    arrive(0)
    daily()
    for day in (1, 2):
        arrive(day, broken=True)
    with pytest.raises(tfctr.GateError, match="hardly better"):
        daily()
    arrive(1)
    assert learnt(daily(force=True)) == ["0.csv", "1.csv", "2.csv"]
