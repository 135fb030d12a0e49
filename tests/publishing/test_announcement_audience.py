import random

from sqlalchemy import insert

from notify.core import clock
from notify.db.transactions import get_connection, write_transaction
from notify.message import Severity
from notify.models.routing import Subscription
from notify.publishing import announcements, fan_out
from tests.support.database import on_both_databases


@on_both_databases
def test_large_audience_has_each_unrestricted_follower_of_either_topic_once(engine, monkeypatch):
    monkeypatch.setattr(fan_out, "CHUNK_SIZE", 1)
    rng = random.Random(23)
    unrestricted = {"enabled": True, "unsubscribed_at": None, "min_severity": Severity.INFO}
    restrictions = [{"enabled": False}, {"unsubscribed_at": clock.now()}, {"min_severity": Severity.HIGH}]
    rows = [
        {"topic": topic, "recipient_id": recipient_id, "destination_id": 0, **unrestricted}
        | rng.choice([{}, {}, *restrictions])
        for topic in ("news", "type:announcement", "other")
        for recipient_id in rng.sample(range(1_000, 1_100), 70)
    ]
    with write_transaction():
        get_connection().execute(insert(Subscription), rows)

    announcement = announcements.Announcement(topic="news", title="Hi", once="1")
    expected_count = len(
        {row["recipient_id"] for row in rows if row["topic"] != "other" and row | unrestricted == row}
    )

    for max_count in (2, 20, expected_count - 5, expected_count - 1, expected_count, 1_000):
        monkeypatch.setattr(announcements, "MAX_COUNTED_FOLLOWERS", max_count)
        audience = announcements.estimate_audience(announcement)

        assert audience.recipient_count == min(expected_count, max_count)
        assert audience.has_more_recipients == (expected_count > max_count)
        assert (
            announcements.estimate_audience(announcement, counts_all=True).recipient_count == expected_count
        )
