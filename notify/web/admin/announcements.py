"""The screens that compose, review and send an announcement to a topic's followers."""

from flask import Blueprint, flash, request, url_for
from flask.typing import ResponseReturnValue

from notify.core.errors import InvalidInputError
from notify.operations.admin import announcements as announcement_operations
from notify.publishing import announcements
from notify.publishing.announcements import Announcement
from notify.settings import stored_settings
from notify.web.admin.audit import build_actor
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.admin.select_options import build_topic_options
from notify.web.middleware import security_headers
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("announcements", __name__, url_prefix="/announcements")


def _get_topic_label(topic: str) -> str:
    if topic_label := build_topic_options(topic).get(topic):
        return topic_label
    raise InvalidInputError("Choose one of the topics.", field="topic")


@blueprint.route("/new", methods=["GET", "POST"])
@allow_access(AdminRole.EDITOR)
def create_announcement() -> ResponseReturnValue:
    form = HtmlForm({"topic": request.args.get("topic", "")})
    step = form.get_value("step")
    if form.is_posted and step != "edit":
        with form:
            topic_label = _get_topic_label(form.get_value("topic"))
            if step == "send":
                return _send_announcement(form.parse_model(Announcement), topic_label)
            return _render_review(form, topic_label)
    return form.render_page(
        "admin/recipients/announce.html", topics=build_topic_options(form.get_value("topic"))
    )


def _render_review(form: HtmlForm, topic_label: str) -> ResponseReturnValue:
    """Render the review. For an announcement that was sent, the form must name that event in `repeats`."""
    announcement = form.parse_model(Announcement, once="draft")
    previous = announcements.find_last_sent(announcement)
    announcement = announcement.model_copy(
        update={"once": announcements.build_idempotency_key(announcement, previous)}
    )
    context = {"announcement": announcement, "topic_label": topic_label, "previous": previous}
    if previous and form.get_integer("repeats") != previous.id:
        return form.render_page("admin/recipients/already_sent.html", **context)
    return form.render_page(
        "admin/recipients/review.html",
        audience=announcements.estimate_audience(announcement, counts_all=form.get_value("step") == "count"),
        subject=announcements.render_announcement_preview(announcement, topic_label).subject,
        **context,
    )


def _send_announcement(announcement: Announcement, topic_label: str) -> ResponseReturnValue:
    result = announcement_operations.send_announcement(announcement, topic_label, build_actor())
    if result.replayed:
        flash("This announcement was sent already.")
    elif stored_settings.get_settings().staging_target:
        flash("The announcement is published. Staging is on, and applies to its email.", "warning")
    elif result.fan_out_result.delivery_count or not result.fan_out_result.is_complete:
        flash("The announcement is on its way.")
    else:
        flash("The announcement is published, but no email or message is sent for it.", "warning")
    return redirect_to(url_for("deliveries.list_deliveries", event=result.id))


@blueprint.post("/preview")
@allow_access(AdminRole.EDITOR)
def preview_announcement() -> ResponseReturnValue:
    announcement = HtmlForm().parse_model(Announcement)
    html = announcements.render_announcement_preview(announcement, _get_topic_label(announcement.topic)).html
    return security_headers.build_sandboxed_response(
        html.replace("<head>", '<head><base target="_blank">', 1)
    )
