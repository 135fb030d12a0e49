"""Builders of an event's `email` member, and a fixture that publishes one."""

from base64 import b64encode
from email.message import EmailMessage

import pytest

from notify.settings import stored_settings
from tests.support.sending import build_recipient, send_due_deliveries

PDF_CONTENT = b"%PDF-1.7\n\x00\xff\r\n.\r\n" * 50


def encode_base64(content):
    return b64encode(content).decode()


def build_attachment(filename="77.pdf", content=PDF_CONTENT, **fields):
    return {"filename": filename, "content": encode_base64(content), **fields}


def build_mime(**headers):
    """Return a message as an application writes it, with a text, an HTML part and an attachment."""
    message = EmailMessage()
    defaults = {"From": "App <app@example.test>", "To": "kim@example.test", "Subject": "Réinitialiser"}
    for name, value in (defaults | headers).items():
        message[name.replace("_", "-")] = value
    message.set_content(".\n..two dots\nhttps://site.test/reset/secret-token é\n", cte="8bit")
    message.add_alternative("<p>Reset</p>", subtype="html")
    message.add_attachment(PDF_CONTENT, "application", "pdf", filename="Счёт.pdf")
    return message.as_bytes(policy=message.policy.clone(linesep="\r\n"))


def list_attachments(mail):
    """Return the name and content of each attachment and inline image of a `ReceivedMail`."""
    parts = (part for part in mail.message.walk() if part.get_filename())
    return [(part.get_filename(), part.get_payload(decode=True)) for part in parts]


@pytest.fixture
def post_given_mail(api, outbox):
    stored_settings.update_settings(mail_from="Shop <shop@example.test>")

    def post_event(email, status=201, **fields):
        event = {"type": "general", "to": [build_recipient("kim")], "email": email} | fields
        response = api.post("/api/v1/events", json=event)
        assert response.status_code == status, response.text
        return response.json

    return post_event


def send_and_index_mails(outbox):
    send_due_deliveries()
    assert len(set(outbox.recipients)) == len(outbox.recipients)
    return {mail.recipients[0].partition("@")[0]: mail for mail in outbox.mails}
