from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from sqlalchemy import update

from notify.catalog import type_editing
from notify.core import clock
from notify.db.transactions import get_connection, write_transaction
from notify.delivery import bundling
from notify.models.notices import Notice
from notify.models.recipients import Recipient
from notify.publishing import withdrawal
from notify.recipients import directory
from tests.support.database import on_both_databases
from tests.support.sending import (
    build_recipient,
    declare_type,
    list_deliveries,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)

pytestmark = on_both_databases


@pytest.fixture
def kim_outbox(outbox, advance_clock):
    advance_clock(to=datetime(2027, 3, 1, 12, tzinfo=UTC))
    directory.save_recipient(
        "kim", directory.RecipientInput(**build_recipient("kim", timezone="Europe/Berlin"))
    )
    return outbox


def mark_event_read(event):
    with write_transaction():
        get_connection().execute(
            update(Notice).where(Notice.event_id == event.id).values(read_at=clock.now())
        )


def test_delayed_mail_is_sent_only_if_notice_is_unread(kim_outbox, advance_clock):
    declare_type("reply", email_delay_seconds=600, only_if_unread=True)
    mark_event_read(publish_event("reply", to=["kim"]))
    publish_event("reply", to=["kim"])
    advance_clock(minutes=11)
    send_due_deliveries()
    assert list_outcomes() == ["skipped: read", "sent"]


def test_group_is_one_mail_with_exact_sum_and_later_events_start_new_group(kim_outbox, advance_clock):
    declare_type("tip", defaults={"subject": "{{ count }} tips, {{ amount }} {{ currency }}"})
    tip = {"to": ["kim"], "group_key": "post:1", "currency": "EUR"}
    for _ in range(3):
        publish_event("tip", amount="0.10", **tip)
        advance_clock(seconds=30)
        assert send_due_deliveries() == 0
    withdrawal.withdraw_event(publish_event("tip", amount="100", **tip).id)
    publish_event("tip", amount="5", **tip | {"currency": "USD"})
    advance_clock(seconds=31)
    send_due_deliveries()
    publish_event("tip", amount="7", **tip)
    advance_clock(minutes=3)
    send_due_deliveries()
    assert kim_outbox.mails[0].subject == "3 tips, 0.30 EUR"
    assert sorted(mail.subject for mail in kim_outbox.mails[1:]) == ["1 tips, 5 USD", "1 tips, 7 EUR"]


def test_concurrent_events_and_repeated_bundling_produce_one_digest(engine, kim_outbox, advance_clock):
    type_editing.update_overrides("general", frequency="daily")

    def run_in_app_context(function):
        with engine.app_context():
            return function()

    with ThreadPoolExecutor(5) as pool:
        list(
            pool.map(
                run_in_app_context,
                [
                    lambda number=number: publish_event(to=["kim"], title=f"News {number}")
                    for number in range(5)
                ],
            )
        )
        assert {row.due_at for row in list_deliveries()} == {datetime(2027, 3, 2, 8, tzinfo=UTC)}
        advance_clock(days=1)
        list(pool.map(run_in_app_context, [bundling.bundle_due_deliveries, send_due_deliveries] * 2))
    (digest,) = kim_outbox.mails
    assert all(f"News {number}" in digest.text for number in range(5))


def test_digest_omits_read_and_withdrawn_notices_and_is_never_empty(kim_outbox, advance_clock):
    type_editing.update_overrides("general", frequency="hourly")
    mark_event_read(publish_event(to=["kim"], title="Seen"))
    advance_clock(minutes=61)
    send_due_deliveries()
    assert kim_outbox.mails == []

    withdrawal.withdraw_event(publish_event(to=["kim"], title="Gone").id)
    for number in range(43):
        publish_event(to=["kim"], title=f"News {number}")
    advance_clock(minutes=61)
    send_due_deliveries()
    (digest,) = kim_outbox.mails
    assert "and 3 more" in digest.text
    assert "Gone" not in digest.text


def test_digest_has_one_entry_per_group_with_its_sum(kim_outbox, advance_clock):
    type_editing.update_overrides("general", frequency="hourly")
    for amount in ("0.10", "0.20"):
        publish_event(to=["kim"], title="A tip", group_key="tips", amount=amount, currency="EUR")
    advance_clock(minutes=61)
    send_due_deliveries()
    (digest,) = kim_outbox.mails
    assert digest.text.count("A tip") == 1
    assert "2 notifications, €0.30 in total" in digest.text


def test_quiet_hours_defer_mail_except_always_on_types(kim_outbox, advance_clock):
    declare_type("receipt", always_on=True)
    advance_clock(to=datetime(2027, 3, 1, 23, 30, tzinfo=UTC))
    publish_event(to=["kim"], title="Before they were set")
    with write_transaction():
        get_connection().execute(update(Recipient).values(quiet_from=22 * 60, quiet_to=6 * 60))
    publish_event(to=["kim"], title="After")
    publish_event("receipt", to=["kim"], title="Receipt")
    send_due_deliveries()
    assert list_outcomes() == ["pending: quiet_hours", "pending: quiet_hours", "sent"]
    assert {row.due_at for row in list_deliveries(status="pending")} == {datetime(2027, 3, 2, 5, tzinfo=UTC)}
    advance_clock(hours=6)
    send_due_deliveries()
    assert len(kim_outbox.mails) == 3
