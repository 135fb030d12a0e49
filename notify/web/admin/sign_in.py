"""The sign-in and sign-out routes."""

import re

from flask import Blueprint, flash, request, url_for
from flask.typing import ResponseReturnValue

from notify.accounts import admins, tokens, two_factor
from notify.core import limits
from notify.core.errors import InvalidInputError
from notify.models.accounts import Admin
from notify.operations.admin import account as account_actions
from notify.operations.admin import two_factor as two_factor_actions
from notify.web.admin import audit
from notify.web.admin.formats import format_count
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.middleware import rate_limits, sessions
from notify.web.middleware.access import PUBLIC, allow_access
from notify.web.middleware.rate_limits import limiter

blueprint = Blueprint("sign_in", __name__)

# Browsers treat `//host` and `/\host` as another origin, and ignore tabs and line breaks.
_LOCAL_PATH_PATTERN = re.compile(r"/(?![/\\])[!-\[\]-~]*")


def _get_posted_email() -> str:
    """Return the posted email address in lower case, or "" if it is invalid.

    Invalid input may be a password typed into the wrong field, so it must not reach the audit log.
    """
    try:
        return admins.validate_email_address(HtmlForm().get_value("email")).lower()
    except InvalidInputError:
        return ""


def get_account_rate_limit_key() -> str:
    """Return a key that is equal for every spelling of the posted address, with or without an account."""
    return tokens.hash_token(_get_posted_email())


def _get_redirect_path() -> str:
    """Return the query parameter `next` if it is a path in this application, otherwise the home page."""
    requested_path, home_path = request.args.get("next", ""), request.script_root + "/"
    return (
        requested_path
        if _LOCAL_PATH_PATTERN.fullmatch(requested_path) and requested_path.startswith(home_path)
        else home_path
    )


def complete_password_step(admin: Admin, target_path: str = "") -> ResponseReturnValue:
    """Sign in `admin`, who entered or set their password, or redirect to the code prompt if they have one."""
    if admin.has_two_factor:
        sessions.start_pending_sign_in(admin)
        return redirect_to(url_for("sign_in.verify_code", next=request.args.get("next")))
    _start_session(admin)
    return redirect_to(target_path or _get_redirect_path())


def _start_session(admin: Admin) -> None:
    # Signing in must work on a full disk too: the dashboard is where an admin finds out about it.
    sessions.start_session(admin)
    account_actions.record_sign_in(admin, audit.build_actor(admin))


@blueprint.route("/sign-in", methods=["GET", "POST"])
@allow_access(PUBLIC)
@limiter.limit(limits.SIGN_IN_RATE_PER_IP, methods=["POST"])
@limiter.limit(
    limits.SIGN_IN_RATE_PER_IP_AND_ACCOUNT,
    methods=["POST"],
    key_func=lambda: rate_limits.get_client_key() + get_account_rate_limit_key(),
)
@limiter.limit(limits.SIGN_IN_RATE_PER_ACCOUNT, methods=["POST"], key_func=get_account_rate_limit_key)
def handle_sign_in() -> ResponseReturnValue:
    form = HtmlForm()
    if form.is_posted:
        if admin := admins.authenticate_admin(form.get_value("email"), form.get_value("password")):
            return complete_password_step(admin)
        account_actions.record_failed_sign_in(_get_posted_email(), audit.build_anonymous_actor())
        form.errors[""] = "The email address or the password is wrong."
    elif sessions.get_signed_in_admin():
        return redirect_to(_get_redirect_path())
    elif sessions.get_session_user():
        return redirect_to(url_for("two_factor.complete_enrollment"))
    return form.render_page("admin/access/sign_in.html", is_set_up=admins.has_admins())


def _get_code_rate_limit_key() -> str:
    admin = sessions.get_pending_admin()
    return str(admin.id) if admin else rate_limits.get_client_key()


@blueprint.route("/sign-in/code", methods=["GET", "POST"])
@allow_access(PUBLIC)
@limiter.limit(limits.TWO_FACTOR_RATE_PER_ACCOUNT, methods=["POST"], key_func=_get_code_rate_limit_key)
def verify_code() -> ResponseReturnValue:
    form, admin = HtmlForm(), sessions.get_pending_admin()
    if admin is None:
        if form.is_posted and not sessions.get_session_user():
            flash("That sign-in has expired. Enter your password again.", "error")
        return redirect_to(url_for(".handle_sign_in", next=request.args.get("next")))
    if form.is_posted:
        with form:
            code_type = two_factor_actions.consume_code(
                admin, form.get_value("code"), audit.build_actor(admin)
            )
            _start_session(admin)
            if code_type is two_factor.CodeType.RECOVERY:
                unused_codes = format_count(len(admin.recovery_code_hashes or ()), "recovery code")
                flash(f"You have {unused_codes} left. Generate new ones under Account.")
            return redirect_to(_get_redirect_path())
        account_actions.record_failed_sign_in(
            admin.email, audit.build_anonymous_actor(), cause="wrong two-factor code"
        )
    return form.render_page("admin/access/sign_in_code.html", email=admin.email)


@blueprint.post("/sign-out")
@allow_access(PUBLIC)
def handle_sign_out() -> ResponseReturnValue:
    sessions.end_session()
    return redirect_to(url_for(".handle_sign_in"))
