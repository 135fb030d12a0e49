"""Sample data and recent events for previews, and the tags that the editor's menu lists."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import Select, select

from notify.catalog.event_types import EventType
from notify.core import clock
from notify.core.errors import NotFoundError
from notify.db.base import db
from notify.db.transactions import get_connection
from notify.message import EventContent, RecipientContext
from notify.models.events import Event
from notify.models.recipients import Recipient
from notify.rendering import formats, tags
from notify.rendering.plain_text import to_single_line, truncate_text
from notify.settings import stored_settings

MAX_RECENT_EVENTS = 10
PROFILE_SAMPLE_SIZE = 200  # the oldest and the newest this many recipients are read
MAX_PROFILE_FIELDS = 200

_TAG_SAMPLES = {tag.name: tag.sample for tag in tags.BUILT_IN_TAGS}


@dataclass(frozen=True, slots=True)
class MenuTag:
    name: str
    label: str
    group: str
    sample: str
    columns: tuple["MenuTag", ...] = ()  # for a list: the tags of one row


def build_sample_content(event_type: EventType, locale: str) -> EventContent:
    sample, title = event_type.declaration.sample, event_type.get_label("title", locale)
    # A declared sample omits what the type's events lack, so it gets no defaults.
    defaults = {} if sample else {"title": title, "message": "The event's message appears here."}
    texts = {name: str(value) for name, value in (defaults | sample).items() if value is not None}
    return EventContent(
        type_title=title,
        time=clock.now(),
        title=texts.get("title", ""),
        message=texts.get("message", ""),
        link=texts.get("link", "https://example.com/"),
        image_url=texts.get("image_url", ""),
        severity=event_type.declaration.severity,
        actor_name=_TAG_SAMPLES["actorName"],
        actor_url=_TAG_SAMPLES["actorUrl"],
        data={
            name: _get_field_sample(name, field.label, field.sample)
            for name, field in event_type.fields.items()
        },
        amount=formats.parse_decimal(texts.get("amount", None if sample else _TAG_SAMPLES["amount"])),
        currency=texts.get("currency", stored_settings.get_settings().currency),
        sensitive=event_type.declaration.sensitive,
    )


def _get_field_sample(name: str, label: str, sample: object) -> object:
    return f"[{label or name}]" if sample is None else sample


def build_sample_recipient(
    event_type: EventType, locale: str, profile: Mapping[str, Any]
) -> RecipientContext:
    return RecipientContext(
        name=_TAG_SAMPLES["recipientName"],
        email=_TAG_SAMPLES["recipientEmail"],
        locale=locale,
        profile=profile,
        preferences_url=_TAG_SAMPLES["preferencesUrl"],
        unsubscribe_url="" if event_type.declaration.always_on else _TAG_SAMPLES["unsubscribeUrl"],
    )


def build_sample_profile() -> dict[str, Any]:
    """Return the profile fields in use, each with a value taken from an existing recipient."""
    merged_profile: dict[str, Any] = {}
    for order in (Recipient.id.desc(), Recipient.id.asc()):
        for profile in get_connection().scalars(
            select(Recipient.profile).order_by(order).limit(PROFILE_SAMPLE_SIZE)
        ):
            if profile and len(merged_profile) < MAX_PROFILE_FIELDS:
                merged_profile = profile | merged_profile
    return merged_profile


def _select_previewable_events(event_type: EventType) -> Select[Event]:
    return select(Event).filter_by(type_key=event_type.key, sensitive=False)


def list_previewable_events(event_type: EventType) -> list[Event]:
    if event_type.declaration.sensitive:
        return []
    return list(
        db.session.scalars(
            _select_previewable_events(event_type).order_by(Event.id.desc()).limit(MAX_RECENT_EVENTS)
        )
    )


def get_previewable_event(event_type: EventType, event_id: int) -> Event:
    if not event_type.declaration.sensitive and (
        event := db.session.scalar(_select_previewable_events(event_type).filter_by(id=event_id))
    ):
        return event
    raise NotFoundError("That event cannot be shown. Choose another, or the sample data.")


def _format_sample(value: object) -> str:
    settings = stored_settings.get_settings()
    return truncate_text(
        to_single_line(
            formats.format_value(value, formats.resolve_region(settings.locale, settings.timezone))
        ),
        60,
    )


def _format_key_label(key: str) -> str:
    return key.replace("_", " ").replace("-", " ").capitalize()


def _iter_field_tags(name: str, label: str, value: object) -> Iterator[MenuTag]:
    tag = MenuTag(name, label, "This type", _format_sample(value))
    if isinstance(value, dict) and value:
        for key, nested_value in value.items():
            if key.replace("-", "_").isidentifier():
                yield from _iter_field_tags(
                    f"{name}.{key}", f"{label}: {_format_key_label(key)}".removeprefix(": "), nested_value
                )
    elif isinstance(value, list):
        row = value[0] if value else ""
        columns = (
            replace(column, label=column.label or "Item", group="The table's row")
            for column in _iter_field_tags("item", "", row)
        )
        sample = f"A list of {len(value)}" if isinstance(row, dict) else tag.sample
        yield replace(tag, sample=sample, columns=tuple(columns))
    else:
        yield tag


def list_common_tags() -> list[MenuTag]:
    """Return the menu tags that do not depend on the event type."""
    site = stored_settings.get_settings().site
    site_values = {"siteName": site.name, "siteUrl": site.url, "siteLogoUrl": site.logo_url}
    static_tags = [
        MenuTag(tag.name, tag.label, tag.group, site_values.get(tag.name) or tag.sample)
        for tag in tags.list_tags()
    ]
    profile_tags = [
        MenuTag(
            tags.format_profile_tag_name(field), _format_key_label(field), "Profile", _format_sample(value)
        )
        for field, value in sorted(build_sample_profile().items())
        if tags.format_profile_tag_name(field).replace("-", "_").isidentifier()
    ]
    return sorted(static_tags + profile_tags, key=lambda tag: tag.group not in ("Recipient", "Profile"))


def list_menu_tags(event_type: EventType) -> list[MenuTag]:
    content = build_sample_content(event_type, "")
    values = tags.build_event_tags(stored_settings.get_settings().site, content)
    field_tags = [
        tag
        for name, field in event_type.fields.items()
        for tag in _iter_field_tags(
            f"data.{name}", field.label or _format_key_label(name), content.data[name]
        )
    ]
    return field_tags + [
        replace(tag, sample=_format_sample(values.get(tag.name)) or tag.sample)
        if tag.group == "Event"
        else tag
        for tag in list_common_tags()
    ]
