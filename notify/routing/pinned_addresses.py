"""Always-on and sensitive mail is pinned to the address that its recipient had at publish time."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import select

from notify.catalog.event_types import EventType
from notify.db import bulk
from notify.db.transactions import get_connection
from notify.destinations import personal
from notify.models.addresses import Address
from notify.models.recipients import Recipient, SuppressionCause
from notify.recipients import contact_points
from notify.routing.recipient_state import RecipientState


class PinnedAddress(NamedTuple):
    value: str = ""  # empty if there is no address, or it was erased
    suppression_cause: SuppressionCause | None = None

    def apply_to_state(self, state: RecipientState) -> RecipientState:
        return state._replace(has_address=bool(self.value), suppression_cause=self.suppression_cause)


def is_pinned(event_type: EventType) -> bool:
    return event_type.declaration.always_on or event_type.declaration.sensitive


def resolve_address_id(
    event_type: EventType, stored_address_id: int | None, current_address_id: int | None
) -> int | None:
    """Return the address that a delivery must go to. Mail that is not pinned follows a correction."""
    return stored_address_id if is_pinned(event_type) else current_address_id


def load_addresses(address_ids: Iterable[int | None]) -> dict[int | None, PinnedAddress]:
    """Return an entry for each of `address_ids`."""
    addresses = dict.fromkeys(address_ids, PinnedAddress())
    if existing_ids := list(filter(None, addresses)):
        query = select(Address.id, Address.value, Address.suppression_cause).where(
            bulk.build_indexed_in(Address.id, bulk.select_integers(existing_ids)), ~Address.is_erased
        )
        addresses.update({row[0]: PinnedAddress(*row[1:]) for row in get_connection().execute(query)})
    return addresses


def get_current_address_ids(recipient_ids: list[int]) -> dict[int, int | None]:
    query = select(Recipient.id, Recipient.email_address_id)
    return dict(
        get_connection()
        .execute(query.where(bulk.build_indexed_in(Recipient.id, bulk.select_integers(recipient_ids))))
        .all()
    )


def load_current_pins(recipient_ids: list[int]) -> dict[str, dict[str, Any]]:
    """Return the `Audience` members that pin `recipient_ids` to their current addresses."""
    email_ids = {str(row_id): value for row_id, value in get_current_address_ids(recipient_ids).items()}
    if not personal.get_active_destinations():
        return {"address_ids": email_ids}
    address_ids: dict[str, list[int]] = {str(recipient_id): [] for recipient_id in recipient_ids}
    for contact in contact_points.list_contacts(recipient_ids):
        address_ids[str(contact.recipient_id)].append(contact.address_id)
    return {"address_ids": email_ids, "contact_address_ids": address_ids}
