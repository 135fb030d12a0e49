"""The activity log and the event detail page."""

import json
from datetime import timedelta
from typing import Annotated, Literal

from flask import Blueprint, Response, render_template, request, stream_with_context
from flask.typing import ResponseReturnValue
from pydantic import Field

from notify.activity import event_log, export, notified_recipients, unnotified_recipients
from notify.catalog import event_types, type_search
from notify.core import clock
from notify.core.validators import ShortText, StrictModel
from notify.db.pagination import KeysetPage, unquote_search_text
from notify.message import Severity
from notify.models.events import Event
from notify.operations.admin import activity as activity_operations
from notify.reporting import delivery_list
from notify.reporting.delivery_filters import FilterDate, get_local_midnight
from notify.routing.topics import topic_list
from notify.web.admin import select_options
from notify.web.admin.audit import build_actor
from notify.web.admin.forms import HtmlForm
from notify.web.admin.query_params import get_id_param, get_model_params, get_text_param
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("activity", __name__, url_prefix="/activity")

DELIVERY_PAGE_SIZE = 25
SEVERITY_LABELS = {severity.value: severity.title() for severity in reversed(Severity)} | {
    "high-up": "High or above",
    "medium-up": "Medium or above",
}


class ActivityFilterParams(StrictModel):
    q: ShortText = ""
    type: ShortText = ""
    section: ShortText = ""
    severity: Literal["", "info", "low", "medium", "high", "critical", "medium-up", "high-up"] = ""
    actor: ShortText = ""
    actor_id: ShortText = ""
    role: ShortText = ""
    tenant: ShortText = ""
    ip: Annotated[str, Field(pattern=r"^[0-9A-Fa-f.:]*$", max_length=45)] = ""
    start_date: FilterDate | None = Field(default=None, alias="from")
    end_date: FilterDate | None = Field(default=None, alias="to")

    def to_log_query(self) -> event_log.EventLogQuery:
        type_keys = [self.type] if self.type else None
        if self.section:
            type_keys = [
                event_type.key
                for event_type in event_types.get_types_by_key().values()
                if event_type.declaration.section == self.section and self.type in ("", event_type.key)
            ]
        min_severity, _, range_suffix = self.severity.partition("-")
        severities = list(Severity)[Severity(min_severity).rank :] if min_severity else []
        text = unquote_search_text(self.q)
        return event_log.EventLogQuery(
            types=type_keys,
            severities=severities if range_suffix else severities[:1],
            actor_id=self.actor_id,
            actor=self.actor,
            role=self.role,
            tenant=self.tenant,
            ip=self.ip,
            text=text,
            text_types=type_search.list_keys_by_title(text),
            since=get_local_midnight(self.start_date) if self.start_date else None,
            before=get_local_midnight(self.end_date + timedelta(days=1)) if self.end_date else None,
        )


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def list_events() -> ResponseReturnValue:
    form, page = HtmlForm(), KeysetPage[Event]([])
    with form:
        page = event_log.search_events(
            ActivityFilterParams.model_validate(get_model_params(ActivityFilterParams)).to_log_query(),
            get_id_param(),
        )
    types_by_key = event_types.get_types_by_key()
    selectable_types = [
        *event_types.list_active_types(),
        *(event_type for event_type in types_by_key.values() if not event_type.is_active),
    ]
    return form.render_page(
        "admin/activity/index.html",
        page=page,
        oldest_scanned_at=event_log.get_cursor_timestamp(page.next_cursor)
        if page.next_cursor and page.is_partial
        else None,
        filters=get_model_params(ActivityFilterParams),
        types_by_key=types_by_key,
        type_options=select_options.build_type_options(selectable_types),
        severity_labels=SEVERITY_LABELS,
    )


@blueprint.get("/export")
@allow_access(AdminRole.SUPPORT)
def export_events() -> ResponseReturnValue:
    filters = get_model_params(ActivityFilterParams)
    query = ActivityFilterParams.model_validate(filters).to_log_query()
    if request.method == "GET":
        activity_operations.record_export(filters, build_actor())
    response = Response(stream_with_context(export.stream_events_csv(query)), mimetype="text/csv")
    response.headers.set("Content-Disposition", "attachment", filename=f"activity-{clock.now():%Y-%m-%d}.csv")
    return response


@blueprint.get("/<int:event_id>")
@allow_access(AdminRole.SUPPORT)
def show_event(event_id: int) -> ResponseReturnValue:
    event = event_log.get_event(event_id)
    event_type = event_types.get_types_by_key().get(event.type_key)
    topics = [*(event_type.topics if event_type else ()), *(event.topics or ())]
    return render_template(
        "admin/activity/show.html",
        event=event,
        event_type=event_type,
        data_json=json.dumps(event.data, indent=2, ensure_ascii=False) if event.data else "",
        topics=topics,
        topic_labels=topic_list.get_topic_labels(
            [*topics, *(match["topic"] for match in event.rule_matches or ())]
        ),
        alerts_topic=topic_list.ALERTS_TOPIC,
        notices=notified_recipients.list_notified_recipients(
            event.id, get_text_param("person"), get_id_param("told")
        ),
        scheduled_recipients=unnotified_recipients.list_scheduled_recipients(
            event, get_id_param("scheduled")
        ),
        rejections=unnotified_recipients.list_problems(event.id, get_id_param("rejected"), rejections=True),
        warnings=unnotified_recipients.list_problems(event.id, get_id_param("warnings"), rejections=False),
        recipient_count=notified_recipients.count_notified_recipients(event.id),
        max_recipient_count=notified_recipients.MAX_RECIPIENT_COUNT,
        delivery_page=delivery_list.list_deliveries(
            delivery_list.DeliveryFilter(event=event.id), get_id_param(), DELIVERY_PAGE_SIZE
        ),
    )
