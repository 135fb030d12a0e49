"""From publishing through a mail provider to the report that its webhook posts."""

import json
from base64 import b64decode

import pytest

from notify.catalog.packs import SITE_MAIL_TYPE_KEY
from notify.channels import registry
from notify.settings import stored_settings
from tests.channels.test_providers import PUBLIC_KEY, build_signature_headers
from tests.support import provider_webhooks
from tests.support.database import on_both_databases
from tests.support.fake_mail_providers import FAKE_MAIL_PROVIDERS
from tests.support.given_mail import PDF_CONTENT, build_mime, encode_base64
from tests.support.http_server import ScriptedResponse
from tests.support.provider_webhooks import TOPIC_ARN, WEBHOOK_SECRET
from tests.support.sending import (
    add_destination,
    build_recipient,
    get_suppressions,
    list_deliveries,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)

every_provider = pytest.mark.parametrize("name", FAKE_MAIL_PROVIDERS)


@pytest.fixture
def service(name, client, start_fake_provider, sns_endpoint):
    """Route mail through the fake provider `name`, with its webhook configured."""
    service = start_fake_provider(name)
    webhook_settings = {
        "ses": {"topic_arn": TOPIC_ARN, "sns_base_url": sns_endpoint.url},
        "sendgrid": {"verification_key": PUBLIC_KEY},
    }.get(name, {registry.get_channel_class(name).webhook_setting: WEBHOOK_SECRET})
    add_destination("mail", name, service.settings | webhook_settings)
    stored_settings.update_settings(email_on=True, mail_destination="mail", mail_from="shop@example.test")
    return service


def build_ses_bounce(address, **mail):
    bounce = {"bounceType": "Permanent", "bouncedRecipients": [{"emailAddress": address}]}
    return provider_webhooks.build_sns_request({"eventType": "Bounce", "bounce": bounce, "mail": mail})


def build_bounce_request(name, sent, address):
    """Return the headers and body with which provider `name` reports a bounce of the request `sent`."""
    match name:
        case "ses":
            return build_ses_bounce(address, tags={tag["Name"]: [tag["Value"]] for tag in sent["EmailTags"]})
        case "postmark":
            event = {"RecordType": "Bounce", "Type": "HardBounce", "Email": address}
            return provider_webhooks.build_postmark_request(event | {"Metadata": sent["Metadata"]})
        case "mailgun":
            event = {"event": "failed", "severity": "permanent", "reason": "bounce", "recipient": address}
            variables = {field[2:]: value for field, value in sent.items() if field.startswith("v:")}
            return provider_webhooks.build_mailgun_request(event | {"user-variables": variables})
        case "resend":
            tags = {tag["name"]: tag["value"] for tag in sent["tags"]}
            data = {"to": [address], "tags": tags, "bounce": {"type": "Permanent"}}
            return provider_webhooks.build_resend_request({"type": "email.bounced", "data": data})
        case "sendgrid":
            body = json.dumps([{"event": "bounce", "email": address, **sent["custom_args"]}]).encode()
            return build_signature_headers(body), body
    event = {"event": "hard_bounce", "email": address, "X-Mailin-custom": sent["headers"]["X-Mailin-custom"]}
    return {"Authorization": f"Bearer {WEBHOOK_SECRET}"}, json.dumps(event).encode()


def post_request(client, name, request):
    return client.post(f"/hooks/{name}/mail", headers=request[0], data=request[1]).status_code


def list_reported_outcomes():
    return [delivery.outcome for delivery in list_deliveries()]


@every_provider
def test_bounce_marks_its_delivery_and_stops_later_mail(name, service, client):
    for _ in range(2):
        publish_event(to=[build_recipient("kim")])
        send_due_deliveries()
    request = build_bounce_request(name, service.accepted_messages[0], "kim@example.test")

    assert post_request(client, name, ({}, request[1].replace(b'ignature"', b'"'))) == 401
    assert get_suppressions() == {}
    assert post_request(client, name, request) == 204
    publish_event(to=[build_recipient("kim")])
    send_due_deliveries()

    assert list_reported_outcomes() == ["bounced", None, None]
    assert list_outcomes() == ["sent", "sent", "skipped: bounced"]


@every_provider
def test_bounce_of_a_copy_marks_only_its_delivery(name, service, client):
    publish_event(to=[build_recipient("kim")], email={"text": "Hi", "cc": ["ana@example.test"]})
    send_due_deliveries()
    [sent] = [
        request
        for request in service.accepted_messages
        if "kim@"
        not in str(request.get("Destination") if name == "ses" else name == "mailgun" and request["to"])
    ]

    assert post_request(client, name, build_bounce_request(name, sent, "ana@example.test")) == 204

    assert {row.attempt_log[0]["address"]: row.outcome for row in list_deliveries()} == {
        "kim@example.test": None,
        "ana@example.test": "bounced",
    }
    assert get_suppressions() == {"ana@example.test": "bounced"}


@on_both_databases
@pytest.mark.parametrize("name", ["postmark"])
def test_bounce_of_an_address_in_to_and_cc_marks_the_delivery_that_was_sent(name, service, client):
    address = "kim@example.test"
    publish_event(to=[build_recipient("kim")], email={"text": "Hi", "cc": [address, "lee@example.test"]})
    send_due_deliveries()

    post_request(client, name, build_bounce_request(name, service.accepted_messages[0], address))

    assert [row.status for row in list_deliveries(outcome="bounced")] == ["sent"]


@on_both_databases
@pytest.mark.parametrize("name", ["postmark"])
@pytest.mark.parametrize("inactive_names", [["kim"], ["ana", "lee"]])
def test_copies_that_postmark_drops_fail_and_the_others_are_sent_once(name, service, client, inactive_names):
    inactive = [f"{name}@example.test" for name in inactive_names]
    message = f"Message OK, but will not deliver to these inactive addresses: {', '.join(inactive)}. Inactive"
    service.accept_message = lambda *_: ScriptedResponse(200, {"Message": message, "MessageID": "pm-1"})
    copies = {"cc": ["Ana@example.test", "bo@example.test"], "bcc": ["lee@example.test"]}
    publish_event(to=[build_recipient("kim")], email={"text": "Hi", **copies})
    send_due_deliveries()

    failed = [row.attempt_log[0]["address"].lower() for row in list_deliveries(status="failed")]
    assert (sorted(failed), get_suppressions()) == (inactive, dict.fromkeys(inactive, "bounced"))
    assert list_outcomes().count("sent") == 4 - len(inactive)
    [sent] = service.accepted_messages
    post_request(client, name, build_bounce_request(name, sent, "bo@example.test"))
    bounced = list_deliveries(status="sent", outcome="bounced")
    assert [row.attempt_log[0]["address"] for row in bounced] == ["bo@example.test"]


@every_provider
def test_relayed_mail_keeps_its_link_and_attachment(name, service):
    publish_event(SITE_MAIL_TYPE_KEY, to=[{"email": "kim@example.test"}], email={"mime": build_mime()})
    send_due_deliveries()

    [sent] = service.accepted_messages
    text = str(b64decode(sent["Content"]["Raw"]["Data"]) if name == "ses" else sent).replace("\\r\\n", "")
    assert list_outcomes() == ["sent"]
    assert "https://site.test/reset/secret-token" in text
    assert encode_base64(PDF_CONTENT) in text


@on_both_databases
@pytest.mark.parametrize("name", ["ses"])
def test_ses_report_without_tags_or_headers_is_matched_by_its_id(service, client, advance_clock):
    message_ids = []
    for group_keys in ([None], [None], ["likes", "likes"]):
        for group_key in group_keys:
            publish_event(to=[build_recipient("kim")], group_key=group_key)
        advance_clock(minutes=3)
        send_due_deliveries()
        message_ids.append(service.message_id)

    for message_id in (message_ids[0], message_ids[2], "unknown"):
        assert post_request(client, "ses", build_ses_bounce("Kim@example.test", messageId=message_id)) == 204

    assert list_reported_outcomes() == ["bounced", None, "bounced", "bounced"]


@pytest.mark.parametrize("name", ["ses"])
def test_sns_is_asked_to_retry_while_its_certificate_is_unavailable(service, client, sns_endpoint):
    sns_endpoint.set_response(500, times=1)

    assert [post_request(client, "ses", build_ses_bounce("kim@example.test")) for _ in range(2)] == [503, 204]


@pytest.mark.parametrize("name", ["resend", "sendgrid"])
def test_email_screen_leads_to_the_webhook_instructions(name, admin, start_fake_provider):
    channel_class = registry.get_channel_class(name)
    assert f"/settings/add-destination/{name}" in admin.get("/settings/email").text
    add_destination("mail", name, start_fake_provider(name).settings)
    stored_settings.update_settings(mail_destination="mail")

    assert "/settings/destinations/mail#webhook" in admin.get("/settings/email").text
    assert "once the site has a public address" in admin.get("/settings/destinations/mail").text
    stored_settings.update_settings(base_url="https://n.example.test")
    page = admin.get("/settings/destinations/mail").text
    assert f"https://n.example.test/hooks/{name}/mail" in page
    assert channel_class.webhook_steps[1].partition("'")[0] in page


@pytest.mark.parametrize("name", ["postmark"])
def test_email_screen_has_no_warning_once_the_webhook_is_configured(service, admin):
    assert "#webhook" not in admin.get("/settings/email").text
