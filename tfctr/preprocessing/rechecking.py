"""Checking, on the whole log, the kinds that were guessed from too little of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tfctr.data.reservoir import Reservoir
from tfctr.errors import InputError
from tfctr.features.base import Feature
from tfctr.features.numeric import LIKE_COUNTS
from tfctr.features.profile import Profile
from tfctr.names import shorten
from tfctr.preprocessing.choice import choose_feature
from tfctr.values.faults import once_a_value

_VALUES = 10_000
FEW_VALUES = 100  # A sample with fewer rows that have a value says little.


def profiles_of(batches: Iterable[pa.RecordBatch], names: Sequence[str]) -> list[Profile]:
    """Of each text column that has values: those from all over the batches, however few rows have one."""
    samples = {name: Reservoir(_VALUES) for name in names}
    for batch in batches:
        for name, sample in samples.items():
            filled = once_a_value(lambda text: pc.not_equal(text, ""), batch[name])
            sample.add(batch.select([name]), filled.to_numpy(zero_copy_only=False))
    held = {name: [batch[name] for batch in sample.batches()] for name, sample in samples.items()}
    return [Profile(name, pa.concat_arrays(arrays), whole=False) for name, arrays in held.items() if arrays]


def check_guesses(batches: Iterable[pa.RecordBatch], unsure: Mapping[str, int]) -> None:
    """Stop if a column that was taken as categorical is not. `unsure` is as in `Inference`."""
    faults = []
    for column in profiles_of(batches, list(unsure)) if unsure else ():
        feature, reason = choose_feature(column)
        # Counts and ids are so alike that two fair samples may disagree.
        close_call = reason == LIKE_COUNTS and unsure[column.name] >= FEW_VALUES / 10
        if feature and not feature.is_id and not close_call:
            example = shorten(column.text[column.distinct // 2].as_py())
            faults.append(
                f'Column "{column.name}" looked categorical in a sample, but the whole log has {reason}, '
                f'such as "{example}".\n{_how_to_choose(feature)}, or pass --categorical {column.name}.'
            )
    if faults:
        raise InputError("\n".join(faults))


def _how_to_choose(feature: Feature) -> str:
    if feature.option:
        return f"Pass {feature.option} {feature.name}"
    return f"Make it a {feature.kind} in a schema file (`tfctr inspect DATA --output schema.toml`)"
