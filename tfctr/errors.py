"""The errors that the commands turn into one message and an exit status."""


class TfctrError(Exception):
    """An error whose message is written for the user."""

    exit_status = 1


class InputError(TfctrError, ValueError):
    """Bad data or options. The message says where, what, and what to do."""

    exit_status = 2


class TrainingError(TfctrError):
    """Training could not give a model, so nothing was published."""


class WorkerLostError(TrainingError):
    """A search must not take this for a model that failed."""


class GateError(TfctrError):
    """A model was made, but a check refused to publish it."""

    exit_status = 3


def check_format_version(found: object, supported: int, what: str) -> None:
    """Refuse a stored file that this release cannot read in full."""
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{what}: the format version must be a whole number from 1, not {found!r}.")
    if found > supported:
        raise InputError(
            f"{what} has format version {found}, and this tfctr reads up to {supported}. Upgrade tfctr."
        )
