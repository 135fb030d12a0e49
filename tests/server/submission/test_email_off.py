"""Email that is accepted while email is off can be sent after an admin turns email on."""

import html
import re
from datetime import timedelta

import pytest

from notify.core import clock
from notify.models.emails import EventEmail
from notify.settings import stored_settings
from tests.support.database import count_rows
from tests.support.sending import (
    build_recipient,
    declare_type,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)
from tests.support.submission import KIM, build_message


def count_stored_bodies():
    return count_rows(EventEmail, EventEmail.mime.is_not(None))


def find_retry_url(admin):
    match = re.search(r'action="(/deliveries/retry[^"]*)"', admin.get("/test-inbox").text)
    return match and html.unescape(match[1])


def enable_email_and_send_skipped(admin):
    assert find_retry_url(admin) is None
    admin.post("/settings/email/switch", data={"on": "true"})
    admin.post(find_retry_url(admin), data={"all": "true"})
    send_due_deliveries()


@pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)
@pytest.mark.parametrize("is_off_at_submission", [True, False])
def test_submitted_email_is_sent_days_later(
    smtp_listener, outbox, admin, advance_clock, is_off_at_submission
):
    stored_settings.update_settings(email_on=not is_off_at_submission)
    assert smtp_listener.submit_mail(build_message(body=b"token-8271\r\n")).startswith("250")
    stored_settings.update_settings(email_on=False)
    for _ in range(2):
        send_due_deliveries()
        advance_clock(days=3)
    assert list_outcomes() == ["skipped: email_off"]

    enable_email_and_send_skipped(admin)

    assert outbox.recipients == [KIM]
    assert outbox.mails[0].raw.endswith(b"token-8271\r\n")
    assert count_stored_bodies() == 0
    assert find_retry_url(admin) is None


@pytest.mark.parametrize(
    ("settings", "retention_days"), [({"email_on": False}, 30), ({"staging": "inbox"}, 1)]
)
def test_unsent_body_is_deleted_after_its_retention_period(
    smtp_listener, outbox, advance_clock, settings, retention_days
):
    stored_settings.update_settings(**settings)
    smtp_listener.submit_mail(build_message())
    send_due_deliveries()
    for hours, expected_count in ((retention_days * 24 - 2, 1), (4, 0)):
        advance_clock(hours=hours)
        send_due_deliveries()
        assert count_stored_bodies() == expected_count
    assert outbox.recipients == []


def test_sending_skipped_email_respects_expiry_opt_outs_and_send_at(outbox, admin, api, advance_clock):
    declare_type("account.reset", sensitive=True)
    stored_settings.update_settings(email_on=False)
    publish_event("account.reset", to=[build_recipient("expired")])
    publish_event(to=[build_recipient("kim"), build_recipient("lee")])
    publish_event(to=[build_recipient("later")], send_at=clock.now() + timedelta(days=1))
    api.patch("/api/v1/recipients/lee/preferences", json={"all_emails": False})
    advance_clock(hours=2)
    send_due_deliveries()

    enable_email_and_send_skipped(admin)

    assert outbox.recipients == [KIM]
    advance_clock(days=1)
    send_due_deliveries()
    assert outbox.recipients == [KIM, "later@example.test"]
