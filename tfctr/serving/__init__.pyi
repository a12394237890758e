from . import deployment, libffm_import, versions
from .client import Client
from .transport import ServerError

__all__ = ["Client", "ServerError", "deployment", "libffm_import", "versions"]
