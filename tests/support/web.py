"""Web client fixtures (anonymous, signed in, or with an API key) and a live server on loopback."""

import html
import itertools
import re
import threading
from functools import partial
from urllib.parse import urlsplit

import pytest
from flask.testing import FlaskClient
from jinja2 import FileSystemBytecodeCache
from werkzeug.datastructures import Headers
from werkzeug.serving import WSGIRequestHandler, make_server

from notify.accounts import admin_sessions, admins, api_keys
from notify.core import clock
from notify.db import config_cache
from notify.db.base import db
from notify.models.accounts import AdminRole, ApiKeyScope
from notify.settings import stored_settings

PASSWORD = "correct horse battery"
HTMX_HEADERS = {"HX-Request": "true"}


def extract_page_text(response):
    assert response.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", response.text)).split())


def list_pages(client, url):
    """Return the HTML of the page at `url`, and of each page after it."""
    page = client.get(url).text
    next_link = re.search(r'href="([^"]+)" rel="next"', page)
    return [page, *(list_pages(client, html.unescape(next_link[1])) if next_link else ())]


def reset_session_age(session_id):
    now = clock.now()
    admin_sessions.update_session(session_id, created_at=now, last_seen_at=now, authenticated_at=now)


class AppClient(FlaskClient):
    """Sends `headers` with every request, then expires the test's session so that it sees the changes."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.headers = {}

    def open(self, *args, **kwargs):
        if args and isinstance(args[0], str):
            headers = Headers(self.headers)
            headers.update(Headers(kwargs.get("headers")))
            kwargs["headers"] = headers
        response = super().open(*args, **kwargs)
        config_cache.clear_cached_revision()
        db.session.expire_all()
        return response

    def fetch_csrf_token(self, path="/sign-in"):
        page = self.get(urlsplit(stored_settings.get_settings().public_url).path + path)
        self.headers["X-CSRFToken"] = re.search(r'name="csrf-token" content="([^"]+)"', page.text)[1]
        return self

    def sign_in(self, email, password=PASSWORD):
        response = self.fetch_csrf_token().post("/sign-in", data={"email": email, "password": password})
        if response.status_code == 303:
            self.fetch_csrf_token("/account")
        return response


@pytest.fixture(scope="session")
def compiled_templates(tmp_path_factory):
    return FileSystemBytecodeCache(tmp_path_factory.mktemp("templates"))


@pytest.fixture
def create_client(app, compiled_templates):
    """Return a factory of anonymous clients, each with its own cookies."""
    app.jinja_env.bytecode_cache = compiled_templates
    app.test_client_class = AppClient
    return app.test_client


@pytest.fixture
def client(create_client):
    return create_client()


@pytest.fixture
def create_admin_client(create_client, clock_listeners):
    """Return a factory of clients signed in as a new admin: `create_admin_client("editor")`.

    Each client sends a CSRF token, and its `account` is the Admin. `advance_clock` does not age its session.
    """
    numbers = itertools.count(1)

    def create_signed_in_client(role=AdminRole.OWNER):
        role, number = AdminRole(role), next(numbers)
        email = f"{role}@example.com"
        email = f"{role}{number}@example.com" if admins.find_admin(email) else email
        client = create_client()
        client.account = admins.create_admin(email, PASSWORD, role=role, name=role.title())
        assert client.sign_in(email).status_code == 303
        (session,) = admin_sessions.list_sessions(client.account.id)
        clock_listeners.append(partial(reset_session_age, session.id))
        return client

    return create_signed_in_client


@pytest.fixture
def admin(create_admin_client):
    return create_admin_client(AdminRole.OWNER)


@pytest.fixture
def create_api_client(create_client):
    """Return a factory of clients with a new API key, stored as `key`: `create_api_client("publish")`."""

    def create_client_with_key(scope=ApiKeyScope.MANAGE):
        client = create_client()
        client.key = api_keys.create_api_key(f"Tests ({scope})", ApiKeyScope(scope))
        client.headers = {"Authorization": f"Bearer {client.key}", "Accept": "application/json"}
        return client

    return create_client_with_key


@pytest.fixture
def api(create_api_client):
    return create_api_client(ApiKeyScope.MANAGE)


class SilentRequestHandler(WSGIRequestHandler):
    def log_request(self, *args):
        pass


@pytest.fixture
def live_url(app, create_client):
    """Serve the application on a loopback port, store the URL as `base_url`, and yield it."""
    server = make_server("127.0.0.1", 0, app, threaded=True, request_handler=SilentRequestHandler)
    url = f"http://127.0.0.1:{server.port}"
    stored_settings.update_settings(base_url=url)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
    thread.start()
    yield url
    server.shutdown()
    thread.join()
