"""`tfctr.train`. Its options are the fields of `Settings`, and api.pyi lists them for editors."""

from __future__ import annotations

import inspect
import os
from typing import Any

from tfctr import terminal
from tfctr.option_docs import arguments_section, parameters
from tfctr.pipeline.job import Result
from tfctr.pipeline.runner import run
from tfctr.settings import Settings

_DOC = """Train a model on a log, and publish it as the next version in `output`.

With no `output`, nothing is exported and no file is left. The leak check and the gate then only warn,
and the result's `predict` uses the model in memory. An option that is None is chosen from the data.

Args:
    data: Anything that `tfctr.data.read` takes: a path, a glob, an address or a DataFrame.
    config: A TOML file of options. Those that are given directly override it.
{options}

Raises:
    InputError: For bad data or options.
    GateError: If a model was trained, and not published.

Examples:
    >>> log = {{"site": ["news", "games"] * 20, "click": [1, 0, 1, 1] * 10}}
    >>> result = train(log, label="click", model="linear")
    >>> result.predict({{"site": ["news"]}}).shape
    (1,)
"""


def train(data: Any, *, config: str | os.PathLike[str] | None = None, **options: Any) -> Result:
    with terminal.messages_shown():
        return run(data, Settings.of(config, **options))


train.__doc__ = _DOC.format(options=arguments_section(every := parameters()))
_own = list(inspect.signature(train).parameters.values())[:2]
train.__signature__ = inspect.Signature([*_own, *every], return_annotation=Result)  # type: ignore[attr-defined]
