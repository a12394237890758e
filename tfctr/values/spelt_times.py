"""Times as people and programs spell them, taken apart into a date and a clock."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.values.faults import refuse

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_SEVERAL_ZONES = ("cst", "ist", "bst", "ast")
# Hours ahead of UTC.
_ZONES = {"": 0, "z": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3, "msk": 3, "jst": 9}
_ZONES |= {"kst": 9, "est": -5, "edt": -4, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_REWRITES = (
    (r"^\[(.*)\]$", r"\1"),  # A web server's log.
    (r"(\d|z) ?(?:\(.*\)|\[.*\])$", r"\1"),  # The zone's name, after its offset.
    (r"[\x{a0}\x{202f} ]+", " "),
    (r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ", ""),
    (r"([ap])\.m\.", r"\1m"),
    (r"^(\d\d?:[\d:.]+(?: ?[ap]m)?)[, -]+(.*\d\d)$", r"\2 \1"),  # The clock first.
    (r"(\d)(?:st|nd|rd|th)\b", r"\1"),
    (rf"({_MONTH})[a-z]*", r"\1"),
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일] ?", r"\1 \2 \3 "),
    (rf"^(\d\d?)({_MONTH})(\d)", r"\1 \2 \3"),  # SAS: 19mar2024
    (r"^(\d{4})(\d\d)(\d\d)([t_ -])", r"\1 \2 \3\4"),
    (rf"^({_MONTH} \d\d?) (\d\d?:.*) (\d{{4}})$", r"\1 \3 \2"),  # C and Java: mar 19 14:00:00 2024
)
_PARTS = (
    r"^(?P<a>\d{1,4}|[a-z]{3})[-/.,_ ]+(?P<b>\d\d?|[a-z]{3})[-/.,_ ]+(?P<c>\d{1,4})\.?"
    r"(?:(?:,? at |[,t:_ -]+)(?P<hour>\d\d?)"
    r"(?:[:.-]?(?P<minute>\d\d)(?:[:.-]?(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?)?"
    r" ?(?P<half>[ap]m)?)?"
    r" ?(?P<zone>[a-z]*) ?(?:(?P<sign>[+-])(?P<ahead>\d\d?):?(?P<ahead_minutes>\d\d)?)? ?(?:[a-z]{3,4})?$"
)


def date_and_clock(text: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Each date as three words, such as "19 mar 2024", and the seconds from its start in UTC.

    The seconds are NaN where the text is no time.
    """
    given, text = text, pc.utf8_lower(text)
    for pattern, replacement in _REWRITES:
        text = pc.replace_substring_regex(text, pattern, replacement)
    found = pc.extract_regex(pc.ascii_trim_whitespace(text), _PARTS)
    part = dict(zip(found.type.names, found.flatten(), strict=True))

    unclear = pc.and_(pc.is_in(part["zone"], pa.array(_SEVERAL_ZONES)), pc.equal(part["sign"], ""))
    fix = "Write the zone as an offset, such as -0600, or give the timestamp a format in the schema file."
    refuse(unclear, given, "is ambiguous: several time zones have that name", fix, skippable=False)

    def number(name: str, start: str = "0") -> np.ndarray:
        digits = pc.binary_join_element_wise(start, part[name], "")
        return digits.cast(pa.float64()).to_numpy(zero_copy_only=False)

    def says(name: str, word: str) -> np.ndarray:
        return pc.equal(part[name], word).fill_null(False).to_numpy(zero_copy_only=False)

    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = (hour < np.where(says("half", ""), 24, 13)) & (minute < 60) & (second < 61)
    hour = np.where(says("half", ""), hour, hour % 12 + 12 * says("half", "pm"))
    zone = pa.array(list(_ZONES.values()), pa.float64()).take(
        pc.index_in(part["zone"], pa.array(list(_ZONES)))
    )
    ahead = np.where(says("sign", "-"), -1, 1) * (number("ahead") * 60 + number("ahead_minutes"))
    ahead = np.where(says("sign", ""), 60 * zone.to_numpy(zero_copy_only=False), ahead)
    seconds = hour * 3600 + (minute - ahead) * 60 + second + number("fraction", "0.")
    return pc.binary_join_element_wise(part["a"], part["b"], part["c"], " "), np.where(valid, seconds, np.nan)
