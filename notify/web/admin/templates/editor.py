"""The editor for one event type: its template in one locale, its send settings and its channel panels."""

from dataclasses import replace
from functools import partial
from typing import Any

from flask import Blueprint, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import UnprocessableEntity

from notify.catalog import built_in_translations, event_types, labels, samples, templates
from notify.catalog.event_types import EventType
from notify.catalog.language_names import get_language_name
from notify.catalog.previews import TemplatePreview
from notify.catalog.send_settings import SECONDS_PER_UNIT, TypeSendSettings
from notify.channels import provider_templates, registry
from notify.channels.contract import ListsTemplates, Medium, SendError
from notify.core import i18n
from notify.core.errors import InvalidInputError
from notify.delivery.mediums import envelopes
from notify.delivery.test_sends import personal_send, template_mail
from notify.destinations import personal, store
from notify.destinations.store import DestinationConfig
from notify.message import Mailbox
from notify.models.recipients import RecipientMedium
from notify.operations.admin import templates as template_operations
from notify.operations.editing import history, saving
from notify.operations.editing.template_document import LOCALIZED_FIELDS, TemplateDocument
from notify.rendering.formats import resolve_babel_locale
from notify.routing.topics import type_destinations
from notify.settings import stored_settings
from notify.web.admin.audit import build_actor
from notify.web.admin.forms import HtmlForm
from notify.web.admin.personal_destinations import PersonalTestForm
from notify.web.admin.responses import redirect_to
from notify.web.admin.templates import drafts, permissions, steps
from notify.web.admin.templates.edit_forms import EditForm, flash_save_result, handle_reset
from notify.web.middleware.access import AdminRole, allow_access, get_current_admin
from notify.web.middleware.rate_limits import limiter

blueprint = Blueprint("editor", __name__, url_prefix="/edit/<key>")


def _group_destinations_by_channel(event_type: EventType) -> dict[type, list[DestinationConfig]]:
    """Return the destinations that `event_type` can use, by channel class, with mail providers first."""
    destinations_by_channel: dict[type, list[DestinationConfig]] = {}
    installed_channels = registry.list_channel_names()
    destinations = store.get_destinations_by_id().values()
    for destination in sorted(destinations, key=lambda destination: destination.medium is not Medium.MAIL):
        if destination.medium.is_personal:  # it cannot subscribe to a type
            continue
        if destination.channel not in installed_channels:
            continue
        channel_class = registry.get_channel_class(destination.channel)
        if destination.medium is Medium.MAIL:
            is_usable = event_type.has_email and issubclass(channel_class, ListsTemplates)
        else:
            is_usable = not event_type.declaration.sensitive
        if is_usable:
            destinations_by_channel.setdefault(channel_class, []).append(destination)
    return destinations_by_channel


def _build_stored_context(type_key: str, locale: str) -> dict[str, Any]:
    """Return the Jinja context that describes what is stored, for the header."""
    event_type = event_types.get_event_type(type_key)
    template_locales = templates.list_template_locales(event_type)
    available_locales = {*template_locales, *event_type.overrides.labels}
    return {
        "event_type": event_type,
        "locale": locale,
        "language_param": locale or drafts.DEFAULT_LOCALE_PARAM,
        "template_locales": template_locales,
        "available_locales": sorted(available_locales),
        "removed_locales": sorted(set(history.list_versioned_locales(type_key)) - available_locales),
        "built_in_locales": built_in_translations.list_translated_locales(event_type),
        "inherited_locale": templates.find_inherited_locale(event_type, locale),
    }


@blueprint.get("")
@allow_access(AdminRole.EDITOR)
def show_editor(key: str) -> ResponseReturnValue:
    event_type = templates.get_editable_type(key)
    if not permissions.can_edit_type(event_type):
        return redirect_to(url_for("templates.versions.list_versions", key=key))
    settings, english = stored_settings.get_settings(), resolve_babel_locale("en")
    locale = drafts.get_requested_locale(event_type)
    effective_locale = locale or settings.locale
    return HtmlForm(TypeSendSettings.from_event_type(event_type)).render_page(
        "admin/templates/editor.html",
        **_build_stored_context(key, locale),
        **steps.build_editor_context(event_type),
        stamp=saving.compute_current_stamp(TemplateDocument(event_type, locale)),
        subscribed_destination_keys=type_destinations.get_subscribed_destination_keys(event_type),
        template_source=templates.get_current_source(event_type, locale).model_dump(mode="json"),
        default_source=templates.get_version_source(event_type, locale, 0),
        tag_catalog=drafts.serialize_tags_and_filters(samples.list_menu_tags(event_type)),
        events=samples.list_previewable_events(event_type),
        destinations_by_channel=_group_destinations_by_channel(event_type),
        delay_units=list(reversed(SECONDS_PER_UNIT)),
        site_sender=envelopes.get_sender_mailbox(settings),
        default_labels=labels.get_default_labels(event_type, locale),
        default_action_label=i18n.load_translations("mail", effective_locale).gettext("View details"),
        is_right_to_left=resolve_babel_locale(effective_locale).text_direction == "rtl",
        field_form=HtmlForm(),
        label_form=HtmlForm(labels.get_label_overrides(event_type, locale)),
        languages=drafts.build_locale_options(english.languages),
        regions=drafts.build_locale_options(english.territories),
    )


def _render_result(form: HtmlForm, preview: TemplatePreview, **context: Any) -> ResponseReturnValue:
    problems = drafts.serialize_preview(preview)["problems"]
    html, status = form.render_page(
        "admin/templates/_save_result.html", problems=problems, preview=preview, **context
    )
    return html, UnprocessableEntity.code if problems else status


@blueprint.post("")
@allow_access(AdminRole.EDITOR)
def save_template(key: str) -> ResponseReturnValue:
    event_type, form = templates.get_editable_type(key), EditForm()
    locale = drafts.get_requested_locale(event_type)
    draft, preview = drafts.parse_and_preview_draft(event_type, locale, form.get_value("wording"), None)
    with form:
        step_mediums, posted_steps = steps.parse_steps(form)
        edit = template_operations.TemplateEdit(
            source=draft,
            label_changes=drafts.get_label_changes(locale),
            send_settings=form.parse_model(TypeSendSettings),
            destination_keys=set(form.get_values("posts")),
            step_mediums=step_mediums,
            steps=posted_steps,
        )
        if not preview.problems:
            document = TemplateDocument(event_type, locale)
            result = template_operations.save_template(document, edit, form.parse_token(), build_actor())
            is_text_changed = not LOCALIZED_FIELDS.isdisjoint(result.changed_names)
            message = "The template is saved." if is_text_changed else "The settings are saved."
            context = flash_save_result(result, message) | _build_stored_context(key, locale)
            return _render_result(form, preview, **context)
    return _render_result(form, preview, error_title="Not saved.")


@blueprint.post("/test")
@allow_access(AdminRole.EDITOR)
@limiter.limit("30/minute")
def send_test_mail(key: str) -> ResponseReturnValue:
    event_type, form, admin = templates.get_editable_type(key), HtmlForm(), get_current_admin()
    locale, event_id = drafts.get_requested_locale(event_type), form.get_integer("event")
    _, preview = drafts.parse_and_preview_draft(event_type, locale, form.get_value("wording"), event_id)
    with form:
        draft_type = replace(
            event_type, overrides=form.parse_model(TypeSendSettings).to_overrides(event_type)
        )
        if preview.mail and not preview.problems:
            mailbox = Mailbox(admin.email, admin.name)
            test_result = template_mail.send_test_mail(draft_type, locale, event_id, preview.mail, mailbox)
            return _render_result(form, preview, test_result=test_result)
    return _render_result(form, preview, error_title="No test was sent.")


@blueprint.post("/test/<any(push, sms, chat):medium>")
@allow_access(AdminRole.EDITOR)
@limiter.limit("30/minute")
def send_test_message(key: str, medium: str) -> ResponseReturnValue:
    event_type, form, test_result = templates.get_editable_type(key), HtmlForm(), None
    locale, event_id = drafts.get_requested_locale(event_type), form.get_integer("event")
    _, preview = drafts.parse_and_preview_draft(event_type, locale, form.get_value("wording"), event_id)
    with form:
        if medium not in steps.list_editable_mediums(event_type):
            raise InvalidInputError(f"No test was sent: {medium} is not set up, or this type cannot use it.")
        if preview.problems or not preview.mail:
            raise InvalidInputError(f"No test was sent. {next(iter(preview.problems), preview.warning)}")
        destinations = personal.get_active_destinations()[RecipientMedium(medium)].values()
        to = form.parse_model(PersonalTestForm).to
        test_result = personal_send.send_template(destinations, to, preview.source, preview.tags)
    return form.render_page("admin/destinations/_test_result.html", test_result=test_result, destination=None)


@blueprint.post("/reset")
@allow_access(AdminRole.EDITOR)
def reset_template(key: str) -> ResponseReturnValue:
    event_type = templates.get_editable_type(key)
    document = TemplateDocument(event_type, locale := drafts.get_requested_locale(event_type))
    if not handle_reset(partial(template_operations.reset_template, document, actor=build_actor())):
        flash("There was no saved edit to reset.")
    elif (inherited_locale := templates.find_inherited_locale(document.event_type, locale)) is None:
        flash("The default template is restored. Earlier versions can be restored.")
    else:
        flash(
            f"{get_language_name(locale)} readers now get the edited template of "
            f"{get_language_name(inherited_locale)}. Earlier versions are in the Language menu."
        )
    has_template = locale in templates.list_template_locales(event_types.get_event_type(key))
    language_param = (locale or drafts.DEFAULT_LOCALE_PARAM) if has_template else None
    return redirect_to(url_for(".show_editor", key=key, language=language_param))


@blueprint.get("/provider/<destination>")
@allow_access(AdminRole.EDITOR)
def list_provider_templates(key: str, destination: str) -> ResponseReturnValue:
    destination_config, fetched_templates, fetch_error = store.get_destination(destination), [], ""
    try:
        fetched_templates = provider_templates.list_provider_templates(
            destination_config.create_channel(), refresh="fresh" in request.args
        )
    except SendError as error:
        fetch_error = error.reply
    except InvalidInputError as error:
        fetch_error = error.reason
    return render_template(
        "admin/templates/_provider.html",
        event_type=templates.get_editable_type(key),
        destination=destination_config,
        provider_templates=fetched_templates,
        fetch_error=fetch_error,
        selected_template=request.args.get("provider_template", ""),
    )
