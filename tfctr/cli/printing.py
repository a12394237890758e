"""Results, on standard output."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfctr.terminal import measure_name, render_table


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(render_table(headers, rows))


def print_json(data: Any) -> None:
    """JSON has no NaN, so a measure that is not defined is null."""
    print(json.dumps(json.loads(json.dumps(data, default=str), parse_constant=lambda _: None)))


def print_metrics(title: str, metrics: Mapping[str, float]) -> None:
    measures = [
        f"{measure_name(name)} {'undefined' if math.isnan(value) else format(value, '.4f')}"
        for name, value in metrics.items()
        if name != "rows"
    ]
    print(f"{title} ({metrics['rows']:,} rows): {', '.join(measures)}")
