"""Validation and normalisation of the `email` member of an event."""

import pytest

from notify.catalog.packs import SITE_MAIL_TYPE_KEY
from tests.support.given_mail import (
    PDF_CONTENT,
    build_attachment,
    encode_base64,
    list_attachments,
    send_and_index_mails,
)
from tests.support.sending import (
    build_recipients,
    send_due_deliveries,
)


def test_second_reply_to_address_is_ignored_with_a_warning(post_given_mail, outbox):
    response = post_given_mail({"text": "Hello", "reply_to": "a@example.test, b@example.test"})

    assert [warning["field"] for warning in response["warnings"]] == ["email.reply_to"]
    assert send_and_index_mails(outbox)["kim"].message["Reply-To"] == "a@example.test"


@pytest.mark.parametrize("field", ["cc", "bcc"])
@pytest.mark.parametrize("audience", [{"to": build_recipients(2)}, {"topics": ["news"]}, {"to": []}])
def test_copy_with_several_recipients_is_refused_by_name(post_given_mail, field, audience):
    assert f"email.{field}" in post_given_mail({field: ["a@example.test"]}, 422, **audience)["detail"]


def test_structural_headers_are_ignored_with_a_warning(post_given_mail, outbox):
    names = ["CONTENT-TYPE", "From", "Message-ID", "Sender", "bcc"]

    response = post_given_mail(
        {"text": "Hi", "subject": "A\r\nBcc: b@example.test", "headers": dict.fromkeys(names, "x@evil.test")}
    )
    mail = send_and_index_mails(outbox)["kim"]

    assert [warning["field"] for warning in response["warnings"]] == [
        f"email.headers.{name}" for name in names
    ]
    assert b"evil" not in mail.raw
    assert mail.message["Bcc"] is None


@pytest.mark.parametrize(
    ("email", "field"),
    [
        ({"headers": {"X-A": "a\r\nBcc: b@example.test"}}, "email.headers.X-A"),
        ({"headers": {"Bcc: b@example.test\r\nX": "a"}}, "email.headers"),
        ({"from": "a@example.test\nBcc: b@example.test"}, "email.from"),
        ({"attachments": [build_attachment(content_type="a/b\r\nBcc: b")]}, "email.attachments.0"),
        ({"attachments": [build_attachment(content_id="a>\r\nBcc: b")]}, "email.attachments.0.content_id"),
        ({"attachments": [{"filename": "a", "content": "not base64!"}]}, "email.attachments.0.content"),
        ({"mime": encode_base64(b"Subject: a"), "html": "b"}, "email"),
        ({"mime": ""}, "email"),
    ],
)
def test_unusable_email_is_refused_by_field(post_given_mail, email, field):
    assert post_given_mail(email, 422)["errors"][0]["field"].startswith(field)


@pytest.mark.parametrize("path", ["/srv/private/77.pdf", "C:\\private\\77.pdf"])
def test_attachment_name_omits_the_senders_directory(post_given_mail, outbox, path):
    post_given_mail({"text": "Hi", "attachments": [build_attachment(path)]})
    send_due_deliveries()
    assert list_attachments(outbox.mails[0]) == [("77.pdf", PDF_CONTENT)]


@pytest.mark.parametrize("fields", [{"filename": "a.eml"}, {"content_type": "Multipart/Mixed"}])
def test_attachment_of_a_composite_type_arrives_as_binary_data(post_given_mail, outbox, fields):
    post_given_mail({"text": "Hi", "attachments": [build_attachment(**fields)]})
    send_due_deliveries()
    [part] = outbox.mails[0].message.iter_attachments()
    assert (part.get_content_type(), part.get_content()) == ("application/octet-stream", PDF_CONTENT)


@pytest.mark.parametrize("separator", [", ", "\r\nFrom: "])
def test_relayed_mail_with_two_from_addresses_gets_the_sites_sender(post_given_mail, outbox, separator):
    content = f"From: app@example.test{separator}ceo@other.test\r\nSubject: Hi\r\n\r\nHi\r\n".encode()
    post_given_mail({"mime": encode_base64(content)}, type=SITE_MAIL_TYPE_KEY)
    send_due_deliveries()
    assert outbox.mails[0].message.get_all("From") == ["Shop <shop@example.test>"]
