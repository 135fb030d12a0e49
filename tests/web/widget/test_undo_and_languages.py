"""Undo on the unsubscribe page, long digests, the widget's languages, and origins without a scheme."""

import pytest

from notify.catalog import event_types, type_editing
from notify.core import i18n
from notify.inbox import tokens
from notify.recipients import directory, opt_outs
from notify.settings import stored_settings
from tests.support.mail_links import extract_links
from tests.support.sending import build_recipient, declare_type, publish_event, send_due_deliveries


@pytest.fixture
def send_digest(outbox, advance_clock):
    """Return a function that publishes one event to Kim for each type key, and returns the digest."""

    def publish_and_send(*type_keys):
        for key in set(type_keys):
            declare_type(key)
            type_editing.update_overrides(key, frequency="daily")
        for index, key in enumerate(type_keys):
            link = f"https://shop.example/{index}/"
            publish_event(key, to=[build_recipient("kim")], title=f"Title {index}.", link=link)
        advance_clock(days=1)
        send_due_deliveries()
        return outbox.mails[-1]

    return publish_and_send


def get_owner():
    return opt_outs.get_owner(directory.get_recipient("kim").id)


def test_undo_keeps_a_type_that_was_off_before_even_if_each_request_is_repeated(
    send_digest, client, advance_clock
):
    link = extract_links(send_digest("reply", "tip", "news"))["unsubscribe"]
    opt_outs.set_type_opt_outs(get_owner(), ["tip"], is_opted_out=True)
    advance_clock(minutes=1)
    client.post(link), client.post(link)
    assert len(opt_outs.list_opt_outs(get_owner())) == 3
    for _ in range(2):
        assert client.post(link, data={"undo": ""}).text.count("<li>") == 2
        assert [subject for _, subject in opt_outs.list_opt_outs(get_owner())] == ["tip"]


def test_undo_reports_that_all_emails_are_off(send_digest, client):
    link = extract_links(send_digest("reply", "tip"))["unsubscribe"]
    opt_outs.set_type_opt_outs(get_owner(), [], is_opted_out=True)
    client.post(link)
    html = client.post(link, data={"undo": ""}).text
    assert "All emails are still off" in html
    assert "emails again" not in html
    assert opt_outs.has_type_opt_outs(get_owner(), [])


def test_long_digest_has_the_newest_entries_and_links_to_the_older_ones(send_digest):
    stored_settings.update_settings(site_url="https://shop.example")
    digest = send_digest(*["news"] * 45)
    entries_text, links_text = digest.text.split("and 5 more: https://shop.example")
    for index in range(45):
        assert f"Title {index}." in (links_text if index < 5 else entries_text)
        assert f'href="https://shop.example/{index}/"' in digest.html


@pytest.mark.parametrize(
    ("locale", "expected_html"),
    [
        ("de-AT", "Alle als gelesen markieren"),
        ("es-MX", "Marcar todo como leído"),
        ("fr-CA", "Tout marquer comme lu"),
        ("fr", 'lang="fr" dir="ltr"'),
        ("he", 'dir="rtl"'),
    ],
)
def test_panel_uses_the_recipient_language_and_direction(client, locale, expected_html):
    publish_event(to=[build_recipient("kim", locale=locale)])
    headers = {"Authorization": f"Bearer {tokens.issue_token('kim').token}"}
    assert expected_html in client.get("/widget/api/panel", headers=headers).text


def test_loopback_origin_without_a_scheme_is_saved_as_http(admin):
    origins = "localhost:8310 127.0.0.1:81 https://localhost:8443 localhost.example"
    assert admin.post("/embed", data={"embed_origins": origins}).status_code == 303
    assert stored_settings.get_settings().embed_origins == (
        "http://localhost:8310",
        "http://127.0.0.1:81",
        "https://localhost:8443",
        "https://localhost.example",
    )


def test_browsers_may_run_a_stale_embed_script_during_a_restart(client):
    with client.get("/widget/embed.js") as response:
        assert "stale-while-revalidate" in response.headers["Cache-Control"]


@pytest.mark.parametrize("locale", ["de", "es", "fr"])
def test_every_label_of_a_built_in_type_for_recipients_is_translated(client, locale):
    catalogue = i18n.load_translations("types", locale)._catalog
    assert set(catalogue) - {""} == {
        getattr(event_type.declaration, field)
        for event_type in event_types.get_types_by_key().values()
        for field in ("title", "section", "description")
        if not event_type.declaration.staff
    }
    headers = {"Authorization": f"Bearer {tokens.issue_token('kim').token}"}
    html = client.get(f"/widget/api/preferences?lang={locale}-CH", headers=headers).text
    assert (catalogue["Announcements"] in html, "Announcements" in html) == (True, False)
