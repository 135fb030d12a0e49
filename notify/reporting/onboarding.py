"""Progress through the setup checklist on the Overview screen."""

from dataclasses import dataclass

from sqlalchemy import exists, select

from notify.accounts import api_keys
from notify.catalog import event_types
from notify.catalog.packs import SITE_MAIL_TYPE_KEY
from notify.channels.contract import Medium
from notify.db import bulk
from notify.db.transactions import get_connection
from notify.delivery.test_sends import direct_send
from notify.destinations import mail, store
from notify.models.accounts import ApiKeyScope
from notify.models.events import Event
from notify.monitoring import submission_status
from notify.settings import stored_settings


@dataclass(frozen=True, slots=True)
class OnboardingProgress:
    has_sent_sample: bool
    has_api_key: bool  # not counting SMTP passwords, which are keys with the send scope
    has_published_event: bool
    has_relayed_mail: bool
    is_listener_running: bool
    has_embed_origin: bool
    is_email_on: bool
    has_destination: bool

    @property
    def is_complete(self) -> bool:
        """Relayed mail needs email. For events, either email or another destination suffices."""
        if self.is_email_on:
            return self.has_published_event or self.has_relayed_mail
        return self.has_published_event and self.has_destination


def _has_event_of_types(type_keys: list[str]) -> bool:
    condition = bulk.build_indexed_in(Event.type_key, bulk.select_strings(type_keys))
    return bool(get_connection().scalar(select(exists().where(condition))))


def get_onboarding_progress() -> OnboardingProgress:
    site_type_keys = [key for key in event_types.get_types_by_key() if not key.startswith("notify.")]
    destinations = store.get_destinations_by_id().values()
    listener_status = submission_status.get_submission_status()
    return OnboardingProgress(
        has_sent_sample=_has_event_of_types([direct_send.SAMPLE_TYPE_KEY]),
        has_api_key=any(key.scope != ApiKeyScope.SEND for key in api_keys.list_api_keys()),
        has_published_event=_has_event_of_types(site_type_keys),
        has_relayed_mail=_has_event_of_types([SITE_MAIL_TYPE_KEY]),
        is_listener_running=bool(listener_status and listener_status.is_running),
        has_embed_origin=bool(stored_settings.get_settings().embed_origins),
        is_email_on=mail.is_email_enabled(),
        has_destination=any(destination.medium in (Medium.CHAT, Medium.POST) for destination in destinations),
    )
