"""The Health screen: whether Notify is sending, and how to fix it if it is not."""

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue

from notify.monitoring import health, monitors
from notify.operations.admin import health as health_operations
from notify.queue.backlog import MAX_DISPLAYED_COUNT
from notify.settings import encryption, stored_settings
from notify.web.admin.audit import build_actor
from notify.web.admin.responses import redirect_to
from notify.web.middleware import public_url
from notify.web.middleware.access import AdminRole, allow_access, can_access_endpoint

blueprint = Blueprint("health", __name__, url_prefix="/health")


def _build_health_url() -> str:
    """Return the secret health check URL, or "" if the admin may not see it or no public URL is set."""
    if not (can_access_endpoint("health.rotate_health_token") and stored_settings.get_settings().public_url):
        return ""
    token = encryption.get_secret(health.HEALTH_SECRET_NAME)
    return public_url.build_external_url("uptime.check_health", token=token)


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def show_health() -> ResponseReturnValue:
    status = health.get_health_status()
    return render_template(
        "admin/health/index.html",
        health=status,
        max_pending_count=MAX_DISPLAYED_COUNT,
        problems=list(status.iter_problems()),
        monitors=monitors.list_monitors(),
        health_url=_build_health_url(),
    )


@blueprint.post("/renew")
@allow_access(AdminRole.EDITOR)
def rotate_health_token() -> ResponseReturnValue:
    health_operations.rotate_health_token(build_actor())
    flash("The address is replaced. Give the new one to your uptime monitor.")
    return redirect_to(url_for(".show_health"))
