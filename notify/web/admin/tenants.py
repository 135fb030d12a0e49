"""The Tenants screen. The site manages tenants through the API."""

from functools import partial

from flask import Blueprint, render_template
from flask.typing import ResponseReturnValue

from notify.settings import stored_settings
from notify.tenants import branding, store
from notify.web.admin.query_params import get_id_param, get_text_param
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("tenants", __name__, url_prefix="/tenants")
blueprint.add_app_template_global(store.list_tenants)

PAGE_SIZE = 50


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def list_tenants() -> ResponseReturnValue:
    page = store.list_tenants(get_text_param(), get_id_param(), PAGE_SIZE)
    has_allowed_sender = partial(branding.has_allowed_sender, stored_settings.get_settings())
    return render_template("admin/tenants/index.html", page=page, has_allowed_sender=has_allowed_sender)
