"""A bucket's client, with its credentials, its retries and its errors."""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from tfctr.errors import InputError, TfctrError
from tfctr.lazy import import_extra

RETRIES: Any = {
    "max_retries": 6,
    "retry_timeout": timedelta(minutes=3),
    "backoff": {"init_backoff": timedelta(seconds=0.2), "max_backoff": timedelta(seconds=10), "base": 2},
}
_CLIENT = {"timeout": timedelta(minutes=10), "connect_timeout": timedelta(seconds=10)}


class StorageError(TfctrError):
    """The store could not be reached, or failed."""


class AccessError(InputError):
    """The store refused the credentials, or the request."""


class ConflictError(InputError):
    """An object is not as a conditional request expected."""


def client(scheme: str, bucket: str) -> Any:
    """The environment is read anew, since a notebook may set it after a first error."""
    relevant = (item for item in os.environ.items() if item[0].startswith(("AWS_", "GOOGLE_", "STORAGE_")))
    return _client(scheme, bucket, tuple(sorted(relevant)))


@functools.lru_cache(maxsize=16)
def _client(scheme: str, bucket: str, environment: object) -> Any:
    stores = import_extra("obstore.store", "storage", f"{scheme}:// addresses")
    endpoint = endpoint_of(scheme)
    options = _s3_options(endpoint) if scheme == "s3" else _gcs_options(endpoint)
    plain_http = {"allow_http": True} if (endpoint or "").startswith("http://") else {}
    make = stores.S3Store if scheme == "s3" else stores.GCSStore
    return make(bucket, client_options=_CLIENT | plain_http, retry_config=RETRIES, **options)


def endpoint_of(scheme: str) -> str | None:
    """Another server than the cloud's own, if the user has named one."""
    if scheme != "s3":
        return os.environ.get("STORAGE_EMULATOR_HOST")
    profile = import_extra("botocore.session", "storage", "s3:// addresses").get_session().get_scoped_config()
    return (
        os.environ.get("AWS_ENDPOINT_URL_S3")
        or os.environ.get("AWS_ENDPOINT_URL")
        or profile.get("endpoint_url")
    )


def _s3_options(endpoint: str | None) -> dict[str, Any]:
    """boto3 also knows profiles and single sign-on, which obstore alone does not."""
    session = import_extra("boto3", "storage", "s3:// addresses").Session()
    from obstore.auth.boto3 import Boto3CredentialProvider

    options: dict[str, Any] = {"endpoint": endpoint} if endpoint else {}
    if session.get_credentials() is None:  # A public bucket needs none.
        return {**options, "skip_signature": True}
    return {**options, "credential_provider": Boto3CredentialProvider(session)}


def _gcs_options(endpoint: str | None) -> dict[str, Any]:
    return {"base_url": endpoint, "skip_signature": True} if endpoint else {}


@contextlib.contextmanager
def reaching(address: object) -> Iterator[None]:
    """Only an error's status and code are passed on: a store's reply can quote the key and the token.

    A missing object stays a FileNotFoundError.
    """
    try:
        yield
    except TfctrError:
        raise
    except Exception as error:
        from_library = type(error).__module__.startswith(("obstore", "botocore")) or "Debug source" in str(
            error
        )
        if not (from_library or isinstance(error, FileNotFoundError)):
            raise
        raise _explained(address, error) from None


def _explained(address: object, error: Exception) -> Exception:
    text, kind = str(error), type(error).__name__
    code = "".join(re.findall(r"<Code>(\w+)</Code>", text)[:1])
    status = int((re.findall(r"status code: (\d{3})", text) or [0])[0])
    if code == "NoSuchBucket":
        return InputError(f"{address}: there is no such bucket.")
    if isinstance(error, FileNotFoundError) or kind == "NotFoundError" or status == 404:
        return FileNotFoundError(2, "no such object", str(address))
    if kind in ("AlreadyExistsError", "PreconditionError") or status in (409, 412):
        return ConflictError(f"{address} changed while it was being read. Run again once it is complete.")
    if status in (400, 401, 403) or kind in ("PermissionDeniedError", "UnauthenticatedError"):
        return AccessError(
            f"{address}: the store refused the request ({code or status}). "
            "Check the credentials, the region and the bucket's permissions."
        )
    if "redirect" in text.lower():
        return InputError(f"{address}: the bucket is in another region. Set AWS_DEFAULT_REGION.")
    if type(error).__module__.startswith("botocore") or re.search(
        "credential|token request", text, re.IGNORECASE
    ):
        return AccessError(f"{address}: no credentials could be loaded ({kind}).")
    cause = f"it answered {status} {code}".strip() if status else "the connection failed"
    return StorageError(
        f"{address}: {cause}, also after up to {RETRIES['max_retries']} retries. Run again later."
    )
