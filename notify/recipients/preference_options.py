"""The preferences that a recipient can set for each event type."""

from dataclasses import dataclass

from notify.catalog import event_types
from notify.catalog.event_types import EventType
from notify.db import config_cache
from notify.destinations import personal
from notify.models.recipients import PERSONAL_MEDIUMS, RecipientMedium


@dataclass(frozen=True, slots=True)
class PreferenceOption:
    """`onsite` and `email` are true if the type declares the channel and no admin has disabled it."""

    event_type: EventType
    onsite: bool
    email: bool
    personal_mediums: tuple[RecipientMedium, ...] = ()  # those that are enabled and have a destination

    @property
    def mediums(self) -> list[RecipientMedium]:
        basic_mediums = [RecipientMedium.ONSITE] * self.onsite + [RecipientMedium.EMAIL] * self.email
        return [*basic_mediums, *self.personal_mediums]

    @property
    def is_deferrable(self) -> bool:
        return self.email and self.event_type.is_deferrable


def _list_available_mediums() -> list[RecipientMedium]:
    return [medium for medium in PERSONAL_MEDIUMS if medium in personal.get_active_destinations()]


@config_cache.cache_per_revision
def get_preference_options() -> dict[str, PreferenceOption]:
    """Return the options by type key, in display order, including those of always-on types."""
    options = (
        PreferenceOption(
            event_type,
            event_type.has_onsite and event_type.overrides.onsite,
            event_type.has_email and event_type.overrides.email,
            tuple(filter(event_type.is_medium_enabled, _list_available_mediums())),
        )
        for event_type in event_types.list_active_types()
        if not (event_type.declaration.staff or event_type.is_audit_only)
    )
    return {
        option.event_type.key: option
        for option in options
        if option.onsite or option.email or option.personal_mediums
    }
