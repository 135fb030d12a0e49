"""Stores recipients' phone numbers, devices and chat accounts. Writers must be in `write_transaction()`.

The address row of a device or a chat account has the value `<channel>:<address>`.
"""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, exists, select, update
from sqlalchemy.orm import aliased

from notify.channels import registry
from notify.core import clock
from notify.db import bulk, prepared
from notify.db.transactions import get_connection
from notify.models.addresses import Address
from notify.models.contact_points import ContactPoint
from notify.models.recipients import Recipient, RecipientMedium, SuppressionCause
from notify.recipients import addresses, change_listeners


class Contact(NamedTuple):
    """A contact point with its address."""

    id: int
    recipient_id: int
    medium: RecipientMedium
    name: str
    channel: str
    address_id: int
    push_keys: dict[str, Any] | None
    label: str
    created_at: datetime
    updated_at: datetime
    value: str
    suppression_cause: SuppressionCause | None

    @property
    def address(self) -> str:
        """The address as the channel takes it."""
        return self.value.removeprefix(f"{self.channel}:")


_SELECT_CONTACTS = (
    select(
        *(getattr(ContactPoint, name) for name in Contact._fields[:-2]),
        Address.value,
        Address.suppression_cause,
    )
    .join(Address, Address.id == ContactPoint.address_id)
    .where(bulk.build_indexed_in(ContactPoint.recipient_id, bulk.select_integers("ids")))
)


def list_contacts(recipient_ids: Collection[int], medium: RecipientMedium | None = None) -> list[Contact]:
    """Return the contacts of `recipient_ids`, oldest first."""
    rows = prepared.fetch_rows(_SELECT_CONTACTS, {"ids": list(recipient_ids)})
    return sorted(Contact._make(row) for row in rows if medium in (None, row.medium))


def search_contacts(key_or_email: str, medium: RecipientMedium) -> list[Contact]:
    """Return the contacts of the recipients whose key or email address is `key_or_email`."""
    is_named = (Recipient.key == key_or_email) | (Recipient.email_key == key_or_email.lower())
    return list_contacts(get_connection().scalars(select(Recipient.id).where(is_named)).all(), medium)


def get_phone_numbers(recipient_ids: Collection[int]) -> dict[int, str]:
    return {item.recipient_id: item.value for item in list_contacts(recipient_ids, RecipientMedium.SMS)}


def list_phone_holder_ids(number: str) -> set[int]:
    query = select(ContactPoint.recipient_id).join(Address, Address.id == ContactPoint.address_id)
    is_number = (Address.medium == RecipientMedium.SMS) & (Address.value == number)
    return set(get_connection().scalars(query.where(is_number)))


def upsert_contact_points(rows: list[dict[str, Any]]) -> None:
    """Insert or replace `rows`, which are column values. A replaced row keeps its id."""
    bulk.upsert_rows(ContactPoint, ("recipient_id", "medium", "name"), rows)


def save_phone_numbers(numbers_by_recipient: Mapping[int, str | None]) -> None:
    """Set each recipient's E.164 number, or remove it for None. Pending SMS follow the change."""
    stored = {item.recipient_id: item for item in list_contacts(numbers_by_recipient, RecipientMedium.SMS)}
    changes = {
        recipient_id: number
        for recipient_id, number in numbers_by_recipient.items()
        if number != (stored[recipient_id].value if recipient_id in stored else None)
    }
    if numbers := {recipient_id: number for recipient_id, number in changes.items() if number}:
        address_ids = addresses.save_addresses(set(numbers.values()), RecipientMedium.SMS).ids_by_value
        shared_values = {"medium": RecipientMedium.SMS, "name": "", "channel": ""}
        shared_values |= dict.fromkeys(("created_at", "updated_at"), clock.now())  # type: ignore[arg-type]
        upsert_contact_points(
            [
                {"recipient_id": recipient_id, "address_id": address_ids[number], **shared_values}
                for recipient_id, number in sorted(numbers.items())
            ]
        )
    if replaced := [stored[recipient_id] for recipient_id in changes if recipient_id in stored]:
        removed_ids = [contact.id for contact in replaced if contact.recipient_id not in numbers]
        delete_contact_points(bulk.build_indexed_in(ContactPoint.id, bulk.select_integers(removed_ids)))
        release_addresses([contact.address_id for contact in replaced])
        change_listeners.notify_recipients_changed([contact.recipient_id for contact in replaced])


def delete_contact_points(condition: ColumnElement[bool]) -> int:
    """Delete the contact points that match `condition`, and release their addresses. Return the count."""
    statement = delete(ContactPoint).where(condition).returning(ContactPoint.address_id)
    address_ids = get_connection().scalars(statement).all()
    release_addresses(address_ids)
    return len(address_ids)


_DELETE_OTHER_HOLDERS = delete(ContactPoint).where(
    bulk.build_indexed_in(ContactPoint.address_id, bulk.select_integers("address_ids")),
    ContactPoint.id.not_in(bulk.select_integers("kept_ids")),
)
_IS_UNUSED_ADDRESS = (
    bulk.build_indexed_in(Address.id, bulk.select_integers("ids"))
    & ~Address.is_erased
    & ~exists().where(ContactPoint.address_id == Address.id)
)
_DELETE_UNUSED_ADDRESSES = delete(Address).where(
    _IS_UNUSED_ADDRESS,
    Address.suppression_cause.is_(None) | (Address.suppression_cause == SuppressionCause.BOUNCED),
)
_CLEAR_UNUSED_ADDRESSES = (
    update(Address).where(_IS_UNUSED_ADDRESS).values(suppression_detail="").returning(Address.value)
)


def delete_other_holders(contacts: Collection[Contact]) -> None:
    """Delete the other contact points that have the address of one of `contacts`."""
    params = {
        "address_ids": [item.address_id for item in contacts],
        "kept_ids": [item.id for item in contacts],
    }
    prepared.execute_statement(_DELETE_OTHER_HOLDERS, params)


def release_addresses(address_ids: Collection[int]) -> None:
    """Delete those of `address_ids` that have no holder. One that opted out is kept as a keyed hash."""
    if not address_ids:
        return
    addresses.lock_addresses(address_ids)
    params = {"ids": list(address_ids)}
    prepared.execute_statement(_DELETE_UNUSED_ADDRESSES, params)
    addresses.hash_addresses(prepared.fetch_values(_CLEAR_UNUSED_ADDRESSES, params), RecipientMedium.SMS)


def delete_lookup_addresses(email_keys: Collection[str]) -> None:
    """Delete the chat addresses that were derived from those of `email_keys` that no recipient holds."""
    held_keys = get_connection().scalars(
        select(Recipient.email_key).where(Recipient.email_key.in_(email_keys))
    )
    values = [
        f"{channel}:{email_key}"
        for email_key in set(email_keys).difference(held_keys)
        for channel in registry.list_installed_names()
    ]
    get_connection().execute(
        delete(Address).where(Address.medium == RecipientMedium.CHAT, Address.value.in_(values))
    )


def move_contact_points(source_id: int, target_id: int) -> None:
    """Give `target_id` the contact points of `source_id`, except where it has one with the same name."""
    kept = aliased(ContactPoint)
    is_duplicate = exists().where(
        kept.recipient_id == target_id, kept.medium == ContactPoint.medium, kept.name == ContactPoint.name
    )
    get_connection().execute(
        update(ContactPoint)
        .where(ContactPoint.recipient_id == source_id, ~is_duplicate)
        .values(recipient_id=target_id)
    )
