"""Write the stubs that show editors every option. Run it after changing `Settings`."""

import inspect
import subprocess
import sys
import textwrap
from pathlib import Path

import tfctr
from tfctr.option_docs import parameters
from tfctr.sklearn.options import OPTIONS, Options

PACKAGE = Path(tfctr.__file__).parent
HEAD = """# Written by tests/write_stubs.py.
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any
"""


def listed(options):
    return "".join(f"{option.name}: {option.annotation} = {option.default!r}," for option in options)


def stubs():
    train = f"""{HEAD}
from tfctr.pipeline.job import Result
from tfctr.schema import Schema

def train(data: Any, *, config: str | PathLike[str] | None = None, {listed(parameters())}) -> Result:
    \"""{textwrap.indent(inspect.getdoc(tfctr.train), "    ").lstrip()}
    \"""
"""
    attributes = "".join(f"    {option.name}: {option.annotation}\n" for option in OPTIONS)
    options = f"""{HEAD.replace("from os import PathLike", "from inspect import Parameter")}
OPTIONS: list[Parameter]

class Options:
{attributes}    verbose: bool
    def __init__(self, *, {listed(OPTIONS)} verbose: bool = False,) -> None:
        \"""{textwrap.indent(inspect.getdoc(Options.__init__), " " * 8).lstrip()}
        \"""
"""
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", str(PACKAGE / "api.pyi")]
    return {
        PACKAGE / name: subprocess.run(command, input=text, capture_output=True, text=True, check=True).stdout
        for name, text in {"api.pyi": train, "sklearn/options.pyi": options}.items()
    }


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(text, encoding="utf-8")
