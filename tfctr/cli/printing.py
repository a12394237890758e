"""Results, on standard output."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfctr.strict_json import strict_json
from tfctr.terminal import COUNTS, SAMPLED, measure_name, render_table


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(render_table(headers, rows))


def print_json(data: Any) -> None:
    print(json.dumps(strict_json(data)))


def print_metrics(title: str, metrics: Mapping[str, float]) -> None:
    negatives = int(metrics.get(SAMPLED, 0))
    measures = [
        f"{measure_name(name, negatives > 0)} {'undefined' if math.isnan(value) else format(value, '.4f')}"
        for name, value in metrics.items()
        if name not in COUNTS
    ]
    rows = f"{metrics['rows']:,} rows"
    if negatives:
        rows = f"{metrics['rows'] // (negatives + 1):,} positives, each among {negatives} sampled items"
    print(f"{title} ({rows}): {', '.join(measures)}")
