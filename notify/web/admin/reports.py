"""The Reports screen."""

import math
from typing import Any

from flask import Blueprint, Response, render_template, url_for
from flask.typing import ResponseReturnValue

from notify.catalog import event_types
from notify.core import clock
from notify.destinations import store
from notify.models.reports import Figure
from notify.reporting import reports
from notify.reporting.reports import Counts, ReportFilter
from notify.settings import stored_settings
from notify.statistics.figures import INBOX_MEDIUM, PERIOD_LABELS
from notify.web.admin.query_params import get_id_param, get_model_params
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("reports", __name__, url_prefix="/reports")

TYPE_PAGE_SIZE = 100
FIGURE_LABELS = {figure: figure.capitalize() for figure in Figure} | {Figure.READ: "Read in the inbox"}
_MEDIUM_LABELS = {INBOX_MEDIUM: "Inbox", "sms": "SMS"}


def _parse_filter() -> ReportFilter:
    return ReportFilter.model_validate(get_model_params(ReportFilter))


def build_chart(report_filter: ReportFilter) -> dict[str, Any]:
    """Return the data of `traffic_chart.js`."""
    zone = None if report_filter.days == 1 else stored_settings.get_settings().timezone
    return {**reports.build_series(report_filter), "zone": zone}


@blueprint.app_template_global()
def build_figure_url(report_filter: ReportFilter, figure: str, **changes: str) -> str:
    """Return the URL of the list of what `figure` counts."""
    params: dict[str, Any] = {name: value for name, value in (vars(report_filter) | changes).items() if value}
    if figure == Figure.READ:
        return url_for("reports.list_read_notices", **params)
    return url_for("deliveries.list_deliveries", figure=figure, **params)


def _format_latency(counts: Counts, quantile: float) -> str:
    if (seconds := reports.get_latency_bound(counts, quantile)) is None:
        return "–"
    if math.isinf(seconds):
        return "> 24 h"
    unit, unit_seconds = ("h", 3600) if seconds >= 3600 else ("min", 60) if seconds >= 60 else ("s", 1)
    return f"≤ {seconds / unit_seconds:g} {unit}"


def _get_label(field: str, value: str) -> str:
    if field == "type":
        return event_types.get_types_by_key()[value].declaration.title
    if field == "medium":
        return _MEDIUM_LABELS.get(value, value.capitalize())
    return destination.title if (destination := store.find_destination(value)) else value


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def show_reports() -> ResponseReturnValue:
    report_filter, is_current = _parse_filter(), reports.refresh_counters()
    return render_template(
        "admin/reports/index.html",
        report_filter=report_filter,
        is_current=is_current,
        report=reports.build_report(report_filter),
        type_cursor=get_id_param() or 0,
        page_size=TYPE_PAGE_SIZE,
        chart=build_chart(report_filter),
        period_labels=PERIOD_LABELS,
        figure_labels=FIGURE_LABELS,
        format_latency=_format_latency,
        get_label=_get_label,
    )


@blueprint.get("/export.csv")
@allow_access(AdminRole.SUPPORT)
def export_report() -> ResponseReturnValue:
    report_filter = _parse_filter()
    reports.refresh_counters()
    response = Response("".join(reports.iter_csv_lines(report_filter)), mimetype="text/csv")
    filename = f"report-{clock.now():%Y-%m-%d}-{PERIOD_LABELS[report_filter.days].replace(' ', '-')}.csv"
    response.headers.set("Content-Disposition", "attachment", filename=filename)
    return response


@blueprint.get("/read")
@allow_access(AdminRole.SUPPORT)
def list_read_notices() -> ResponseReturnValue:
    report_filter, is_current = _parse_filter(), reports.refresh_counters()
    return render_template(
        "admin/reports/read.html",
        report_filter=report_filter,
        is_current=is_current,
        page=reports.list_read_notices(report_filter, get_id_param()),
        period_labels=PERIOD_LABELS,
        get_label=_get_label,
    )
