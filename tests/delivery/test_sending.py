import threading

import pytest
from standardwebhooks import Webhook

from notify.catalog import type_editing
from notify.core import clock
from notify.core.errors import NotFoundError
from notify.db.base import db
from notify.delivery import requeue
from notify.delivery.sender import Sender, SendOptions
from notify.models.deliveries import Delivery
from notify.models.events import Event
from notify.publishing import withdrawal
from notify.recipients import directory
from notify.reporting import message_preview
from notify.settings import signed_links, stored_settings
from tests.support.database import on_both_databases
from tests.support.sending import (
    add_destination,
    build_recipient,
    build_recipients,
    declare_type,
    enable_email,
    list_deliveries,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)
from tests.support.servers import wait_until

pytestmark = on_both_databases

SECRET = "whsec_" + "A" * 32


def test_event_is_delivered_as_mail_and_signed_webhook(outbox, endpoint):
    add_destination("hook", "webhook", {"url": endpoint.url, "secret": SECRET}, topic="type:general")
    event = publish_event(
        to=[build_recipient("kim")], title="Order 1042", message="It left today.", amount="12.50"
    )
    send_due_deliveries()

    (mail,), (post,) = outbox.mails, endpoint.requests
    assert (mail.recipients, mail.subject) == (["kim@example.test"], "Order 1042")
    assert "It left today." in mail.text
    assert "It left today." in mail.html
    body = Webhook(SECRET).verify(post.body, post.headers)
    assert (body["type"], body["data"]["id"], body["data"]["amount"]) == ("general", str(event.id), "12.50")
    assert list_outcomes() == ["sent", "sent"]
    assert list_deliveries()[0].attempt_log[0]["address"] == "kim@example.test"


def test_concurrent_senders_send_pending_mail_once(engine, outbox):
    publish_event(to=[build_recipient("kim")])
    barrier = threading.Barrier(8)

    def run_sender():
        with engine.app_context():
            barrier.wait()
            send_due_deliveries()

    senders = [threading.Thread(target=run_sender) for _ in range(8)]
    for sender in senders:
        sender.start()
    for sender in senders:
        sender.join()
    assert (len(outbox.mails), list_outcomes()) == (1, ["sent"])


def test_server_closing_connections_uses_no_extra_attempts(outbox):
    outbox.max_mails_per_connection = 3
    publish_event(to=build_recipients(60))
    send_due_deliveries()
    assert len(outbox.recipients) == len(set(outbox.recipients)) == 60
    assert {(row.status, row.attempts) for row in list_deliveries()} == {("sent", 1)}


def test_only_deferred_recipients_are_retried(outbox, advance_clock):
    outbox.replies |= {f"user{number}@example.test": ["451 4.3.0 Later"] for number in range(3)}
    publish_event(to=build_recipients(10))
    send_due_deliveries()
    assert sorted(list_outcomes()) == ["pending: retrying"] * 3 + ["sent"] * 7
    advance_clock(seconds=61)
    send_due_deliveries()
    assert len(outbox.recipients) == len(set(outbox.recipients)) == 10


def test_retry_delays_increase_and_fifth_failure_is_recorded(outbox, advance_clock):
    outbox.replies["kim@example.test"] = "451 4.3.0 Later"
    publish_event(to=[build_recipient("kim")])
    retry_delays = []
    send_due_deliveries()
    while (row := list_deliveries()[0]).status == "pending":
        retry_delays.append(round((row.due_at - clock.now()).total_seconds() / 60))
        advance_clock(to=row.due_at)
        send_due_deliveries()
    assert (retry_delays, row.reason, row.attempts) == ([1, 5, 30, 120], "out_of_tries", 5)
    assert all("451" in attempt["reply"] for attempt in row.attempt_log)
    assert db.session.query(Event).filter_by(type_key="notify.delivery_failed").one().data["tries"] == 5

    outbox.replies.clear()
    requeue.retry_delivery(row.id)
    send_due_deliveries()
    assert list_outcomes() == ["sent"]


def test_rejected_addresses_fail_individually_and_are_suppressed(outbox):
    outbox.replies |= {f"user{number}@example.test": "550 5.1.1 No such user" for number in range(6)}
    publish_event(to=build_recipients(10))
    send_due_deliveries()
    assert sorted(list_outcomes()) == ["failed: refused"] * 6 + ["sent"] * 4
    assert publish_event(to=build_recipients(10)).fan_out_result.skipped_counts == {"bounced": 6}


def test_every_attempt_has_same_message_id(engine, endpoint, advance_clock):
    add_destination("hook", "webhook", {"url": endpoint.url}, topic="type:general")
    endpoint.set_response(503, times=1)
    publish_event()
    publish_event()
    send_due_deliveries(limit=1)
    advance_clock(seconds=61)
    send_due_deliveries()
    ids = [request.headers["webhook-id"] for request in endpoint.requests]
    assert (len(ids), len(set(ids)), ids.count(ids[0])) == (3, 2, 2)


def test_urgent_mail_is_not_queued_behind_bulk_mail_when_server_slows_down(engine, outbox):
    declare_type("reset", urgent=True)
    publish_event(to=build_recipients(1_000))
    stop_event = threading.Event()

    def run_sender():
        with engine.app_context():
            Sender(SendOptions(stop_event=stop_event)).send_due_deliveries()

    worker = threading.Thread(target=run_sender)
    worker.start()
    try:
        wait_until(lambda: len(outbox.mails) > 100)
        outbox.delay_seconds, initial_mail_count = 0.2, len(outbox.mails)
        publish_event("reset", to=[build_recipient("kim")], title="Your link")
        wait_until(lambda: any(mail.subject == "Your link" for mail in outbox.mails[100:]))
    finally:
        stop_event.set()
        worker.join()
    assert [mail.subject for mail in outbox.mails].index("Your link") - initial_mail_count < 80
    assert len(list_deliveries(status="sent")) == len(outbox.mails)


def test_urgent_mail_precedes_pending_bulk_mail_without_worker(outbox):
    declare_type("reset", urgent=True)
    publish_event(to=build_recipients(150))
    publish_event(to=[build_recipient("ana")])
    publish_event("reset", to=[build_recipient("kim")])
    assert outbox.recipients == ["kim@example.test"]
    send_due_deliveries(limit=1)
    assert outbox.recipients[1:] == ["ana@example.test"]


def test_pre_send_check_applies_changes_made_after_publishing(outbox, advance_clock):
    for key in ("switched", "withdrawn", "expiring", "corrected"):
        declare_type(key, email_delay_seconds=600)
    publish_event("switched", to=[build_recipient("kim")])
    withdrawn = publish_event("withdrawn", to=["kim"])
    publish_event(
        "expiring", to=["kim"], expires_at=clock.now() + (list_deliveries()[0].due_at - clock.now()) / 2
    )
    publish_event("corrected", to=["kim"])
    assert send_due_deliveries() == 0

    type_editing.update_overrides("switched", email=False)
    withdrawal.withdraw_event(withdrawn.id)
    directory.save_recipient("kim", directory.RecipientDetails(email="new@example.test"))
    advance_clock(minutes=11)
    send_due_deliveries()
    assert list_outcomes() == ["skipped: switched_off", "skipped: withdrawn", "skipped: expired", "sent"]
    assert outbox.recipients == ["new@example.test"]


def test_mail_published_while_email_is_disabled_is_previewable_but_never_sent(engine, mail_server):
    assert publish_event(to=[build_recipient("kim")], title="Before").fan_out_result.skipped_counts == {
        "email_off": 1
    }
    assert message_preview.render_delivery_preview(list_deliveries()[0].id).subject == "Before"
    enable_email(mail_server)
    publish_event(to=["kim"], title="After")
    send_due_deliveries()
    publish_event(to=["kim"], title="Waiting")
    stored_settings.update_settings(email_on=False)
    send_due_deliveries()
    assert [mail.subject for mail in mail_server.mails] == ["After"]
    assert list_outcomes() == ["skipped: email_off", "sent", "skipped: email_off"]


def test_cancelled_mail_is_not_sent_until_retried(outbox):
    publish_event(to=build_recipients(3))
    assert requeue.cancel_deliveries(Delivery.id == list_deliveries()[0].id) == 1
    send_due_deliveries()
    assert list_outcomes() == ["skipped: cancelled", "sent", "sent"]
    assert requeue.retry_deliveries(Delivery.id > 0) == 1
    send_due_deliveries()
    assert len(outbox.mails) == 3


def test_hanging_endpoint_does_not_block_other_destinations(engine, outbox, endpoint):
    add_destination("hook", "webhook", {"url": endpoint.url}, topic="type:general")
    endpoint.set_response(200, hang=True)
    publish_event(to=build_recipients(30))
    mail_counts = []

    def release_endpoint_after_all_mail():
        mail_counts.append(len(outbox.wait_for_mails(30)))
        endpoint.wait_for_requests(1)
        endpoint.release_requests()

    watcher = threading.Thread(target=release_endpoint_after_all_mail)
    watcher.start()
    send_due_deliveries()
    watcher.join()
    assert (mail_counts, set(list_outcomes())) == ([30], {"sent"})


def test_links_in_delivery_preview_are_invalid(outbox):
    publish_event(to=[build_recipient("kim")])
    token = message_preview.render_delivery_preview(list_deliveries()[0].id).unsubscribe_url.rpartition(
        "/unsubscribe/"
    )[2]
    assert token
    with pytest.raises(NotFoundError):
        signed_links.verify_link_token(signed_links.LinkPurpose.UNSUBSCRIBE, token)
