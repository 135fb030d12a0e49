"""The recipient list and each recipient's page."""

from flask import Blueprint, Response, flash, render_template, stream_with_context, url_for
from flask.typing import ResponseReturnValue

from notify.channels import registry
from notify.core.validators import ShortText, StrictModel
from notify.destinations import personal
from notify.privacy import data_export, erasure, erasure_summary
from notify.recipients import (
    contact_points,
    directory,
    phone_numbers,
    preference_summary,
    search,
    suppressions,
)
from notify.reporting import delivery_list, forecast, timeline
from notify.reporting.delivery_filters import RowId
from notify.routing.topics import topic_list
from notify.web.admin import select_options
from notify.web.admin.audit import build_actor
from notify.web.admin.query_params import get_model_params
from notify.web.admin.recipients import imports, merges
from notify.web.admin.responses import is_partial_request, redirect_to
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("recipients", __name__, url_prefix="/recipients")
blueprint.register_blueprint(imports.blueprint)
blueprint.register_blueprint(merges.blueprint)
# The same format as in delivery explanations.
blueprint.add_app_template_filter(delivery_list.format_timestamp, "format_datetime")

TOPIC_PAGE_SIZE = 10


class RecipientPageParams(StrictModel):
    q: ShortText = ""
    cursor: RowId | None = None
    topics: RowId | None = None
    type: ShortText = ""
    tenant: ShortText = ""


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def list_recipients() -> ResponseReturnValue:
    params = RecipientPageParams.model_validate(get_model_params(RecipientPageParams))
    page = search.search_recipients(params.q, params.cursor)
    return render_template(
        "admin/recipients/_results.html" if is_partial_request() else "admin/recipients/index.html",
        page=page,
        search_text=params.q,
        suppressions_by_address=suppressions.get_suppressions_by_address(
            recipient.email_key for recipient in page.items
        ),
        opted_out_ids=preference_summary.find_ids_with_all_emails_off(page.items),
    )


@blueprint.get("/<int:recipient_id>")
@allow_access(AdminRole.SUPPORT)
def show_recipient(recipient_id: int) -> ResponseReturnValue:
    recipient = directory.get_recipient_by_row_id(recipient_id)
    if recipient.merged_into_id:
        return redirect_to(url_for(".show_recipient", recipient_id=recipient.merged_into_id))
    params = RecipientPageParams.model_validate(get_model_params(RecipientPageParams))
    type_forecast = (
        forecast.build_forecast(recipient, params.type, params.tenant or None) if params.type else None
    )
    if is_partial_request():
        return render_template("admin/recipients/_dry_run.html", forecast=type_forecast)
    contacts = contact_points.list_contacts([recipient.id]) if personal.list_active_mediums() else []
    channel_names = {contact.channel for contact in contacts}.intersection(registry.list_channel_names())
    return render_template(
        "admin/recipients/show.html",
        contacts=contacts,
        channel_titles={name: registry.get_channel_class(name).title for name in channel_names},
        is_country_allowed=phone_numbers.is_country_allowed,
        recipient=recipient,
        forecast=type_forecast,
        type_options=select_options.build_type_options(forecast.list_addressable_event_types()),
        timeline=timeline.list_timeline_entries(recipient, params.cursor),
        scheduled_events=[] if params.cursor else timeline.list_scheduled_events(recipient),
        preference_summary=preference_summary.build_preference_summary(recipient),
        suppression=suppressions.get_suppressions_by_address([recipient.email_key]).get(recipient.email_key),
        subscriptions=topic_list.list_recipient_subscriptions(
            recipient.id, cursor=params.topics, limit=TOPIC_PAGE_SIZE, include_inactive=True
        ),
        same_address_recipients=search.list_recipients_sharing_address(recipient),
    )


@blueprint.post("/<int:recipient_id>/export")
@allow_access(AdminRole.OWNER)
def export_recipient(recipient_id: int) -> ResponseReturnValue:
    chunks = data_export.export_recipient_data(
        directory.get_recipient_by_row_id(recipient_id).key, build_actor()
    )
    headers = {"Content-Disposition": f"attachment; filename=recipient-{recipient_id}.json"}
    return Response(stream_with_context(chunks), mimetype="application/json", headers=headers)


@blueprint.get("/<int:recipient_id>/erase")
@allow_access(AdminRole.OWNER)
def show_erase_dialog(recipient_id: int) -> ResponseReturnValue:
    recipient = directory.get_recipient_by_row_id(recipient_id)
    summary = erasure_summary.build_erasure_summary(recipient.key)
    return render_template("admin/recipients/_erase_dialog.html", recipient=recipient, summary=summary)


@blueprint.post("/<int:recipient_id>/erase")
@allow_access(AdminRole.OWNER)
def erase_recipient(recipient_id: int) -> ResponseReturnValue:
    is_finished = erasure.erase_recipient(directory.get_recipient_by_row_id(recipient_id).key, build_actor())
    suffix = "" if is_finished else " The workers are now taking them out of the history."
    flash(f"The recipient is erased.{suffix}")
    return redirect_to(url_for(".list_recipients"))
