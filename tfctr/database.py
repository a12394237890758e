"""The one place that configures DuckDB."""

from __future__ import annotations

import os

import duckdb


def connect(
    *, memory_limit: str = "1GB", spill: str | os.PathLike[str] | None = None, threads: int | None = None
) -> duckdb.DuckDBPyConnection:
    """A private in-memory database, in UTC, that downloads nothing and prints nothing.

    Work beyond `memory_limit` goes to the folder `spill`, and fails without one.
    """
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "memory_limit": memory_limit,
        "temp_directory": os.fspath(spill or ""),
    }
    if threads:
        config["threads"] = threads
    connection = duckdb.connect(config=config)
    connection.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
    return connection
