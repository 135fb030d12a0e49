"""The Monitors screens: heartbeat, silence and burst monitors, and the built-in worker monitor."""

from typing import Any

from flask import Blueprint, flash, render_template, url_for
from flask.typing import ResponseReturnValue

from notify.core.validators import get_time_zones
from notify.models.monitors import Monitor, MonitorKind
from notify.monitoring import alarms, heartbeats, monitors, recent_events, stopped_workers
from notify.monitoring.definitions import WEEKDAY_NAMES, HeartbeatDefinition
from notify.monitoring.monitors import MonitorDetails
from notify.operations.admin import monitors as monitor_actions
from notify.routing.topics import subscribers, topic_list
from notify.routing.topics.subscriber_editing import NewSubscribers
from notify.settings import stored_settings
from notify.web.admin import audit, select_options
from notify.web.admin.forms import HtmlForm, parse_toggle_state
from notify.web.admin.query_params import get_text_param
from notify.web.admin.responses import redirect_to
from notify.web.admin.rules import build_curated_topic_options
from notify.web.admin.topics import build_subscriber_picker_context, flash_added_subscribers
from notify.web.middleware import public_url
from notify.web.middleware.access import AdminRole, allow_access, can_access_endpoint

blueprint = Blueprint("monitors", __name__, url_prefix="/monitors")


def _build_summary_context(listed_monitors: list[Monitor]) -> dict[str, Any]:
    topics = {monitor.topic for monitor in listed_monitors if monitor.topic}
    return {
        "parse_definition": monitors.parse_definition,
        "get_type_title": recent_events.get_type_title,
        "topic_labels": topic_list.get_topic_labels(topics),
        "subscriber_counts": subscribers.count_subscribers(topics),
    }


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def list_monitors() -> ResponseReturnValue:
    listed_monitors = monitors.list_monitors()
    return render_template(
        "admin/monitors/index.html", monitors=listed_monitors, **_build_summary_context(listed_monitors)
    )


@blueprint.get("/<int:monitor_id>")
@allow_access(AdminRole.SUPPORT)
def show_monitor(monitor_id: int) -> ResponseReturnValue:
    monitor = monitors.get_monitor(monitor_id)
    definition, heartbeat_url = monitors.parse_definition(monitor), ""
    if (
        isinstance(definition, HeartbeatDefinition)
        and can_access_endpoint("monitors.rotate_heartbeat_token")
        and stored_settings.get_settings().public_url
    ):
        heartbeat_url = public_url.build_external_url(
            "heartbeats.receive_heartbeat", token=heartbeats.decrypt_token(monitor)
        )
    return render_template(
        "admin/monitors/show.html",
        monitor=monitor,
        definition=definition,
        alarm_events=alarms.list_alarm_events(monitor),
        last_event=recent_events.find_latest_event(type_key)
        if (type_key := monitor.definition.get("type"))
        else None,
        last_periodic_run=stopped_workers.get_last_periodic_run(),
        heartbeat_url=heartbeat_url,
        **_build_summary_context([monitor]),
    )


@blueprint.route("/new/<any(heartbeat, silence, burst):kind>", methods=["GET", "POST"])
@allow_access(AdminRole.EDITOR)
def create_monitor(kind: str) -> ResponseReturnValue:
    """Display or save the form for a new monitor. The query parameter `type` preselects an event type."""
    fields = monitors.DEFINITION_MODELS[MonitorKind(kind)].model_fields | MonitorDetails.model_fields
    initial_values = {name: field.default for name, field in fields.items() if not field.is_required()}
    return _handle_form(MonitorKind(kind), None, initial_values | {"type": get_text_param("type")})


@blueprint.route("/<int:monitor_id>/edit", methods=["GET", "POST"])
@allow_access(AdminRole.EDITOR)
def edit_monitor(monitor_id: int) -> ResponseReturnValue:
    monitor = monitors.get_monitor(monitor_id)
    details = {name: getattr(monitor, name) for name in MonitorDetails.model_fields}
    return _handle_form(monitor.kind, monitor, dict(monitors.parse_definition(monitor)) | details)


def _handle_form(
    kind: MonitorKind, monitor: Monitor | None, initial_values: dict[str, Any]
) -> ResponseReturnValue:
    if initial_values.get("schedule") != "cron":
        initial_values["timezone"] = stored_settings.get_settings().timezone
    for name in initial_values.keys() & {"opens", "closes"}:
        initial_values[name] = f"{initial_values[name]:%H:%M}"
    form = HtmlForm(initial_values)
    if form.is_posted and form.validate_models(
        MonitorDetails, monitors.DEFINITION_MODELS[kind], NewSubscribers
    ):
        with form:
            saved_monitor, added_subscribers = monitor_actions.save_monitor(
                monitor.id if monitor else None,
                form.parse_model(MonitorDetails),
                form.parse_model(monitors.DEFINITION_MODELS[kind]),
                form.parse_model(NewSubscribers),
                audit.build_actor(),
            )
            flash("The monitor is saved." if monitor else "The monitor is created.")
            flash_added_subscribers(added_subscribers)
            return redirect_to(url_for(".show_monitor", monitor_id=saved_monitor.id))
    return form.render_page(
        "admin/monitors/form.html",
        kind=kind,
        monitor=monitor,
        **_build_select_options(form),
        **build_subscriber_picker_context(),
    )


def _build_select_options(form: HtmlForm) -> dict[str, Any]:
    """Return the select options. They include the form's current values, so that saving never drops one."""
    type_options = select_options.build_type_options(monitors.list_monitorable_types())
    if (selected_type := form.get_value("type")) and not any(
        selected_type in section_options for section_options in type_options.values()
    ):
        type_options["Switched off"] = {selected_type: recent_events.get_type_title(selected_type)}
    return {
        "type_options": type_options,
        "topic_options": build_curated_topic_options(form.get_value("topic")),
        "time_zones": get_time_zones().values(),
        "weekday_options": [(index, day[:3]) for index, day in enumerate(WEEKDAY_NAMES)],
    }


@blueprint.post("/<int:monitor_id>/switch")
@allow_access(AdminRole.EDITOR)
def toggle_monitor(monitor_id: int) -> ResponseReturnValue:
    monitor_actions.set_monitor_enabled(monitor_id, parse_toggle_state(), audit.build_actor())
    return "", 204, {"HX-Refresh": "true"}  # the displayed status changes too


@blueprint.post("/<int:monitor_id>/renew")
@allow_access(AdminRole.EDITOR)
def rotate_heartbeat_token(monitor_id: int) -> ResponseReturnValue:
    monitor_actions.rotate_heartbeat_token(monitor_id, audit.build_actor())
    flash("The address is replaced. Put the new one in the job.")
    return redirect_to(url_for(".show_monitor", monitor_id=monitor_id))


@blueprint.post("/<int:monitor_id>/delete")
@allow_access(AdminRole.EDITOR)
def delete_monitor(monitor_id: int) -> ResponseReturnValue:
    monitor_actions.delete_monitor(monitor_id, audit.build_actor())
    flash("The monitor is deleted.")
    return redirect_to(url_for(".list_monitors"))
