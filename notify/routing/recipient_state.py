"""The recipient state that decides eligibility, at publish time and again in the pre-send check."""

from datetime import datetime
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from sqlalchemy import Select, Text, bindparam, select
from sqlalchemy.orm import aliased

from notify.catalog.event_types import EventType
from notify.catalog.packs import ACCOUNT_MAIL_TYPE_KEYS
from notify.db import bulk
from notify.destinations import mail
from notify.models.addresses import Address, OptOutScope
from notify.models.reasons import DeliveryReason
from notify.models.recipients import Frequency, Preference, Recipient, RecipientMedium, SuppressionCause
from notify.recipients.opt_outs import select_opt_out_time
from notify.recipients.preferences import build_preference_join
from notify.routing import schedule
from notify.settings import stored_settings


class RecipientState(NamedTuple):
    """A recipient's state and preferences for one event type. Most recipients share an equal value."""

    has_address: bool
    suppression_cause: SuppressionCause | None
    all_emails: bool
    onsite_preference: bool | None
    email_preference: bool  # false after an opt-out from the type
    frequency: Frequency | None
    timezone: str
    quiet_from: int | None
    quiet_to: int | None
    digest_minute: int
    digest_weekday: int
    is_email_off_by_default: bool = False  # see `routing.tenant_state`; the query has no such column

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone or stored_settings.get_settings().timezone)

    def allows_onsite_notice(self, event_type: EventType) -> bool:
        is_preferred = event_type.declaration.always_on or self.onsite_preference is not False
        return event_type.has_onsite and event_type.overrides.onsite and is_preferred

    def get_email_skip_reason(
        self, event_type: EventType, respects_preferences: bool
    ) -> DeliveryReason | None:
        """Return the reason for skipping the email, or None if it may be sent.

        `respects_preferences` is false for alerts and locked subscriptions, which ignore both the type's
        overrides and the recipient's preferences.
        """
        is_optional = not event_type.declaration.always_on
        if respects_preferences and not (event_type.has_email and event_type.overrides.email):
            return DeliveryReason.SWITCHED_OFF
        if not self.has_address:
            return DeliveryReason.NO_ADDRESS
        if respects_preferences and is_optional and not self.all_emails:
            return DeliveryReason.ALL_EMAILS_OFF
        if respects_preferences and is_optional and not self.email_preference:
            return DeliveryReason.OPTED_OUT
        if respects_preferences and is_optional and self.is_email_off_by_default:
            return DeliveryReason.TENANT_DEFAULT
        # An old bounce must not lock an admin out.
        if (
            self.suppression_cause is SuppressionCause.BOUNCED
            and event_type.key not in ACCOUNT_MAIL_TYPE_KEYS
        ):
            return DeliveryReason.BOUNCED
        if self.suppression_cause is SuppressionCause.MANUAL:
            return DeliveryReason.SUPPRESSED
        if self.suppression_cause is SuppressionCause.COMPLAINED and is_optional:
            return DeliveryReason.COMPLAINED
        return None if mail.is_email_enabled() else DeliveryReason.EMAIL_OFF

    def get_quiet_hours_end(self, timestamp: datetime) -> datetime | None:
        if self.quiet_from is None:
            return None
        return schedule.get_quiet_hours_end(timestamp, self.quiet_from, self.quiet_to, self.zone)


# For an event that can only create notices, the one field that matters. The others are placeholders.
STATES_BY_ONSITE_PREFERENCE = {
    preference: RecipientState(False, None, True, preference, True, None, "", None, None, 0, 0)
    for preference in (None, False, True)
}
SELECT_ONSITE_PREFERENCES = (
    select(Recipient.id, Preference.enabled)
    .outerjoin(
        Preference,
        build_preference_join(
            Preference, bindparam("type_key", type_=Text), RecipientMedium.ONSITE, Recipient.id
        ),
    )
    .where(bulk.build_indexed_in(Recipient.id, bulk.select_integers("recipient_ids")))
)


def build_recipient_state_query(*leading_columns: Any) -> Select[*tuple[Any, ...]]:
    """Build a query whose rows are `leading_columns` followed by the fields of `RecipientState`.

    Its bind parameters are `recipient_ids` and `type_key`.
    """
    onsite, email, type_key = aliased(Preference), aliased(Preference), bindparam("type_key", type_=Text)
    return (
        select(
            *leading_columns,
            Recipient.email != "",
            Address.suppression_cause,
            select_opt_out_time(OptOutScope.ALL).is_(None),
            onsite.enabled,
            select_opt_out_time(OptOutScope.TYPE, type_key).is_(None),
            email.frequency,
            Recipient.timezone,
            Recipient.quiet_from,
            Recipient.quiet_to,
            Recipient.digest_minute,
            Recipient.digest_weekday,
        )
        .select_from(Recipient)
        .outerjoin(onsite, build_preference_join(onsite, type_key, RecipientMedium.ONSITE, Recipient.id))
        .outerjoin(email, build_preference_join(email, type_key, RecipientMedium.EMAIL, Recipient.id))
        .outerjoin(Address, Address.id == Recipient.email_address_id)
        .where(bulk.build_indexed_in(Recipient.id, bulk.select_integers("recipient_ids")))
    )
