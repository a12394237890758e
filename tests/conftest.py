import os
from pathlib import Path

import pytest
from hypothesis import settings

import tfctr  # noqa: F401  Switches TensorFlow's cloud probe off before any test imports it.

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public samples beside the checkout. They are not ours to ship."""
    folder = Path(os.environ.get("TFCTR_DATA") or Path(__file__).resolve().parents[2] / "shared" / "data")
    if not folder.is_dir():
        pytest.skip("the folder of real data is absent")
    return folder.resolve()
