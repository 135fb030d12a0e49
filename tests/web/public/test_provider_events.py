import itertools

import pytest
from sqlalchemy.exc import OperationalError

from notify.delivery import provider_reports
from notify.privacy import erasure
from notify.recipients import directory, suppressions
from notify.reporting import message_preview
from notify.settings import stored_settings
from tests.channels.test_providers import PUBLIC_KEY, build_signature_headers
from tests.support.database import on_both_databases
from tests.support.sending import (
    add_destination,
    build_recipient,
    declare_type,
    get_suppressions,
    list_deliveries,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)

TOKEN = "a-token-of-twenty-chars"


@pytest.fixture
def post_report(client, start_fake_provider):
    """Route mail through a fake Brevo, and return a function that posts a Brevo webhook event."""
    add_destination("brevo", "brevo", start_fake_provider("brevo").settings | {"events_token": TOKEN})
    stored_settings.update_settings(email_on=True, mail_destination="brevo", mail_from="shop@example.test")

    def post_event(event, mail_id="", address="kim@example.test", token=TOKEN):
        body = {"event": event, "email": address, "X-Mailin-custom": mail_id, "reason": "Said so"}
        return client.post("/hooks/brevo/brevo", json=body, headers={"Authorization": f"Bearer {token}"})

    return post_event


def send_mail(name, **event):
    publish_event(to=[build_recipient(name)], **event)
    send_due_deliveries()
    return message_preview.render_delivery_preview(list_deliveries()[-1].id).id


@on_both_databases
def test_reports_are_idempotent_and_order_independent(post_report):
    for number, events in enumerate(itertools.permutations(["soft_bounce", "delivered", "spam"])):
        mail_id = send_mail(f"user{number}")
        for event in events * 2:
            assert post_report(event, mail_id, f"user{number}@example.test").status_code == 204

    assert [row.outcome for row in list_deliveries()] == ["complained"] * 6
    assert list(get_suppressions().values()) == ["complained"] * 6


def test_always_on_mail_is_sent_after_a_complaint_but_not_after_a_bounce(post_report):
    declare_type("receipt", always_on=True)
    post_report("soft_bounce", first := send_mail("kim"))
    assert get_suppressions() == {}

    post_report("spam", first)
    send_mail("kim")
    post_report("hard_bounce", send_mail("kim", type="receipt"))
    send_mail("kim", type="receipt")

    assert list_outcomes() == ["sent", "skipped: complained", "sent", "skipped: bounced"]


def test_repeated_bounce_does_not_restore_a_cleared_suppression(post_report):
    post_report("hard_bounce", mail_id := send_mail("kim"))
    suppressions.delete_suppression("kim@example.test")

    post_report("hard_bounce", mail_id)

    assert get_suppressions() == {}


@pytest.mark.parametrize("mail_id", ["", "-1", "0123456789abcdef0123-1", "x-b1", "x-" + "9" * 30])
def test_a_bounce_of_an_unknown_mail_suppresses_the_address_and_marks_no_delivery(post_report, mail_id):
    send_mail("kim")
    directory.save_recipient("ana", directory.RecipientDetails(email="ana@bücher.example"))

    assert post_report("hard_bounce", mail_id, "Ana@xn--bcher-kva.example").status_code == 204

    assert (list_deliveries()[0].outcome, get_suppressions()) == (None, {"ana@bücher.example": "bounced"})


def test_late_report_does_not_store_an_erased_address(post_report):
    mail_id = send_mail("kim")
    erasure.erase_recipient("kim")

    assert post_report("spam", mail_id).status_code == 204

    assert get_suppressions() == {}


def test_report_on_a_bundle_updates_all_its_deliveries(post_report, advance_clock):
    for _ in range(2):
        publish_event(to=[build_recipient("kim")], group_key="likes")
    advance_clock(minutes=3)
    send_due_deliveries()

    post_report("delivered", message_preview.render_delivery_preview(1).id)

    assert [row.outcome for row in list_deliveries()] == ["delivered", "delivered"]


def test_unverified_reports_are_rejected(post_report, client, start_fake_provider):
    directory.save_recipient("ana", directory.RecipientDetails(email="ana@example.test"))
    add_destination(
        "grid", "sendgrid", start_fake_provider("sendgrid").settings | {"verification_key": PUBLIC_KEY}
    )
    body = b'[{"event": "bounce", "email": "ana@example.test"}]'

    assert post_report("hard_bounce", token="wrong").status_code == 401
    assert (
        client.post("/hooks/sendgrid/grid", data=body, headers=build_signature_headers(b"[]")).status_code
        == 401
    )
    for path in ("/hooks/sendgrid/brevo", "/hooks/smtp/grid", "/hooks/none/grid", "/hooks/brevo/none"):
        assert client.post(path, data=body, headers=build_signature_headers(body)).status_code == 404
    assert get_suppressions() == {}

    assert (
        client.post("/hooks/sendgrid/grid", data=body, headers=build_signature_headers(body)).status_code
        == 204
    )
    assert get_suppressions() == {"ana@example.test": "bounced"}


def test_database_error_returns_the_provider_retry_status(post_report, monkeypatch):
    def raise_lock_error(_reports):
        raise OperationalError("", None, Exception("database is locked"))

    monkeypatch.setattr(provider_reports, "record_reports", raise_lock_error)

    assert post_report("hard_bounce").status_code == 429


@pytest.mark.parametrize("event", ["unsubscribed", "unsubscribe"])
def test_provider_unsubscribe_disables_all_but_always_on_mail(post_report, event):
    declare_type("receipt", always_on=True)
    post_report(event, send_mail("kim"))
    send_mail("kim")
    send_mail("kim", type="receipt")

    assert list_outcomes() == ["sent", "skipped: all_emails_off", "sent"]
    assert (list_deliveries()[0].outcome, get_suppressions()) == ("unsubscribed", {})


@on_both_databases
def test_provider_unsubscribe_without_a_stored_delivery_applies_only_to_a_known_address(post_report):
    send_mail("kim")

    for address in ("Kim@example.test", "ana@example.test", "not an address"):
        assert post_report("unsubscribed", "pruned-999", address).status_code == 204
    send_mail("kim")
    send_mail("ana")

    assert list_outcomes() == ["sent", "skipped: all_emails_off", "sent"]
