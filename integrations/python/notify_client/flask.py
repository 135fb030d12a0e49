"""The Flask extension: mail, the template functions, the token route and the service worker."""

from collections.abc import Callable
from email.message import Message
from functools import partial
from typing import Protocol

from flask import Flask, Response, current_app, jsonify, url_for
from markupsafe import Markup

from notify_client import site
from notify_client.client import Client, Identifier


class FlaskMailMessage(Protocol):
    @property
    def send_to(self) -> set[str]: ...

    def as_bytes(self) -> bytes: ...


class Notify:
    """`get_user_id` returns the signed-in user's id, or None. The token route and the widget call it."""

    def __init__(
        self, app: Flask | None = None, *, get_user_id: Callable[[], Identifier | None] = lambda: None
    ) -> None:
        self._get_user_id = get_user_id
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        app.extensions["notify"] = self
        app.add_url_rule(
            app.config.get("NOTIFY_TOKEN_PATH", "/notify/token"), "notify_token", self._serve_token
        )
        worker_path = app.config.get("NOTIFY_SERVICE_WORKER_PATH", "/notify/notify-sw.js")
        app.add_url_rule(worker_path, "notify_service_worker", self._serve_service_worker)
        app.add_template_global(self._render_script, "notify_script")
        for name in site.ELEMENT_NAMES:
            app.add_template_global(partial(self._render_element, name), f"notify_{name}")

    @property
    def client(self) -> Client:
        names = ("NOTIFY_URL", "NOTIFY_API_KEY", "NOTIFY_WIDGET_SECRET")
        return site.get_shared_client(*(current_app.config.get(name, "") for name in names))

    def send_mail(self, message: Message | FlaskMailMessage, type: str | None = None) -> None:
        """Send a message of the standard library or of Flask-Mail. Raise NotifyError if it is not stored."""
        if isinstance(message, Message):
            recipients = [str(value) for name in ("To", "Cc", "Bcc") for value in message.get_all(name, ())]
            type = type or message.get(site.TYPE_HEADER)
        else:
            # Flask-Mail allows a (name, address) pair.
            recipients = [value if isinstance(value, str) else value[1] for value in message.send_to]
        site.relay_message(self.client, message.as_bytes(), recipients, type)

    def _serve_token(self) -> tuple[Response, int, dict[str, str]]:
        user_id = self._get_user_id()
        body = (
            {"error": "Sign in first."} if user_id is None else {"token": self.client.widget_token(user_id)}
        )
        return jsonify(body), 401 if user_id is None else 200, {"Cache-Control": "no-store"}

    def _serve_service_worker(self) -> tuple[str, dict[str, str]]:
        return site.render_service_worker(self.client.url), site.SERVICE_WORKER_HEADERS

    def _render_script(self) -> Markup:
        if not current_app.config.get("NOTIFY_URL"):  # public pages work without Notify
            return Markup()
        return Markup(site.render_script(self.client.url, is_signed_out=self._get_user_id() is None))

    def _render_element(self, name: str, **attributes: object) -> Markup:
        if self._get_user_id() is None:
            return self._render_script()
        token_url, worker_url = url_for("notify_token"), url_for("notify_service_worker")
        return Markup(site.render_element(name, self.client.url, token_url, worker_url, attributes))
