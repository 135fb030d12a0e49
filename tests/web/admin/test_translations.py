import pytest

from notify.catalog import event_types
from notify.settings import stored_settings
from tests.support.sending import build_recipient, declare_type, publish_event, send_due_deliveries
from tests.support.template_editor import parse_version_stamp, save_layout, save_template
from tests.support.web import HTMX_HEADERS

DEFAULT_FOOTER = {"footer_note": "Open daily", "link_label": "Help", "link_url": "https://shop.test/help"}
GERMAN_FOOTER = {"footer_locale": "de", "link_label:de": "Hilfe", "link_url:de": "https://shop.test/hilfe"}


@pytest.fixture
def send_and_get_footer(outbox):
    declare_type("shipped", title="Shipment")

    def send_mail(locale):
        publish_event("shipped", to=[build_recipient("kim", locale=locale)])
        send_due_deliveries()
        return outbox.mails[-1].text.partition("-- \n")[2]

    return send_mail


def test_footer_uses_closest_locale_of_recipient(admin, send_and_get_footer):
    notes = {"footer_note:de": "{{ siteName }} GmbH", "footer_note:de-AT": "Servus"}
    save_layout(admin, **DEFAULT_FOOTER | GERMAN_FOOTER | notes | {"footer_locale": ["de", "de-AT"]})
    admin.post("/templates/layout/reset", data={"stamp": parse_version_stamp(admin.get("/templates/layout"))})

    assert send_and_get_footer("de-CH").endswith("Hilfe: https://shop.test/hilfe\nShop GmbH\n")
    assert send_and_get_footer("de-AT").endswith("Hilfe: https://shop.test/hilfe\nServus\n")
    assert send_and_get_footer("fr").endswith("Help: https://shop.test/help\nOpen daily\n")


def test_translated_footer_error_names_its_language(admin):
    for invalid_fields, expected_text in [
        ({"footer_note:de": "{{ noticeLink }}"}, "Footer note in German</button>: The footer cannot show"),
        ({"link_url:de": "hilfe"}, "Footer links in German</button>: Must be an absolute URL"),
    ]:
        assert expected_text in save_layout(admin, **GERMAN_FOOTER | invalid_fields).text
    assert stored_settings.get_settings().layout.footer_translations == ()
    duplicate_response = admin.post(
        "/templates/layout/footer", data=GERMAN_FOOTER | {"new_language": "de"}, headers=HTMX_HEADERS
    )
    assert "German already" in duplicate_response.text + str(duplicate_response.headers)


def test_type_title_is_translated_until_locale_is_reset(admin, send_and_get_footer):
    default_fingerprint = parse_version_stamp(admin.get("/templates/edit/shipped"))
    save_template(admin, "shipped", {"subject": "Unterwegs"}, "de", title="Versand")
    assert save_template(admin, "shipped", {"subject": "Sent"}, stamp=default_fingerprint).status_code == 200
    assert "„Versand“" in send_and_get_footer("de-AT")
    assert "“Shipment”" in send_and_get_footer("en")

    fingerprint = parse_version_stamp(admin.get("/templates/edit/shipped?language=de"))
    admin.post("/templates/edit/shipped/reset?language=de", data={"stamp": fingerprint})
    assert event_types.get_event_type("shipped").get_label("title", "de") == "Shipment"


def test_password_reset_mail_has_private_footer_without_preferences_link(outbox):
    for locale in ("en", "de"):
        publish_event(
            "account.password_reset", to=[build_recipient("kim", locale=locale)], link="https://shop.test/r"
        )
        send_due_deliveries()
    english, german = (mail.text.partition("-- \n")[2] for mail in outbox.mails)
    assert english == "This email from Shop is only for you. Please do not forward it.\n"
    assert german.startswith("Diese E-Mail von Shop ist nur für Sie")
    assert "preferences" not in outbox.mails[0].html


def test_preferences_show_translated_description_and_section(admin, api, client):
    declare_type("paid", title="Paid", section="Orders")
    declare_type("shipped", title="Shipped", section="Orders", description="When a parcel leaves.")
    token = api.post("/api/v1/recipients/kim/widget-token", json={}).json["token"]

    def get_preferences_html(language):
        headers = {"Authorization": f"Bearer {token}"}
        return client.get(f"/widget/api/preferences?lang={language}", headers=headers).text

    sibling_fingerprint = parse_version_stamp(admin.get("/templates/edit/paid?language=de"))
    save_template(admin, "shipped", {}, "de", description="Wenn ein <Paket> geht.", section="Bestellungen")
    assert ">Bestellungen</h2>" in get_preferences_html("de-AT")
    assert "Wenn ein &lt;Paket&gt; geht." in get_preferences_html("de-AT")
    assert ">Orders</h2>" in get_preferences_html("en")
    assert "When a parcel leaves." in get_preferences_html("en")
    assert 'language=de"' in admin.get("/templates/edit/shipped").text
    stale_response = save_template(admin, "paid", {}, "de", section="Aufträge", stamp=sibling_fingerprint)
    assert "Owner changed Translated section" in stale_response.text

    fingerprint = parse_version_stamp(admin.get("/templates/edit/shipped?language=de"))
    admin.post("/templates/edit/shipped/reset?language=de", data={"stamp": fingerprint})
    assert "When a parcel leaves." in get_preferences_html("de")
    assert ">Bestellungen</h2>" in get_preferences_html("de")
