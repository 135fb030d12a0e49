import base64
import hmac
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from notify.accounts import admins, invites, password_resets, two_factor
from notify.core import clock
from notify.core.errors import InvalidInputError
from notify.db.base import db
from notify.models.accounts import AdminRole
from notify.models.events import Event
from notify.operations import key_rotation
from notify.settings import stored_settings
from tests.support.database import on_both_databases
from tests.support.web import HTMX_HEADERS, PASSWORD


def compute_totp(secret, step_offset=0):
    """Compute the code by RFC 6238, without the library that Notify uses."""
    step = int(clock.now().timestamp()) // 30 + step_offset
    digest = hmac.digest(base64.b32decode(secret), step.to_bytes(8), "sha1")
    return f"{(int.from_bytes(digest[digest[-1] & 15 :][:4]) & 0x7FFFFFFF) % 10**6:06}"


def extract_recovery_codes(response):
    return re.search(r"<code>([a-z2-7\n-]+)</code>", response.text)[1].split()


def start_enrollment(client):
    page = client.post("/account/two-factor/start", follow_redirects=True)
    return re.search(r"<code>([A-Z2-7]{32})</code>", page.text)[1]


def enroll_admin(client):
    """Return the secret and the recovery codes."""
    secret = start_enrollment(client)
    return secret, extract_recovery_codes(
        client.post("/account/two-factor", data={"code": compute_totp(secret)})
    )


def submit_code(client, code):
    return client.fetch_csrf_token().post("/sign-in/code", data={"code": code})


def is_signed_in(client):
    return client.get("/account").status_code == 200


@pytest.fixture
def sign_in_with_password(admin, create_client):
    """Return a function that returns a new client, which has passed the password step as `admin`."""

    def create_pending_client():
        client = create_client().fetch_csrf_token()
        response = client.post("/sign-in", data={"email": admin.account.email, "password": PASSWORD})
        assert response.location == "/sign-in/code"
        return client

    return create_pending_client


@pytest.fixture(autouse=True)
def _start_of_time_step(advance_clock):
    advance_clock(seconds=30.5 - clock.now().timestamp() % 30)


def test_enrollment_needs_a_valid_code_and_revokes_other_sessions(admin, client):
    client.sign_in(admin.account.email)
    secret = start_enrollment(admin)
    for code in (compute_totp(secret, 5), "", "１２３４５６"):
        page = admin.post("/account/two-factor", data={"code": code})
        assert (page.status_code, secret in page.text) == (422, True)
    assert not admins.get_admin(admin.account.id).has_two_factor
    assert secret not in client.get("/account/two-factor", follow_redirects=True).text

    codes = extract_recovery_codes(admin.post("/account/two-factor", data={"code": compute_totp(secret)}))

    assert (len(set(codes)), is_signed_in(admin), is_signed_in(client)) == (10, True, False)
    stored_values = str(vars(admins.get_admin(admin.account.id)))
    assert secret not in stored_values
    assert codes[0].replace("-", "") not in stored_values
    assert admin.get("/account/two-factor").location == "/account"


def test_code_is_accepted_once_and_within_one_time_step(admin, sign_in_with_password, advance_clock):
    secret, _ = enroll_admin(admin)
    client = sign_in_with_password()
    assert "already used. Wait" in submit_code(client, compute_totp(secret)).text
    advance_clock(minutes=2)
    assert [submit_code(client, compute_totp(secret, offset)).status_code for offset in (-2, 2)] == [422, 422]
    assert not is_signed_in(client)
    code = compute_totp(secret, -1)

    assert submit_code(client, f"{code[:3]} {code[3:]}").location == "/"

    assert is_signed_in(client)
    assert submit_code(sign_in_with_password(), code).status_code == 422
    titles = db.session.scalars(select(Event.title).filter_by(type_key="notify.failed_sign_in")).all()
    assert titles == ["A sign-in as owner@example.com was refused: wrong two-factor code"] * 4


@on_both_databases
def test_concurrent_uses_of_a_code_admit_one(app, admin):
    secret, codes = enroll_admin(admin)
    admin_id = admin.account.id

    def try_code(code):
        with app.app_context():
            try:
                return two_factor.consume_code(admin_id, code).name
            except InvalidInputError:
                return ""

    with ThreadPoolExecutor(6) as executor:
        results = executor.map(try_code, [compute_totp(secret, 1), codes[0]] * 3)
    assert sorted(filter(None, results)) == ["RECOVERY", "TOTP"]


def test_recovery_code_works_once_and_new_codes_replace_the_old(admin, sign_in_with_password):
    _, codes = enroll_admin(admin)
    client = sign_in_with_password()
    submit_code(client, f" {codes[0].upper()} ")
    assert "9 unused codes" in client.get("/account").text
    new_codes = extract_recovery_codes(admin.post("/account/two-factor/recovery-codes"))
    client = sign_in_with_password()
    assert [submit_code(client, code).status_code for code in (*codes[:2], new_codes[0])] == [422, 422, 303]


def test_code_attempts_are_limited_per_admin(admin, sign_in_with_password):
    secret, _ = enroll_admin(admin)
    client = sign_in_with_password()
    assert [submit_code(client, "wrong").status_code for _ in range(5)] == [422] * 5
    other_client = sign_in_with_password()
    other_client.environ_base["REMOTE_ADDR"] = "192.0.2.7"
    assert submit_code(other_client, compute_totp(secret, 1)).status_code == 429


def test_pending_sign_in_ends_with_a_timeout_or_a_new_password(admin, sign_in_with_password, advance_clock):
    _, codes = enroll_admin(admin)
    client = sign_in_with_password()
    advance_clock(minutes=11)
    assert submit_code(client, codes[0]).location == "/sign-in"
    client = sign_in_with_password()
    admins.set_password(admin.account.id, "another long password")
    assert submit_code(client, codes[0]).location == "/sign-in"
    assert not is_signed_in(client)


def test_code_step_keeps_the_requested_page(admin, client):
    _, codes = enroll_admin(admin)
    credentials = {"email": admin.account.email, "password": PASSWORD}
    code_url = client.fetch_csrf_token().post(client.get("/topics?q=a").location, data=credentials).location
    assert client.fetch_csrf_token().post(code_url, data={"code": codes[0]}).location == "/topics?q=a"


def test_password_reset_does_not_bypass_the_second_factor(admin, client):
    _, codes = enroll_admin(admin)
    link = f"/reset-password/{password_resets.create_reset_token(admin.account.id)}"

    response = client.fetch_csrf_token(link).post(link, data={"password": "another long password"})

    assert (response.location, is_signed_in(client)) == ("/sign-in/code", False)
    assert client.fetch_csrf_token().post("/account/two-factor/start").location == "/sign-in"
    submit_code(client, codes[0])
    assert is_signed_in(client)


def test_requirement_confines_admins_and_invitees_to_enrollment(admin, create_admin_client, client):
    editor = create_admin_client("editor")
    assert admin.post("/settings/team/two-factor", data={"on": "true"}).status_code == 409
    enroll_admin(admin)
    admin.post("/settings/team/two-factor", data={"on": "true"})
    link = "/invitation/" + invites.create_invite("new@example.com", AdminRole.OWNER, invited_by=1)
    client.fetch_csrf_token(link).post(link, data={"name": "New", "password": PASSWORD})

    for confined_client in (editor, client.fetch_csrf_token("/account/two-factor")):
        assert confined_client.get("/topics", follow_redirects=True).request.path == "/account/two-factor"
        assert confined_client.get("/banners", headers=HTMX_HEADERS).status_code == 401
        assert confined_client.post("/settings/team/two-factor", data={"on": "false"}).status_code == 302
        enroll_admin(confined_client)
        assert is_signed_in(confined_client)
    assert stored_settings.get_settings().two_factor_required
    assert editor.post("/account/two-factor/disable").status_code == 409
    admin.post("/settings/team/two-factor", data={"on": "false"})
    editor.post("/account/two-factor/disable")
    assert (admins.get_admin(editor.account.id).has_two_factor, is_signed_in(editor)) == (False, True)


def test_old_authenticator_works_until_its_replacement_is_confirmed(admin, sign_in_with_password):
    old_secret, old_codes = enroll_admin(admin)
    new_secret = start_enrollment(admin)
    key_rotation.rotate_secret_key()
    assert submit_code(sign_in_with_password(), compute_totp(old_secret, 1)).status_code == 303
    admin.post("/account/two-factor", data={"code": compute_totp(new_secret)})
    client = sign_in_with_password()
    codes = (old_codes[0], compute_totp(new_secret, 1))
    assert [submit_code(client, code).status_code for code in codes] == [422, 303]


def test_owner_resets_the_second_factor_of_another_admin(admin, create_admin_client):
    editor = create_admin_client("editor")
    enroll_admin(editor)
    path = f"/settings/team/{editor.account.id}/reset-two-factor"
    assert path in admin.get("/settings/team").text
    assert [admin.post(path).status_code for _ in range(2)] == [303, 409]
    assert not is_signed_in(editor)
    assert editor.sign_in(editor.account.email).location == "/"


def test_command_resets_the_second_factor(admin, run_cli):
    enroll_admin(admin)
    assert "signed out everywhere" in run_cli("admin", "reset-two-factor", "OWNER@example.com").output
    assert not is_signed_in(admin)
    assert admin.sign_in(admin.account.email).location == "/"
