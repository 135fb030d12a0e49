"""Views that create custom event types and add custom fields to a type."""

from flask import Blueprint, flash, url_for
from flask.typing import ResponseReturnValue

from notify.catalog import event_types, samples, templates
from notify.catalog.custom_types import CustomFieldInput, CustomTypeDetails, CustomTypeInput
from notify.operations.admin import custom_types as type_operations
from notify.operations.editing import saving
from notify.operations.editing.template_document import TemplateDocument
from notify.web.admin.audit import build_actor
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.admin.templates import drafts
from notify.web.admin.templates.edit_forms import EditForm, flash_save_result
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("additions", __name__)


@blueprint.route("/new", methods=["GET", "POST"])
@allow_access(AdminRole.EDITOR)
def create_type() -> ResponseReturnValue:
    form = HtmlForm(CustomTypeInput.model_construct(title=""))
    if form.is_posted:
        with form:
            event_type = type_operations.create_type(form.parse_model(CustomTypeInput), build_actor())
            flash(f"{event_type.declaration.title} is created. Your site publishes it as {event_type.key}.")
            return redirect_to(url_for("templates.editor.show_editor", key=event_type.key))
    return form.render_page(
        "admin/templates/type.html", event_type=None, sections=event_types.list_sections()
    )


@blueprint.route("/details/<key>", methods=["GET", "POST"])
@allow_access(AdminRole.EDITOR)
def edit_type_details(key: str) -> ResponseReturnValue:
    event_type = templates.get_editable_type(key)
    form = EditForm(event_type.declaration)
    if form.is_posted:
        with form:
            details = form.parse_model(CustomTypeDetails)
            result = type_operations.update_type_details(
                event_type, details, form.parse_token(), build_actor()
            )
            flash_save_result(result, "The details are saved.")
            return redirect_to(url_for("templates.editor.show_editor", key=key))
    return form.render_page(
        "admin/templates/type.html",
        event_type=event_type,
        sections=event_types.list_sections(),
        stamp=form.get_value("stamp")
        or saving.compute_current_stamp(TemplateDocument.from_site_locale(event_type)),
    )


def _render_fields_panel(form: HtmlForm, type_key: str) -> ResponseReturnValue:
    event_type = event_types.get_event_type(type_key)
    return form.render_page(
        "admin/templates/_fields.html",
        event_type=event_type,
        tag_catalog=drafts.serialize_tags_and_filters(samples.list_menu_tags(event_type)),
    )


@blueprint.post("/fields/<key>")
@allow_access(AdminRole.EDITOR)
def add_field(key: str) -> ResponseReturnValue:
    event_type, form = templates.get_editable_type(key), HtmlForm()
    with form:
        type_operations.add_field(event_type, form.parse_model(CustomFieldInput), build_actor())
        flash("The field is added. You will find it under Insert tag.")
        return _render_fields_panel(HtmlForm(is_posted=False), key)
    return _render_fields_panel(form, key)


@blueprint.post("/fields/<key>/<name>/remove")
@allow_access(AdminRole.EDITOR)
def remove_field(key: str, name: str) -> ResponseReturnValue:
    type_operations.remove_field(templates.get_editable_type(key), name, build_actor())
    return _render_fields_panel(HtmlForm(is_posted=False), key)
