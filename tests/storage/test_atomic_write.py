import os

import pytest

from aed_daemon.errors import StorageError
from aed_daemon.storage.atomic_write import open_atomically, write_atomically


def test_failed_write_keeps_the_old_content_and_leaves_no_temporary_file(tmp_path):
    write_atomically(path := tmp_path / "a/b/file", b"old")
    with pytest.raises(StorageError, match="No space"), open_atomically(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], b"old")
    assert {path.stat().st_mode & 0o007 for path in tmp_path.rglob("*")} == {0}


def test_file_and_new_directory_entries_are_synchronized(tmp_path, monkeypatch):
    inodes = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: inodes.append(os.fstat(descriptor).st_ino))
    write_atomically(path := tmp_path / "new/file", b"content")
    assert inodes == [directory.stat().st_ino for directory in (tmp_path, path, path.parent)]
