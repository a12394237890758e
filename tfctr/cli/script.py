"""The command line of a script in pipelines/."""

import dataclasses
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from tfctr.cli.application import new_app, run_app
from tfctr.cli.options import Json, with_settings
from tfctr.cli.train import train_and_print
from tfctr.settings import Settings
from tfctr.terminal import logger

__all__ = ["Json", "OptionalData", "run", "train_and_print", "train_on_synthetic", "with_defaults"]

OptionalData = Annotated[
    list[str] | None, typer.Argument(metavar="[DATA...]", help="Files, globs or folders.")
]


def run(main: Callable[..., None]) -> None:
    """Run `main` as a program. Its `settings` parameter stands for all the options of `tfctr train`."""
    app = new_app()
    app.command()(with_settings()(main))
    run_app(app)


def with_defaults(settings: Settings, **defaults: object) -> Settings:
    """The settings, with these values for the options that were not given."""
    unset = {name: value for name, value in defaults.items() if getattr(settings, name) is None}
    return dataclasses.replace(settings, **unset)  # type: ignore[arg-type]


def train_on_synthetic(write: Callable[..., Path], settings: Settings, json: bool) -> None:
    """Train and test on logs from one of the writers in `tfctr.data.synthetic`."""
    logger.info("No DATA was given, so this trains on a synthetic log with planted interactions.")
    with tempfile.TemporaryDirectory() as folder:
        test = write(Path(folder, "synthetic-test.txt"), 100_000, seed=1)
        data = write(Path(folder, "synthetic-train.txt"), 100_000)
        train_and_print(data, with_defaults(settings, test=test), json)
    if not json:
        print("These results are on synthetic rows.")
