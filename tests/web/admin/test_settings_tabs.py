import re

import pytest
from lxml import html

from notify.accounts import admins, api_keys, invites
from notify.models.accounts import AdminRole
from notify.settings import stored_settings
from tests.support.sending import add_destination
from tests.support.web import HTMX_HEADERS, PASSWORD


def extract_secret(page):
    return re.search(r"<code data-secret>([^<]+)", page.text)[1]


def test_invitation_link_uses_the_public_url_and_grants_the_invited_role(admin, client):
    stored_settings.update_settings(base_url="http://notify.example")
    page = admin.post(
        "/settings/team",
        data={"email": "ana@example.com", "role": "support"},
        headers={"X-Forwarded-Host": "x.example"},
    )
    link = extract_secret(page)
    assert link.startswith("http://notify.example/invitation/")
    assert link not in admin.get("/settings/team").text

    path = link.removeprefix("http://notify.example")
    client.fetch_csrf_token(path).post(path, data={"name": "Ana", "password": PASSWORD, "role": "owner"})

    assert "You have the support role" in client.get("/account").text
    assert client.get(path).status_code == 404
    assert invites.list_pending_invites() == []


def test_invitation_requires_the_public_url(admin):
    page = admin.post("/settings/team", data={"email": "ana@example.com", "role": "editor"})
    assert "does not know its public address" in page.text
    assert invites.list_pending_invites() == []


def test_role_change_or_removal_signs_the_admin_out(admin, create_admin_client):
    editor, support = create_admin_client("editor"), create_admin_client("support")
    admin.post(f"/settings/team/{editor.account.id}/role", data={"role": "support"})
    admin.post(f"/settings/team/{support.account.id}/remove")
    assert [member.get("/account").status_code for member in (admin, editor, support)] == [200, 302, 302]
    assert [member.role for member in admins.list_admins()] == [AdminRole.OWNER, AdminRole.SUPPORT]


def test_last_owner_cannot_be_demoted_or_removed(admin, create_admin_client):
    for action in ("role", "remove"):
        response = admin.post(
            f"/settings/team/{admin.account.id}/{action}", data={"role": "editor"}, headers=HTMX_HEADERS
        )
        assert response.status_code == 409
        assert "last owner" in response.headers["HX-Trigger"]
    create_admin_client("owner")
    assert admin.post(f"/settings/team/{admin.account.id}/remove").location == "/sign-in"
    assert len(admins.list_admins()) == 1


def test_api_key_is_shown_once_and_rejected_after_revocation(admin):
    token = extract_secret(admin.post("/settings/api-keys", data={"name": "<b>Shop</b>", "scope": "manage"}))
    page = admin.get("/settings/api-keys").text
    assert token not in page
    assert "&lt;b&gt;Shop" in page
    assert "<b>Shop" not in page

    admin.post(f"/settings/api-keys/{api_keys.authenticate_api_key(token).id}/revoke")
    assert api_keys.authenticate_api_key(token) is None


def test_site_settings_are_saved(admin):
    admin.post("/settings/retries", data={"retry_minutes": "0.5, 10"})
    admin.post("/settings/retention", data={"keep_events_days": "9", "base_url": "https://other.example"})
    form_values = {"site_name": "Shop", "timezone": "Europe/Berlin"}
    page = admin.post("/settings/site", data=form_values | {"email_on": "true"}, follow_redirects=True)
    saved = stored_settings.get_settings()
    assert (saved.site_name, saved.retry_minutes, saved.keep_events_days) == ("Shop", (0.5, 10), 9)
    assert (saved.email_on, saved.base_url) == (False, "")
    assert "settings are saved" in page.text
    assert '<option value="Europe/Berlin" selected>' in page.text


def test_invalid_site_setting_shows_an_error_beside_its_field(admin):
    for name, value in [
        ("site_logo_url", "javascript:alert(1)"),
        ("base_url", "https://shop.example/?a=b"),
        ("base_url", "https://shop.example/settings"),
    ]:
        page = admin.post("/settings/site", data={"site_name": "Typed", name: value})
        assert page.status_code == 422
        assert f'id="field-{name}-error"' in page.text
        assert 'value="Typed"' in page.text
    assert stored_settings.get_settings().site_name == "My site"


def test_invalid_retry_or_retention_setting_shows_an_error_beside_its_field(admin):
    for tab, name, value in [
        ("retries", "retry_minutes", "1, soon"),
        ("retries", "retry_minutes", "nan"),
        ("retention", "keep_events_days", "9" * 5000),
    ]:
        page = admin.post(f"/settings/{tab}", data={name: value})
        assert page.status_code == 422
        assert f'id="field-{name}-error"' in page.text
        assert f'value="{value}"' in page.text


def test_each_settings_tab_is_the_only_current_one_on_its_screen(admin):
    tabs_xpath = "//nav[@aria-label='Settings']//a"
    for url in html.fromstring(admin.get("/settings/site").text).xpath(f"{tabs_xpath}/@href"):
        assert html.fromstring(admin.get(url).text).xpath(f"{tabs_xpath}[@aria-current]/@href") == [url]


def test_discussions_tab_is_listed_only_while_its_pack_is_on(admin):
    assert 'href="/settings/discussions"' not in admin.get("/settings/site").text
    stored_settings.update_settings(packs=["discussions"])
    assert 'href="/settings/discussions"' in admin.get("/settings/site").text


@pytest.mark.parametrize(("role", "is_visible"), [("editor", False), ("owner", True)])
def test_links_are_hidden_from_roles_without_access(create_admin_client, role, is_visible):
    assert ('href="/settings/site"' in create_admin_client(role).get("/account").text) is is_visible


def test_an_invitation_is_also_mailed_when_email_is_on(admin, outbox):
    link = extract_secret(admin.post("/settings/team", data={"email": "ana@example.com", "role": "editor"}))
    outbox.wait_for_mails(1)
    (mail,) = outbox.mails
    assert mail.recipients == ["ana@example.com"]
    assert link in mail.text


def test_shared_settings_are_offered_on_the_channel_form_until_the_channel_is_in_use(admin):
    link = 'href="/settings/shared/telegram"'
    assert link not in admin.get("/settings/destinations").text
    assert link in admin.get("/settings/add-destination/telegram").text
    add_destination(
        "chat", "telegram", {"bot_token": "1:abc", "chat_id": "1", "base_url": "http://127.0.0.1:1"}
    )
    assert link in admin.get("/settings/destinations").text
    assert link in admin.get("/settings/destinations/chat/edit").text
