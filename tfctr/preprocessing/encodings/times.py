"""A time as its hour of the day, its day of the week and its period."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfctr.layout import Field
from tfctr.preprocessing.encodings.base import Encoding, Fitted, Slots
from tfctr.preprocessing.encodings.numbers import bin_ids, default_bins, quantile_edges
from tfctr.preprocessing.statistics import Statistics
from tfctr.preprocessing.vocabulary import FIRST_VALUE, MISSING, UNSEEN
from tfctr.schema import Timestamp

_WEEK = np.arange(168)  # hours, from the epoch's Thursday at midnight
_CYCLES = {"hour": _WEEK % 24, "weekday": (_WEEK // 24 + 3) % 7}


def fit_time(feature: Timestamp, statistics: Statistics) -> Fitted:
    edges = quantile_edges(statistics.sample(feature), default_bins(statistics.rows))
    return {"hours_of_week": statistics.of(feature)["hours_of_week"], "edges": edges}


class Times(Encoding):
    def __init__(self, feature: Timestamp, fitted: Fitted) -> None:
        self._parts, self._edges = feature.parts, fitted["edges"]
        self._ids = {}  # of each hour of the week, then of a missing time
        fields = []
        for part in feature.parts:
            name = f"{feature.name}.{part}"
            if part in _CYCLES:
                cycle = _CYCLES[part]
                ids = np.where(np.isin(cycle, cycle[fitted["hours_of_week"]]), FIRST_VALUE + cycle, UNSEEN)
                self._ids[part] = np.append(ids, MISSING).astype(np.int32)
                fields.append(Field(name, FIRST_VALUE + int(cycle.max()) + 1, reserved=FIRST_VALUE))
            else:
                fields.append(Field(name, len(self._edges) + 2, reserved=1))
        super().__init__({feature.name: fields})

    def __call__(self, columns: Sequence[tf.Tensor]) -> Slots:
        seconds = columns[0]
        hours = tf.cast(
            tf.where(tf.math.is_finite(seconds), seconds // 3600 % len(_WEEK), len(_WEEK)), tf.int32
        )
        parts = [
            tf.gather(self._ids[part], hours) if part in _CYCLES else bin_ids(seconds[None], [self._edges])[0]
            for part in self._parts
        ]
        return Slots(tf.stack(parts, axis=1))
