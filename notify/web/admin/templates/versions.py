"""The version history of a template."""

from functools import partial

from flask import Blueprint, render_template, request, url_for
from flask.typing import ResponseReturnValue

from notify.catalog import previews, templates
from notify.operations.admin import templates as template_operations
from notify.operations.editing import history, version_page
from notify.operations.editing.template_document import LOCALIZED_FIELDS, TemplateDocument
from notify.web.admin.audit import build_actor
from notify.web.admin.templates import drafts
from notify.web.admin.templates.edit_forms import handle_restore
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("versions", __name__, url_prefix="/versions/<key>")


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def list_versions(key: str) -> ResponseReturnValue:
    event_type = templates.get_editable_type(key)
    locale = drafts.get_requested_locale(event_type)
    page = version_page.build_template_page(
        TemplateDocument(event_type, locale),
        request.args.get("version", type=int),
        request.args.get("cursor", type=int),
    )
    source = template_operations.get_template_source(event_type, locale, page.selected_id)
    return render_template(
        "admin/templates/versions.html",
        event_type=event_type,
        locale=locale,
        language_param=locale or drafts.DEFAULT_LOCALE_PARAM,
        locales=sorted({*templates.list_template_locales(event_type), *history.list_versioned_locales(key)}),
        inherited_locale=templates.find_inherited_locale(event_type, locale),
        localized_fields=LOCALIZED_FIELDS,
        page=page,
        preview=previews.render_preview(event_type, locale, source),
    )


@blueprint.post("")
@allow_access(AdminRole.EDITOR)
def restore_version(key: str) -> ResponseReturnValue:
    event_type = templates.get_editable_type(key)
    document = TemplateDocument(event_type, drafts.get_requested_locale(event_type))
    language_param = document.locale or drafts.DEFAULT_LOCALE_PARAM
    return handle_restore(
        partial(template_operations.restore_version, document, actor=build_actor()),
        url_for("templates.editor.show_editor", key=key, language=language_param),
        key=key,
        language=language_param,
    )
