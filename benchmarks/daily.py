"""Replay 30 generated days through the one daily command, with bad days and a lasting change among them.

    python benchmarks/daily.py --rows 3000

The log has weekly movement, and new ads and users every day. The person on call does one thing: they run
the command again with --force when it reports a lasting change. After each day, the served model and the one
before it are scored on fresh rows of that day as it truly was. The exit status is 1 if a rule is broken.
"""

import argparse
import datetime
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import tfctr
from tfctr.serving.versions import resolve

WEEK = 0.0, 0.03, 0.0, -0.03, -0.1, 0.15, 0.2  # added to the logit
SHIFT_DAY, SHIFT = 22, -0.8  # From then on, about half as many people click.
LIVE_ADS, NEW_ADS = 200, 10
FRESH_ROWS = 20_000
PLANTED: dict[int, tuple[str, Callable[[pd.DataFrame], pd.DataFrame] | None]] = {
    5: ("shuffled labels", lambda rows: rows.assign(click=np.random.default_rng(0).permutation(rows.click))),
    9: ("lost clicks", lambda rows: rows.assign(click=rows.click * (rows.index % 5 < 2))),
    12: ("empty column", lambda rows: rows.assign(site="")),
    15: ("rescaled column", lambda rows: rows.assign(price=rows.price * 100)),
    18: ("file sent twice", None),
}


def day_of(day: int, rows: int, world: int, draw: int = 0) -> pd.DataFrame:
    truth, random = np.random.default_rng([world, 0]), np.random.default_rng([world, 1, day, draw])
    sizes = {"site": 40, "device": 6, "ad": LIVE_ADS + NEW_ADS * 40, "user": 200_000}
    effects = {name: truth.normal(0, 0.45, size) for name, size in sizes.items()}
    tastes = {name: truth.normal(0, 0.6, (sizes[name], 2)) for name in ("site", "ad")}

    def zipf(size: int) -> np.ndarray:
        return np.exp(random.random(rows) * np.log(size + 1)).astype(int) - 1

    is_new = random.random(rows) < 0.1
    ids = {
        "site": zipf(sizes["site"]),
        "device": zipf(sizes["device"]),
        "ad": NEW_ADS * day + random.integers(0, LIVE_ADS, rows),
        "user": np.where(is_new, 50_000 + 3000 * day + random.integers(0, 3000, rows), zipf(50_000)),
    }
    price = (random.lognormal(1, 0.8, rows) * (1 + WEEK[day % 7])).round(2)
    logit = -1.4 + WEEK[day % 7] + SHIFT * (day >= SHIFT_DAY) - 0.3 * (np.log(price + 0.1) - 1)
    logit += sum(effects[name][values] for name, values in ids.items())
    logit += np.sum(tastes["site"][ids["site"]] * tastes["ad"][ids["ad"]], axis=1)
    columns = {name: np.char.add(name[0], values.astype(str)) for name, values in ids.items()}
    return pd.DataFrame(
        {"click": (random.random(rows) < 1 / (1 + np.exp(-logit))).astype(int), **columns, "price": price}
    )


def run_daily(folder: Path, options: list[str]) -> tuple[str, str]:
    """What the command did, and what it said last."""
    command = [
        "train",
        "logs/date=*/*.parquet",
        "--label",
        "click",
        "--output",
        "model",
        "--keep-versions",
        "10",
    ]
    done = subprocess.run(
        [sys.executable, "-m", "tfctr", *command, *options, "--json"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    if done.returncode == 3:
        return "refused", done.stderr.rpartition("Error: ")[2]
    if done.returncode:
        raise RuntimeError(done.stderr)
    result = json.loads(done.stdout)
    return "published" if result["new"] else "unchanged", result["gate"]


def losses(version: Path, rows: pd.DataFrame) -> tuple[np.ndarray, float]:
    """Each row's log loss, and the mean prediction over the click rate."""
    chances = tfctr.load(version).predict(rows).astype(float)
    return -np.log(np.where(rows.click, chances, 1 - chances)), chances.mean() / rows.click.mean()


def replay(folder: Path, rows: int, days: int, world: int, options: list[str]) -> list[str]:
    """Prints a line a day, and returns the rules that were broken."""
    broken, served, accepted = [], None, False
    print(f"{'day data':<21}{'outcome':<23} seconds  log loss   change   noise  calibration")
    for day in range(days):
        is_shifted = day >= SHIFT_DAY and not accepted
        kind, spoil = PLANTED.get(day, ("lasting change" if is_shifted else "ordinary", lambda rows: rows))
        date = datetime.date(2026, 1, 5) + datetime.timedelta(day)
        (file := folder / "logs" / f"date={date}" / "part.parquet").parent.mkdir(parents=True)
        (spoil(day_of(day, rows, world)) if spoil else day_of(day - 1, rows, world)).to_parquet(file)
        start = time.perf_counter()
        outcome, said = run_daily(folder, options)
        seconds = time.perf_counter() - start
        if "lasting change" in said:
            accepted, outcome = True, f"forced, {run_daily(folder, [*options, '--force'])[0]}"
        elif said.startswith("cannot tell"):
            outcome += ", unsure"
        if kind == "ordinary" and not outcome.startswith("published"):
            broken.append(f"Day {day} is ordinary, and was {outcome}: {said}")
        if outcome.startswith("forced") and not is_shifted:
            broken.append(f"Day {day} was reported as a lasting change.")

        fresh, before, served = day_of(day, FRESH_ROWS, world, draw=1), served, resolve(folder / "model")
        loss, calibration = losses(served, fresh)
        changes = loss - (losses(before, fresh)[0] if before not in (None, served) else loss)
        noise = 3 * changes.std() / np.sqrt(FRESH_ROWS)
        if changes.mean() > noise:
            broken.append(f"On day {day} the served model got worse, by {changes.mean():.4f}.")
        figures = (
            f"{seconds:>8.0f}{loss.mean():>10.4f}{changes.mean():>+9.4f}{noise:>8.4f}{calibration:>13.3f}"
        )
        print(f"{day:<4}{kind:<17}{outcome:<23}{figures}", flush=True)
    return broken


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=3000, help="a day")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--world", type=int, default=0, help="the seed of the truth and of the rows")
    parser.add_argument(
        "--afresh", action="store_true", help="train on all days each time, with no --warm-start"
    )
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        options = [] if given.afresh else ["--warm-start", "model"]
        broken = replay(Path(folder), given.rows, given.days, given.world, options)
    print("\n".join(broken) or "No rule was broken.")
    sys.exit(bool(broken))


if __name__ == "__main__":
    main()
