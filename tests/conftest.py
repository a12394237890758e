import os
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import settings
from packaging.version import Version

import tfctr  # noqa: F401  Switches TensorFlow's cloud probe off before any test imports it.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    """Keras cannot open its own layers from a later release, and the released files were saved with 3.16."""
    names = ("fcba2b3/exports/stacked", "fcba2b3/keras/stacked", "keras_file_of_the_first_release")
    if any(name in item.nodeid for name in names) and Version(version("keras")) < Version("3.16"):
        pytest.skip("saved with a later Keras")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public samples beside the checkout. They are not ours to ship."""
    folder = Path(os.environ.get("TFCTR_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the folder of real data is absent")
    return folder.resolve()
