"""The errors that the commands turn into one message and an exit status."""

import contextvars
import re

IN_COMMAND = contextvars.ContextVar("in_command", default=False)
_SWITCHES = {"force", "platt", "skip_bad_rows", "trees"}
_NO_VALUE = "and|are|cannot|column|grows|is|leaves|makes|must|names|needs|or|out|samples|starts|to|would"
# A command in backticks and a user's text in quotes stay as they are.
_VALUE = rf"(?: (?!(?:{_NO_VALUE})\b|--|\()('[^']*'|\S*[^\s.,:;)]))?"
_FLAG = re.compile(rf"""`[^`]*`|"[^"\n]*"|(?<![^\s(])--([a-z][a-z0-9-]*){_VALUE}""")


def in_python_words(text: str) -> str:
    """Messages are written with the command's flags.

    >>> in_python_words("Pass --categorical price, --skip-bad-rows or --no-search. --min-count must be 1.")
    'Pass categorical="price", skip_bad_rows=True or search=False. min_count must be 1.'
    """

    def argument(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        name, value = match[1].replace("-", "_"), match[2]
        if name in _SWITCHES or name.startswith("no_"):
            return f"{name.removeprefix('no_')}={name in _SWITCHES}{f' {value}' if value else ''}"
        if not value:
            return name
        return f"{name}={value}" if re.fullmatch(r"[\d.]+", value) else f'{name}="{value.strip(chr(39))}"'

    return _FLAG.sub(argument, text)


class TfctrError(Exception):
    """An error whose message is written for the user."""

    exit_status = 1

    def __str__(self) -> str:
        return super().__str__() if IN_COMMAND.get() else in_python_words(super().__str__())


class InputError(TfctrError, ValueError):
    """Bad data or options. The message says where, what, and what to do.

    Examples:
        >>> import tfctr
        >>> try:
        ...     tfctr.Numeric("price", bins=0)
        ... except tfctr.InputError as error:
        ...     print(error.exit_status)
        2
    """

    exit_status = 2


class TrainingError(TfctrError):
    """Training failed to produce a model, so nothing was published.

    Examples:
        >>> import tfctr
        >>> tfctr.TrainingError.exit_status  # of the `tfctr` command
        1
    """


class WorkerLostError(TrainingError):
    """A worker was lost. A search must not count this as a failed trial."""


class GateError(TfctrError):
    """A model was built but not published, because it failed the quality gate or export validation.

    Examples:
        >>> import tfctr
        >>> tfctr.GateError.exit_status  # of the `tfctr` command
        3
    """

    exit_status = 3


def check_format_version(found: object, supported: int, what: str) -> None:
    """Refuse a stored file that this release cannot read in full."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what}: the format version must be a whole number from 1, not {found!r}.")
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this tfctr reads up to {supported}. Upgrade tfctr."
        )
