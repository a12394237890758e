"""Finding rows that a model has trained on, or that are set aside, in whatever file they come again."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tfctr.pipeline.artifacts import Store
from tfctr.pipeline.published import Published
from tfctr.pipeline.repeats import Repeats
from tfctr.pipeline.row_keys import BAD, COPY, SEEN, SET_ASIDE, RowKeys, row_hashes
from tfctr.serving.lineage import Part

KEYS_FILE = "keys.arrow"
_FEWEST_ROWS = 20  # Fewer can be the same by chance.
_MAY_HAVE_GROWN = 100  # of the latest known parts

_IN_BOTH = """
    SELECT identity, label FROM (
        SELECT identity, label, count(DISTINCT run) OVER (PARTITION BY identity, time) AS runs
        FROM (SELECT *, 0 AS run FROM earlier UNION ALL SELECT *, 1 FROM keys))
    WHERE runs = 2"""
_AGAIN = """
    SELECT row
    FROM keys JOIN (SELECT identity, time, label, count(*) AS n FROM earlier GROUP BY ALL)
    USING (identity, time, label) WHERE time <= ?
    QUALIFY row_number() OVER (PARTITION BY identity, time, label ORDER BY row) <= n"""


def spans_of(parts: Sequence[Part]) -> list[slice]:
    """Each part's rows among all that were read."""
    bounds = itertools.accumulate((part.rows for part in parts), initial=0)
    return list(itertools.starmap(slice, itertools.pairwise(bounds)))


def mark_seen(keys: RowKeys, parts: Sequence[Part], model: Published, store: Store) -> None:
    """Mark the rows that the model has trained on, or held out."""
    unfinished = []
    for known, span in _matches(keys, parts, model.parts):
        if known.digest in model.unfinished_files:
            unfinished.append((span, model.unfinished_files[known.digest]))
        else:
            keys.splits[span] = np.maximum(keys.splits[span], SEEN)
    for batch in keys.batches() if unfinished else ():
        rows = batch["row"]
        for span, until in unfinished:
            keys.splits[rows[(rows >= span.start) & (rows < span.stop) & (batch["time"] <= until)]] = SEEN
    # A file of the last few days, or a table in another order, has known rows but no known file in it.
    if (examples := store.find(model.training.get("examples", ""))) and (keys.splits < SEEN).any():
        earlier = RowKeys(examples.path / KEYS_FILE)
        if Repeats.of(keys, _IN_BOTH, earlier=earlier).are_copies:
            for found in keys.query(_AGAIN, examples.about["trained_until"], earlier=earlier):
                keys.splits[found["row"]] = SEEN


def mark_set_aside(keys: RowKeys, parts: Sequence[Part], aside: Sequence[Part]) -> list[Part]:
    """Returns those of the set-aside parts that were found."""
    found = list(_matches(keys, parts, aside))
    for known, span in found:
        start, stop = known.new or (0, span.stop - span.start)
        keys.splits[span.start + start : span.start + stop] = SET_ASIDE
    return [known for known, _ in found]


def mark_copied_parts(keys: RowKeys, parts: Sequence[Part]) -> list[tuple[Part, Part]]:
    """Mark each part with the very rows of an earlier one. Returns the two of each such pair."""
    first: dict[tuple[int, int], Part] = {}
    pairs = []
    for part, span in zip(parts, spans_of(parts), strict=True):
        if (
            original := first.setdefault((part.rows, part.fingerprint), part)
        ) is not part and part.rows >= _FEWEST_ROWS:
            keys.splits[span] = COPY
            pairs.append((part, original))
    return pairs


def _matches(keys: RowKeys, parts: Sequence[Part], known: Sequence[Part]) -> Iterator[tuple[Part, slice]]:
    """Where known parts are: as whole files, or at either end of a file that has grown since."""
    by_digest = {part.digest: part for part in known}
    by_rows = {(part.rows, part.fingerprint): part for part in known if part.rows >= _FEWEST_ROWS}
    ends = []
    for part, span in zip(parts, spans_of(parts), strict=True):
        if same := by_digest.get(part.digest) or by_rows.get((part.rows, part.fingerprint)):
            yield same, span
        if same and not same.new:
            continue
        for earlier in list(by_rows.values())[-_MAY_HAVE_GROWN:]:
            if earlier.rows < part.rows:
                ends.append((earlier, slice(span.start, span.start + earlier.rows)))
                ends.append((earlier, slice(span.stop - earlier.rows, span.stop)))
    sums = _sums_before(keys, (row for _, span in ends for row in (span.start, span.stop))) if ends else {}
    for earlier, span in ends:
        if (sums[span.stop] - sums[span.start]) % 2**64 == earlier.fingerprint:
            yield earlier, span


def _sums_before(keys: RowKeys, rows: Iterable[int]) -> dict[int, int]:
    """For each of these rows, the sum of the hashes of all the rows before it."""
    wanted, sums, total = np.unique(np.fromiter(rows, np.int64)), {0: 0}, 0
    for batch in keys.batches(BAD):
        running = np.cumsum(row_hashes(batch["identity"], batch["label"])) + np.uint64(total)
        first = batch["row"][0]
        here = wanted[(wanted > first) & (wanted <= first + len(running))]
        sums.update(zip(here.tolist(), running[here - first - 1].tolist(), strict=True))
        total = int(running[-1])
    return sums
