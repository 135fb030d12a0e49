import re

import jwt
import pytest

from notify.client import Client
from notify.inbox import tokens
from notify.recipients import directory
from notify.settings import encryption, stored_settings
from tests.support.mail_links import extract_links
from tests.support.sending import build_recipient, list_outcomes, publish_event, send_due_deliveries
from tests.support.web import extract_page_text

KIM = build_recipient("kim")


def build_headers(token):
    return {"Authorization": f"Bearer {token}"}


def test_client_signs_tenant_claim_and_invalid_claim_is_rejected(client):
    secret = encryption.get_secret(tokens.WIDGET_SECRET_NAME)
    token = Client("http://127.0.0.1:1", "unused", widget_secret=secret).widget_token("kim", tenant=7)
    assert tokens.verify_token(token).tenant == "7"
    claims = jwt.decode(token, options={"verify_signature": False}) | {"tenant": ""}
    response = client.get("/widget/api/count", headers=build_headers(jwt.encode(claims, secret)))
    assert (response.status_code, "`tenant`" in response.text) == (401, True)


def test_mail_is_branded_and_its_links_cover_only_its_tenant(api, client, outbox):
    stored_settings.update_settings(mail_from_domains="acme.example")
    branding = {"logo_url": "https://acme.example/logo.png", "footer_note": "1 Acme Road"}
    api.put("/api/v1/tenants/acme", json={"name": "Acme", "mail_from": "news@acme.example", **branding})
    for tenant in ("acme", None):
        publish_event(to=[KIM], tenant=tenant, title=f"For {tenant}")
    send_due_deliveries()
    branded, plain = sorted(outbox.mails, key=lambda mail: "acme" not in mail.subject)
    assert all(value in branded.html and value not in plain.html for value in branding.values())
    assert branded.message["From"] == "Acme <news@acme.example>" != plain.message["From"]
    links = extract_links(branded)
    assert "only to emails from Acme" in extract_page_text(client.get(links["unsubscribe"]))
    for form, expected in (({}, "skipped: opted_out"), ({"undo": "on"}, "sent")):
        client.post(links["unsubscribe"], data=form)
        events = [publish_event(to=[KIM], tenant=tenant) for tenant in ("acme", "other", None)]
        send_due_deliveries()
        assert [list_outcomes(event_id=event.id)[0] for event in events] == [expected, "sent", "sent"]
    headers = build_headers(links["preferences"].rpartition("/")[2])
    client.patch("/widget/api/preferences", json={"all_emails": False}, headers=headers)
    assert [
        api.get(f"/api/v1/recipients/kim/preferences{query}").json["all_emails"]
        for query in ("?tenant=acme", "")
    ] == [False, True]


def test_editor_previews_as_tenant(admin, api):
    api.put("/api/v1/tenants/acme", json={"footer_note": "1 Acme Road"})
    assert 'name="tenant"' in admin.get("/templates/edit/general").text
    previews = [
        admin.post(f"/templates/preview/general?tenant={key}", json={}).json for key in ("acme", "gone")
    ]
    assert ["1 Acme Road" in preview["mail"]["html"] for preview in previews] == [True, False]
    assert "No tenant" in previews[1]["warning"]


@pytest.mark.parametrize(
    ("query", "changes", "expected_title"),
    [
        ("?tenant=acme", {"all_emails": False}, "All emails are still off"),
        ("", {"all_emails": False}, "All emails are still off"),
        ("", {"types": {"general": {"email": False}}}, "These emails are still off"),
        ("?tenant=globex", {"all_emails": False}, "You are subscribed again"),
    ],
)
def test_undo_for_a_tenant_reports_whether_mail_resumes(api, client, outbox, query, changes, expected_title):
    publish_event(to=[KIM], tenant="acme")
    send_due_deliveries()
    client.post(link := extract_links(outbox.mails[0])["unsubscribe"])
    api.patch(f"/api/v1/recipients/kim/preferences{query}", json=changes)
    assert expected_title in extract_page_text(client.post(link, data={"undo": "on"}))
    publish_event(to=[KIM], tenant="acme")
    send_due_deliveries()
    assert (len(outbox.mails) == 2) == ("again" in expected_title)


def test_recipient_page_shows_the_choices_for_each_tenant(admin, api, outbox):
    publish_event(to=[KIM])
    path = f"/recipients/{directory.get_recipient('kim').id}"
    assert "tenant" not in extract_page_text(admin.get(path)).lower()
    defaults = {"types": {"general": {"onsite": False}}}
    api.put("/api/v1/tenants/acme", json={"name": "Acme Ltd", "default_preferences": defaults})
    api.patch("/api/v1/recipients/kim/preferences?tenant=acme", json={"types": {"general": {"email": False}}})
    api.patch("/api/v1/recipients/kim/preferences?tenant=globex", json={"all_emails": False})

    text = extract_page_text(admin.get(path)).partition("Preferences by tenant")[2]
    assert re.search("globex All emails off Acme Ltd All emails on .* On-site off Email off", text)
    publish_event(to=["kim"], tenant="acme")
    assert re.search("Tenant acme .* or the tenant had turned off", extract_page_text(admin.get(path)))
    forecast = extract_page_text(admin.get(f"{path}?type=general&tenant=acme"))
    assert re.search("tenant's default turns off this type in the bell. Email Not sent", forecast)
