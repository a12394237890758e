"""What `Client` needs of a protocol."""

from typing import NamedTuple, Protocol

import numpy as np

from tfctr.errors import TfctrError
from tfctr.serving.columns import Columns


class ServerError(TfctrError):
    """The server refused a request, in its own words, or could not be reached.

    `transient` says whether the same request may succeed later.
    """

    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class Target(NamedTuple):
    model: str
    version: int | str | None = None  # a number or a label; the newest by default


class Transport(Protocol):
    def input_descriptions(self) -> dict[str, str]:
        """The name of each default input's first dimension."""

    def predict(self, signature: str, columns: Columns) -> np.ndarray: ...

    def close(self) -> None: ...
