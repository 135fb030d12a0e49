"""Every widget browser test in Debian's Firefox, which Playwright drives through WebDriver BiDi."""

import os
import shlex
import socket
import sys

import pytest
from playwright.sync_api import Locator, sync_playwright

from tests.browser import (
    test_bell,
    test_contacts_widget,
    test_inbox_features,
    test_preferences_widget,
    test_widget_recovery,
)
from tests.support import firefox_bidi_relay
from tests.support.firefox import build_isolation_preferences
from tests.support.servers import require_program

PREFERENCES = {
    # Playwright's input events do not reach an iframe in another process.
    "fission.webContentIsolationStrategy": 0,
    # Blocks third-party cookies and storage, and with them an iframe's BroadcastChannel.
    "network.cookie.cookieBehavior": 1,
}

# Collects the tests and fixtures of these modules again, with the `browser` fixture below.
for module in (
    test_bell,
    test_contacts_widget,
    test_inbox_features,
    test_preferences_widget,
    test_widget_recovery,
):
    globals().update({name: value for name, value in vars(module).items() if not name.startswith("_")})


@pytest.fixture(autouse=True)
def replace_taps_with_clicks(monkeypatch):
    """Playwright sends no input for a tap over WebDriver BiDi."""
    monkeypatch.setattr(Locator, "tap", Locator.click)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    home_directory = tmp_path_factory.mktemp("firefox")
    command = [sys.executable, "-P", firefox_bidi_relay.__file__, require_program("firefox-esr")]
    launcher_path = home_directory / "launch"
    launcher_path.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
    launcher_path.chmod(0o700)
    with socket.socket() as refusing_socket, sync_playwright() as playwright:
        refusing_socket.bind(("127.0.0.1", 0))
        firefox = playwright.firefox.launch(
            channel="moz-firefox",
            executable_path=launcher_path,
            firefox_user_prefs=build_isolation_preferences(refusing_socket.getsockname()[1]) | PREFERENCES,
            env={"PATH": os.defpath, "HOME": str(home_directory), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
        )
        yield firefox
        firefox.close()
