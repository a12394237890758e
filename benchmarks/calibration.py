"""The mean prediction on fresh rows, over the click rate of the log that the model trained on.

    python benchmarks/calibration.py

The log's own rate is the best that any model can know, so its noise is left out of the ratio.
"""

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import tfctr
from tfctr.data.presets import CRITEO
from tfctr.data.synthetic import write_criteo

SIZES, FRESH_ROWS = (10_000, 60_000, 400_000), 100_000
OPTIONS: dict[str, dict[str, Any]] = {
    "fm": {"model": "fm"},
    "ffm": {"model": "ffm"},
    "deepfm": {"model": "deepfm"},
    "fm --platt": {"model": "fm", "platt": True},
    "fm --downsample 0.1": {"model": "fm", "downsample": 0.1},
}


def click_rate(log: Path) -> float:
    labels = [batch[tfctr.data.LABEL].to_numpy() for batch in tfctr.data.read(log, CRITEO)]
    return float(np.concatenate(labels).mean())


def main() -> None:
    logging.basicConfig(level=logging.ERROR)
    print(f"{'with --no-search':<22}" + "".join(f"{rows:>10,}" for rows in SIZES))
    with tempfile.TemporaryDirectory() as folder:
        fresh = write_criteo(Path(folder, "fresh.tsv"), FRESH_ROWS, seed=1)
        logs = [write_criteo(Path(folder, f"{rows}.tsv"), rows, seed=rows) for rows in SIZES]
        for name, options in OPTIONS.items():
            ratios = []
            for log in logs:
                output = Path(folder, f"{name} {log.stem}")
                result = tfctr.train(log, schema=CRITEO, output=output, search=False, **options)
                ratios.append(tfctr.load(result.version).predict(fresh).mean() / click_rate(log))
            print(f"{name:<22}" + "".join(f"{ratio:>10.3f}" for ratio in ratios), flush=True)


if __name__ == "__main__":
    main()
