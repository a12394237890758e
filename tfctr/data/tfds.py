"""TensorFlow Datasets, and a builder for the Criteo display-ads data, which it lacks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from tfctr.data import LABEL, read
from tfctr.data.presets import CRITEO
from tfctr.errors import InputError


def from_tfds(
    name: str,
    split: str = "train",
    *,
    data_dir: str | os.PathLike[str] | None = None,
    manual_dir: str | os.PathLike[str] | None = None,
    **builder_options: Any,
) -> tf.data.Dataset:
    """One split of a TFDS data set, as a source for `read` and `train`. It is prepared on first use.

    Args:
        name: The data set's name in TensorFlow Datasets.
        split: A TFDS split, such as "train" or "train[:10%]".
        data_dir: Where TFDS keeps prepared data sets. By default, its own folder.
        manual_dir: The folder of files that were downloaded by hand. TFDS downloads any others that the data
            set needs.
        **builder_options: Passed on to `tfds.builder`.

    Examples:
        >>> import tfctr
        >>> _ = tfctr.data.synthetic.write_criteo("train.txt", rows=5, vocabulary=0.001)
        >>> rows = from_tfds("criteo_display_ads", data_dir="tfds", manual_dir=".")  # doctest: +ELLIPSIS
        Downloading and preparing dataset ...
        >>> len(rows)
        5
    """
    try:
        builder = tfds.builder(name, data_dir=data_dir and os.fspath(data_dir), **builder_options)
        config = tfds.download.DownloadConfig(manual_dir=manual_dir, try_download_gcs=False)
        builder.download_and_prepare(download_config=config)
        return builder.as_dataset(split=split)
    except InputError:
        raise
    except (tfds.core.DatasetNotFoundError, tfds.download.DownloadError, AssertionError, ValueError) as error:
        lines = [
            line.strip() for line in str(error).splitlines() if line.strip() and not line.startswith("\t- ")
        ]
        raise InputError(f'TensorFlow Datasets cannot give "{name}": {" ".join(lines)[:600]}') from None


class CriteoDisplayAds(tfds.core.GeneratorBasedBuilder):
    """A TFDS builder for Criteo Labs' Display Advertising Challenge (2014).

    A missing count is NaN, and a missing id is "".

    Args:
        file_format: The format of the prepared files, such as "tfrecord".
        **kwargs: The arguments of `tfds.core.DatasetBuilder`, such as `data_dir`.

    Examples:
        >>> CriteoDisplayAds(data_dir="tfds").name  # as `from_tfds` takes it
        'criteo_display_ads'
    """

    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar[dict[str, str]] = {"1.0.0": "The labelled rows, in their order."}
    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "Get the challenge's archive from Criteo, and put its train.txt in manual_dir."
    )

    def _info(self) -> tfds.core.DatasetInfo:
        features = {f.name: np.str_ if f.is_text else np.float32 for f in CRITEO.features}
        return tfds.core.DatasetInfo(
            builder=self,
            description=str(self.__doc__).partition("Args:")[0].strip(),
            features=tfds.features.FeaturesDict({"label": np.int64, **features}),
            disable_shuffling=True,  # The rows are in order of time.
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Any]:
        path = Path(dl_manager.manual_dir) / "train.txt"
        if not path.is_file():
            raise InputError(f"{path} is absent. {self.MANUAL_DOWNLOAD_INSTRUCTIONS}")
        return {"train": self._generate_examples(path)}

    def _generate_examples(self, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
        rows = (row for batch in read(path, CRITEO, labels=True) for row in batch.to_pylist())
        for number, row in enumerate(rows):
            yield number, {"label": int(row.pop(LABEL)), **row}
