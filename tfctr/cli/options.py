"""The fields of `Settings` as command-line options."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from tfctr.settings import FLAG, PYTHON_ONLY, Settings

Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
SkipBadRows = Annotated[
    bool, typer.Option("--skip-bad-rows", help="Leave out rows that cannot be read, and count them.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="The encoding of text files. Default: as in training.")
]
Positive = Annotated[
    str | None, typer.Option(metavar="VALUE", help="The label's value for a click. Default: as in training.")
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, or one version.")]
Data = Annotated[list[str], typer.Argument(metavar="DATA...", help="Files, globs or folders.")]
_COMMON = ("label", "output", "task", "model", "time", "test", "ignore", "warm_start")


def with_settings(*sections: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace a command's `settings` parameter by `--config` and the options of these sections, or all."""
    fields = [f for f in dataclasses.fields(Settings) if f.metadata["section"] != PYTHON_ONLY]
    fields = [f for f in fields if not sections or f.metadata["section"] in sections]
    config = Annotated[
        str | None, typer.Option(metavar="FILE", help="A TOML file of options, which others override.")
    ]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(config: str | None, **given: Any) -> None:
            options = {field.name: given.pop(field.name) for field in added}
            command(settings=Settings.of(config, **options), **given)

        own = [
            p for p in inspect.signature(command, eval_str=True).parameters.values() if p.name != "settings"
        ]
        added = [field for field in fields if all(field.name != parameter.name for parameter in own)]
        added.sort(key=lambda field: (*_COMMON, field.name).index(field.name))
        parameters = [
            *own,
            _parameter("config", config),
            *(_parameter(f.name, _annotation(f)) for f in added),
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _parameter(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _annotation(field: dataclasses.Field[Any]) -> Any:
    kind, default, flag = (
        field.metadata["kind"],
        getattr(Settings(), field.name),
        field.name.replace("_", "-"),
    )
    shown = {
        "help": field.metadata["help"],
        "rich_help_panel": "Common" if field.name in _COMMON else field.metadata["section"],
    }
    if kind is FLAG:
        return Annotated[
            bool | None,
            typer.Option(f"--{flag}/--no-{flag}" if default is not False else f"--{flag}", **shown),
        ]
    if default:
        shown["help"] += f" Default: {default}."
    return Annotated[str | None, typer.Option(f"--{flag}", metavar=kind.metavar, **shown)]
