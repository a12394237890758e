"""One pass of AdaGrad over rows, for FFM. FM is the case of one field, and Linear that of no factors.

With S[f, g] = Σ_{i in f} v_{i,g} x_i, the pair sum is ½ (Σ_{f,g} ⟨S[f,g], S[g,f]⟩ − Σ_i ‖v_{i,f_i} x_i‖²),
and its gradient for v_{i,g} is x_i (S[g, f_i] − [g = f_i] v_{i,g} x_i).
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import float32 as f32

from tfctr.native.compiling import compiled, inlined
from tfctr.native.lanes import LANES, change_records, load, load_records, sqrt, store, total
from tfctr.native.memory import aligned
from tfctr.native.pairs import add_pairs, step_pairs
from tfctr.native.runs import (
    LINE,
    add_squares,
    add_up,
    blend,
    clear,
    copy_times,
    dots,
    fill,
    on_stack,
    pointer,
    prefetch,
)

# A table row's four numbers besides its factors, side by side so that they cost one cache line.
WEIGHT, WEIGHT_SQUARES, FACTOR_SQUARES, TOUCHES = range(4)
# Every number that a row touches adds noise to its score. Past these counts (Σx², and k Σx²), the rate
# falls so that the sum stays the same. Without that, a log with hundreds of fields diverges.
WEIGHTS_AT_FULL_RATE, FACTORS_AT_FULL_RATE = 16, 128

_LARGE, _EMPTY = 1e300, -(2**62)
_RING = 4  # examples that are located at a time
_SHORT_ROW = 64  # numbers. A longer row is fetched bit by bit, between other work.


class Rows(NamedTuple):
    """Arrays of one row stand for all rows."""

    ids: np.ndarray  # [rows, slots]
    values: np.ndarray
    fields: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    scores: np.ndarray  # filled in by a pass at rate 0, unless it is empty


class Memory(NamedTuple):
    """Where one thread finds each id's numbers.

    Its own copies of hot rows lie in other arrays. They are reached by indices beyond `table` and `state`,
    on purpose, so that the inner loops need no branch.
    """

    offsets: np.ndarray  # [fields], as are sizes
    sizes: np.ndarray
    table: np.ndarray  # [table rows * width]
    state: np.ndarray  # [table rows * 4]
    bias: np.ndarray  # the bias, and its sum of squared gradients
    places: np.ndarray  # [table rows]: a row's place in this thread's own copies, or 0
    own_table: int  # where those copies start, counted from the start of `table`
    own_state: int


class Step(NamedTuple):
    rate: np.float32  # 0 only measures the loss
    linear_rate: np.float32  # 0 for a model with no linear term
    l2: np.float32
    linear_l2: np.float32
    scale: np.float32  # the model's calibration
    shift: np.float32
    logistic: bool
    normalize: bool
    l2_by_frequency: bool


class Scratch(NamedTuple):
    """One thread's own. The first four are `[_RING, room]`: the located examples' slots, less padding."""

    factors: np.ndarray  # where they are in the table, and in the state
    states: np.ndarray
    fields: np.ndarray
    values: np.ndarray
    counts: np.ndarray  # [_RING]
    steps: np.ndarray  # what the factors keep and how far they move: a row each by slot, and four by field
    sums: np.ndarray  # [fields, stride]: S[f], for a field that is not just one id of value 1
    sources: np.ndarray  # [fields]: where S[f] is, counted from the start of the table

    @classmethod
    def of(cls, num_fields: int, dim: int, slots: int) -> "Scratch":
        room = (max(slots, num_fields) // LANES + 2) * LANES
        factors, states, fields = np.zeros((3, _RING + 1, room), np.int64)
        counts, sources = (np.zeros(count + LINE, np.int64) for count in (_RING, num_fields))
        sums = aligned(num_fields, _stride(num_fields * dim))
        return cls(factors, states, fields, aligned(_RING, room), counts, aligned(10, room), sums, sources)


def _stride(width: int) -> int:
    """An odd number of lines, so that the rows of S do not compete for a few of the cache's sets."""
    return (-(-width // LINE) | 1) * LINE


@functools.cache
def compile_pass(num_fields: int, dim: int) -> Callable[..., float]:
    """The kernel for one shape of table row. Constant sizes let LLVM unroll its loops."""
    width = num_fields * dim
    stride, is_fm = _stride(width), num_fields == 1
    is_short = is_fm or width <= _SHORT_ROW
    ahead, half = 2 if is_short else 1, (width + LINE - 1) // LINE // 2 * LINE
    group = max(LANES // dim, 1) if dim in (1, 2, 4) else 1  # pairs in one vector
    lanes, spread = max(group * dim, 1), dim if group > 1 else 1

    def run_pass(
        rows: Rows, order: np.ndarray, memory: Memory, scratch: Scratch, step: Step, seen: int, threads: int
    ) -> float:
        """Return the summed loss. `seen` rows came before these, and `threads` such passes run at once."""
        table, state, bias, loss = pointer(memory.table), pointer(memory.state), pointer(memory.bias), 0.0
        room, sources, counts = scratch.steps.shape[1], pointer(scratch.sources), pointer(scratch.counts)
        keeps, moves = pointer(scratch.steps), pointer(scratch.steps) + room
        field_keeps, field_moves = keeps + 2 * room, keeps + 6 * room
        sums, squares, products, lengths = (
            on_stack(stride),
            on_stack(stride),
            on_stack(lanes),
            on_stack(lanes),
        )
        pooled = (np.int64(scratch.sums.ctypes.data) - np.int64(memory.table.ctypes.data)) // 4
        product = 1.0
        for position in range(-ahead, len(order)):
            now, later = position % _RING * room, (position + ahead) % _RING
            counts[later] = _locate(
                rows, order, position + ahead, memory, scratch, later * room, width, is_short
            )
            if position < 0:
                continue
            count, places, upcoming = (
                counts[position % _RING],
                pointer(scratch.factors) + now,
                pointer(scratch.factors) + later * room,
            )
            states, fields, values = (
                pointer(scratch.states) + now,
                pointer(scratch.fields) + now,
                pointer(scratch.values) + now,
            )

            any_pooled = False
            if is_fm:
                clear(sums, width)
                clear(squares, LINE)
                for i in range(count):
                    blend(sums, f32(1), table + places[i], values[i], width)
                    add_squares(squares, table + places[i], values[i], width)
                whole, own = dots(sums, sums, width)[0], add_up(squares, LINE)
                # AdaGrad takes the mean of the slots' squared slopes, which needs no pass over them.
                pairs, slope = whole - own, max(whole + (own - whole - whole) / f32(max(count, 1)), f32(0))
            else:
                # A lone id of value 1 is its field's sum, and is used where it lies. Others are pooled.
                for f in range(num_fields):
                    sources[f] = _EMPTY
                own, any_pooled = f32(0), count != num_fields
                for i in range(count):
                    if sources[fields[i]] == _EMPTY and values[i] == 1:
                        sources[fields[i]] = places[i]
                    else:
                        sources[fields[i]], any_pooled = pooled + fields[i] * stride, True
                whole = f32(0)
                if any_pooled:
                    for f in range(num_fields):
                        if sources[f] in (_EMPTY, pooled + f * stride):
                            sources[f] = pooled + f * stride
                            fill(field_keeps + f * spread, f32(0), spread)
                            fill(field_moves + f * spread, f32(1), spread)
                            clear(table + sources[f], width)
                    for i in range(count):
                        x, factors, f = values[i], table + places[i], fields[i]
                        if sources[f] != places[i]:
                            blend(table + sources[f], f32(1), factors, x, width)
                            own += x * x * dots(factors + f * dim, factors + f * dim, dim)[0]
                    for f in range(num_fields):
                        if sources[f] == pooled + f * stride:
                            within = table + (sources[f] + f * dim)
                            whole += dots(within, within, dim)[0]
                clear(sums, lanes)
                clear(squares, lanes)
                for f in range(num_fields):
                    mine, theirs = table + sources[f], table + f * dim
                    clear(products, lanes)  # Short chains of additions can overlap.
                    clear(lengths, lanes)
                    for g in range(0, f - f % group, group):
                        add_pairs(products, lengths, mine + g * dim, theirs, sources + g, dim, group)
                    for g in range(f - f % group, f):
                        add_pairs(products, lengths, mine + g * dim, theirs, sources + g, dim, 1)
                    blend(sums, f32(1), products, f32(1), lanes)
                    blend(squares, f32(1), lengths, f32(1), lanes)
                    if not is_short:
                        _fetch(table + upcoming[f], 0, half)
                pairs, slope = (
                    whole - own + f32(2) * add_up(sums, lanes),
                    (whole + add_up(squares, lanes)) / f32(num_fields),
                )

            linear, norm = _first_order(state, states, values, count)
            pair_scale = f32(1) / norm if step.normalize and norm > 0 else f32(1)
            score = bias[0] + linear + f32(0.5) * pair_scale * pairs
            row_loss, factor, error = _loss(rows, order[position], score, step)
            loss, product = loss + row_loss, product * factor
            if not product < _LARGE:
                loss, product = loss + np.log(product), 1.0
            if step.rate == 0:
                if len(rows.scores):
                    pointer(rows.scores)[order[position]] = score
                for i in range(0 if is_short else counts[later]):
                    _fetch(table + upcoming[i], half if i < num_fields else 0, width + LINE - 1)
                continue
            bias[1] += error * error
            bias[0] -= step.linear_rate * error / np.sqrt(bias[1])
            linear_rate, factor_rate = step.linear_rate, step.rate
            if norm > min(WEIGHTS_AT_FULL_RATE, FACTORS_AT_FULL_RATE / max(dim, 1)):
                linear_rate *= min(f32(1), np.sqrt(f32(WEIGHTS_AT_FULL_RATE) / norm))
                factor_rate *= min(f32(1), np.sqrt(f32(FACTORS_AT_FULL_RATE / max(dim, 1)) / norm))
            for i in range(0, count, LANES):
                _, weight_squares, factor_squares, touches = load_records(state, states + i)
                # A row takes the whole table's L2 for all the examples that do not touch it. The penalty
                # is applied implicitly, so that a rare row shrinks towards zero and never past it.
                x, share = load(values + i), f32(seen + position * threads + 1) / (touches + f32(1))
                push = x * error
                root = sqrt(weight_squares + push * push)
                inverse = f32(1) / (root + share * (f32(2) * linear_rate * step.linear_l2))
                pull = push * pair_scale
                added = pull * pull * (slope * f32(1 / max(width, 1)))
                change_records(
                    state,
                    states + i,
                    root * inverse,
                    (push * inverse * -linear_rate, push * push, added, x * f32(0) + f32(1)),
                )
                root, share = sqrt(factor_squares + added), sqrt(share) if step.l2_by_frequency else share
                inverse = f32(1) / (root + share * (f32(2) * factor_rate * step.l2))
                move = pull * inverse * -factor_rate
                store(moves + i, move)
                store(keeps + i, root * inverse - move * x if is_fm else root * inverse)
            if is_fm:
                for i in range(count if width else 0):
                    blend(table + places[i], keeps[i], sums, moves[i], width)
                continue
            for i in range(count):
                f = fields[i]
                if sources[f] == places[i]:
                    fill(field_keeps + f * spread, keeps[i], spread)
                    fill(field_moves + f * spread, moves[i], spread)
                    within = table + (places[i] + f * dim)
                    copy_times(within, within, keeps[i], dim)
            for f in range(num_fields):  # This leaves a pooled field's gradient in the place of its sum.
                mine, theirs, keep, move = (
                    table + sources[f],
                    table + f * dim,
                    field_keeps[f * spread],
                    field_moves[f * spread],
                )
                for g in range(0, f - f % group, group):
                    step_pairs(
                        mine + g * dim,
                        keep,
                        move,
                        theirs,
                        sources + g,
                        field_keeps + g * spread,
                        field_moves + g * spread,
                        dim,
                        group,
                    )
                for g in range(f - f % group, f):
                    step_pairs(
                        mine + g * dim,
                        keep,
                        move,
                        theirs,
                        sources + g,
                        field_keeps + g * spread,
                        field_moves + g * spread,
                        dim,
                        1,
                    )
                if not is_short:
                    _fetch(table + upcoming[f], half, width + LINE - 1)
            for i in range(count if any_pooled else 0):
                factors, f = table + places[i], fields[i]
                if not is_short and i + num_fields < counts[later]:
                    _fetch(table + upcoming[i + num_fields], 0, width + LINE - 1)
                if sources[f] != places[i]:
                    copy_times(
                        factors + f * dim, factors + f * dim, f32(1) - moves[i] * values[i] / keeps[i], dim
                    )
                    blend(factors, keeps[i], table + sources[f], moves[i], width)
        return loss + np.log(product)

    return compiled(run_pass, num_fields, dim)


@inlined
def _first_order(state: Any, states: Any, values: Any, count: int) -> tuple[Any, Any]:
    """Σ w x and Σ x²."""
    x = load(values)
    linear, norm = load_records(state, states)[WEIGHT] * x, x * x
    for i in range(LANES, count, LANES):
        x = load(values + i)
        linear, norm = linear + load_records(state, states + i)[WEIGHT] * x, norm + x * x
    return total(linear), total(norm)


@inlined
def _fetch(address: Any, start: int, stop: int) -> None:
    for offset in range(start, stop, LINE):
        prefetch(address + offset)


@inlined
def _locate(
    rows: Rows,
    order: np.ndarray,
    position: int,
    memory: Memory,
    scratch: Scratch,
    first: int,
    width: int,
    fetch: bool,
) -> int:
    """List an example's slots that are not padding, start fetching their numbers, and return their count."""
    length, last, positions = rows.ids.shape[1], len(order) - 1, pointer(order)
    example, later = positions[min(position, last)], positions[min(position + _RING, last)]
    ids, values = pointer(rows.ids), pointer(rows.values) + min(example, len(rows.values) - 1) * length
    fields = pointer(rows.fields) + min(example, len(rows.fields) - 1) * length
    _fetch(ids + later * length, 0, length + LINE - 1)
    if len(rows.values) > 1:
        _fetch(pointer(rows.values) + later * length, 0, length + LINE - 1)
    if len(rows.fields) > 1:
        _fetch(pointer(rows.fields) + later * length, 0, length + LINE - 1)
    prefetch(pointer(rows.labels) + later)
    sizes, offsets, places, count = pointer(memory.sizes), pointer(memory.offsets), pointer(memory.places), 0
    factors, states = pointer(scratch.factors) + first, pointer(scratch.states) + first
    found_fields, found_values = pointer(scratch.fields) + first, pointer(scratch.values) + first
    ids = ids + example * length
    for slot in range(length):
        field, id_ = np.uint32(fields[slot]), ids[slot]
        if field < len(memory.sizes) and np.uint64(id_) < np.uint64(sizes[field]):
            row = offsets[field] + np.int64(id_)
            place = np.int64(places[row])
            factor, state = (
                (memory.own_table + place * width, memory.own_state + place * 4)
                if place
                else (row * width, row * 4)
            )
            factors[count], states[count], found_fields[count], found_values[count] = (
                factor,
                state,
                field,
                values[slot],
            )
            count += 1
            prefetch(pointer(memory.state) + state)
            if fetch:
                _fetch(
                    pointer(memory.table) + factor,
                    0,
                    width + (LINE - 1) * (width % LINE > 0 and LINE % width > 0),
                )
    clear(found_values + count, LANES)
    for spare in range(LANES):  # They fill the last lanes, and point to a record that is no id's.
        states[count + spare] = memory.own_state
    return count


@inlined
def _loss(rows: Rows, example: int, raw_score: Any, step: Step) -> tuple[Any, Any, Any]:
    """A row's loss as a + log(b), and its derivative by the raw score. One logarithm can serve many rows."""
    score, label = step.scale * raw_score + step.shift, pointer(rows.labels)[example]
    weight = pointer(rows.weights)[min(example, len(rows.weights) - 1)]
    if not step.logistic:
        return (
            weight * (score - label) * (score - label),
            f32(1),
            weight * step.scale * f32(2) * (score - label),
        )
    tail = np.exp(-abs(score))
    loss, slope = (
        max(score, f32(0)) - score * label,
        (f32(1) if score > 0 else tail) / (f32(1) + tail) - label,
    )
    if weight == 1:
        return loss, f32(1) + tail, step.scale * slope
    return weight * (loss + np.log1p(tail)), f32(1), weight * step.scale * slope
