"""The list of event types, with inline editing of each type's bell line."""

from flask import Blueprint, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue

from notify.catalog import event_types, previews, samples, templates
from notify.catalog.event_types import EventType
from notify.catalog.language_names import get_language_name
from notify.catalog.packs import load_packs
from notify.catalog.send_settings import TypeSendSettings
from notify.core.validators import StrictModel
from notify.delivery import queues
from notify.destinations import mail
from notify.destinations.store import DestinationConfig
from notify.operations.admin import templates as template_operations
from notify.operations.editing import saving
from notify.operations.editing.template_document import TemplateDocument
from notify.settings import stored_settings
from notify.web.admin.audit import build_actor
from notify.web.admin.forms import parse_toggle_state
from notify.web.admin.query_params import get_id_param
from notify.web.admin.responses import redirect_to
from notify.web.admin.templates import drafts, permissions, steps
from notify.web.admin.templates.edit_forms import EditForm, flash_save_result
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("templates", __name__, url_prefix="/templates")

PAGE_SIZE = 100  # more than all built-in types


class BellLineForm(StrictModel):
    bell: str = ""
    icon: str = "type"
    image: str = ""


def _get_mail_destination(event_type: EventType) -> DestinationConfig | None:
    return queues.get_template_provider(event_type) or mail.find_mail_destination(
        stored_settings.get_settings().mail_destination
    )


@blueprint.context_processor
def _get_jinja_helpers() -> dict[str, object]:
    return {
        "render_bell_line": previews.get_sample_bell_line,
        "get_edited_locales": templates.list_edited_locales,
        "get_language_name": get_language_name,
        "is_email_enabled": mail.is_email_enabled,
        "get_mail_destination": _get_mail_destination,
        "can_edit_template": permissions.can_edit_type,
        "get_template_provider": queues.get_template_provider,
        "get_send_settings": TypeSendSettings.from_event_type,
        "uses_personal_mediums": steps.uses_personal_mediums,
        "describe_steps": steps.describe_steps,
        "list_stages": steps.list_stages,
    }


def _matches_search(event_type: EventType, search_terms: list[str]) -> bool:
    declaration = event_type.declaration
    text = f"{event_type.key} {declaration.title} {declaration.section} {declaration.description}".casefold()
    return all(term in text for term in search_terms)


def _matches_state(event_type: EventType, state: str | None) -> bool:
    return not state or state == ("edited" if templates.list_edited_locales(event_type) else "default")


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def list_templates() -> ResponseReturnValue:
    search_terms, state_filter = request.args.get("q", "").casefold().split(), request.args.get("show")
    matching_types = [
        event_type
        for event_type in event_types.list_active_types()
        if _matches_search(event_type, search_terms) and _matches_state(event_type, state_filter)
    ]
    start = get_id_param() or 0
    next_cursor = start + PAGE_SIZE if len(matching_types) > start + PAGE_SIZE else None
    types_by_section: dict[str, list[EventType]] = {}
    for event_type in matching_types[start:next_cursor]:
        types_by_section.setdefault(event_type.declaration.section, []).append(event_type)
    inactive_titles_by_pack: dict[str, list[str]] = {}
    for event_type in event_types.get_types_by_key().values():
        if not (event_type.is_active or state_filter) and _matches_search(event_type, search_terms):
            pack_title = load_packs()[event_type.pack].title
            inactive_titles_by_pack.setdefault(pack_title, []).append(event_type.declaration.title)
    return render_template(
        "admin/templates/index.html",
        types_by_section=types_by_section,
        next_cursor=next_cursor,
        inactive_titles_by_pack={} if next_cursor else inactive_titles_by_pack,
    )


@blueprint.get("/row/<key>")
@allow_access(AdminRole.SUPPORT)
def show_template_row(key: str) -> ResponseReturnValue:
    event_type = event_types.get_event_type(key)
    return render_template("admin/templates/_rows.html", row_types=[event_type], should_focus=True)


@blueprint.route("/row/<key>/bell", methods=["GET", "POST"])
@allow_access(AdminRole.EDITOR)
def edit_bell_template(key: str) -> ResponseReturnValue:
    event_type = templates.get_editable_type(key)
    locale, icon = templates.resolve_site_locale(event_type), event_type.overrides.icon
    document = TemplateDocument(event_type, locale)
    form = EditForm(
        {
            "bell": templates.get_current_source(event_type, locale).bell,
            "icon": icon.partition(":")[0],
            "image": icon if ":" in icon else "",
            "stamp": saving.compute_current_stamp(document),
        }
    )
    if form.is_posted:
        with form:
            values = form.parse_model(BellLineForm)
            edit = template_operations.BellLineEdit(values.bell, values.icon, values.image)
            result = template_operations.save_bell_line(document, edit, form.parse_token(), build_actor())
            flash_save_result(result, "The bell line is saved.")
            return show_template_row(key)
    return form.render_page(
        "admin/templates/_bell_form.html",
        event_type=event_type,
        default_bell_line=templates.get_version_source(event_type, locale, 0).bell,
        tag_catalog=drafts.serialize_tags_and_filters(
            [tag for tag in samples.list_menu_tags(event_type) if tag.group != "Email"]
        ),
    )


@blueprint.post("/edited")
@allow_access(AdminRole.EDITOR)
def toggle_edited_templates() -> ResponseReturnValue:
    is_enabled = parse_toggle_state()
    template_operations.set_edited_templates_enabled(is_enabled, build_actor())
    flash("Edited templates are in use." if is_enabled else "Every type now uses its default template.")
    return redirect_to(url_for(".list_templates"))
