import sys
from typing import NamedTuple

import pytest

from tfctr import cli


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def tfctr_command(monkeypatch, capfd):
    """Run `tfctr` in this process."""

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["tfctr", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return Outcome(stop.value.code, *capfd.readouterr())

    return run
