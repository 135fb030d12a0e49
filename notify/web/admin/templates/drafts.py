"""Request parsing and JSON serialisation that the Templates screens share."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from flask import request
from pydantic import TypeAdapter, ValidationError

from notify.catalog import labels, previews, templates
from notify.catalog.event_types import EventType
from notify.catalog.labels import TranslatedLabels
from notify.catalog.previews import TemplatePreview
from notify.catalog.samples import MenuTag
from notify.core.input_warnings import collect_warnings
from notify.core.validators import Locale
from notify.operations.admin.templates import merge_label_changes
from notify.rendering import tags
from notify.rendering.template_source import TemplateSource
from notify.rendering.validation import TemplateProblem
from notify.web import validation_messages
from notify.web.admin.query_params import get_text_param

DEFAULT_LOCALE_PARAM = "default"  # represents the empty locale in a URL
SAMPLE_BUNDLE_PARAM = "several"  # replaces an event id to preview a group of sample events
_LOCALE_ADAPTER = TypeAdapter(Locale)


def get_requested_locale(event_type: EventType) -> str:
    """Return the locale in the `language` and `region` query parameters, or else the site's locale."""
    if not (language := request.args.get("language", "").strip()):
        return templates.resolve_site_locale(event_type)
    if language == DEFAULT_LOCALE_PARAM:
        return ""
    region = request.args.get("region")
    return parse_locale(f"{language}-{region}" if region else language)


def parse_locale(text: str) -> str:
    return _LOCALE_ADAPTER.validate_python(text)


def build_locale_options(names_by_code: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return select options, sorted by name, for the two-letter codes of Babel's languages or regions."""
    options = ((code, name) for code, name in names_by_code.items() if len(code) == 2)
    return sorted(options, key=lambda option: option[1])


def get_label_changes(locale: str) -> dict[str, str]:
    """Return the unsaved labels: a save posts them, and a live preview puts them in the query string."""
    field_names = TranslatedLabels.model_fields if locale else ()
    return {name: request.values[name].strip() for name in field_names if name in request.values}


def parse_and_preview_draft(
    event_type: EventType, locale: str, source_json: str | bytes, event_id: int | None
) -> tuple[TemplateSource, TemplatePreview]:
    """Parse `source_json` and render it. If it is invalid, the preview contains only the problems."""
    try:
        with collect_warnings() as input_warnings:
            draft = TemplateSource.model_validate_json(source_json)
    except ValidationError as error:
        problems = [
            TemplateProblem(validation_messages.strip_block_type(path), message)
            for path, message in validation_messages.get_messages_by_field(error).items()
        ]
        return TemplateSource(), TemplatePreview(problems)
    draft_labels = merge_label_changes(event_type, locale, get_label_changes(locale))
    draft_type = labels.apply_label_overrides(event_type, locale, draft_labels)
    as_group = request.values.get("event") == SAMPLE_BUNDLE_PARAM
    preview = previews.render_preview(
        draft_type, locale, draft, event_id, as_group=as_group, tenant=get_text_param("tenant")
    )
    messages = dict.fromkeys([*(warning.message for warning in input_warnings), preview.warning])
    return draft, replace(preview, warning=" ".join(messages).strip())


def serialize_preview(preview: TemplatePreview) -> dict[str, Any]:
    return {
        "problems": [
            {
                "where": problem.path,
                "place": problem.location_label,
                "text": f"{problem.message} {problem.suggestion}".strip(),
            }
            for problem in preview.problems
        ],
        "warning": preview.warning,
        "mail": preview.mail and preview.mail._asdict() | {"preheader": preview.preheader},
        "bell": preview.bell,
    }


def serialize_tags_and_filters(menu_tags: list[MenuTag]) -> dict[str, Any]:
    filters = [
        {"name": tag_filter.name, "label": tag_filter.label, "source": tag_filter.example or tag_filter.name}
        for tag_filter in tags.list_filters()
    ]
    return {"tags": [asdict(tag) for tag in menu_tags], "filters": filters}
