"""Fixtures for the example forum on `localhost` and Notify on `127.0.0.1`: two sites to a browser."""

import threading
from contextlib import ExitStack, contextmanager

import pytest
from werkzeug.serving import make_server

from examples.forum.app import create_app
from notify.accounts import api_keys
from notify.client import Client
from notify.db import config_cache
from notify.models.accounts import ApiKeyScope
from notify.server import runner
from notify.settings import encryption, stored_settings
from tests.support.servers import find_free_port
from tests.support.web import SilentRequestHandler


@contextmanager
def serve_with_uvicorn(app, port=0):
    """Serve `app` from a thread, as `notify serve` does, and yield its URL."""
    ready = threading.Event()
    with runner.create_listener("127.0.0.1", port) as listener:
        server = runner.UvicornServer(app, on_ready=ready.set)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        assert ready.wait(30)
        try:
            yield runner.get_local_url(listener)
        finally:
            server.should_exit = True
            thread.join()


class ForumHarness:
    def __init__(self, stack, notify_url, directory):
        port = find_free_port()
        self.url, self.notify_url = f"http://localhost:{port}", notify_url
        stored_settings.update_settings(
            base_url=notify_url,
            site_name="Gig Guide",
            packs=["account", "discussions"],
            embed_origins=[self.url],
        )
        api_key = api_keys.create_api_key("Forum", ApiKeyScope.PUBLISH)
        self.client = stack.enter_context(
            Client(notify_url, api_key, widget_secret=encryption.get_secret("widget"))
        )
        self.app = create_app(self.url, self.client, directory / "forum.db")
        config_cache.clear_cached_revision()
        self._html = ""
        self.app.add_url_rule("/embed-test", "embed_test", lambda: self._html)
        forum_server = make_server(
            "127.0.0.1", port, self.app, threaded=True, request_handler=SilentRequestHandler
        )
        threading.Thread(target=forum_server.serve_forever, args=(0.01,), daemon=True).start()
        stack.callback(forum_server.shutdown)

    def open_page(self, page, path="/", member="kim"):
        """Open the forum's `path` in `page`, signed in as `member`, and return `page`."""
        session = self.app.session_interface.get_signing_serializer(self.app).dumps({"member": member})
        page.context.add_cookies([{"name": "forum_session", "value": session, "url": self.url}])
        page.goto(self.url + path)
        return page

    def open_embed_page(self, page, html):
        """Open a forum page that contains the embed script and `html`."""
        script = f'<script src="{self.notify_url}/widget/embed.js" defer></script>'
        self._html = f'<!doctype html><meta charset="utf-8">{script}{html}'
        return self.open_page(page, "/embed-test")

    def add_post(self, author, text, thread=None, replies_to=None):
        """Add and report a post. If `thread` is None, start a thread with `text` as its title."""
        store = self.app.extensions["store"]
        post = store.add_post(thread or store.add_thread(text, author), author, text, replies_to)
        self.app.extensions["notifications"].report_post(post)
        return post


@pytest.fixture
def server_stack(live_url):
    """Yield an ExitStack for the test's servers. Request it before `page`, so that the page closes first."""
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def forum(app, server_stack, tmp_path):
    return ForumHarness(server_stack, server_stack.enter_context(serve_with_uvicorn(app)), tmp_path)


def locate_widget_frame(page, name):
    """Return the FrameLocator of the widget `name`: `bell`, `panel`, `inbox` or `preferences`."""
    return page.frame_locator(f'iframe[src*="/widget/{name}"]')


def locate_badge(page):
    return locate_widget_frame(page, "bell").locator(".bell-button:not([hidden]) .badge")


def get_widget_frame(page, name):
    """Return the Frame of the widget `name`. Unlike a FrameLocator, it can evaluate scripts."""
    return page.locator(f'iframe[src*="/widget/{name}"]').element_handle().content_frame()


def open_panel(page):
    locate_widget_frame(page, "bell").get_by_role("button").click()
    return locate_widget_frame(page, "panel")
