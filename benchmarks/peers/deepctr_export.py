"""Export DeepCTR's DeepFM, which takes ready-made ids: deepctr_export.py FOLDER FIELD_SIZE..."""

import sys
import types

import tensorflow as tf


def main(folder: str, sizes: list[int]) -> None:
    # DeepCTR asks the package index for its newest version when it is imported.
    sys.modules["deepctr.utils"] = types.SimpleNamespace(check_version=lambda version: None)
    from deepctr.feature_column import SparseFeat
    from deepctr.models import DeepFM

    columns = [SparseFeat(f"f{i}", size, embedding_dim=16) for i, size in enumerate(sizes)]
    model = DeepFM(columns, columns, dnn_hidden_units=(400, 400, 400))
    specs = {column.name: tf.TensorSpec([None, 1], tf.int32, column.name) for column in columns}
    model.export(folder, input_signature=[specs], verbose=False)


if __name__ == "__main__":
    main(sys.argv[1], [int(size) for size in sys.argv[2:]])
