import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="log.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def small_batches(monkeypatch):
    """Batches of about 50 rows, so that a small file has many boundaries."""
    monkeypatch.setattr("tfctr.data.table.BATCH_ROWS", 50)
    monkeypatch.setattr("tfctr.data.formats.lines._PIECE_BYTES", 61)
