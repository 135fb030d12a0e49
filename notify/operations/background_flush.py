"""Flushes large files while they are written. One flush at the end would stall other commits for a second."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from notify.settings.encryption import flush_to_disk

FLUSH_INTERVAL_SECONDS = 0.1


@contextmanager
def flush_in_background(directory: Path) -> Iterator[None]:
    """Flush the files in `directory` periodically during the block. The caller must do the last flush."""
    stop_event = threading.Event()

    def run_flush_loop() -> None:
        while not stop_event.wait(FLUSH_INTERVAL_SECONDS):
            for path in directory.iterdir():
                with suppress(FileNotFoundError):  # SQLite deletes its journal
                    flush_to_disk(path)

    with ThreadPoolExecutor(1) as executor:
        flush_result = executor.submit(run_flush_loop)
        try:
            yield
        finally:
            stop_event.set()
    flush_result.result()  # the kernel reports a write error only to the first flush
