"""The one-time setup page, which creates the first admin."""

from flask import Blueprint, flash, request
from flask.typing import ResponseReturnValue

from notify.accounts import setup
from notify.core import config
from notify.core.validators import EmailAddress, ShortText, StrictModel
from notify.operations.admin import account as account_actions
from notify.settings import stored_settings
from notify.web.admin import audit, sign_in
from notify.web.admin.forms import HtmlForm
from notify.web.middleware import public_url
from notify.web.middleware.access import TokenRule, allow_access

blueprint = Blueprint("setup", __name__)


def _verify_setup_token() -> bool:
    setup.verify_setup_token((request.view_args or {})["token"])
    return True


class InitialSetupForm(StrictModel):
    name: ShortText
    email: EmailAddress
    password: str
    site_name: ShortText
    connection_method: stored_settings.ConnectionMethod = "api"


@blueprint.route("/setup/<token>", methods=["GET", "POST"])
@allow_access(TokenRule("set-up link", _verify_setup_token))
def complete_setup(token: str) -> ResponseReturnValue:
    is_base_url_fixed = bool(config.get_config().base_url)
    # The Host header is untrusted, but here it only provides a default that the admin confirms.
    settings = stored_settings.get_settings()
    base_url = settings.public_url or request.url_root.rstrip("/")
    form = HtmlForm({"base_url": base_url, "connection_method": settings.connection_method})
    if form.is_posted:
        with form:
            params = form.parse_model(InitialSetupForm)
            site_settings = {"site_name": params.site_name, "connection_method": params.connection_method}
            if not is_base_url_fixed:
                site_settings["base_url"] = public_url.validate_public_url(form.get_value("base_url"))
            admin = account_actions.complete_setup(
                token,
                name=params.name,
                email=params.email,
                password=params.password,
                site_settings=site_settings,
                actor=audit.build_anonymous_actor(),
            )
            response = sign_in.complete_password_step(admin, public_url.add_current_prefix("/"))
            flash("Notify is ready.")
            return response
    return form.render_page("admin/access/setup.html", is_base_url_fixed=is_base_url_fixed)
