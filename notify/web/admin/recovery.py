"""The password reset pages: request a link, and set a new password with it."""

import threading

from flask import Blueprint, Flask, current_app, flash, make_response, render_template, request
from flask.typing import ResponseReturnValue

from notify.accounts import admins, password_resets
from notify.catalog import event_types
from notify.catalog.packs import ADMIN_PASSWORD_RESET_TYPE_KEY
from notify.core import limits
from notify.operations.admin import account as account_actions
from notify.settings import stored_settings
from notify.web.admin import audit, sign_in
from notify.web.admin.forms import HtmlForm
from notify.web.middleware import public_url
from notify.web.middleware.access import PUBLIC, TokenRule, allow_access, get_caller
from notify.web.middleware.rate_limits import limiter

blueprint = Blueprint("recovery", __name__)

RESET_LINK_RULE = TokenRule(
    "reset link", lambda: password_resets.get_admin_by_reset_token((request.view_args or {})["token"])
)


def _build_reset_link(token: str) -> str:
    return public_url.build_external_url("recovery.reset_password", token=token)


def _send_reset_link(app: Flask, email: str) -> None:
    with app.app_context():
        account_actions.send_password_reset(email, _build_reset_link)


@blueprint.route("/forgot-password", methods=["GET", "POST"])
@allow_access(PUBLIC)
@limiter.limit(limits.PASSWORD_RESET_RATE_PER_IP, methods=["POST"])
@limiter.limit(
    limits.PASSWORD_RESET_RATE_PER_ACCOUNT, methods=["POST"], key_func=sign_in.get_account_rate_limit_key
)
def request_password_reset() -> ResponseReturnValue:
    form, settings = HtmlForm(), stored_settings.get_settings()
    is_switched_on = event_types.get_event_type(ADMIN_PASSWORD_RESET_TYPE_KEY).overrides.email
    can_send_mail = settings.email_on and is_switched_on and bool(settings.public_url)
    if form.is_posted and can_send_mail:
        with form:
            email = admins.validate_email_address(form.get_value("email"))
            # Send after the response, so that its latency does not reveal whether the account exists.
            send_thread = threading.Thread(
                target=_send_reset_link, args=(current_app.app_context().app, email)
            )
            response = make_response(render_template("admin/access/forgot.html", sent_to=email))
            response.call_on_close(send_thread.start)
            return response
    return form.render_page("admin/access/forgot.html", can_send_mail=can_send_mail)


@blueprint.route("/reset-password/<token>", methods=["GET", "POST"])
@allow_access(RESET_LINK_RULE)
def reset_password(token: str) -> ResponseReturnValue:
    form = HtmlForm()
    if form.is_posted:
        with form:
            admin = account_actions.reset_password(
                token, form.get_value("password"), audit.build_anonymous_actor()
            )
            response = sign_in.complete_password_step(admin)
            flash("Your password is changed, and your other devices are signed out.")
            return response
    return form.render_page("admin/access/reset.html", email=get_caller().email)
