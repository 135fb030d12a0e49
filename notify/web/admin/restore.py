"""The screen on which an admin reviews what a restore would send again, and resumes sending."""

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue

from notify.operations import restore_resumption
from notify.queue.restore_pause import is_sending_paused
from notify.web.admin.audit import build_actor
from notify.web.admin.responses import redirect_to
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("restore", __name__, url_prefix="/restore")


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def review_restore() -> ResponseReturnValue:
    forecast = restore_resumption.build_resume_forecast() if is_sending_paused() else None
    return render_template("admin/restore/index.html", forecast=forecast)


@blueprint.post("")
@allow_access(AdminRole.EDITOR)
def resume_sending() -> ResponseReturnValue:
    forecast = restore_resumption.resume_sending(build_actor())
    flash(f"Sending is resumed. Pending deliveries: {forecast.restored_count + forecast.new_count:,}.")
    return redirect_to(url_for("deliveries.list_deliveries"))
