"""Setting up two-factor authentication, and managing it for oneself and for the team."""

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue

from notify.accounts import two_factor
from notify.core.errors import ConflictError
from notify.operations.admin import two_factor as two_factor_actions
from notify.web.admin import audit
from notify.web.admin.forms import HtmlForm, parse_toggle_state
from notify.web.admin.responses import redirect_to
from notify.web.middleware import sessions
from notify.web.middleware.access import (
    AdminRole,
    SignInRequiredError,
    TokenRule,
    allow_access,
    get_caller,
    get_current_admin,
)

blueprint = Blueprint("two_factor", __name__)


def _authenticate_session() -> sessions.SessionUser:
    if user := sessions.get_session_user():
        return user
    raise SignInRequiredError


# Unlike a role, it also admits an admin who must set up two-factor authentication before anything else.
SESSION_RULE = TokenRule("session", _authenticate_session)


def _render_recovery_codes(codes: list[str]) -> str:
    return render_template("admin/access/recovery_codes.html", codes=codes)


@blueprint.post("/account/two-factor/start")
@allow_access(SESSION_RULE)
def start_enrollment() -> ResponseReturnValue:
    if (stored_session := get_caller().stored_session) is None:
        raise ConflictError("This session began while the database could not be written to. Sign in again.")
    two_factor.start_enrollment(stored_session)
    return redirect_to(url_for(".complete_enrollment"))


@blueprint.route("/account/two-factor", methods=["GET", "POST"])
@allow_access(SESSION_RULE)
def complete_enrollment() -> ResponseReturnValue:
    form, admin, stored_session = HtmlForm(), get_caller().admin, get_caller().stored_session
    secret = two_factor.get_pending_secret(stored_session) if stored_session else ""
    if not secret and not two_factor.is_enrollment_required(admin):
        return redirect_to(url_for("account.show_account"))
    if secret and form.is_posted:
        with form:
            codes = two_factor_actions.complete_enrollment(
                admin, stored_session, form.get_value("code"), audit.build_actor(admin)
            )
            sessions.renew_session(admin)
            return _render_recovery_codes(codes)
    return form.render_page(
        "admin/access/two_factor_setup.html",
        secret=secret,
        qr_code_url=secret and two_factor.build_qr_code_url(admin, secret),
        is_required=two_factor.is_enrollment_required(admin),
    )


@blueprint.route("/account/two-factor/recovery-codes", methods=["GET", "POST"])
@allow_access(AdminRole.SUPPORT)
def replace_recovery_codes() -> ResponseReturnValue:
    if not HtmlForm().is_posted:  # a reload of the page with the codes
        return redirect_to(url_for("account.show_account"))
    return _render_recovery_codes(
        two_factor_actions.replace_recovery_codes(get_current_admin(), audit.build_actor())
    )


@blueprint.post("/account/two-factor/disable")
@allow_access(AdminRole.SUPPORT)
def disable_two_factor() -> ResponseReturnValue:
    admin = get_current_admin()
    if admin.has_two_factor:
        two_factor_actions.disable_two_factor(admin, audit.build_actor())
        sessions.renew_session(admin)
    flash("Two-factor authentication is off.")
    return redirect_to(url_for("account.show_account"))


@blueprint.post("/settings/team/two-factor")
@allow_access(AdminRole.OWNER)
def set_requirement() -> ResponseReturnValue:
    is_required = parse_toggle_state()
    two_factor_actions.set_two_factor_required(is_required, get_current_admin(), audit.build_actor())
    flash(f"Two-factor authentication is {'required of everyone' if is_required else 'optional'}.")
    return redirect_to(url_for("team.show_team"))


@blueprint.post("/settings/team/<int:admin_id>/reset-two-factor")
@allow_access(AdminRole.OWNER)
def reset_two_factor(admin_id: int) -> ResponseReturnValue:
    admin = two_factor_actions.reset_two_factor(admin_id, audit.build_actor())
    flash(f"The two-factor authentication of {admin.label} is reset, and they are signed out.")
    return redirect_to(url_for("team.show_team"))
