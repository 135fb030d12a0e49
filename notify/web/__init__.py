"""The HTTP layer: middleware, dashboard, API, widget and public routes."""

from flask import Flask
from htmx_flask import Htmx

from notify.web import admin, api, public, widget
from notify.web.lazy_rule import LazyBuilderRule
from notify.web.middleware import (
    access,
    assets,
    deadlock_retry,
    error_handlers,
    public_url,
    rate_limits,
    readiness,
    request_limits,
    request_log,
    security_headers,
    sessions,
    watchdog,
)


def init_app(app: Flask) -> None:
    app.url_rule_class = LazyBuilderRule
    Htmx(app)
    for middleware in (
        public_url,
        request_log,
        watchdog,
        sessions,
        request_limits,
        access,
        rate_limits,
        security_headers,
        error_handlers,
        deadlock_retry,
        assets,
        readiness,
    ):
        middleware.init_app(app)
    for package in (admin, api, widget, public):
        package.init_app(app)
