"""Event types: each is a declaration merged with the admins' overrides."""

import dataclasses
import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache

import pydantic_core
from sqlalchemy import Text, cast, select

from notify.catalog.declaration import DataField, TypeDeclaration, TypeOverrides
from notify.catalog.packs import CORE_PACK, load_packs
from notify.catalog.steps import Step, StepCondition
from notify.core.errors import InvalidInputError, NotFoundError
from notify.core.i18n import iter_locale_fallbacks, load_translations
from notify.db import config_cache, prepared
from notify.models.event_types import EventTypeRecord
from notify.models.recipients import PERSONAL_MEDIUMS, RecipientMedium
from notify.settings import stored_settings


@dataclass(frozen=True, eq=False)
class EventType:
    key: str
    declaration: TypeDeclaration
    overrides: TypeOverrides
    pack: str = ""
    is_active: bool = True  # False while its pack is disabled
    made_by_admin: bool = False
    topics: tuple[str, ...] = ()  # added to each of its events, in addition to `topic`
    is_audit_only: bool = False
    # The admins' translations of the section name, by locale.
    section_names: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def topic(self) -> str:
        return f"type:{self.key}"

    @property
    def has_onsite(self) -> bool:
        return "onsite" in self.declaration.channels and not self.declaration.sensitive

    @property
    def has_email(self) -> bool:
        return "email" in self.declaration.channels

    @property
    def is_deferrable(self) -> bool:
        """Whether digests and quiet hours apply."""
        return not (self.declaration.always_on or self.declaration.urgent or self.declaration.sensitive)

    @property
    def allows_added_mediums(self) -> bool:
        """Whether an admin can add a medium that the declaration does not list."""
        return bool(self.declaration.channels) and not self.declaration.sensitive

    @cached_property
    def personal_mediums(self) -> tuple[RecipientMedium, ...]:
        """Those of push, SMS and chat that the declaration lists or an admin added."""
        return tuple(
            medium
            for medium in PERSONAL_MEDIUMS
            if medium.value in self.declaration.channels
            or (self.allows_added_mediums and getattr(self.overrides, medium))
        )

    def allows_medium(self, medium: str) -> bool:
        """Return whether an admin can switch on the personal `medium`."""
        return self.allows_added_mediums or medium in self.declaration.channels

    def is_medium_enabled(self, medium: str) -> bool:
        """Return whether the type has the personal `medium`, and no admin has switched it off."""
        return medium in self.personal_mediums and getattr(self.overrides, medium) is not False

    @cached_property
    def _explicit_steps(self) -> dict[str, Step]:
        steps = self.declaration.steps if self.overrides.steps is None else self.overrides.steps
        return {step.channel: step for step in steps}

    @property
    def inherited_email_step(self) -> Step:
        """The email step without the overrides `email_delay_seconds` and `only_if_unread`."""
        return self._explicit_steps.get("email") or Step(
            channel="email",
            delay_seconds=self.declaration.email_delay_seconds,
            condition=StepCondition.UNREAD if self.declaration.only_if_unread else StepCondition.ALWAYS,
        )

    @property
    def email_delay_seconds(self) -> int:
        override = self.overrides.email_delay_seconds
        return self.inherited_email_step.delay_seconds if override is None else override

    @property
    def only_if_unread(self) -> bool:
        override = self.overrides.only_if_unread
        return self.inherited_email_step.condition is StepCondition.UNREAD if override is None else override

    @cached_property
    def _steps_by_medium(self) -> dict[str, Step]:
        """Every medium's step, in sending order. At equal delays, unlisted steps go first."""
        email_step = self.inherited_email_step
        condition = StepCondition.UNREAD if self.only_if_unread else email_step.condition
        if condition is StepCondition.UNREAD and not self.only_if_unread:
            condition = StepCondition.ALWAYS
        # Only a listed step delays the mail of an urgent or sensitive type.
        is_immediate = (self.declaration.urgent or self.declaration.sensitive) and (
            "email" not in self._explicit_steps
        )
        delay_seconds = 0 if is_immediate else self.email_delay_seconds
        steps = {
            name: Step.model_validate({"channel": name})
            for name in ("push", "email", "chat", "sms")
            if name not in self._explicit_steps
        }
        steps |= self._explicit_steps
        steps["email"] = Step(channel="email", delay_seconds=delay_seconds, condition=condition)
        return dict(sorted(steps.items(), key=lambda item: item[1].delay_seconds))

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """The steps of the type's mediums, in sending order."""
        mediums = {*self.personal_mediums, *(["email"] if self.has_email else [])}
        return tuple(step for medium, step in self._steps_by_medium.items() if medium in mediums)

    @cached_property
    def has_undelivered_step(self) -> bool:
        return any(step.condition is StepCondition.UNDELIVERED for step in self.steps)

    def get_step(self, medium: str) -> Step:
        return self._steps_by_medium[medium]

    def get_step_index(self, medium: str) -> int:
        return list(self._steps_by_medium).index(medium)

    def list_earlier_mediums(self, medium: str) -> list[str]:
        mediums: list[str] = [step.channel for step in self.steps]
        return mediums[: mediums.index(medium)] if medium in mediums else []

    @property
    def from_name(self) -> str:
        return self.overrides.from_name or self.declaration.from_name

    @property
    def reply_to(self) -> str:
        return self.overrides.reply_to or self.declaration.reply_to

    @cached_property
    def required_field_names(self) -> tuple[str, ...]:
        return tuple(name for name, field in self.declaration.fields.items() if field.required)

    @property
    def fields(self) -> dict[str, DataField]:
        return self.overrides.fields | self.declaration.fields

    def get_label(self, field: str, locale: str = "") -> str:
        """Return `field` ("title", "description" or "section") in the closest translation to `locale`."""
        admin_labels = self.section_names if field == "section" else self.overrides.labels
        for candidate in (
            iter_locale_fallbacks(locale) if self.declaration.translations or admin_labels else ()
        ):
            override = admin_labels.get(candidate)
            label = override if field == "section" else getattr(override, field, "")
            if label := label or getattr(self.declaration.translations.get(candidate), field, ""):
                return str(label)
        label = str(getattr(self.declaration, field))
        # These are not in `declaration.translations`, where a locale would bypass an edited default template.
        return load_translations("types", locale).gettext(label) if self.pack and label else label


class _EventTypeMap(dict[str, EventType]):
    def __missing__(self, key: str) -> EventType:
        """Return an inactive placeholder type, which renders with the fallback template.

        On PostgreSQL, an event can commit concurrently with the removal of its type.
        """
        return EventType(key, TypeDeclaration(title=key), TypeOverrides(), is_active=False)


@lru_cache(maxsize=4096)
def _parse_declaration(declaration_json: str) -> TypeDeclaration:
    """Cached, because every change of configuration loads all types again."""
    return TypeDeclaration(**pydantic_core.from_json(declaration_json))


@lru_cache(maxsize=4096)
def _parse_overrides(overrides_json: str) -> TypeOverrides:
    return TypeOverrides(**pydantic_core.from_json(overrides_json))


_SELECT_RECORDS = select(
    EventTypeRecord.key,
    EventTypeRecord.is_custom,
    cast(EventTypeRecord.declaration, Text).label("declaration"),
    cast(EventTypeRecord.overrides, Text).label("overrides"),
)


@config_cache.cache_per_revision
def get_types_by_key() -> dict[str, EventType]:
    """Return all event types by key, including those of disabled packs, which older events still refer to."""
    rows = prepared.fetch_rows(_SELECT_RECORDS, {})
    overrides_by_key = {row.key: _parse_overrides(row.overrides) for row in rows}
    enabled_packs = {CORE_PACK, *stored_settings.get_settings().packs}
    section_names: dict[str, dict[str, str]] = {}
    for translation in stored_settings.get_settings().section_translations:
        section_names.setdefault(translation.section, {})[translation.locale] = translation.name
    types_by_key = {
        key: EventType(
            key,
            built_in,
            overrides_by_key.get(key) or _parse_overrides("{}"),
            pack=name,
            is_active=name in enabled_packs,
            topics=built_in.topics,
            is_audit_only=built_in.audit_only,
            section_names=section_names.get(built_in.section, {}),
        )
        for name, pack in load_packs().items()
        for key, built_in in pack.types.items()
    }
    for key, is_custom, declaration_json, _ in rows:
        if declaration_json is not None:
            declaration = _parse_declaration(declaration_json)
            types_by_key[key] = EventType(
                key,
                declaration,
                overrides_by_key[key],
                made_by_admin=is_custom,
                section_names=section_names.get(declaration.section, {}),
            )
    return _EventTypeMap(types_by_key)


@config_cache.cache_per_revision
def list_active_types() -> list[EventType]:
    """Return the active event types in display order."""
    return sorted(
        (event_type for event_type in get_types_by_key().values() if event_type.is_active),
        key=lambda event_type: (
            event_type.key.startswith("notify."),
            event_type.declaration.section,
            event_type.declaration.title,
        ),
    )


def list_sections() -> list[str]:
    """Return the sections that contain an active type with at least one channel."""
    return list(
        dict.fromkeys(
            event_type.declaration.section
            for event_type in list_active_types()
            if event_type.declaration.channels
        )
    )


def get_event_type(key: str) -> EventType:
    if key not in get_types_by_key():
        raise NotFoundError(f"There is no type with the key {key!r}.")
    return get_types_by_key()[key]


def get_publishable_type(key: str) -> EventType:
    """Return the type `key`. Raise `InvalidInputError` if it is undeclared, inactive or audit-only."""
    event_type = get_types_by_key().get(key)
    if event_type is None:
        suggestion = "".join(
            f" Did you mean {name!r}?" for name in difflib.get_close_matches(key, get_types_by_key(), 1, 0.8)
        )
        raise InvalidInputError(
            f"The type {key!r} is not declared.{suggestion} "
            f"Declare it with PUT /api/v1/types/{key}, or use 'general'.",
            field="type",
        )
    if not event_type.is_active:
        raise InvalidInputError(
            f"The type {key!r} is in the {load_packs()[event_type.pack].title} pack, which is off. "
            "Switch the pack on in Settings, Packs.",
            field="type",
        )
    if event_type.is_audit_only:
        raise InvalidInputError(
            f"The type {key!r} is reserved for Notify's audit log. Declare a type of your own.", field="type"
        )
    return event_type


def is_built_in(key: str) -> bool:
    return any(key in pack.types for pack in load_packs().values())
