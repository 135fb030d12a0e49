import json
import re
import threading
from datetime import UTC, datetime

import pytest

from notify.activity import event_log
from notify.channels import registry
from notify.db.transactions import write_transaction
from notify.delivery import bundling, circuit_breaker
from notify.destinations import store
from notify.reporting import delivery_list
from notify.routing import alerts
from notify.routing.alerts import AlertSettings
from notify.settings import stored_settings
from tests.support.database import on_both_databases
from tests.support.routing import add_rule, add_subscribers
from tests.support.sending import (
    add_destination,
    declare_type,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)


@pytest.fixture(autouse=True)
def _set_clock_to_0901(advance_clock):
    advance_clock(to=datetime(2031, 3, 1, 9, 1, tzinfo=UTC))


def enable_alerts(**overrides):
    alerts.save_alert_settings(AlertSettings(**{"on": True, "addresses": "ops@example.test"} | overrides))


def list_subjects(outbox):
    return [mail.subject for mail in outbox.mails]


def list_cap_warnings(outbox):
    return [mail for mail in outbox.mails if "due this hour" in mail.subject]


def run_concurrently(engine, thread_count, task):
    barrier, errors = threading.Barrier(thread_count), []

    def run_task(number):
        with engine.app_context():
            barrier.wait()
            try:
                task(number)
            except Exception as error:
                errors.append(error)

    threads = [threading.Thread(target=run_task, args=(number,)) for number in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert errors == []


def test_alerts_are_disabled_by_default_and_keep_addresses_when_disabled(outbox, advance_clock):
    publish_event(severity="critical")
    enable_alerts(min_severity="high", bundle_minutes=5)
    publish_event(severity="medium")
    publish_event(severity="high")
    enable_alerts(on=False, bundle_minutes=5)
    publish_event(severity="critical")
    advance_clock(minutes=5)
    send_due_deliveries()

    assert list_outcomes() == ["skipped: unsubscribed"]
    assert alerts.get_alert_settings() == AlertSettings(
        addresses="ops@example.test", bundle_minutes=5, hourly_cap=20
    )


def test_single_event_alert_has_title_in_subject_and_links_to_activity_log(outbox):
    stored_settings.update_settings(timezone="Pacific/Honolulu")
    enable_alerts()
    publish_event(title="Disk full", severity="high")
    send_due_deliveries()

    assert list_subjects(outbox) == ["[Shop] High: Disk full"]
    link = "http://notify.test/activity?type=general&from=2031-02-28&to=2031-02-28"
    assert f"View in the log: {link}" in outbox.mails[0].text
    assert "you are on an alert list of Shop" in outbox.mails[0].text


def test_bundle_window_ends_on_clock_boundary_and_duplicates_are_merged(outbox, advance_clock):
    enable_alerts(bundle_minutes=15)
    publish_event(title="Backup failed", severity="critical")
    advance_clock(minutes=13)
    for _ in range(3):
        publish_event(title="Disk full", severity="high")
    send_due_deliveries()
    assert outbox.mails == []

    advance_clock(minutes=1)
    publish_event(title="In the next quarter", severity="high")
    send_due_deliveries()
    assert list_subjects(outbox) == ["[Shop] 4 new events (highest: Critical)"]
    assert "Disk full ×3" in outbox.mails[0].text
    assert outbox.mails[0].text.count("View in the log") == 2


def test_untitled_events_show_data_fields_and_currencies_are_not_merged(outbox):
    declare_type("order", severity="high")
    enable_alerts()
    for number, currency in ((1, "EUR"), (2, "EUR"), (2, "USD")):
        publish_event("order", title=None, data={"order_number": number}, amount=5, currency=currency)
    send_due_deliveries()

    (mail,) = outbox.mails
    assert (mail.text.count("Order number: 1"), mail.text.count("Order number: 2")) == (1, 2)


def test_due_alerts_are_bundled_25_per_mail_using_rule_titles(outbox):
    add_rule("ops", title="Server {{ data.n }} is down")
    add_subscribers("ops", addresses="ops@example.test")
    with write_transaction():
        for number in range(53):
            publish_event(title="Down", data={"n": number})
    send_due_deliveries()
    assert sorted(mail.text.count("View in the log") for mail in outbox.mails) == [3, 25, 25]


def test_chat_bundles_up_to_channel_limit_and_webhook_sends_events_singly(engine, start_endpoint):
    chat, webhook = start_endpoint(), start_endpoint()
    add_destination("discord", "discord", {"url": chat.url})
    add_destination("hook", "webhook", {"url": webhook.url})
    add_subscribers("ops", destinations=["discord", "hook"])
    max_entries = registry.get_channel_class("discord").most_entries
    for number in [*range(max_entries + 1), 0]:
        publish_event(topics=["ops"], title=f"Fault{number}x")
    send_due_deliveries()

    assert max_entries < bundling.MAX_BUNDLE_ENTRIES
    assert len(chat.requests) == 2
    request_bodies = json.dumps([request.json for request in chat.requests])
    assert all(f"Fault{number}x" in request_bodies for number in range(max_entries + 1))
    assert len({request.json["data"]["id"] for request in webhook.requests}) == max_entries + 2


@on_both_databases
def test_concurrent_events_produce_one_mail_after_crashed_and_repeated_bundling(
    engine, outbox, advance_clock
):
    enable_alerts(bundle_minutes=5)
    run_concurrently(engine, 5, lambda number: publish_event(title=f"Fault {number}", severity="high"))
    advance_clock(minutes=4)

    def fail_before_commit():
        with write_transaction():
            bundling.bundle_due_deliveries()
            raise InterruptedError

    with pytest.raises(InterruptedError):
        fail_before_commit()
    run_concurrently(engine, 2, lambda _: bundling.bundle_due_deliveries())
    send_due_deliveries()
    assert list_subjects(outbox) == ["[Shop] 5 new events (highest: High)"]
    assert outbox.mails[0].text.count("View in the log") == 5


@on_both_databases
def test_hourly_cap_is_exact_with_concurrent_senders(engine, outbox, endpoint):
    enable_alerts(hourly_cap=3)
    add_destination(
        "hook", "webhook", {"url": endpoint.url}, topic="type:general", subscription_options={"hourly_cap": 7}
    )

    def publish_and_send(sender):
        for number in range(5):
            publish_event(title=f"Fault {sender}.{number}", severity="critical")
            bundling.bundle_due_deliveries()
        send_due_deliveries()

    run_concurrently(engine, 4, publish_and_send)
    send_due_deliveries()
    assert (len(outbox.mails), len(list_cap_warnings(outbox))) == (3 + 1 + 1, 1)  # 1 critical exemption
    type_keys = sorted(request.json["type"] for request in endpoint.requests)
    assert type_keys == ["general"] * (7 + 1) + ["notify.cap_reached"]
    assert set(list_outcomes()) == {"sent", "skipped: capped"}


def test_1000_critical_events_are_all_logged_and_capped_with_one_warning(outbox, advance_clock):
    enable_alerts()
    for burst in range(25):
        with write_transaction():
            for number in range(40):
                publish_event(title=f"Fault {burst}.{number}", severity="critical")
        bundling.bundle_due_deliveries()
        advance_clock(minutes=1)
    send_due_deliveries()

    assert (len(outbox.mails), len(list_cap_warnings(outbox))) == (22, 1)
    assert "The rest is in the activity log" in list_cap_warnings(outbox)[0].text
    assert sum(map(len, event_log.iter_event_pages(event_log.EventLogQuery(types=["general"])))) == 1000

    advance_clock(hours=1)
    publish_event(title="Next hour", severity="critical")
    send_due_deliveries()
    assert list_subjects(outbox)[22:] == ["[Shop] Critical: Next hour"]


@on_both_databases
def test_burst_is_bundled_without_exhausting_hourly_cap(outbox, advance_clock):
    enable_alerts()
    for number in range(25):
        publish_event(title=f"Fault{number}x", severity="critical")
        send_due_deliveries()
        advance_clock(seconds=2)
    assert list_subjects(outbox)[:3] == [f"[Shop] Critical: Fault{number}x" for number in range(3)]
    assert list_outcomes()[-1] == "pending: burst"
    publish_event("notify.workers_stopped", title="Workers have stopped")
    assert list_subjects(outbox)[-1] == "[Shop] Critical: Workers have stopped"

    advance_clock(minutes=2)
    send_due_deliveries()
    assert len(outbox.mails) < 9
    assert (set(list_outcomes()), len(list_outcomes())) == ({"sent"}, 26)

    advance_clock(minutes=5)
    publish_event(title="Later", severity="high")
    send_due_deliveries()
    assert list_subjects(outbox)[-1] == "[Shop] High: Later"


def test_cap_warning_is_sent_when_cap_is_lowered_below_sent_count(outbox):
    for cap in (5, 5, 5, 1, 1):
        enable_alerts(hourly_cap=cap)
        publish_event(severity="high")
        send_due_deliveries()
    assert list_subjects(outbox) == ["[Shop] High: Hello"] * 3 + [
        "[Shop] 1 more alert was due this hour (highest: High)"
    ]
    assert "a last message saying so went in its place" in delivery_list.explain_delivery(
        delivery_list.get_delivery(4)
    )


def test_stopped_workers_alert_bypasses_bundle_window_without_worker(outbox):
    enable_alerts(bundle_minutes=60)
    publish_event("notify.workers_stopped", title="Workers have stopped")
    assert list_subjects(outbox) == ["[Shop] Critical: Workers have stopped"]


@on_both_databases
def test_rate_limited_chat_appends_alerts_to_pending_bundles(engine, endpoint, advance_clock):
    add_destination("teams", "teams", {"url": endpoint.url}, topic="type:general", per_minute=1)
    for number in range(14):
        publish_event(title=f"Fault{number}x")
        send_due_deliveries()
    for _ in range(3):
        advance_clock(seconds=61)
        send_due_deliveries()

    titles_by_request = [
        set(re.findall(r"Fault\d+x", request.body.decode())) for request in endpoint.requests
    ]
    assert [len(titles) for titles in titles_by_request] == [1, 10, 3]
    assert (len(set().union(*titles_by_request)), set(list_outcomes())) == (14, {"sent"})


@on_both_databases
def test_outage_alerts_do_not_consume_cap_and_attempted_bundle_is_not_extended(outbox):
    enable_alerts(hourly_cap=3)
    outbox.replies["MAIL"] = "550 5.7.1 Sender not allowed"
    for number in range(8):
        publish_event(title=f"Fault {number}", severity="critical")
        send_due_deliveries()
    outbox.replies.clear()
    circuit_breaker.resume_destination(store.get_destination("smtp"))
    send_due_deliveries()

    assert set(list_outcomes()) == {"sent"}
    assert {"[Shop] Critical: Fault 0", "[Shop] 7 new events (highest: Critical)"} < set(
        list_subjects(outbox)
    )


@on_both_databases
def test_extending_bundle_during_concurrent_sends_delivers_each_alert_once(engine, endpoint):
    add_destination("chat", "slack", {"url": endpoint.url}, topic="type:general", per_minute=1200)

    def publish_and_send(sender):
        for number in range(6):
            publish_event(title=f"Fault{sender}n{number}x")
            send_due_deliveries()

    run_concurrently(engine, 4, publish_and_send)
    send_due_deliveries()
    titles_by_request = [
        set(re.findall(r"Fault\w+x", request.body.decode())) for request in endpoint.requests
    ]
    assert (sum(map(len, titles_by_request)), len(set().union(*titles_by_request)), set(list_outcomes())) == (
        24,
        24,
        {"sent"},
    )
