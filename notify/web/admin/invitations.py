"""The page that an invitation link opens."""

from flask import Blueprint, flash, request
from flask.typing import ResponseReturnValue

from notify.accounts import invites
from notify.core.validators import ShortText, StrictModel
from notify.operations.admin import account as account_actions
from notify.web.admin import audit, sign_in
from notify.web.admin.forms import HtmlForm
from notify.web.middleware.access import TokenRule, allow_access, get_caller

blueprint = Blueprint("joining", __name__)

INVITATION_RULE = TokenRule(
    "invitation", lambda: invites.get_invite_by_token((request.view_args or {})["token"])
)


class AcceptInvitationForm(StrictModel):
    name: ShortText
    password: str


@blueprint.route("/invitation/<token>", methods=["GET", "POST"])
@allow_access(INVITATION_RULE)
def accept_invitation(token: str) -> ResponseReturnValue:
    form = HtmlForm()
    if form.is_posted:
        with form:
            params = form.parse_model(AcceptInvitationForm)
            admin = account_actions.accept_invitation(
                token, name=params.name, password=params.password, actor=audit.build_anonymous_actor()
            )
            response = sign_in.complete_password_step(admin)
            flash("Welcome to the team.")
            return response
    return form.render_page("admin/access/join.html", invite=get_caller())
