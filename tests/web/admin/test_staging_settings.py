"""The Settings > Staging screen."""

import pytest

from notify.core import config
from notify.settings import stored_settings
from tests.support.sending import build_recipient, publish_event, send_due_deliveries

SETTINGS_PATH = "/settings/staging"


@pytest.mark.parametrize(
    ("mode", "state", "expected_addresses"),
    [
        ("off", "off", ["dev@team.test", "kim@example.test"]),
        ("inbox", "on", ["dev@team.test"]),
        ("redirect", "on", ["dev@team.test", "qa@team.test"]),
    ],
)
def test_saved_mode_decides_where_mail_goes(admin, outbox, mode, state, expected_addresses):
    stored_settings.update_settings(staging="inbox" if mode == "redirect" else "qa@team.test")
    values = {"mode": mode, "address": "qa@team.test", "staging_domains": "team.test, other.test"}
    page = admin.post(SETTINGS_PATH, data=values, follow_redirects=True).text
    assert f"The settings are saved. Staging is {state}." in page
    assert f'value="{mode}" checked' in page

    publish_event(to=[build_recipient("kim"), build_recipient("dev", email="dev@team.test")])
    send_due_deliveries()
    assert sorted(outbox.recipients) == expected_addresses


@pytest.mark.parametrize(
    ("name", "value"), [("address", ""), ("address", "inbox"), ("staging_domains", "not a/domain")]
)
def test_invalid_value_shows_an_error_beside_its_field(admin, name, value):
    page = admin.post(SETTINGS_PATH, data={"mode": "redirect", "address": "qa@team.test", name: value})
    assert (page.status_code, f'id="field-{name}-error"' in page.text) == (422, True)
    assert stored_settings.get_settings().staging == ""


def test_new_address_is_refused_unless_mail_is_redirected(admin):
    page = admin.post(SETTINGS_PATH, data={"mode": "off", "address": "qa@team.test"})
    assert (page.status_code, "Choose the redirect mode" in page.text) == (422, True)


def test_variable_fixes_the_mode_but_not_the_exempt_domains(admin, monkeypatch):
    monkeypatch.setitem(vars(config.get_config()), "staging", "inbox")
    values = {"mode": "redirect", "address": "qa@team.test", "staging_domains": "team.test"}
    assert (
        "NOTIFY_STAGING sets the mode" in admin.post(SETTINGS_PATH, data=values, follow_redirects=True).text
    )
    settings = stored_settings.get_settings()
    assert (settings.staging, settings.staging_domains) == ("", ("team.test",))
