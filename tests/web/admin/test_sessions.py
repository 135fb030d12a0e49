import re

import pytest
from lxml import html
from sqlalchemy import func, select
from sqlalchemy.exc import OperationalError

from notify.accounts import admin_sessions, admins, api_keys
from notify.accounts.user_agents import format_user_agent
from notify.core import limits
from notify.db.base import db
from notify.models.accounts import AdminSession
from notify.privacy import pruning
from notify.settings import stored_settings
from notify.web.admin import password_confirmation
from tests.support.web import PASSWORD, extract_page_text

FIREFOX = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"


@pytest.fixture
def laptop(admin, client):
    """A second session of `admin`, which ages with the clock."""
    client.environ_base |= {"HTTP_USER_AGENT": FIREFOX, "REMOTE_ADDR": "192.0.2.7"}
    client.sign_in(admin.account.email)
    return client


def copy_cookie(source, target):
    target.set_cookie("notify_session", source.get_cookie("notify_session").value)
    assert target.get("/account").status_code == 200
    return target


def list_statuses(*clients):
    return [client.get("/account").status_code for client in clients]


def test_sign_out_ends_a_copied_cookie_but_no_other_session(admin, laptop, create_client):
    copy = copy_cookie(laptop, create_client())
    laptop.post("/sign-out")
    assert list_statuses(laptop, copy, admin) == [302, 302, 200]


def test_account_lists_and_revokes_only_own_sessions(admin, laptop, create_admin_client):
    page = admin.get("/account")
    assert "Firefox on Linux 192.0.2.7" in extract_page_text(page)
    (path,) = re.findall(r"/account/sessions/\d+/revoke", page.text)
    assert "had already ended" in create_admin_client().post(path, follow_redirects=True).text
    assert list_statuses(laptop) == [200]

    assert "The session is revoked." in admin.post(path, follow_redirects=True).text

    assert list_statuses(laptop, admin) == [302, 200]


def test_session_records_its_last_use_expires_and_is_pruned(admin, laptop, advance_clock):
    advance_clock(days=29)
    laptop.environ_base["REMOTE_ADDR"] = "192.0.2.8"
    assert list_statuses(laptop) == [200]
    assert "192.0.2.8" in admin.get("/account").text
    advance_clock(days=1)
    assert list_statuses(laptop) == [302]
    assert "Firefox" not in admin.get("/account").text
    pruning.prune_expired_records()
    assert db.session.scalar(select(func.count(AdminSession.id))) == 1


def test_session_limit_evicts_the_least_recently_used(admin, laptop):
    for _ in range(limits.MAX_SESSIONS_PER_ADMIN - 1):
        admin_sessions.create_session(admin.account.id, ip="", user_agent="")
    assert list_statuses(admin, laptop) == [302, 200]


def test_removing_an_admin_deletes_their_sessions(admin, create_admin_client):
    editor_id = create_admin_client("editor").account.id
    admins.delete_admin(editor_id)
    assert admin_sessions.list_sessions(editor_id) == []


def test_sign_in_on_a_full_disk_gives_a_short_revocable_session(
    admin, create_client, monkeypatch, advance_clock
):
    def raise_disk_full(*args, **kwargs):
        raise OperationalError("INSERT", {}, OSError("database or disk is full"))

    monkeypatch.setattr(admin_sessions, "create_session", raise_disk_full)
    client = create_client()
    client.sign_in(admin.account.email)
    copy = copy_cookie(client, create_client())
    client.post("/sign-out")
    assert list_statuses(copy) == [302]
    client.sign_in(admin.account.email)
    assert list_statuses(client) == [200]
    advance_clock(minutes=15)
    assert list_statuses(client) == [302]


@pytest.mark.parametrize(
    ("user_agent", "expected"),
    [
        ("Mozilla/5.0 (Windows NT 10.0) Chrome/140.0 Safari/537.36 Edg/140.0", "Edge on Windows"),
        ("Mozilla/5.0 (Linux; Android 10) Chrome/140.0 Mobile Safari/537.36", "Chrome on Android"),
        ("Mozilla/5.0 (iPhone; CPU iPhone OS 18_0 like Mac OS X) Safari/604.1", "Safari on iPhone"),
        ("", "Unknown browser"),
    ],
)
def test_user_agent_label(user_agent, expected):
    assert format_user_agent(user_agent) == expected


def submit_password_prompt(client, page, password):
    values = dict(html.fromstring(page.text).forms[0].form_values())
    return client.post(page.request.path, data=values | {"confirmation_password": password})


def test_password_prompt_keeps_the_input_and_runs_the_change_once(laptop, advance_clock):
    advance_clock(minutes=15)
    name = 'Shop "A" <b>&'
    page = laptop.post("/settings/api-keys", data={"name": name, "scope": "send"})
    page = submit_password_prompt(laptop, page, "a wrong password")
    assert "not your current password" in page.text
    assert "a wrong password" not in page.text
    assert api_keys.list_api_keys() == []

    assert "nk_" in submit_password_prompt(laptop, page, PASSWORD).text

    assert [(key.name, key.scope) for key in api_keys.list_api_keys()] == [(name, "send")]
    advance_clock(minutes=14)
    assert laptop.post(f"/settings/api-keys/{api_keys.list_api_keys()[0].id}/revoke").status_code == 303


def test_password_prompt_shares_the_rate_limit_of_the_account_forms(laptop, advance_clock):
    advance_clock(minutes=15)
    for _ in range(5):
        assert laptop.post("/settings/team", data={"confirmation_password": "wrong"}).status_code == 422
        assert laptop.post("/account/password", data={"current_password": "wrong"}).status_code == 422
    assert laptop.post("/settings/team", data={"confirmation_password": PASSWORD}).status_code == 429


def test_changes_to_the_team_keys_and_mail_destination_need_the_password(app, laptop, advance_clock):
    advance_clock(minutes=15)
    protected_paths = (
        *("/settings/team", "/settings/team/1/role", "/settings/team/1/remove", "/settings/team/two-factor"),
        *("/settings/api-keys/1/revoke", "/settings/smtp", "/embed/rotate", "/account/two-factor/start"),
        *("/settings/email", "/settings/email/backup/smtp", "/settings/add-destination/smtp"),
        *("/settings/destinations/smtp/edit", "/account/two-factor/disable", "/settings/site"),
        "/settings/staging",
    )
    for path in protected_paths:
        assert "X-Password-Required" in laptop.post(path, data={"base_url": "http://x.test"}).headers, path
    unchanged_values = {"base_url": stored_settings.get_settings().public_url}
    assert "X-Password-Required" not in laptop.post("/settings/site", data=unchanged_values).headers
    assert laptop.get("/settings/team").status_code == 200
    assert app.view_functions.keys() >= password_confirmation.PROTECTED_ENDPOINTS
