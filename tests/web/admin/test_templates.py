import json
import re
import socket

import pytest

from notify.catalog import event_types, media_library, template_selection, templates
from notify.inbox import notices
from notify.operations.editing import history
from notify.operations.editing.template_document import TemplateDocument
from notify.settings import stored_settings
from notify.web.admin.templates import listing
from tests.support.sending import (
    add_destination,
    build_recipient,
    declare_type,
    list_deliveries,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)
from tests.support.template_editor import (
    build_image,
    parse_version_stamp,
    save_layout,
    save_template,
    upload_image,
)
from tests.support.web import HTMX_HEADERS, list_pages


@pytest.fixture
def editor(create_admin_client):
    declare_type(
        "shipped",
        fields={"carrier": {"sample": "DHL"}, "boxes": {"sample": 2}},
        defaults={"subject": "On its way", "bell": "Shipped"},
        translations={"de": {"subject": "Unterwegs"}},
    )
    return create_admin_client("editor")


def send_and_get_mail(outbox, to=None, **event):
    publish_event("shipped", to=[to or build_recipient("kim")], **event)
    send_due_deliveries()
    return outbox.mails[-1]


def get_current_subject(locale=""):
    return templates.get_current_source(event_types.get_event_type("shipped"), locale).subject


def test_only_changed_fields_are_stored_and_others_follow_declaration(editor, outbox):
    save_template(editor, "shipped", {"subject": "On its way"})
    assert template_selection.get_edited_version_ids() == {}

    save_template(editor, "shipped", {"subject": "On its way", "preheader": "Soon <b>there</b>"})
    declare_type("shipped", defaults={"subject": "Left the store"})
    mail = send_and_get_mail(outbox)
    assert (mail.subject, "Soon there" in mail.html) == ("Left the store", True)


def test_unknown_tag_is_reported_and_nothing_is_saved(editor):
    response = save_template(editor, "shipped", {"subject": "With {{ data.carier }}"}, from_name="Depot")
    assert response.status_code == 422
    assert "Did you mean “data.carrier”?" in response.text
    assert (
        template_selection.get_edited_version_ids(),
        event_types.get_event_type("shipped").overrides.from_name,
    ) == ({}, "")


def test_long_mail_warns_and_oversized_mail_is_rejected(editor):
    block = {"type": "text", "html": "word " * 9_900}
    assert "Gmail clips" in save_template(editor, "shipped", {"blocks": [block] * 2}).text
    response = save_template(editor, "shipped", {"blocks": [block] * 5})
    assert (response.status_code, "limit of 200 KB" in response.text) == (422, True)
    assert len(templates.get_current_source(event_types.get_event_type("shipped"), "").blocks) == 2


def test_concurrent_edit_reports_conflict_and_allows_overwrite(editor, admin):
    stale_fingerprint = parse_version_stamp(admin.get("/templates/edit/shipped"))
    latest_fingerprint = parse_version_stamp(save_template(editor, "shipped", {"subject": "First"}))

    conflict_response = save_template(admin, "shipped", {"subject": "Second"}, stamp=stale_fingerprint)
    assert "changed Subject after you opened this page" in conflict_response.text
    assert admin.post("/templates/edit/shipped/reset", data={"stamp": stale_fingerprint}).status_code == 409
    assert get_current_subject() == "First"

    save_template(
        admin, "shipped", {"subject": "Second"}, stamp=stale_fingerprint, overwrite=latest_fingerprint
    )
    assert get_current_subject() == "Second"


def test_earlier_version_can_be_viewed_and_restored_after_reset(editor):
    for subject in ("First", "Second"):
        fingerprint = parse_version_stamp(save_template(editor, "shipped", {"subject": subject}))
    editor.post("/templates/edit/shipped/reset", data={"stamp": fingerprint})
    assert get_current_subject() == "On its way"

    versions, _ = history.list_versions(TemplateDocument(event_types.get_event_type("shipped"), ""))
    url = f"/templates/versions/shipped?version={versions[-1].id}"
    page = editor.get(url)
    assert ">First<" in page.text
    editor.post(url, data={"stamp": parse_version_stamp(page)})
    assert get_current_subject() == "First"


def test_template_locale_follows_recipient_not_actor(editor, outbox):
    for language, subject in {"default": "Edited", "fr": "En route", "fr-CA": "En chemin"}.items():
        save_template(editor, "shipped", {"subject": subject}, language)
    recipients = [
        build_recipient(locale.lower(), locale=locale) for locale in ("fr-CA", "fr-BE", "de-AT", "ja")
    ]
    publish_event("shipped", to=recipients, actor={"id": "fr-ca", "name": "Luc"})
    publish_event("shipped", to=[build_recipient("kim")], actor={"id": "fr-be", "name": "Zoé"})
    send_due_deliveries()
    assert {mail.recipients[0].partition("@")[0]: mail.subject for mail in outbox.mails} == {
        "fr-ca": "En chemin",
        "fr-be": "En route",
        "de-at": "Unterwegs",
        "ja": "Edited",
        "kim": "Edited",
    }


def test_translated_footer_reason_is_sent(editor, outbox):
    save_template(editor, "shipped", {"footer_reason": "Vous avez commandé chez {{ siteName }}."}, "fr")
    footer = send_and_get_mail(outbox, build_recipient("luc", locale="fr")).text.partition("-- \n")[2]
    assert footer.startswith("Vous avez commandé chez Shop.\nPréférences de notification: http")


def test_failing_template_falls_back_to_default_and_delivery_notes_it(editor, outbox):
    save_template(editor, "shipped", {"subject": "{{ 10 | divided_by: data.boxes }} in each"})
    assert send_and_get_mail(outbox, data={"boxes": 5}).subject == "2 in each"
    assert send_and_get_mail(outbox, data={"boxes": 0}).subject == "On its way"
    assert "the default template was used" in editor.get(f"/deliveries/{list_deliveries()[-1].id}").text


def test_disabling_edited_templates_uses_defaults_and_keeps_edits(editor, outbox):
    save_template(editor, "shipped", {"subject": "Edited"})
    editor.post("/templates/edited", data={"on": "false"})
    assert (send_and_get_mail(outbox).subject, get_current_subject()) == ("On its way", "Edited")


def test_preview_uses_sample_or_real_event_and_fetches_nothing(editor, endpoint):
    image = {"type": "image", "url": f"{endpoint.url}/a.png"}
    draft = {"subject": "With {{ data.carrier }}", "blocks": [image]}
    event = publish_event("shipped", to=[build_recipient("kim")], data={"carrier": "UPS"})
    for query, subject in {"": "With DHL", f"?event={event.id}": "With UPS"}.items():
        assert (
            editor.post(f"/templates/preview/shipped{query}", json=draft).json["mail"]["subject"] == subject
        )
    assert (endpoint.sockets, template_selection.get_edited_version_ids()) == ([], {})


def test_test_send_uses_unsaved_draft_and_shows_server_response(editor, outbox):
    form = {"wording": json.dumps({"subject": "Draft"}), "from_name": "Depot"}
    assert "Queued" in editor.post("/templates/edit/shipped/test", data=form).text
    (mail,) = outbox.mails
    assert (mail.recipients, mail.subject) == (["editor@example.com"], "Draft")
    assert mail.message["From"] == "Depot <shop@example.test>"

    outbox.replies["RCPT"] = "550 5.1.1 Nobody here"
    assert "Nobody here" in editor.post("/templates/edit/shipped/test", data=form).text


def test_sender_reply_to_and_delay_are_applied_and_summarized(editor, outbox, advance_clock):
    sender = {"from_address": "depot@example.test", "reply_to": "{{ data.carrier }}@example.test"}
    response = save_template(editor, "shipped", delay="10", only_if_unread="on", **sender)
    assert "after 10 minutes, only if still unread" in response.text

    publish_event("shipped", to=[build_recipient("kim")], data={"carrier": "dhl"})
    send_due_deliveries()
    assert list_outcomes() == ["pending: delayed"]
    advance_clock(minutes=10)
    send_due_deliveries()
    headers = outbox.mails[0].message
    assert (headers["From"], headers["Reply-To"]) == ("Shop <depot@example.test>", "dhl@example.test")


@pytest.mark.parametrize(
    ("form", "expected_message"),
    [({"reply_to": "nobody"}, "Reply to"), ({"delay": "31", "delay_unit": "days"}, "at most 30 days")],
)
def test_invalid_send_setting_is_reported_and_template_is_not_saved(editor, form, expected_message):
    assert expected_message in save_template(editor, "shipped", {"subject": "Edited"}, **form).text
    assert template_selection.get_edited_version_ids() == {}


def test_default_frequency_applies_to_recipients_without_preference(editor, api, outbox, advance_clock):
    assert "in the daily digest" in save_template(editor, "shipped", frequency="daily").text
    api.put("/api/v1/recipients/ana", json={"email": "ana@example.test"})
    api.patch("/api/v1/recipients/ana/preferences", json={"types": {"shipped": {"frequency": "instant"}}})
    publish_event("shipped", to=["ana", build_recipient("kim")])
    send_due_deliveries()
    assert outbox.recipients == ["ana@example.test"]
    advance_clock(days=1)
    send_due_deliveries()
    assert outbox.recipients == ["ana@example.test", "kim@example.test"]


def test_type_is_sent_with_provider_template_and_posted_to_chat(editor, outbox, start_fake_provider):
    provider, chat = start_fake_provider("sendgrid"), start_fake_provider("slack")
    provider.templates = ["Parcel"]
    add_destination("sg", "sendgrid", provider.settings)
    add_destination("team", "slack", chat.settings, title="Team chat")
    assert "Also post this type to Team chat" in editor.get("/templates/edit/shipped").text
    assert 'value="sg/d-0"' in editor.get("/templates/edit/shipped/provider/sg").text

    save_template(editor, "shipped", provider_template="sg/d-0", posts="team")
    publish_event("shipped", to=[build_recipient("kim")], data={"carrier": "UPS"})
    send_due_deliveries()
    (message,) = provider.accepted_messages
    assert message["template_id"] == "d-0"
    assert message["personalizations"][0]["dynamic_template_data"]["data"] == {"carrier": "UPS"}
    assert (len(chat.accepted_messages), outbox.mails) == (1, [])

    save_template(editor, "shipped")
    assert send_and_get_mail(outbox).subject == "On its way"
    assert (len(chat.accepted_messages), len(provider.accepted_messages)) == (1, 1)


def test_every_channel_has_working_panel(editor, outbox, start_fake_provider, endpoint):
    providers = {name: start_fake_provider(name) for name in ("discord", "teams", "telegram", "brevo")}
    for name, service in providers.items():
        add_destination(name, name, service.settings)
    add_destination("webhook", "webhook", {"url": endpoint.url})
    posts, page = ["discord", "teams", "telegram", "webhook"], editor.get("/templates/edit/shipped").text
    assert all(f"Also post this type to {name}" in page for name in posts)
    providers["brevo"].templates = []
    assert "has no active template yet" in editor.get("/templates/edit/shipped/provider/brevo").text
    providers["brevo"].templates = ["Parcel"]
    panel = editor.get("/templates/edit/shipped/provider/brevo?fresh=1").text

    save_template(editor, "shipped", provider_template=re.search(r"brevo/\d+", panel)[0], posts=posts)
    publish_event("shipped", to=[build_recipient("kim")])
    send_due_deliveries()
    assert (list_outcomes(), outbox.mails) == (["sent"] * 5, [])
    assert [len(service.accepted_messages) for service in providers.values()] == [1] * 4


def test_provider_error_is_shown_and_selected_template_is_kept(editor, start_fake_provider):
    add_destination("sg", "sendgrid", start_fake_provider("sendgrid").settings | {"api_key": "wrong"})
    panel = editor.get("/templates/edit/shipped/provider/sg?provider_template=sg/d-7").text
    assert "authorization grant is invalid" in panel
    assert 'value="sg/d-7" selected' in panel


def test_provider_templates_are_not_fetched_from_private_address(
    editor, start_fake_provider, set_config, monkeypatch
):
    provider = start_fake_provider("sendgrid")
    port = provider.endpoint.port
    add_destination("sg", "sendgrid", provider.settings | {"base_url": f"http://provider.test:{port}"})
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda *_, **__: [(socket.AF_INET, 0, 0, "", ("127.0.0.1", port))]
    )
    set_config(allow_networks="")
    assert "private or local" in editor.get("/templates/edit/shipped/provider/sg").text
    assert provider.endpoint.sockets == []


def test_bell_line_edit_keeps_icon_and_empty_line_uses_default(editor):
    def save_bell_line(**form):
        url = "/templates/row/shipped/bell"
        editor.post(url, data={"stamp": parse_version_stamp(editor.get(url)), **form}, headers=HTMX_HEADERS)
        (notice,) = notices.list_notices("kim").items
        return notice.text, notice.icon_url

    image = upload_image(editor, build_image()).json
    publish_event("shipped", to=[build_recipient("kim")], data={"carrier": "UPS"})
    icon = {"icon": "media", "image": f"media:{image['name']}"}
    assert save_bell_line(bell="With {{ data.carrier }}", **icon) == (
        "With UPS",
        media_library.get_image_url(image["name"]),
    )
    assert save_bell_line(bell="", **icon) == ("Shipped", media_library.get_image_url(image["name"]))
    save_template(editor, "shipped", {"bell": "From the editor"})
    assert notices.list_notices("kim").items[0].icon_url == media_library.get_image_url(image["name"])


def test_list_filters_by_search_text_and_edited_state(editor):
    save_template(editor, "shipped", {"subject": "Edited"})
    for query, expected_key in {"show=edited": "shipped", "q=WELCOME": "account.welcome"}.items():
        page = editor.get(f"/templates?{query}").text
        assert (page.count("data-type="), f'data-type="{expected_key}"' in page) == (1, True)


def test_admin_creates_type_and_custom_field_survives_redeclaration(editor):
    editor.post("/templates/new", data={"title": "Café opened", "channels": "email"})
    assert event_types.get_publishable_type("cafe_opened").has_email
    assert "already" in editor.post("/templates/new", data={"title": "Shipped"}).text

    editor.post("/templates/fields/shipped", data={"name": "weight", "sample": "2 kg"})
    declare_type("shipped")
    preview = editor.post("/templates/preview/shipped", json={"subject": "{{ data.weight }}"}).json
    assert (preview["problems"], preview["mail"]["subject"]) == ([], "2 kg")


def test_layout_applies_to_mail_and_rejects_stale_save(editor, admin, outbox):
    stale_fingerprint = parse_version_stamp(admin.get("/templates/layout"))
    logo = upload_image(editor, build_image()).json["name"]
    links = {"link_label": "Help", "link_url": "https://shop.test/help"}
    save_layout(
        editor, logo_url=f"media:{logo}", button_colour="0A7D55", footer_note="{{ siteName }} Ltd", **links
    )
    mail = send_and_get_mail(outbox, link="https://shop.test/7")
    assert f'src="http://notify.test/media/{logo}"' in mail.html
    assert "#0a7d55" in mail.html
    assert mail.text.endswith("Help: https://shop.test/help\nShop Ltd\n")

    response = save_layout(admin, font="georgia", button_colour="#111111", stamp=stale_fingerprint)
    assert "changed Button colour after you opened this page" in response.text
    assert stored_settings.get_settings().layout.font == "system"


def test_search_finds_types_of_disabled_pack(editor):
    page = editor.get("/templates?q=order").text
    assert ("In packs that are off" in page, "Order confirmation" in page) == (True, True)
    assert "No type matches" in editor.get("/templates?q=zebra").text
    stored_settings.update_settings(packs=["store"])
    assert "In packs that are off" not in editor.get("/templates?q=order").text


def test_list_shows_every_type_once_across_pages(editor, monkeypatch):
    def list_keys(page):
        return re.findall(r'data-type="([^"]+)"', page)

    expected_keys = list_keys(editor.get("/templates").text)
    monkeypatch.setattr(listing, "PAGE_SIZE", 7)
    pages = list_pages(editor, "/templates")
    assert len(pages) > 2
    assert sorted(key for page in pages for key in list_keys(page)) == sorted(expected_keys)
    assert ["In packs that are off" in page for page in pages] == [False] * (len(pages) - 1) + [True]
