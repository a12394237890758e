"""Large generated logs in Criteo's format: a whole run on one machine, or preparation on a local cluster."""

import argparse
from pathlib import Path

from harness import FOLDER, criteo_log, ours, print_row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["whole", "cluster"])
    parser.add_argument("--rows", type=int, default=45_000_000)
    parser.add_argument("--vocabulary", type=float, default=1.0, help="scales the large fields")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="keeps the log between runs")
    options = parser.parse_args()
    log = criteo_log(options.folder, options.rows, vocabulary=options.vocabulary)
    if options.case == "whole":
        runs = {"fm": ours("train_in_steps", data=log, model="fm")}
    else:
        runs = {
            f"{count} workers": ours("prepare_on_cluster", data=log, workers=count) for count in (0, 1, 2)
        }
    for name, found in runs.items():
        print_row(name, *(f"{key} {value:,.6g}" for key, value in found.items() if key != "output"))


if __name__ == "__main__":
    main()
