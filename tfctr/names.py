"""Finding a column by a name that may be spelt a little differently."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import Any

TYPED_NAME = re.compile(r"(.+):((?:token|float)(?:_seq)?)")  # As in RecBole's headers.


def loosely(name: str) -> str:
    """A name without case, spaces, hyphens and underscores, a type after it, or a comment's # before it."""
    typed = TYPED_NAME.fullmatch(name)
    name = re.sub(r"^#(?=.)", "", typed[1] if typed else name)
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def match_names(wanted: Iterable[str], columns: Sequence[str]) -> dict[str, str]:
    """Each wanted name's column: the exact one or, failing that, the only unclaimed one like it."""
    wanted, present = list(wanted), set(columns)
    found = {name: name for name in wanted if name in present}
    for simplify in (str.casefold, loosely):
        if len(found) == len(wanted):
            break
        alike = defaultdict(list)
        for column in present - set(found.values()):
            alike[simplify(column)].append(column)
        for name in wanted:
            if name not in found and len(alike[simplify(name)]) == 1:
                found[name] = alike[simplify(name)].pop()
    return found


def no_such_column(source: str, name: str, columns: Sequence[str]) -> str:
    by_spelling = {loosely(column): column for column in columns}
    close = difflib.get_close_matches(loosely(name), by_spelling, n=1, cutoff=0.7)
    hint = f' Did you mean "{by_spelling[close[0]]}"?' if close else ""
    return f'{source} has no column "{name}".{hint} Its columns are {listed(columns)}.'


def not_one_log(source: str, name: str, other: str) -> str:
    return (
        f'{source} has no column "{name}", and {other} has, so they are not files of one log.\n'
        "Pass only the log's files. To use a table of items or users, join it to the log first."
    )


def listed(names: Sequence[str], most: int = 50) -> str:
    return ", ".join(map(shorten, names[:most])) + ", …" * (len(names) > most)


def shorten(value: object, most: int = 60) -> str:
    """A user's value on one line, safe to print."""
    text = str(value)
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:most])
    return shown + "…" * (len(text) > most)


def column_name(name: Any) -> str:
    """A name as text. A DataFrame with no header numbers its columns."""
    if isinstance(name, bool) or not isinstance(name, str | Integral):
        raise TypeError(f"A column's name is text or a whole number, not {name!r}.")
    return str(name)


def column_names(names: Any) -> tuple[str, ...]:
    """One name or several."""
    return tuple(map(column_name, [names] if isinstance(names, str | Integral) else names))


def one_or_more_names(names: Any) -> str | tuple[str, ...]:
    """One name as text, and several as a tuple."""
    if not (found := column_names(names)):
        raise TypeError(names)
    return found if found[1:] else found[0]


def value_text(value: Any) -> str:
    """One of a column's values as text."""
    if not isinstance(value, str | Real):
        raise TypeError(value)
    return str(value).lower() if isinstance(value, bool) else str(value).strip()
