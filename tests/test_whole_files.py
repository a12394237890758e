import os
from pathlib import Path

import pytest

from tfctr import Categorical, InputError, Schema, Settings
from tfctr.whole_files import replacing


def test_the_old_file_stays_until_the_new_one_is_whole(tmp_path):
    path = tmp_path / "new" / ("long" * 60 + ".csv")
    for old, new in [(None, "first"), ("first", "second")]:
        with replacing(path) as partial:
            partial.write_text(new)
            assert (path.read_text() if path.exists() else None) == old
        assert [file.read_text() for file in path.parent.iterdir()] == [new]


@pytest.mark.parametrize("saved", [Schema(features=[Categorical("site")]), Settings(epochs=2)])
def test_a_full_disk_leaves_the_earlier_file_as_it_was(saved, tmp_path, monkeypatch):
    def fill_the_disk(path, text, **options):
        path.write_bytes(text[:5].encode())
        raise OSError("No space left on device")

    (tmp_path / "saved.toml").write_text("earlier")
    monkeypatch.setattr(Path, "write_text", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        saved.save(tmp_path / "saved.toml")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"saved.toml": "earlier"}


def test_a_replaced_file_keeps_its_permissions_and_links(tmp_path):
    (tmp_path / "private.csv").touch(0o400)
    (tmp_path / "link.csv").symlink_to("private.csv")
    with replacing(tmp_path / "link.csv") as partial:
        partial.write_text("new")
        assert partial.stat().st_mode & 0o077 == 0
    assert (tmp_path / "private.csv").read_text() == "new"
    assert (tmp_path / "private.csv").stat().st_mode & 0o777 == 0o400


def test_a_pipe_is_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with replacing(pipe) as partial:
        assert partial == pipe
    assert pipe.is_fifo()


@pytest.mark.parametrize("name", [".", "file/below", "long" * 100])
def test_a_place_that_cannot_hold_a_file_is_refused(name, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot be written"), replacing(tmp_path / name):
        pass
