"""Time every feature through every interface, on a shop's log and on one ten times as long.

A growth of 10 is linear, and less means that fixed costs count. A command's time includes its start. A
client's is its own processor time. Training is one epoch of one model, except in command/train-defaults.
"""

import argparse
import fnmatch
import logging
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import interfaces_library
import interfaces_serving
from harness import FOLDER, Measurement, command
from interfaces_inputs import Case, Inputs

from tfctr.machine import start_tensorflow
from tfctr.terminal import logger

_GROWTH = 10


def on_log(name: str, *options: str) -> Callable[[Inputs, int], Measurement]:
    return lambda inputs, rows: command(name, inputs.log(rows), "--label", "click", *options)


def on_model(name: str, *options: str) -> Callable[[Inputs, int], Measurement]:
    return lambda inputs, _: command(name, inputs.version.parent, *options)


def on_model_and_log(name: str, *options: str) -> Callable[[Inputs, int], Measurement]:
    return lambda inputs, rows: command(name, inputs.version, inputs.log(rows), *options)


def explain_last_row(inputs: Inputs, rows: int) -> Measurement:
    return command("explain", inputs.version, inputs.log(rows), "--row", rows, "--json")


def recommend(inputs: Inputs, rows: int) -> Measurement:
    options = "--label", "click", "--task", "ranking", "--item", "item", "--model", "fm", "--epochs", 1
    command("train", inputs.log(inputs.rows), *options, "--no-search", "--output", inputs.scratch / "items")
    return command("recommend", inputs.scratch / "items", inputs.log(rows), "--output", "items.csv")


def import_libffm(inputs: Inputs, ids: int) -> Measurement:
    return command("import-libffm", inputs.libffm_model(ids), "--output", "model")


CASES = [
    Case("command/inspect", on_log("inspect")),
    Case("command/train", lambda inputs, _: inputs.training),
    Case("command/train-defaults", on_log("train", "--output", "model"), 25),
    Case("command/tune", on_log("tune", "--model", "fm", "--epochs", "2", "--trials", "4")),
    Case("command/predict", on_model_and_log("predict", "--output", "predictions.csv")),
    Case("command/evaluate", on_model_and_log("evaluate")),
    Case("command/explain", on_model_and_log("explain")),
    Case("command/explain-last-row", explain_last_row),
    Case("command/explain-to-csv", on_model_and_log("explain", "--output", "parts.csv"), 10),
    Case("command/explain-to-parquet", on_model_and_log("explain", "--output", "parts.parquet"), 10),
    Case("command/recommend", recommend, 10),
    Case("command/export", on_model("export", "--output", "model")),
    Case("command/export-int8", on_model("export", "--output", "model", "--quantize", "int8")),
    Case("command/versions", on_model("versions")),
    Case("command/request", on_model_and_log("request")),
    Case("command/import-libffm", import_libffm),
    *interfaces_library.CASES,
    *interfaces_serving.CASES,
]


def chosen(patterns: Sequence[str]) -> list[Case]:
    """The cases that a pattern names, by their group, their own name or both."""
    return [
        case
        for case in CASES
        if any(fnmatch.filter([case.name, *case.name.split("/")], pattern) for pattern in patterns)
    ]


def print_line(name: str, *cells: str) -> None:
    print(f"{name:28}" + "".join(f"{cell:>11}" for cell in cells), flush=True)


def run(cases: Sequence[Case], rows: int, folder: Path) -> None:
    print_line("", "small rows", "small s", "large s", "growth", "small MB", "large MB")
    with tempfile.TemporaryDirectory(prefix="tfctr-") as scratch, interfaces_serving.processes:
        sizes = [Inputs(count, folder, Path(scratch, str(count))) for count in (rows, rows * _GROWTH)]
        for case in cases:
            fewest = max(rows // case.divisor, 1)
            small, large = case.measure(sizes[0], fewest), case.measure(sizes[1], fewest * _GROWTH)
            print_line(
                case.name,
                f"{fewest:,}",
                *(f"{found['seconds']:.3f}" for found in (small, large)),
                f"{large['seconds'] / small['seconds']:.1f}",
                *(f"{found['peak_bytes'] / 1e6:,.0f}" for found in (small, large) if "peak_bytes" in found),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="*", metavar="NAMES", help="such as layer,command/tune,explain*")
    parser.add_argument("--rows", type=int, default=50_000, help="in the smaller log")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="keeps the data between runs")
    options = parser.parse_args()
    patterns = options.only.split(",")
    if unknown := [pattern for pattern in patterns if not chosen([pattern])]:
        parser.error(f"there is no case {unknown[0]}. The cases are {', '.join(c.name for c in CASES)}")
    logger.setLevel(logging.WARNING)
    start_tensorflow()
    run(chosen(patterns), options.rows, options.folder)


if __name__ == "__main__":
    main()
