"""Whether text is a list, and what joins it. A list's pieces recur from cell to cell, in any position."""

from __future__ import annotations

import numpy as np
import pyarrow.compute as pc

from tfctr.errors import InputError
from tfctr.features import column_names as names
from tfctr.features.profile import Profile, evenly
from tfctr.names import shorten
from tfctr.values.numbers import NUMBER, matches

_ONLY_IN_LISTS = "|^\x01\x02\x03\x04\x1d\x1e\x1f"
_ALSO_IN_PROSE = ";；,，、\t\n "
_ALSO_IN_IDS = "~#&@+/_-:"
_LIST_SHARE = 0.02  # Of the rows, which must hold a separator: most lists may have one value.
_JUDGED_BYTES = 2**19


def find_separator(column: Profile) -> str | None:
    """The separator, if the column's values show that they are lists."""
    for separator in _candidates(column):
        if separator in _ONLY_IN_LISTS or _is_list(column, separator):
            return separator
    return None


def likeliest_separator(column: Profile) -> str | None:
    """For a column that is known to hold lists. None if no value has two pieces."""
    usual = _ONLY_IN_LISTS + _ALSO_IN_PROSE
    try:
        if found := find_separator(column):
            return found
    except InputError:  # The doubt is settled: it is no number.
        pass
    # Ids such as item_7 are not split unless their pieces show it, as above.
    held = {s: column.share(column.holding(s)) for s in usual}
    return next((s for s in usual if held[s] >= _LIST_SHARE), None) or next(
        (s for s in usual if held[s]), None
    )


def _candidates(column: Profile) -> list[str]:
    text = column.text.buffers()[2].to_pybytes() if column.distinct else b""  # One scan rules most out.
    present = (s for s in _ONLY_IN_LISTS + _ALSO_IN_PROSE + _ALSO_IN_IDS if s.encode() in text)
    return [s for s in present if column.share(column.holding(s)) >= _LIST_SHARE]


class _Pieces:
    """A column's distinct cells, split. `codes` numbers each piece by its text."""

    def __init__(self, column: Profile, separator: str) -> None:
        cells = column.text.filter(column.given)
        lists = pc.split_pattern(evenly(cells, len(cells) * _JUDGED_BYTES // cells.nbytes + 1), separator)
        text = pc.replace_substring_regex(pc.ascii_trim_whitespace(lists.flatten()), f":{NUMBER}$", "")
        filled = pc.not_equal(text, "")
        self.text, cell = text.filter(filled), pc.list_parent_indices(lists).filter(filled).to_numpy()
        self.codes = self.text.dictionary_encode().indices.to_numpy()
        self.counts, self.lengths = np.bincount(self.codes), np.bincount(cell)
        self.joined = self.lengths[cell] > 1  # Which pieces share their cell with another.
        self.first = self.joined & (np.diff(cell, prepend=-1) > 0)
        self.last = self.joined & (np.diff(cell, append=len(lists)) > 0)

    @property
    def recurring(self) -> float:
        return float((self.counts[self.codes[self.joined]] > 1).mean())

    def seen_elsewhere(self, position: np.ndarray) -> float:
        """Of the recurring pieces in one position, the share that is also seen in another."""
        codes = self.codes[position]
        elsewhere = self.counts - np.bincount(codes, minlength=len(self.counts))
        return float((elsewhere[codes] > 0).sum() / max((self.counts[codes] > 1).sum(), 1))


def _is_list(column: Profile, separator: str) -> bool:
    pieces, holding = _Pieces(column, separator), column.holding(separator)
    if pieces.first.sum() < 3:
        return False
    if (
        separator in ", "
        and np.average(~np.isnan(column.numbers[holding]), weights=column.counts[holding]) >= 0.9
    ):
        return _is_list_of_digits(column, pieces, separator)
    sizes, of_ids = len(set(pieces.lengths)), matches(pieces.text, r"\d").mean() >= 0.5
    # Among millions of items, few recur in a sample.
    if separator in _ALSO_IN_PROSE and of_ids and sizes > 2 and names.names_a_list(column.name):
        return True
    new_cells = holding.sum() / column.counts[holding].sum()  # 1 if no cell repeats.
    # The year ends every title, and a surname every name.
    any_order = min(pieces.seen_elsewhere(pieces.first), pieces.seen_elsewhere(pieces.last)) >= 0.5
    if separator in _ALSO_IN_IDS:
        # An id that is made of parts, as a MAC address is, has a fixed number of them.
        no_id = sizes > 2 or names.names_a_list(column.name)
        return any_order and new_cells >= 0.5 and pieces.recurring >= 0.5 and no_id
    if not any_order:  # Still better as pieces than as a row id.
        return new_cells >= 0.9 and pieces.first.sum() >= 100 and pieces.recurring >= 0.8
    if separator != " " or of_ids:
        return pieces.recurring >= 0.1
    # Words. A title that recurs whole, and has words of its own, is one value.
    few_words = (pieces.counts == 1).mean() < 0.25
    return pieces.first.sum() >= 10 and pieces.recurring >= 0.5 and (few_words or new_cells >= 0.5)


def _is_list_of_digits(column: Profile, pieces: _Pieces, separator: str) -> bool:
    """12,65 may be two ids or one number, and so may 101 205. Stops if both are likely."""
    if column.hint == names.AMOUNT or matches(pieces.text, r"^\d+$").mean() < 0.98:
        return False
    later = pieces.joined & ~pieces.first
    padded, digits = matches(pieces.text, r"^0\d"), pc.binary_length(pieces.text).to_numpy()
    if padded[later].mean() >= 0.01 and not padded[pieces.first].any():  # 12,05 and 1,024
        return False
    named = names.names_a_list(column.name)
    if not named and (pieces.lengths == 2).all() and (digits[later] == 1).all():  # 4,0 and 3,7, never 4
        return False
    before, after = pieces.codes[pieces.first], pieces.codes[later]
    same_ids = np.isin(before, after).mean() >= 0.5 and np.isin(after, pieces.codes[~later]).mean() >= 0.8
    # A tenth of so many fractions would start with 0.
    many_ids = len(set(pieces.codes[later & (digits > 1)])) >= 50
    many_ids &= np.median(digits[pieces.first]) == np.median(digits[later])
    if not (same_ids or many_ids or (named and len(set(after)) > 1)):
        return False
    # No program prints both 22,3 and 23,30 as decimals.
    no_decimals = len(set(digits[later])) > 1 and matches(pieces.text, r"\d0$")[later].any()
    if no_decimals or pieces.lengths.max() > 2 or column.hint == names.ID or named:
        return True
    example = shorten(column.text.filter(column.holding(separator))[0].as_py())
    raise InputError(
        f'Column "{column.name}" is ambiguous: "{example}" may be one number, or a list of two ids.\n'
        f"Pass --numeric {column.name} or --multi-valued {column.name}."
    )
