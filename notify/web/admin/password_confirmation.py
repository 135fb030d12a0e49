"""Asks for the password again before a change that could take over the installation.

The request is not run. The browser repeats it with the password added, so the admin's input is kept.
"""

from datetime import timedelta

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from notify.accounts import admin_sessions, passwords
from notify.core import clock, limits
from notify.operations.admin import account as account_actions
from notify.settings import stored_settings
from notify.web.admin import audit
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import is_partial_request
from notify.web.middleware import sessions
from notify.web.middleware.access import SAFE_METHODS
from notify.web.middleware.rate_limits import limiter

blueprint = Blueprint("password_confirmation", __name__)

CONFIRMATION_LIFETIME = timedelta(minutes=15)
PASSWORD_FIELD_NAME = "confirmation_password"
PROTECTED_BLUEPRINTS = frozenset({"api_keys", "team", "two_factor"})
PROTECTED_ENDPOINTS = frozenset(
    {
        "destinations.create_destination",
        "destinations.edit_destination",
        "destinations.edit_shared_settings",
        "destinations.remove_destination",
        "destinations.rotate_signing_secret",
        "domains.generate_key",
        "domains.remove_key",
        "email.edit_email_settings",
        "email.set_backup_destination",
        "embed.rotate_widget_secret",
        "smtp_submission.show_smtp_submission",
        "staging.edit_staging_settings",  # it can redirect password reset mail
    }
)


def _is_protected_request() -> bool:
    if request.endpoint == "site.edit_site_settings":  # password reset links are built from the public URL
        public_url = stored_settings.get_settings().public_url
        return request.form.get("base_url", public_url).rstrip("/") != public_url
    return request.blueprint in PROTECTED_BLUEPRINTS or request.endpoint in PROTECTED_ENDPOINTS


def _get_rate_limit_key() -> str:
    user = sessions.get_session_user()
    return str(user and user.admin.id)


# One budget for every form that checks the signed-in admin's password.
password_rate_limit = limiter.shared_limit(
    limits.ACCOUNT_CHANGE_RATE, "own-password", key_func=_get_rate_limit_key
)


@password_rate_limit
def _confirm_password(user: sessions.SessionUser, password: str) -> bool:
    if not passwords.verify_password(user.admin.password_hash, password):
        account_actions.record_failed_sign_in(
            user.admin.email, audit.build_actor(user.admin), cause="wrong password before a protected change"
        )
        return False
    if user.stored_session:
        admin_sessions.update_session(user.stored_session.id, authenticated_at=clock.now())
    return True


@blueprint.before_app_request
def require_recent_password() -> ResponseReturnValue | None:
    """Run after the access and CSRF checks. Return the password prompt, or None to run the view."""
    if request.method in SAFE_METHODS or not _is_protected_request():
        return None
    user = sessions.get_session_user()
    assert user, "a protected endpoint must require a session"
    if clock.now() - user.authenticated_at < CONFIRMATION_LIFETIME:
        return None
    form = HtmlForm()
    if PASSWORD_FIELD_NAME in request.form:
        if _confirm_password(user, request.form[PASSWORD_FIELD_NAME]):
            return None
        form.errors[PASSWORD_FIELD_NAME] = "This is not your current password."
    html = render_template(
        f"admin/access/{'_password_dialog' if is_partial_request() else 'confirm_password'}.html",
        form=form,
        email=user.admin.email,
        posted_fields=[
            (name, value)
            for name, value in request.form.items(multi=True)
            if name not in (PASSWORD_FIELD_NAME, "csrf_token")
        ],
    )
    return html, 422, {"HX-Reswap": "none", "X-Password-Required": "true"}
