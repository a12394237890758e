"""Results, on standard output."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tfctr.pipeline.strict_json import strict_json
from tfctr.terminal import measure_name, render_table


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    print(render_table(headers, rows))


def print_json(data: Any) -> None:
    print(json.dumps(strict_json(data)))


def print_metrics(title: str, metrics: Mapping[str, float]) -> None:
    measures = [
        f"{measure_name(name)} {'undefined' if math.isnan(value) else format(value, '.4f')}"
        for name, value in metrics.items()
        if name != "rows"
    ]
    print(f"{title} ({metrics['rows']:,} rows): {', '.join(measures)}")
