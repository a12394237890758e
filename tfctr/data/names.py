"""Finding a column by a name that may be spelt a little differently."""

from __future__ import annotations

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence


def loosely(name: str) -> str:
    """A name without case, spaces, hyphens and underscores."""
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
    listed = ", ".join(shorten(column) for column in columns[:50]) + (", …" if len(columns) > 50 else "")
    return f'{source} has no column "{name}".{hint} Its columns are {listed}.'


def shorten(value: object, most: int = 60) -> str:
    """A user's value on one line, safe to print."""
    text = str(value)
    shown = "".join(c if c.isprintable() else repr(c)[1:-1] for c in text[:most])
    return shown + "…" * (len(text) > most)
