"""What `Client` needs of a protocol."""

from typing import NamedTuple, Protocol

import numpy as np

from tfctr.errors import TfctrError
from tfctr.serving import wire
from tfctr.serving.columns import Columns


class ServerError(TfctrError):
    """The server rejected a request, or could not be reached.

    Args:
        message: What went wrong, with the server's own message if it sent one.
        transient: Whether the same request may succeed later.

    Examples:
        >>> ServerError("The server is overloaded.", transient=True).transient
        True
    """

    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class Target(NamedTuple):
    model: str
    version: int | str | None = None  # a number or a label; the newest by default

    def model_spec(self, signature: str = "") -> bytes:
        """A gRPC request's first field: the name, the signature, and the version's label or number."""
        spec = wire.field(1, self.model) + wire.field(3, signature)
        if isinstance(self.version, str):
            spec += wire.field(4, self.version)
        elif self.version is not None:
            spec += wire.field(2, wire.integer_field(1, self.version))
        return wire.field(1, spec)


class Transport(Protocol):
    def input_descriptions(self, signature: str) -> dict[str, str]:
        """The name of each input's first dimension. There are none if the model has no such signature."""

    def predict(self, signature: str, columns: Columns) -> dict[str, np.ndarray]: ...

    def close(self) -> None: ...
