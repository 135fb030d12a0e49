"""The Settings > Team screen: admins, roles and invitations."""

from flask import Blueprint, flash, url_for
from flask.typing import ResponseReturnValue

from notify.accounts import admins, invites
from notify.core import clock
from notify.core.validators import EmailAddress, StrictModel
from notify.operations.admin import team as team_actions
from notify.reporting import mail_status
from notify.web.admin import audit
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.middleware import public_url
from notify.web.middleware.access import AdminRole, allow_access, get_current_admin

blueprint = Blueprint("team", __name__, url_prefix="/settings/team")


class AdminRoleForm(StrictModel):
    role: AdminRole


class InvitationForm(AdminRoleForm):
    email: EmailAddress


def _build_invitation_link(token: str) -> str:
    return public_url.build_external_url("joining.accept_invitation", token=token)


@blueprint.route("", methods=["GET", "POST"])
@allow_access(AdminRole.OWNER)
def show_team() -> ResponseReturnValue:
    form, invitation, link, event_id = HtmlForm({"role": AdminRole.EDITOR}), None, None, None
    if form.is_posted:
        with form:
            invitation = form.parse_model(InvitationForm)
            link, event_id = team_actions.invite_admin(
                invitation.email,
                invitation.role,
                invited_by=get_current_admin().id,
                build_link=_build_invitation_link,
                actor=audit.build_actor(),
            )
            form = HtmlForm(form.initial_values, is_posted=False)
    return form.render_page(
        "admin/access/team.html",
        admins=admins.list_admins(),
        invites=invites.list_pending_invites(),
        invitation=invitation,
        link=link,
        unsent_reason=mail_status.explain_unsent_mail(event_id) if event_id else "Email is off.",
        now=clock.now(),
    )


def _redirect_after_change(admin_id: int) -> ResponseReturnValue:
    """Redirect to the Team screen, or to sign-in if the change ended the current admin's own session."""
    return redirect_to(
        url_for("sign_in.handle_sign_in" if admin_id == get_current_admin().id else ".show_team")
    )


@blueprint.post("/<int:admin_id>/role")
@allow_access(AdminRole.OWNER)
def change_role(admin_id: int) -> ResponseReturnValue:
    role = HtmlForm().parse_model(AdminRoleForm).role
    admin = team_actions.change_role(admin_id, role, audit.build_actor())
    flash(f"{admin.label} now has the {role} role, and must sign in again.")
    return _redirect_after_change(admin_id)


@blueprint.post("/<int:admin_id>/remove")
@allow_access(AdminRole.OWNER)
def remove_admin(admin_id: int) -> ResponseReturnValue:
    admin = team_actions.remove_admin(admin_id, audit.build_actor())
    flash(f"{admin.label} is removed from the team.")
    return _redirect_after_change(admin_id)


@blueprint.post("/invitations/<int:invite_id>/withdraw")
@allow_access(AdminRole.OWNER)
def withdraw_invitation(invite_id: int) -> ResponseReturnValue:
    team_actions.withdraw_invitation(invite_id, audit.build_actor())
    flash("The invitation is withdrawn.")
    return redirect_to(url_for(".show_team"))
