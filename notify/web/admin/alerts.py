"""The Settings > Alerts screen."""

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue

from notify.delivery import pending_counts
from notify.delivery.test_sends import alert_mail
from notify.destinations import mail
from notify.operations.admin import alerts as alert_actions
from notify.routing import alerts
from notify.routing.alerts import AlertSettings
from notify.web.admin import audit, confirmation
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.middleware.access import AdminRole, allow_access
from notify.web.middleware.rate_limits import limiter

blueprint = Blueprint("alerts", __name__, url_prefix="/settings/alerts")


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def show_alert_settings() -> ResponseReturnValue:
    saved_settings = alerts.get_alert_settings()
    return _render_page(HtmlForm(dict(saved_settings) | {"addresses": "\n".join(saved_settings.addresses)}))


def _render_page(form: HtmlForm) -> ResponseReturnValue:
    return form.render_page(
        "admin/alerts/index.html",
        is_email_enabled=mail.is_email_enabled(),
        suppressed_addresses=alerts.list_suppressed_addresses(),
    )


@blueprint.post("")
@allow_access(AdminRole.EDITOR)
def save_alert_settings() -> ResponseReturnValue:
    with HtmlForm() as form:
        settings = form.parse_model(AlertSettings)
        if not settings.on and alerts.get_alert_settings().on:
            confirmation.require_skip_confirmation(
                "Switch off alerts",
                lambda: pending_counts.count_for_subscribers(alerts.list_alert_subscribers()),
                "alert",
            )
        alert_actions.save_alert_settings(settings, audit.build_actor())
        flash("Alerts are saved, and on." if settings.on else "Alerts are saved, and off.")
        return redirect_to(url_for(".show_alert_settings"))
    return _render_page(form)


@blueprint.post("/test")
@allow_access(AdminRole.EDITOR)
@limiter.limit("10/minute")
def send_test_alert() -> ResponseReturnValue:
    saved_settings, has_unsaved_changes, results_by_address = alerts.get_alert_settings(), True, {}
    with HtmlForm() as settings_form:
        has_unsaved_changes = bool(
            alert_actions.list_changes(saved_settings, settings_form.parse_model(AlertSettings))
        )
    with HtmlForm() as test_form:
        results_by_address = alert_mail.send_test_alerts()
    return render_template(
        "admin/alerts/_test_result.html",
        results_by_address=results_by_address,
        errors=test_form.list_unrendered_errors(),
        has_unsaved_changes=has_unsaved_changes,
        saved_settings=saved_settings,
    )
