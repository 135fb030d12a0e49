"""The contacts and preferences that decide whether a recipient gets push, SMS and direct messages."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select

from notify.catalog.event_types import EventType
from notify.db import bulk, prepared
from notify.db.base import NO_ID
from notify.destinations import personal
from notify.models.addresses import Address
from notify.models.reasons import DeliveryReason
from notify.models.recipients import (
    PERSONAL_MEDIUMS,
    Preference,
    Recipient,
    RecipientMedium,
    SuppressionCause,
)
from notify.recipients import addresses, contact_points, phone_numbers
from notify.recipients.contact_points import Contact

_SUPPRESSION_REASONS = {
    SuppressionCause.STOPPED: DeliveryReason.STOPPED,
    SuppressionCause.MANUAL: DeliveryReason.SUPPRESSED,
}
_SELECT_OPT_OUTS = select(Preference.recipient_id, Preference.type_key, Preference.medium).where(
    bulk.build_indexed_in(Preference.recipient_id, bulk.select_integers("ids")),
    Preference.medium.in_(PERSONAL_MEDIUMS),
    Preference.tenant_id == NO_ID,
    Preference.enabled.is_(False),
)
_SELECT_EMAIL_KEYS = select(Recipient.id, Recipient.email_key, Recipient.created_at).where(
    bulk.build_indexed_in(Recipient.id, bulk.select_integers("ids"))
)
_SELECT_LOOKUP_ADDRESS_IDS = select(Address.value, Address.id).where(
    Address.medium == RecipientMedium.CHAT,
    bulk.build_indexed_in(Address.value, bulk.select_strings("values")),
)


@dataclass(slots=True)
class PersonalState:
    contacts: list[Contact] = field(default_factory=list)
    opt_outs: set[tuple[str, str]] = field(default_factory=set)  # (type key, medium) pairs
    off_by_default: set[tuple[str, str]] = field(default_factory=set)  # by the event's tenant

    def find_contact(self, address_id: int | None) -> Contact | None:
        return next((contact for contact in self.contacts if contact.address_id == address_id), None)

    def get_skip_reason(
        self, event_type: EventType, medium: str, contact: Contact | None
    ) -> DeliveryReason | None:
        """Return the reason for skipping the message of `medium` to `contact`, or None if it may be sent."""
        if not event_type.is_medium_enabled(medium):
            return DeliveryReason.SWITCHED_OFF
        if (event_type.key, medium) in self.opt_outs and not event_type.declaration.always_on:
            return DeliveryReason.OPTED_OUT
        if (event_type.key, medium) in self.off_by_default and not event_type.declaration.always_on:
            return DeliveryReason.TENANT_DEFAULT
        if contact is None:
            return DeliveryReason.NO_ADDRESS
        if contact.suppression_cause:
            return _SUPPRESSION_REASONS.get(contact.suppression_cause, DeliveryReason.BOUNCED)
        if medium == RecipientMedium.SMS and not phone_numbers.is_country_allowed(contact.value):
            return DeliveryReason.COUNTRY_NOT_ALLOWED
        return None


def load_personal_states(
    recipient_ids: Collection[int], *, saves_lookup_addresses: bool = False
) -> defaultdict[int, PersonalState]:
    """Return the states by recipient id, in a fixed number of queries.

    A chat channel that finds people by email address adds a contact with the id `NO_ID` for a recipient who
    has linked no account. Its address row is created only with `saves_lookup_addresses`.
    """
    states: defaultdict[int, PersonalState] = defaultdict(PersonalState)
    if not recipient_ids:
        return states
    params = {"ids": list(recipient_ids)}
    for contact in contact_points.list_contacts(recipient_ids):
        states[contact.recipient_id].contacts.append(contact)
    for recipient_id, type_key, medium in prepared.fetch_rows(_SELECT_OPT_OUTS, params):
        states[recipient_id].opt_outs.add((type_key, medium))
    if channels := personal.list_email_lookup_channels():
        lookups = [
            (row, channel)
            for row in prepared.fetch_rows(_SELECT_EMAIL_KEYS, params)
            for channel in channels
            if row.email_key and all(contact.channel != channel for contact in states[row.id].contacts)
        ]
        for contact in _iter_lookup_contacts(lookups, saves_lookup_addresses):
            states[contact.recipient_id].contacts.append(contact)
    return states


def _iter_lookup_contacts(lookups: list[tuple[Any, str]], saves_addresses: bool) -> Iterator[Contact]:
    values = [f"{channel}:{row.email_key}" for row, channel in lookups]
    address_ids = (
        addresses.save_addresses(set(values), RecipientMedium.CHAT).ids_by_value
        if saves_addresses
        else dict(prepared.fetch_rows(_SELECT_LOOKUP_ADDRESS_IDS, {"values": values}))
    )
    for (row, channel), value in zip(lookups, values, strict=True):
        if address_id := address_ids.get(value):
            yield Contact(
                id=NO_ID,
                recipient_id=row.id,
                medium=RecipientMedium.CHAT,
                name=channel,
                channel=channel,
                address_id=address_id,
                push_keys=None,
                label="",
                created_at=row.created_at,
                updated_at=row.created_at,
                value=value,
                suppression_cause=None,
            )
