"""Serves the application at its public URL, which may have a path prefix and be behind proxies."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote, urlsplit
from wsgiref.types import StartResponse, WSGIEnvironment

from flask import Flask, current_app
from sqlalchemy.exc import SQLAlchemyError
from werkzeug.middleware.proxy_fix import ProxyFix

from notify.core import config
from notify.core.errors import ConflictError, InvalidInputError
from notify.db.base import db
from notify.settings import stored_settings

_VALID_PUBLIC_URL = re.compile(
    r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?(?P<path>(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*)"
)


@dataclass(frozen=True, slots=True)
class ParsedPublicUrl:
    path: str = ""
    script_name: str = ""  # `path` in WSGI's encoding
    is_https: bool = False


@lru_cache(maxsize=8)
def _parse_public_url(url: str) -> ParsedPublicUrl:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ParsedPublicUrl()  # the Site screen must stay reachable to correct it
    path = "/".join(["", *filter(None, parts.path.split("/"))])
    return ParsedPublicUrl(path, unquote(path).encode().decode("latin-1"), parts.scheme == "https")


class PathPrefixMiddleware:
    """Sets SCRIPT_NAME to the public path, whether or not a proxy has stripped it from the request."""

    def __init__(self, app: Flask) -> None:
        self.app, self.wsgi_app = app, app.wsgi_app
        self.parsed_url = ParsedPublicUrl()

    def refresh_url(self) -> ParsedPublicUrl:
        try:
            self.parsed_url = _parse_public_url(
                config.get_config().base_url or stored_settings.get_settings().public_url
            )
        except SQLAlchemyError:
            db.session.rollback()  # the last known address still serves the 503 page and its styles
        return self.parsed_url

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        # The request joins this context, so the configuration's revision is still read only once.
        with self.app.app_context():
            if prefix := self.refresh_url().script_name:
                path = environ.get("SCRIPT_NAME", "") + environ.get("PATH_INFO", "")
                if (stripped_path := _strip_prefix(path, prefix)) != path:
                    environ["PATH_INFO"] = stripped_path
                environ["SCRIPT_NAME"] = prefix
            return self.wsgi_app(environ, start_response)


def get_middleware(app: Flask) -> PathPrefixMiddleware:
    middleware: PathPrefixMiddleware = app.extensions["path_prefix"]
    return middleware


def get_parsed_url() -> ParsedPublicUrl:
    return get_middleware(current_app).parsed_url


def get_route_path(app: Flask, url_path: str) -> str:
    """Return `url_path` without the last known public prefix. Reads no database, for the event loop."""
    return _strip_prefix(url_path, unquote(get_middleware(app).parsed_url.path))


def _strip_prefix(path: str, prefix: str) -> str:
    return path[len(prefix) :] or "/" if path == prefix or path.startswith(prefix + "/") else path


def build_external_url(endpoint: str, **values: Any) -> str:
    """Build an absolute URL for use outside the dashboard. It never depends on the Host header."""
    if not stored_settings.get_settings().public_url:
        raise ConflictError("Notify does not know its public address yet. Enter it under Settings, Site.")
    current_app.inject_url_defaults(endpoint, values)
    return stored_settings.get_settings().public_url + current_app.url_map.bind("").build(endpoint, values)


def validate_public_url(url: str) -> str:
    """Return `url` without a trailing slash, or raise InvalidInputError if Notify cannot be served there."""
    match = _VALID_PUBLIC_URL.fullmatch(url.strip().rstrip("/"))
    if match is None:
        advice = "Enter an address such as https://notify.example.com or https://example.com/notify."
        raise InvalidInputError(advice, field="base_url")
    first_segment = match["path"].removeprefix("/").partition("/")[0]
    if first_segment and any(
        rule.rule.split("/")[1] == first_segment for rule in current_app.url_map.iter_rules()
    ):
        raise InvalidInputError(
            f"Notify uses /{first_segment} itself. Choose another path, such as /notify.", field="base_url"
        )
    return match[0]


def add_current_prefix(path: str) -> str:
    """Prefix `path` with the public path, which the current request may just have changed."""
    return get_middleware(current_app).refresh_url().path + path


def init_app(app: Flask) -> None:
    middleware = app.extensions["path_prefix"] = PathPrefixMiddleware(app)
    proxies = config.get_config().trusted_proxies
    outermost = ProxyFix(middleware, x_for=proxies, x_proto=1) if proxies else middleware
    app.wsgi_app = outermost  # type: ignore[method-assign]  # Flask's documented way to add middleware
