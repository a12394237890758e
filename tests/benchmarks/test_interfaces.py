import importlib
import sys
from pathlib import Path

import pytest


@pytest.fixture
def interfaces(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module("interfaces")


def test_the_chosen_cases_run_at_both_sizes(interfaces, tmp_path, capsys):
    interfaces.run(interfaces.chosen(["inspect", "layer/fm-*-2", "python/adapt"]), 100, tmp_path)
    _, *lines = map(str.split, capsys.readouterr().out.splitlines())
    assert [(line[0], line[1], len(line)) for line in lines] == [
        ("command/inspect", "100", 7),  # Only a process of its own has a peak.
        ("layer/fm-order-2", "100", 5),
        ("python/adapt", "100", 5),
    ]
    assert sorted(len(file.read_text().splitlines()) for file in tmp_path.iterdir()) == [101, 1001]


def test_every_command_has_a_case(interfaces):
    from tfctr.cli import build_app

    commands = {command.callback.__name__.replace("_", "-") for command in build_app().registered_commands}
    assert commands <= {case.name.removeprefix("command/") for case in interfaces.chosen(["command"])}


def test_an_unknown_case_is_refused(interfaces, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["interfaces.py", "--only", "layer,tran"])
    with pytest.raises(SystemExit):
        interfaces.main()
    assert "no case tran." in capsys.readouterr().err
