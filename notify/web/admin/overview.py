"""The Overview screen: the setup checklist and delivery statistics."""

import json
import shlex

from flask import Blueprint, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue

from notify.core import clock
from notify.delivery.test_sends import direct_send
from notify.engine.dispatch import dispatch_event
from notify.models.reasons import DeliveryReason
from notify.monitoring import failure_rates
from notify.publishing.new_event import NewEvent
from notify.queue import backlog
from notify.recipients import directory
from notify.reporting import delivery_list, onboarding, reports, traffic
from notify.reporting.delivery_filters import ALL_MAIL_KEY, DeliveryFilter
from notify.reporting.reports import ReportFilter
from notify.settings import stored_settings
from notify.statistics.figures import PERIOD_LABELS
from notify.web.admin.reports import build_chart
from notify.web.admin.responses import redirect_to
from notify.web.middleware.access import AdminRole, allow_access, get_current_admin

blueprint = Blueprint("overview", __name__)

_CONNECTION_METHOD_LABELS = {"api": "API", "smtp": "SMTP", "wordpress": "WordPress"}


def _get_connection_method() -> str:
    """Return the method that the `connect` parameter names, or else the one chosen during set-up."""
    method = request.args.get("connect", "")
    return method if method in _CONNECTION_METHOD_LABELS else stored_settings.get_settings().connection_method


def _build_curl_command(base_url: str) -> str:
    event = {"type": "general", "title": "Hello", "to": [{"email": get_current_admin().email}]}
    lines = [
        f"curl {shlex.quote(f'{base_url}/api/v1/events')}",
        '-H "Authorization: Bearer $NOTIFY_API_KEY"',
        "-H 'Content-Type: application/json'",
        f"-d {shlex.quote(json.dumps(event))}",
    ]
    return " \\\n  ".join(lines)


@blueprint.get("/")
@allow_access(AdminRole.SUPPORT)
def show_overview() -> ResponseReturnValue:
    days = request.args.get("days", 1, type=int)
    days = days if days in PERIOD_LABELS else 1
    report_filter = ReportFilter.model_validate({"days": days})
    queue = backlog.get_backlog(backlog.MAX_DISPLAYED_COUNT)
    base_url = stored_settings.get_settings().public_url or request.url_root.rstrip("/")
    reports.refresh_counters()
    return render_template(
        "admin/overview/index.html",
        progress=onboarding.get_onboarding_progress(),
        connection_method=_get_connection_method(),
        connection_method_labels=_CONNECTION_METHOD_LABELS,
        base_url=base_url,
        curl_command=_build_curl_command(base_url),
        has_traffic=traffic.has_traffic() or queue.pending_count > 0,
        days=days,
        period_labels=PERIOD_LABELS,
        report_filter=report_filter,
        chart=build_chart(report_filter),
        failure_rate=failure_rates.get_recent_failure_rate(),
        failing_destinations=failure_rates.list_failing_destinations(),
        queue=queue,
        max_pending_count=backlog.MAX_DISPLAYED_COUNT,
        queue_age=queue.oldest_due_at and clock.now() - queue.oldest_due_at,
        latest_deliveries=delivery_list.list_deliveries(DeliveryFilter(), limit=8).rows,
    )


@blueprint.post("/sample")
@allow_access(AdminRole.EDITOR)
def send_sample_event() -> ResponseReturnValue:
    admin = get_current_admin()
    event = NewEvent(
        type=direct_send.SAMPLE_TYPE_KEY,
        title="Your first notification",
        link=stored_settings.get_settings().public_url or None,
    )
    recipient_id = directory.save_admin_recipient(admin.id, admin.email, admin.name)
    result = dispatch_event(event, {"named": [recipient_id]})
    mail_rows = delivery_list.list_deliveries(DeliveryFilter(event=result.id, destination=ALL_MAIL_KEY)).rows
    if not mail_rows:
        return redirect_to(url_for("deliveries.list_deliveries", event=result.id))
    if mail_rows[0].reason is DeliveryReason.EMAIL_OFF:
        flash("Email is off, so your sample is here in the Test inbox.")
        return redirect_to(url_for("test_inbox.show_test_inbox", delivery_id=mail_rows[0].id))
    return redirect_to(url_for("deliveries.show_delivery", delivery_id=mail_rows[0].id))
