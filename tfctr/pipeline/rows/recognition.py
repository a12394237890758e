"""Finding rows that a model has trained on, or that are set aside, in whatever file they come again."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from tfctr.pipeline.artifacts import Store
from tfctr.pipeline.rows.keys import BAD, COPY, GATE, KEYS, SEEN, SET_ASIDE, Earlier, RowKeys, read_batches
from tfctr.pipeline.rows.repeats import Repeats
from tfctr.saved_model.published import Published
from tfctr.serving.lineage import Lineage, Part

KEYS_FILE = "keys.arrow"
_NEW_ROWS = "new-rows"  # in the work folder: the keys of each recent or set-aside file's new rows
_FEWEST_ROWS = 20  # Fewer can be the same by chance.
_MAY_HAVE_GROWN = 100  # of the latest known parts
_MAY_COME_BACK = 30  # of the latest set-aside parts

_IN_BOTH = """
    SELECT identity, label FROM (
        SELECT identity, label, count(DISTINCT run) OVER (PARTITION BY identity, time) AS runs
        FROM (SELECT *, 0 AS run FROM earlier UNION ALL SELECT *, 1 FROM keys))
    WHERE runs = 2"""
_AGAIN = """
    SELECT row
    FROM keys JOIN (SELECT identity, time, label, weight, count(*) AS n FROM earlier GROUP BY ALL)
    USING (identity, time, label, weight) WHERE time <= ?
    QUALIFY row_number() OVER (PARTITION BY identity, time, label, weight ORDER BY row) <= n"""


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
    if examples := store.find(model.training.get("examples", "")):
        earlier = functools.partial(RowKeys(examples.path / KEYS_FILE).filtered, COPY)
        _mark_shared(keys, earlier, SEEN, examples.about["trained_until"])


def mark_set_aside(keys: RowKeys, parts: Sequence[Part], aside: Sequence[Part], store: Store) -> list[Part]:
    """Returns those of the set-aside parts that were found."""
    found = []
    for known, span in _matches(keys, parts, aside):
        for part in (part for part in aside if part.digest == known.digest):
            start, stop = part.new or (0, span.stop - span.start)
            keys.splits[span.start + start : span.start + stop] = SET_ASIDE
            found.append(part)
    others = [part for part in aside[-_MAY_COME_BACK:] if part not in found]

    def earlier() -> Iterator[pa.RecordBatch]:
        for part in others:
            with contextlib.suppress(OSError, pa.ArrowInvalid):  # The work folder is only a cache.
                for batch in read_batches(store.work_folder / _NEW_ROWS / part.digest):
                    rows, (start, stop) = batch["row"].to_numpy(), part.new or (0, part.rows)
                    yield batch.filter((rows >= start) & (rows < stop))

    return [*found, *others] if others and _mark_shared(keys, earlier, SET_ASIDE) else found


def keep_new_rows(keys: RowKeys, parts: Sequence[Part], lineage: Lineage, store: Store) -> None:
    """Save the keys of the rows in use, by which they are known if they are refused or rolled back."""
    (folder := store.work_folder / _NEW_ROWS).mkdir(exist_ok=True)
    recent = [*(aside.parts for aside in lineage.set_aside), *(entry.parts for entry in lineage.ancestry[:2])]
    needed = {part.digest for part in itertools.chain(*recent)}
    for file in folder.iterdir():
        if file.name not in needed:
            file.unlink()
    spans = spans_of(parts)
    for index, batches in itertools.groupby(keys.filtered(GATE), lambda batch: batch["part"][0].as_py()):
        with pa.ipc.new_stream(str(folder / parts[index].digest), KEYS) as writer:
            for batch in batches:
                writer.write_batch(
                    batch.set_column(0, "row", pa.array(batch["row"].to_numpy() - spans[index].start))
                )


def _mark_shared(keys: RowKeys, earlier: Earlier, split: int, until: float = np.inf) -> bool:
    """Mark the rows that are among the earlier ones, unless their labels show that they only look alike.

    A file of the last few days, or a table in another order, has known rows but no known file in it.
    """
    if not ((keys.splits <= GATE).any() and Repeats.of(keys, _IN_BOTH, earlier=earlier).are_copies):
        return False
    for found in keys.query(_AGAIN, until, earlier=earlier):
        keys.splits[found["row"]] = split
    return True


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
        running = np.cumsum(batch["content"]) + np.uint64(total)
        first = batch["row"][0]
        here = wanted[(wanted > first) & (wanted <= first + len(running))]
        sums.update(zip(here.tolist(), running[here - first - 1].tolist(), strict=True))
        total = int(running[-1])
    return sums
