import html
import re

import pytest
from sqlalchemy import select

from notify.db.transactions import get_connection
from notify.delivery import circuit_breaker, destination_removal, workers
from notify.models.events import Event
from tests.support.database import on_both_databases
from tests.support.sending import (
    add_destination,
    build_recipient,
    declare_type,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)
from tests.support.web import extract_page_text


@pytest.fixture
def rejecting_outbox(outbox):
    outbox.replies |= dict.fromkeys(["ana@example.test", "bo@example.test"], "550 5.7.1 <b>Not today</b>")
    return outbox


def test_delivery_page_shows_attempts_server_response_next_attempt_and_mail(admin, outbox):
    outbox.replies["kim@example.test"] = "451 4.3.0 <Try> later"
    publish_event(title="<i>Order</i> 7", to=[build_recipient("kim")])
    send_due_deliveries()

    page, mail = admin.get("/deliveries/1"), admin.get("/deliveries/1/mail")

    for expected in (
        "<i>Order</i> 7",
        "451 4.3.0 <Try> later",
        "Through Mail server to kim@",
        "Next attempt",
    ):
        assert expected in extract_page_text(page)
    assert "&lt;i&gt;Order" in mail.text
    assert "sandbox" in mail.headers["Content-Security-Policy"]
    assert admin.get("/deliveries/2").status_code == 404


def test_delivery_page_shows_mapped_webhook_body_and_chat_entries(admin, endpoint, start_fake_provider):
    webhook_settings = {"url": endpoint.url, "mapping": {"text": "noticeTitle"}}
    add_destination("crm", "webhook", webhook_settings, topic="type:general")
    add_destination("room", "slack", start_fake_provider("slack").settings, topic="type:general")
    publish_event(title="Disk full", message="Only 1 GB is left")

    pages = [extract_page_text(admin.get(f"/deliveries/{delivery_id}")) for delivery_id in (1, 2)]

    assert ['{ "text": "Disk full" }' in page for page in pages] == [True, False]
    assert ["Only 1 GB is left" in page for page in pages] == [False, True]
    assert admin.get("/deliveries/1/mail").status_code == 404


def test_sensitive_content_is_not_rendered(admin, outbox):
    declare_type("reset", sensitive=True)
    publish_event(
        "reset", title="Code 424242", link="https://shop.example/424242", to=[build_recipient("kim")]
    )

    for path in ("/", "/deliveries", "/deliveries/1", "/deliveries/1/mail", "/test-inbox/1"):
        assert "424242" not in admin.get(path).text


@on_both_databases
def test_retry_all_requeues_only_failed_deliveries_matching_filter(create_admin_client, rejecting_outbox):
    support = create_admin_client("support")
    declare_type("order")
    publish_event(to=[build_recipient("ana")])
    publish_event("order", to=[build_recipient("bo"), build_recipient("kim")])
    send_due_deliveries()
    assert "550 5.7.1 <b>Not today</b>" in extract_page_text(support.get("/deliveries?status=failed"))

    response = support.post("/deliveries/retry?type=order", data={"all": "true"}, follow_redirects=True)

    assert "1 delivery was queued again" in extract_page_text(response)
    assert list_outcomes() == ["failed: refused", "pending", "sent"]
    audit_actors = select(Event.actor_name).where(Event.type_key == "notify.queue_changed")
    assert get_connection().scalars(audit_actors).all() == ["Support"]


def test_editor_can_cancel_selection_and_support_can_only_retry(create_admin_client, outbox):
    editor, support = create_admin_client("editor"), create_admin_client("support")
    publish_event(to=[build_recipient("ana"), build_recipient("bo"), build_recipient("kim")])

    assert support.post("/deliveries/cancel", data={"id": [1]}).status_code == 403
    assert "Cancel all pending" not in extract_page_text(support.get("/deliveries"))
    editor.post("/deliveries/cancel", data={"id": [1, 2]})
    support.post("/deliveries/2/retry")

    assert list_outcomes() == ["skipped: cancelled", "pending", "pending"]
    assert "nothing to retry" in extract_page_text(support.post("/deliveries/3/retry", follow_redirects=True))
    assert editor.post("/deliveries/cancel").status_code == 422


def test_delivery_to_removed_destination_is_not_retried(admin, endpoint):
    endpoint.set_response(413)
    destination = add_destination("crm", "webhook", {"url": endpoint.url}, topic="type:general")
    publish_event()
    send_due_deliveries()
    destination_removal.remove_destination(destination)

    admin.post("/deliveries/retry", data={"all": "true"})

    assert "cannot be retried" in extract_page_text(admin.post("/deliveries/1/retry", follow_redirects=True))
    assert list_outcomes() == ["failed: refused"]


@pytest.mark.parametrize("query", ["status=lost", "from=soon", "event=x", "cursor=-1", "event=" + "9" * 30])
def test_invalid_filter_shows_error(admin, query):
    response = admin.get(f"/deliveries?{query}")

    assert (response.status_code, 'role="alert"' in response.text) == (422, True)
    assert admin.post(f"/deliveries/retry?{query}", data={"all": "true"}).status_code in (303, 422)


def test_polled_list_returns_204_until_it_changes(admin, outbox):
    publish_event(to=[build_recipient("kim")])
    fingerprint_headers = {
        "X-Shown": re.findall(r'"X-Shown": "(\w+)"', html.unescape(admin.get("/deliveries").text))[-1]
    }

    assert admin.get("/deliveries", headers=fingerprint_headers).status_code == 204
    send_due_deliveries()
    assert admin.get("/deliveries", headers=fingerprint_headers).status_code == 200


def test_banner_is_shown_when_deliveries_are_pending_without_live_worker(admin, outbox, advance_clock):
    def has_worker_warning():
        return "no worker is running. Start one with notify worker" in extract_page_text(
            admin.get("/account")
        )

    assert not has_worker_warning()
    publish_event(to=[build_recipient("kim")])
    assert has_worker_warning()
    workers.record_heartbeat("one", "built-in")
    assert not has_worker_warning()
    advance_clock(seconds=30)
    assert has_worker_warning()


def test_pause_banner_resumes_destination_and_redirects_to_referrer(create_admin_client, endpoint):
    support = create_admin_client("support")
    endpoint.set_response(410, "Gone", times=1)
    add_destination("crm", "webhook", {"url": endpoint.url}, topic="type:general", title="CRM")
    publish_event()
    send_due_deliveries()
    assert re.search("CRM is paused.*Gone.*Resume and retry", extract_page_text(support.get("/account")))
    assert "It is pending for CRM, which has been paused since" in extract_page_text(
        support.get("/deliveries")
    )

    def resume_destination(referrer):
        return support.post("/settings/destinations/crm/resume", headers={"Referer": referrer}).location

    assert resume_destination("http://localhost/deliveries?status=pending") == "/deliveries?status=pending"
    assert resume_destination("http://localhost//elsewhere.example/") == "/settings/destinations/crm"
    send_due_deliveries()
    assert (circuit_breaker.list_pauses(), list_outcomes(type_key="general")) == ([], ["sent"])


def test_overview_shows_sent_and_failed_counts_and_queue_age(admin, rejecting_outbox, advance_clock):
    assert "Sent and failed" not in extract_page_text(admin.get("/"))
    publish_event(to=[build_recipient("ana"), build_recipient("kim"), build_recipient("lu")])
    send_due_deliveries()
    publish_event(to=[build_recipient("kim")])
    advance_clock(minutes=5)

    for days, period_label in ((1, "24 hours"), (30, "30 days")):
        page = extract_page_text(admin.get(f"/?days={days}"))
        assert f"Sent 2 in the last {period_label} Failed 1 in the last {period_label} Pending 1" in page
        assert "Queue delay 5 minutes" in page


def test_failing_destination_below_pause_threshold_is_shown_until_test_send_succeeds(
    admin, outbox, advance_clock
):
    outbox.stop_server()
    publish_event(to=[build_recipient("kim")])
    send_due_deliveries()
    assert re.search("Retrying.*refused the connection", extract_page_text(admin.get("/deliveries")))
    assert "Failing" in extract_page_text(admin.get("/settings/destinations"))
    assert "is failing" not in extract_page_text(admin.get("/account"))
    advance_clock(seconds=61)
    send_due_deliveries()
    assert "Mail server is failing. Its last 2 sends failed" in extract_page_text(admin.get("/account"))
    assert "All is well" not in extract_page_text(admin.get("/health"))

    outbox.start_server()
    admin.post("/settings/destinations/smtp/test", data={"to": "me@example.test"})
    assert "failing" not in extract_page_text(admin.get("/settings/destinations")).lower()


def test_deliveries_screen_lists_all_pauses_and_other_screens_list_three(admin, endpoint):
    endpoint.set_response(410)
    for key in "abcd":
        add_destination(key, "webhook", {"url": endpoint.url}, topic="type:general")
    publish_event()
    send_due_deliveries()
    assert "1 more destination is paused" in extract_page_text(admin.get("/"))
    assert extract_page_text(admin.get("/deliveries")).count("Resume and retry") == 4


def test_untitled_event_is_listed_by_item_id_and_amount(admin, outbox):
    declare_type("order")
    publish_event(
        "order", to=[build_recipient("kim")], title="", item_id="1042", amount="640.00", currency="EUR"
    )
    assert "1042 · 640.00 EUR" in extract_page_text(admin.get("/deliveries"))


def test_date_filter_on_an_empty_list(admin):
    assert admin.get("/deliveries?from=2027-01-01&to=2027-01-02").status_code == 200
