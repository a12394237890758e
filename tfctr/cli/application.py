"""What every command shares: errors as one message and an exit status."""

import contextlib
import io
import signal
import sys
from collections.abc import Iterator
from typing import Any

import typer

from tfctr import terminal
from tfctr.errors import IN_COMMAND, TfctrError

_INTERRUPTED = "Interrupted. Training and tuning resume when the same command is run again."


def new_app(**options: Any) -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True, **options)


def run_app(app: typer.Typer, name: str | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may not have a column name's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    token = IN_COMMAND.set(True)
    try:
        with _interruptible(), terminal.messages_shown():
            app(prog_name=name)
    except (TfctrError, OSError) as error:  # A full disk is no bug, so it needs no traceback either.
        terminal.console.print(f"Error: {error}", style="red", soft_wrap=True)
        sys.exit(getattr(error, "exit_status", 1))

    finally:
        IN_COMMAND.reset(token)


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Ctrl-C is noted as it comes, because DuckDB, for one, turns it into an error of its own."""
    pressed, before = False, signal.getsignal(signal.SIGINT)

    def interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    if before is signal.default_int_handler:  # A background job goes on ignoring it.
        signal.signal(signal.SIGINT, interrupt)
    try:
        yield
    except BaseException as error:
        if not pressed or (isinstance(error, SystemExit) and not error.code):
            raise
        terminal.console.print(_INTERRUPTED, soft_wrap=True)
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGINT, before)
