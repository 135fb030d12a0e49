"""The Account screen: the signed-in admin's profile, password and sessions."""

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue

from notify.accounts import admin_sessions, admins, user_agents
from notify.core.validators import EmailAddress, ShortText, StrictModel
from notify.operations.admin import account as account_actions
from notify.web.admin import audit
from notify.web.admin.forms import HtmlForm
from notify.web.admin.password_confirmation import password_rate_limit
from notify.web.admin.responses import redirect_to
from notify.web.middleware import sessions
from notify.web.middleware.access import AdminRole, allow_access, get_current_admin

blueprint = Blueprint("account", __name__, url_prefix="/account")


class AdminProfileForm(StrictModel):
    name: ShortText
    email: EmailAddress


def _render_page(
    profile_form: HtmlForm | None = None, password_form: HtmlForm | None = None
) -> ResponseReturnValue:
    """Render both forms. A form that is passed in has validation errors, so the status is then 422."""
    user = sessions.get_session_user()
    html = render_template(
        "admin/access/account.html",
        profile_form=profile_form or HtmlForm(get_current_admin(), is_posted=False),
        password_form=password_form or HtmlForm(is_posted=False),
        sessions=admin_sessions.list_sessions(get_current_admin().id),
        current_session_id=user and user.stored_session and user.stored_session.id,
        format_user_agent=user_agents.format_user_agent,
    )
    return html, 422 if profile_form or password_form else 200


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def show_account() -> ResponseReturnValue:
    return _render_page()


@blueprint.post("")
@allow_access(AdminRole.SUPPORT)
@password_rate_limit
def save_profile() -> ResponseReturnValue:
    with HtmlForm() as form:
        profile = form.parse_model(AdminProfileForm)
        account_actions.update_profile(
            get_current_admin(),
            name=profile.name,
            email=profile.email,
            current_password=form.get_value("current_password"),
            actor=audit.build_actor(),
        )
        flash("Your profile is saved.")
        return redirect_to(url_for(".show_account"))
    return _render_page(profile_form=form)


@blueprint.post("/password")
@allow_access(AdminRole.SUPPORT)
@password_rate_limit
def change_password() -> ResponseReturnValue:
    admin = get_current_admin()
    with HtmlForm() as form:
        account_actions.change_password(
            admin,
            current_password=form.get_value("current_password"),
            new_password=form.get_value("password"),
            actor=audit.build_actor(),
        )
        sessions.renew_session(admin)
        flash("Your password is changed, and your other devices are signed out.")
        return redirect_to(url_for(".show_account"))
    return _render_page(password_form=form)


@blueprint.post("/sessions/<int:session_id>/revoke")
@allow_access(AdminRole.SUPPORT)
def revoke_session(session_id: int) -> ResponseReturnValue:
    was_revoked = account_actions.revoke_session(get_current_admin(), session_id, audit.build_actor())
    flash("The session is revoked." if was_revoked else "That session had already ended.")
    return redirect_to(url_for(".show_account"))


@blueprint.post("/sign-out-everywhere")
@allow_access(AdminRole.SUPPORT)
def sign_out_everywhere() -> ResponseReturnValue:
    admins.revoke_sessions(get_current_admin().id)
    sessions.end_session()
    flash("You are signed out on every device.")
    return redirect_to(url_for("sign_in.handle_sign_in"))
