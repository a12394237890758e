"""What every command shares: errors as one message and an exit status."""

import io
import sys
from typing import Any

import typer

from tfctr import terminal
from tfctr.errors import TfctrError


def new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True, **options)


def run_app(app: typer.Typer, name: str | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not have a column name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with terminal.messages_shown():
            app(prog_name=name)
    except (TfctrError, OSError) as error:  # A full disk is no bug, so it needs no traceback either.
        terminal.console.print(f"Error: {error}", style="red", soft_wrap=True)
        sys.exit(getattr(error, "exit_status", 1))
