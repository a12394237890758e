"""An ordered list of ids a row, such as the items that a user viewed."""

from __future__ import annotations

import collections.abc as abc
import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfctr.features.base import Encoding, Feature, Fitted
from tfctr.features.counters import TokenCounts
from tfctr.features.histories import MATCH_IDS, MATCH_PARTS, Histories, Lists
from tfctr.features.multi_valued import MultiValued
from tfctr.features.profile import Profile
from tfctr.features.strings import pack
from tfctr.features.tokens import POINT_ZERO, value_counts
from tfctr.layout import Field
from tfctr.typed_fields import Name
from tfctr.values.columns import plain
from tfctr.values.faults import refuse

if TYPE_CHECKING:
    from tfctr.preprocessing.lookup import Lookup


@dataclass(frozen=True)
class Sequence(MultiValued):
    """A column with an ordered history in each row, oldest first, such as the items that a user viewed.

    An empty entry keeps its position, so that parallel histories stay aligned.

    Args:
        name: The column's name.
        separator: The text between two values.
        max_length: Longer histories keep only their latest values. By default it is chosen from the data.
        weighted: Must be False, since a sequence has no weights.
        normalize: Must be False, since a sequence is not scaled.
        bracketed: Strip brackets around a list, as in `[a, b]`, `{a,b}` or `('a', 'b')`.
        min_count: Values seen fewer times share the id of unseen values. By default it grows with the number
            of rows.
        max_size: Only this many of the most frequent values get an id of their own.
        hash_buckets: Hash the values into this many ids, and keep no vocabulary.
        shares: The candidate's column, such as "item", whose vocabulary and embeddings the history uses.
        aligned_with: A parallel history, such as the items of these categories. The two must have the same
            length in each row.
        matches: With `shares`, add the fields `NAME.count` and `NAME.recency`: how often and how recently the
            candidate's value occurs in the history.

    Examples:
        >>> import tfctr
        >>> features = [tfctr.Categorical("item"), tfctr.Sequence("viewed", shares="item")]
        >>> encoder = tfctr.FeatureEncoder(tfctr.Schema(features=features))
        >>> encoder.adapt(tfctr.data.read({"item": ["a", "b"], "viewed": ["b|a", "a"]}, encoder.schema))
        >>> encoder.layout.names
        ('item', 'viewed', 'viewed.count', 'viewed.recency')
    """

    kind = "sequence"
    is_of_request = True
    normalize: bool = False
    _: KW_ONLY
    aligned_with: Name | None = None
    matches: bool = True

    forms = ()  # Only the other columns show that a list is one: see `tfctr.preprocessing.histories`.

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require(not (self.weighted or self.normalize), "a sequence has no weights, and is not scaled")

    @classmethod
    def as_told(cls, column: Profile) -> Sequence:
        return cls.like(MultiValued.as_told(column))

    @classmethod
    def like(cls, bag: Any, **options: Any) -> Sequence:
        """For a column that is written as this list is."""
        return cls(bag.name, separator=bag.separator, bracketed=bag.bracketed, **options)

    @property
    def option(self) -> str:
        return "--sequence"

    def check_among(self, features: abc.Mapping[str, Feature]) -> None:
        if self.aligned_with:
            other = features.get(self.aligned_with)
            holds = isinstance(other, Sequence) and not other.aligned_with
            self._require(holds, "aligned_with must name another sequence, which is aligned with none")

    def without(self, names: abc.Collection[str]) -> Sequence:
        own: Any = {option: None for option in ("shares", "aligned_with") if getattr(self, option) in names}
        return dataclasses.replace(self, **own)

    def alone(self) -> Sequence:
        return dataclasses.replace(self, shares=None, aligned_with=None)

    def without_matches(self) -> Sequence:
        return dataclasses.replace(self, matches=False)

    def split(self, column: pa.Array) -> tuple[pa.Array, np.ndarray]:
        """Every place, also the empty ones, and how many each row has. An empty row has one."""
        rows = pc.split_pattern(column, self.separator)
        return pc.ascii_trim_whitespace(rows.flatten()), np.diff(rows.offsets.to_numpy())

    def lengths(self, column: pa.Array) -> np.ndarray:
        """0 for an empty row."""
        places = pc.count_substring(column, self.separator).to_numpy() + 1
        return places * (pc.binary_length(column).to_numpy() > 0)

    def check_rows(self, batch: pa.RecordBatch) -> None:
        if self.aligned_with in batch.schema.names:
            own, other = (self.lengths(batch[name]) for name in (self.name, self.aligned_with))
            if (wrong := (own != other) & (own * other > 0)).any():
                row = wrong.argmax()
                cause = f'has {own[row]} values, and "{self.aligned_with}" has {other[row]}'
                fix = (
                    "Parallel lists need a place for each event, even an empty one. Fix the row, pass "
                    f"--skip-bad-rows, or pass --multi-valued {self.name} if the lists are not parallel."
                )
                refuse(wrong, batch[self.name], cause, fix)

    def count(self, column: pa.Array) -> TokenCounts:
        lengths = self.lengths(column)
        return TokenCounts(*value_counts(self.split(column)[0]), int((lengths == 0).sum()), lengths)

    def matched_rows(self, rows: pa.Table) -> dict[str, np.ndarray]:
        if self.shares not in rows.column_names:
            return {}
        items, lengths = self.split(plain(rows[self.name]))
        items, wanted = (
            pc.replace_substring_regex(x, POINT_ZERO, r"\1") for x in (items, plain(rows[self.shares]))
        )
        same = pc.equal(items, wanted.take(np.repeat(np.arange(len(rows)), lengths)))
        same, ends = pc.and_(same, pc.not_equal(items, "")).to_numpy(zero_copy_only=False), lengths.cumsum()
        return {
            f'ends in the row\'s own "{self.shares}"': same[ends - 1],
            f'holds the row\'s own "{self.shares}"': np.logical_or.reduceat(same, ends - lengths),
        }

    def target(self, lookup: Lookup) -> str | None:
        """The column that the match fields compare with, if there are any."""
        return self.shares if self.matches and self.shares and lookup.schema[self.shares].is_id else None

    def fields(self, fitted: Fitted, lookup: Lookup) -> list[Field]:
        history = self.aligned_with or self.name
        own = dataclasses.replace(lookup.field(self, lookup.fitted[history]["slots"]), history=history)
        return [
            own,
            *(Field(f"{self.name}.{part}", MATCH_IDS) for part in MATCH_PARTS if self.target(lookup)),
        ]

    def encoded_by(self, fitted: Fitted, lookup: Lookup) -> tuple[type[Encoding], abc.Hashable]:
        return Histories, self.aligned_with or self.name

    def in_bulk(self, column: pa.Array) -> list[Any]:
        items, lengths = self.split(column)
        coded, bounds = pc.dictionary_encode(items), np.r_[0, lengths.cumsum()].astype(np.int32)
        return list(Lists(pack(coded.dictionary), coded.indices.to_numpy(), bounds))

    def made_up(self, rows: int, random: np.random.Generator, ids: abc.Sequence[str]) -> np.ndarray:
        """All as long, so that parallel lists align."""
        return np.array(list(map(self.separator.join, random.choice(np.array(ids), (rows, 3)))), object)
