import errno
import threading

import pytest

from notify.operations import background_flush


def test_files_are_flushed_during_the_block_and_a_write_error_is_raised(tmp_path, monkeypatch):
    flushed_paths, was_flushed = [], threading.Event()

    def fail_flush(path):
        flushed_paths.append(path)
        was_flushed.set()
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(background_flush, "flush_to_disk", fail_flush)
    (tmp_path / "draft").write_bytes(b"content")

    with pytest.raises(OSError, match="Input/output error"), background_flush.flush_in_background(tmp_path):
        assert was_flushed.wait(10)

    assert flushed_paths == [tmp_path / "draft"]
