"""The default beside a grid over model and penalty, on generated Criteo rows: test log loss and seconds."""

import argparse

from harness import FOLDER, criteo_log, ours, print_row

from tfctr.models.kind import FEW_ROWS

# For each model, --l2 times the rows. The grid's runs have no search and no trees.
_GRID = {"fm": (8, 32, 128, 512), "ffm": (8, 32, 128, 512), "deepfm": (32, 128, 512, 2048)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 400_000, 1_000_000, 4_000_000])
    parser.add_argument("--models", nargs="*", choices=_GRID, default=_GRID)
    parser.add_argument("--strengths", type=int, nargs="+", help="in place of the grid's")
    options = parser.parse_args()
    print_row("rows", "model", "--l2", "log loss", "seconds")
    for rows in options.rows:
        files = {"data": criteo_log(FOLDER, rows), "test": criteo_log(FOLDER, FEW_ROWS, seed=1)}
        grid = [
            {"model": model, "l2": strength / rows, "linear_l2": 4 / rows, "search": False}
            for model in options.models
            for strength in options.strengths or _GRID[model]
        ]
        for given in [{}, *grid]:
            found = ours("train", schema="criteo", **files, **given)
            cells = given.get("model", "default"), f"{given['l2']:.2g}" if given else ""
            print_row(f"{rows:,}", *cells, f"{found['log_loss']:.4f}", f"{found['seconds']:.0f}")


if __name__ == "__main__":
    main()
