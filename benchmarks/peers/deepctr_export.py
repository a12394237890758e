"""Export DeepCTR's DeepFM, which takes ready-made ids: deepctr_export.py FOLDER FIELD_SIZE..."""

import sys

import tensorflow as tf
from deepctr_model import deepfm


def main(folder: str, sizes: list[int]) -> None:
    specs = {f"f{i}": tf.TensorSpec([None, 1], tf.int32, f"f{i}") for i in range(len(sizes))}
    deepfm(sizes, 16, (400, 400, 400)).export(folder, input_signature=[specs], verbose=False)


if __name__ == "__main__":
    main(sys.argv[1], [int(size) for size in sys.argv[2:]])
