"""Bundling and result recording at scale. The tests count statements and rows, never time."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import insert

from notify.catalog import type_editing
from notify.core import clock
from notify.db.transactions import get_connection, write_transaction
from notify.delivery import bundling, claiming, pre_send_check, queues, recipient_bundling
from notify.delivery.sender import Sender, SendOptions
from notify.models.deliveries import Bundle, Delivery, DeliveryStatus
from notify.models.notices import Notice
from notify.queue.results import DeliveryResult, write_results
from tests.support.database import count_rows, on_both_databases
from tests.support.load import (
    ID_OFFSET,
    build_copy_statement,
    copy_event,
    count_database_steps,
    record_statements,
)
from tests.support.sending import (
    add_destination,
    build_recipient,
    build_recipients,
    declare_type,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)

pytestmark = on_both_databases


def claim_mail(limit):
    request = claiming.ClaimRequest("sender", limit, 0, urgent_only=False, allows_poison_message=True)
    return claiming.claim_batch(queues.list_queues()[0], request)


def build_sent_result(delivery_id, token):
    return DeliveryResult(delivery_id, token, DeliveryStatus.SENT, None, None, 1, clock.now(), None)


@pytest.fixture
def queue_digests(outbox, advance_clock):
    def queue_for_recipients(recipient_count, event_count=1):
        type_editing.update_overrides("general", frequency="hourly")
        for _ in range(event_count):
            publish_event(to=build_recipients(recipient_count))
        advance_clock(minutes=61)

    return queue_for_recipients


def test_large_group_is_one_mail_and_its_results_cost_linear_work(outbox, advance_clock):
    declare_type("tip", defaults={"subject": "{{ count }} tips"})
    copy_event(publish_event("tip", to=[build_recipient("kim")], group_key="post").id, 999)
    advance_clock(minutes=3)
    bundling.bundle_due_deliveries()
    batch = claim_mail(1)
    results = [build_sent_result(delivery.id, batch.claim.token) for delivery in batch.deliveries]

    half_steps = count_database_steps(lambda: write_results(results[:500], clock.now()))
    full_steps = count_database_steps(lambda: write_results(results, clock.now()))
    assert 1.5 * half_steps < full_steps < 2.5 * half_steps

    advance_clock(minutes=1)
    send_due_deliveries()
    assert [mail.subject for mail in outbox.mails] == ["1000 tips"]
    assert list_outcomes() == ["sent"] * 1000


def test_stale_result_in_same_batch_does_not_replace_current_one(outbox):
    publish_event(to=build_recipients(2))
    batch = claim_mail(2)
    first_id, second_id = (delivery.id for delivery in batch.deliveries)
    tokens = [
        (first_id, "stale"),
        (first_id, batch.claim.token),
        (second_id, batch.claim.token),
        (second_id, "stale"),
    ]
    with write_transaction():
        write_results([build_sent_result(*pair) for pair in tokens], clock.now())
    assert list_outcomes() == ["sent", "sent"]


def test_digests_are_bundled_in_chunks_without_a_statement_per_recipient(queue_digests):
    queue_digests(600, event_count=2)
    with record_statements() as statements:
        assert bundling.bundle_due_deliveries()
    assert len(statements) < 15
    assert count_rows(Bundle) == recipient_bundling.MAX_CHUNK_BUNDLES
    assert [bundling.bundle_due_deliveries() for _ in range(2)] == [True, False]
    assert (count_rows(Bundle), count_rows(Delivery, Delivery.bundle_id.is_(None))) == (600, 0)


def test_cost_of_a_chunk_and_of_its_pre_send_check_is_independent_of_backlog(queue_digests, database):
    if database == "postgresql":
        get_connection().exec_driver_sql("ANALYZE")  # statistics from an empty queue

    def bundle_and_check():
        queues.poll_queues(urgent_only=True)
        bundling.bundle_due_deliveries()
        assert len(pre_send_check.build_outbound_messages(claim_mail(50))[0]) == 50

    queue_digests(500)
    initial_steps, new_id = count_database_steps(bundle_and_check), f"{ID_OFFSET} + n"
    with write_transaction():
        get_connection().execute(insert(Bundle), [{"nonce": "old", "kind": "digest"}] * 2000)
        for model, expressions in (
            (Notice, {"read_at": "created_at"}),
            (Delivery, {"due_at": "due_at + 1"}),
            (Delivery, {"status": "'sent'", "bundle_key": "NULL", "bundle_id": new_id, "event_id": "-n"}),
        ):
            expressions = {"recipient_id": new_id, "event_id": new_id} | expressions
            get_connection().exec_driver_sql(build_copy_statement(model, 2000, "id = 1", **expressions))
    assert count_database_steps(bundle_and_check) < initial_steps + 2000  # under a step for each added row


def test_claim_takes_only_as_many_bundles_as_its_limit_covers(queue_digests):
    queue_digests(20, event_count=5)
    bundling.bundle_due_deliveries()
    assert len(claim_mail(10).deliveries) == 10


def test_ordinary_mail_is_claimed_before_due_digests(queue_digests):
    queue_digests(3)
    bundling.bundle_due_deliveries()
    declare_type("reply")
    publish_event("reply", to=[build_recipient("kim")])
    assert [delivery.type_key for delivery in claim_mail(1).deliveries] == ["reply"]


def test_urgent_mail_and_alerts_are_sent_without_bundling_due_digests(queue_digests, outbox, endpoint):
    declare_type("alarm", urgent=True)
    add_destination("hook", "webhook", {"url": endpoint.url}, "type:alarm", {"hourly_cap": 5})
    queue_digests(3)
    publish_event("alarm", to=[build_recipient("kim")])
    assert (outbox.recipients, len(endpoint.requests), count_rows(Bundle)) == (["kim@example.test"], 1, 0)


def test_mail_is_sent_while_bundling_is_blocked(engine, queue_digests, outbox, monkeypatch):
    queue_digests(2)
    declare_type("reply")
    is_blocked, may_continue, bundle_due_deliveries = (
        threading.Event(),
        threading.Event(),
        bundling.bundle_due_deliveries,
    )

    def wait_then_bundle(**options):
        is_blocked.set()
        may_continue.wait()
        return bundle_due_deliveries(**options)

    def run_sender():
        with engine.app_context():
            return Sender(SendOptions()).send_due_deliveries()

    monkeypatch.setattr(bundling, "bundle_due_deliveries", wait_then_bundle)
    with ThreadPoolExecutor(1) as executor:
        claimed_count = executor.submit(run_sender)
        try:
            assert is_blocked.wait(30)
            publish_event("reply", to=[build_recipient("kim")])
            outbox.wait_for_mails(1)
        finally:
            may_continue.set()
    assert (claimed_count.result(), outbox.recipients[0]) == (3, "kim@example.test")
