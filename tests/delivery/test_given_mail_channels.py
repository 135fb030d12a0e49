"""How the `email` member of an event reaches channels with each `MailSupport`."""

import pytest

from notify.catalog.packs import SITE_MAIL_TYPE_KEY
from notify.channels import registry
from notify.channels.contract import Accepted, Fault, MailSupport, SendError
from tests.support.database import on_both_databases
from tests.support.given_mail import (
    PDF_CONTENT,
    build_attachment,
    build_mime,
    encode_base64,
)
from tests.support.sending import (
    build_recipients,
    list_deliveries,
    list_outcomes,
    send_due_deliveries,
)


@pytest.fixture
def use_channel_with_support(monkeypatch):
    """Return a function that makes the mail channel declare a `MailSupport`, and returns what it is given."""

    def replace_channel(support):
        mails = []

        def record_mail(_channel, mail):
            addresses = [mail.to.address, *(copy.address for _, copy in mail.copies)]
            if "bad@example.test" in addresses:
                raise SendError(Fault.REFUSED, "HTTP 422: invalid recipient")
            mails.append(mail)
            return Accepted("HTTP 200")

        monkeypatch.setattr(registry.get_channel_class("smtp"), "mail_support", support)
        monkeypatch.setattr(registry.get_channel_class("smtp"), "send", record_mail)
        return mails

    return replace_channel


@on_both_databases
def test_provider_without_an_envelope_gets_all_copies_in_one_request(
    post_given_mail, use_channel_with_support
):
    mails = use_channel_with_support(MailSupport.FIELDS)
    cc = [f"cc{number}@example.test" for number in range(12)]

    post_given_mail({"text": "Hi", "cc": cc, "bcc": ["archive@example.test"]})
    send_due_deliveries()

    [mail] = mails
    assert mail.to.address == "kim@example.test"
    assert sorted((field, copy.address) for field, copy in mail.copies) == sorted(
        [("bcc", "archive@example.test"), *(("cc", address) for address in cc)]
    )
    assert mail.unsubscribe_url == ""
    assert len({delivery.attempt_log[0]["address"] for delivery in list_deliveries(status="sent")}) == 14


def test_address_that_a_provider_rejects_does_not_fail_the_other_copies(
    post_given_mail, use_channel_with_support
):
    mails = use_channel_with_support(MailSupport.FIELDS)

    post_given_mail({"text": "Hi", "cc": ["bad@example.test", "good@example.test"]})
    send_due_deliveries()

    assert sorted(mail.to.address for mail in mails) == ["good@example.test", "kim@example.test"]
    assert sorted(list_outcomes()) == ["failed: refused", "sent", "sent"]


def test_relayed_mail_is_converted_for_a_provider_that_takes_fields(
    post_given_mail, use_channel_with_support
):
    mails = use_channel_with_support(MailSupport.FIELDS)

    post_given_mail({"mime": encode_base64(build_mime(X_Mailer="App"))}, type=SITE_MAIL_TYPE_KEY)
    send_due_deliveries()

    [mail] = mails
    assert (mail.subject, mail.html.strip(), mail.is_sensitive) == ("Réinitialiser", "<p>Reset</p>", True)
    assert "secret-token é" in mail.text
    assert [(item.filename, item.content) for item in mail.attachments] == [("Счёт.pdf", PDF_CONTENT)]
    assert mail.headers == {"X-Mailer": "App"}


def test_channel_that_cannot_carry_attachments_fails_with_the_reason(
    post_given_mail, use_channel_with_support
):
    mails = use_channel_with_support(MailSupport.BASIC)

    post_given_mail({"attachments": [build_attachment()]}, to=build_recipients(12))
    post_given_mail({"html": "<p>Hi</p>"})
    send_due_deliveries()

    assert [mail.text for mail in mails] == ["Hi"]
    assert list_outcomes() == [*["failed: unsupported"] * 12, "sent"]
    assert "cannot send attachments" in list_deliveries()[0].attempt_log[0]["reply"]
