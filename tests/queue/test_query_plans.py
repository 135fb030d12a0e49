"""Query plans on PostgreSQL must not depend on statistics, which can predate a large event."""

from datetime import timedelta
from functools import partial

import pytest

from notify.activity import notified_recipients
from notify.core import clock
from notify.db.transactions import get_connection, write_transaction
from notify.delivery import bundling, claiming, queues, recipient_bundling
from notify.discussions import moderators
from notify.inbox import notice_state, notices
from notify.inbox.notice_members import NoticeTarget
from notify.models.addresses import OptOut, OptOutScope
from notify.publishing import redaction, withdrawal
from notify.queue import backlog
from notify.recipients import directory
from notify.recipients.directory import RecipientDetails
from notify.recipients.preferences import RecipientPreferences
from notify.reporting import timeline
from notify.routing.recipient_batches import BatchItem, save_recipient_batch
from notify.routing.topics import topic_list
from tests.support.database import count_rows
from tests.support.recipient_choices import add_opt_outs
from tests.support.sending import add_destination, build_recipient, declare_type, publish_event

pytestmark = pytest.mark.parametrize("database", ["postgresql"], indirect=True)

COPY_ROWS_SQL = """
    INSERT INTO {table} (event_id, recipient_id, {columns})
    SELECT {event_id}, {recipient_id}, {columns} FROM {table}, generate_series(100, 20099) AS n WHERE id = 1
"""
COPIED_COLUMNS = {
    "deliveries": "destination_id, type_key, created_at, status, priority, due_at",
    "notices": "created_at, listed",
}


def copy_first_rows(event_id, recipient_id):
    for table, columns in COPIED_COLUMNS.items():
        get_connection().exec_driver_sql(
            COPY_ROWS_SQL.format(table=table, columns=columns, event_id=event_id, recipient_id=recipient_id)
        )


def execute_sql(statement):
    with write_transaction():
        get_connection().exec_driver_sql(statement)


def count_rows_read(action, plan_cache_mode="auto"):
    query = "SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables"
    with write_transaction():
        get_connection().exec_driver_sql(f"SET LOCAL plan_cache_mode = {plan_cache_mode}")
        initial_count = get_connection().exec_driver_sql(query).scalar()
        assert action() != 0
        return get_connection().exec_driver_sql(query).scalar() - initial_count


def test_queue_operations_avoid_full_scans_with_stale_statistics(outbox):
    declare_type("reset", sensitive=True, email_delay_seconds=60)
    small_event = publish_event(to=[build_recipient("kim")])
    with write_transaction():
        copy_first_rows("n", "recipient_id")
        get_connection().exec_driver_sql("UPDATE deliveries SET status = 'sent'")
    get_connection().exec_driver_sql("VACUUM FULL ANALYZE")
    with write_transaction():
        get_connection().exec_driver_sql("UPDATE deliveries SET status = 'pending' WHERE id = 1")
        copy_first_rows("event_id + 50", "n")
    publish_event("reset", to=[build_recipient("ana")])

    request = claiming.ClaimRequest(
        "sender", limit=10, connection_count=1, urgent_only=False, allows_poison_message=True
    )
    actions = {
        "withdraw": lambda: withdrawal.withdraw_event(small_event.id),
        "poll": lambda: len(queues.poll_queues().ready_queues),
        "claim": lambda: len(claiming.claim_batch(queues.list_queues()[0], request).deliveries),
        "backlog_age": backlog.get_oldest_due_at,
        "redact": redaction.redact_all_finished_events,
        "inbox": lambda: notices.list_notices("kim", limit=1),
    }
    assert {name: rows for name, action in actions.items() if (rows := count_rows_read(action)) > 200} == {}


@pytest.mark.parametrize("plan_cache_mode", ["force_custom_plan", "force_generic_plan"])
@pytest.mark.parametrize("bundle_key", ["NULL", "'digest'"])
def test_polling_and_bundling_do_not_read_a_new_backlog(outbox, endpoint, bundle_key, plan_cache_mode):
    add_destination("crm", "webhook", {"url": endpoint.url})
    publish_event(to=[build_recipient("kim")])
    with write_transaction():
        copy_first_rows("n", "n")
    execute_sql("UPDATE deliveries SET status = 'sent', destination_id = 0")
    get_connection().exec_driver_sql("VACUUM ANALYZE")
    execute_sql(f"UPDATE deliveries SET status = 'pending', bundle_key = {bundle_key} WHERE id <= 8000")

    for action in (
        queues.poll_queues,
        partial(queues.poll_queues, urgent_only=True),
        backlog.get_oldest_due_at,
    ):
        assert count_rows_read(action, plan_cache_mode) < 50
    row_count = count_rows_read(lambda: [bundling.bundle_due_deliveries()], plan_cache_mode)
    assert row_count < 6 * recipient_bundling.MAX_CHUNK_BUNDLES


def test_publishing_does_not_read_the_followers_of_another_topic(outbox):
    directory.upsert_recipients([(f"user{number}", None) for number in range(5_000)])
    execute_sql(
        "INSERT INTO subscriptions (topic, recipient_id, destination_id, created_at)"
        " SELECT 'newsletter', id, 0, 1 FROM recipients"
    )
    execute_sql("ANALYZE")
    assert count_rows_read(partial(publish_event, to=["user1"]), "force_generic_plan") < 200
    assert count_rows_read(moderators.list_moderators) < 200


@pytest.mark.parametrize("has_statistics", [False, True])
def test_bulk_resubscribe_reads_only_the_rows_of_its_recipients(engine, has_statistics):
    entries = [
        (f"user{number}", RecipientDetails(email=f"user{number}@example.test")) for number in range(5_000)
    ]
    add_opt_outs(directory.upsert_recipients(entries).values(), OptOutScope.ALL)
    if has_statistics:
        with write_transaction():
            get_connection().exec_driver_sql("ANALYZE")
    items = [BatchItem(key, details, RecipientPreferences(all_emails=True)) for key, details in entries[:100]]
    assert count_rows_read(lambda: save_recipient_batch(items, resubscribe=True)) < 20 * len(items)
    assert count_rows(OptOut) == len(entries) - len(items)


def test_timeline_of_a_woken_notice_does_not_read_the_deliveries_since_its_event(outbox, advance_clock):
    old_event = publish_event(to=[build_recipient("kim")])
    kim = directory.get_recipient("kim")
    notice_state.snooze_notices([(NoticeTarget(kim.id, 1), clock.now() + timedelta(hours=1))])
    with write_transaction():
        copy_first_rows("n", "recipient_id")
    get_connection().exec_driver_sql("VACUUM FULL ANALYZE")
    new_event = publish_event(to=["kim"])
    advance_clock(hours=2)
    notice_state.wake_snoozed_notices()

    entries = []
    assert count_rows_read(lambda: entries.extend(timeline.list_timeline_entries(kim, limit=2).items)) < 200
    assert [entry.delivery.event_id for entry in entries] == [old_event.id, new_event.id]


def test_subscription_page_does_not_read_the_newer_subscriptions_of_others(engine):
    kim_id = directory.save_recipient("kim")
    insert_sql = "INSERT INTO subscriptions (topic, recipient_id, destination_id, created_at) SELECT "
    execute_sql(insert_sql + f"'thread:' || n, {kim_id}, 0, 1 FROM generate_series(1, 1000) AS n")
    execute_sql("ANALYZE")
    directory.upsert_recipients([(f"user{number}", None) for number in range(5_000)])
    execute_sql(insert_sql + f"'news', id, 0, 1 FROM recipients WHERE id <> {kim_id}")

    assert count_rows_read(partial(topic_list.list_recipient_subscriptions, kim_id, limit=5)) < 1_200


def test_finding_one_recipient_does_not_read_all_notices_of_a_new_event(outbox):
    publish_event(to=[build_recipient("kim")])
    with write_transaction():
        copy_first_rows("n", "recipient_id")
    execute_sql("ANALYZE")
    directory.upsert_recipients([(f"user{number}", None) for number in range(10_000)])
    execute_sql(
        "INSERT INTO notices (event_id, recipient_id, created_at, listed)"
        " SELECT 900000, id, 1, true FROM recipients"
    )
    query = "SELECT pg_stat_get_xact_blocks_fetched('uq_notices_event_id_recipient_id'::regclass)"

    with write_transaction():
        initial_count = get_connection().exec_driver_sql(query).scalar()
        page = notified_recipients.list_notified_recipients(900_000, "user999")
        block_count = get_connection().exec_driver_sql(query).scalar() - initial_count

    assert [row.key for row in page.items] == ["user999"]
    assert block_count < 10
