"""Gibbs sampling beside myFM's, on MovieLens's ratings: the same encoded rows, rank and number of samples.

The columns are the user, the movie and its genres. Every fifth rating is a test row.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from harness import ours, peer, print_row

import tfctr
from tfctr.chunks import concatenate
from tfctr.data import movielens
from tfctr.preprocessing.datasets import encode_chunk

_SCHEMA = tfctr.Schema(
    label="rating",
    task="regression",
    features=[tfctr.Categorical("userId"), tfctr.Categorical("movieId"), tfctr.MultiValued("genres")],
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("movielens", help="the folder with ratings.csv and movies.csv")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    parts = movielens.every_fifth(movielens.from_folder(options.movielens, False))
    (encoder := tfctr.FeatureEncoder(_SCHEMA)).adapt(tfctr.data.read(parts[0], _SCHEMA))
    sizes, slots = zip(*((field.size, field.slots) for field in encoder.layout.fields), strict=True)
    with tempfile.TemporaryDirectory(prefix="tfctr-") as folder:
        files = {"train": Path(folder, "train.npz"), "test": Path(folder, "test.npz")}
        for rows, path in zip(parts, files.values(), strict=True):
            found = concatenate(encode_chunk(encoder.encode, b) for b in tfctr.data.read(rows, _SCHEMA))
            np.savez(path, sizes=sizes, slots=slots, **found)
        print_row("sampler", "RMSE", "seconds")
        for name, side in {"myFM": peer, "tfctr": ours}.items():
            runs = [side("sample", seed=seed, rank=15, sweeps=256, **files) for seed in range(options.seeds)]
            rmse, seconds = (np.mean([run[key] for run in runs]) for key in ("rmse", "seconds"))
            print_row(name, f"{rmse:.4f}", f"{seconds:.1f}")


if __name__ == "__main__":
    main()
