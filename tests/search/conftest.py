from datetime import timedelta

import pytest

from notify.activity import event_log
from notify.privacy import mention_search
from notify.recipients import search
from notify.reporting import delivery_matching
from notify.routing.topics import subscribers
from notify.search import candidates, indexing


@pytest.fixture(autouse=True)
def use_small_chunks(monkeypatch):
    """Make a few rows enough to be indexed, and make every scan time out after its first chunk."""
    for module, name, value in (
        (indexing, "CHUNK_ROWS", 4),
        (indexing, "MIN_ROW_AGE", timedelta()),
        (candidates, "SAMPLE_ROWS", 10),
        (candidates, "MIN_COMMON_MATCHES", 6),
        (event_log, "SEARCH_SCAN_ROWS", 8),
        (event_log, "SEARCH_TIMEOUT_SECONDS", 0),
        (search, "SEARCH_SCAN_ROWS", 8),
        (search, "CANDIDATE_BATCH_ROWS", 8),
        (search, "SEARCH_TIMEOUT_SECONDS", 0),
        (subscribers, "SEARCH_SCAN_ROWS", 8),
        (delivery_matching, "SCAN_CHUNK_SIZE", 8),
        (mention_search, "EVENT_SCAN_ROWS", 4),
    ):
        monkeypatch.setattr(module, name, value)
