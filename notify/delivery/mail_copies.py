"""Joins the deliveries of a mail with CC or BCC into one message, for providers that have no envelope.

Such a provider delivers to every address that the headers list. Each address still has its own delivery.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from sqlalchemy import ColumnElement, select

from notify.activity.emails import EmailSummary
from notify.channels.contract import Accepted, Fault
from notify.core import clock, limits
from notify.db import bulk
from notify.db.transactions import get_connection
from notify.delivery.batch_context import BatchContext
from notify.delivery.outbound import SendResult
from notify.message import AddressField, Mail
from notify.models.deliveries import Delivery
from notify.models.emails import EventEmail
from notify.queue.predicates import IS_CLAIMABLE
from notify.queue.rows import ClaimedDelivery

_FIELD_ORDER: tuple[AddressField, ...] = ("to", "cc", "bcc")
_REJECTION_FAULTS = (Fault.DEFERRED, Fault.REFUSED, Fault.NO_SUCH_ADDRESS)


def get_address_field(summary: EmailSummary, address: str) -> AddressField:
    """Return the header field that lists `address`, or "bcc" if none does."""
    headers, address = summary.headers, address.lower()
    for field, mailboxes in zip(_FIELD_ORDER, (headers.to, headers.cc, headers.bcc), strict=True):
        if any(mailbox.address.lower() == address for mailbox in mailboxes):
            return field
    return "to" if summary.recipient_id else "bcc"


def add_copy_ids(delivery_ids: list[int], queue_condition: ColumnElement[bool]) -> list[int]:
    """Return `delivery_ids` and the other due deliveries of those of their events that have copies."""
    event_query = select(Delivery.event_id).where(
        bulk.build_indexed_in(Delivery.id, bulk.select_integers(delivery_ids))
    )
    copied_query = select(EventEmail.event_id).where(
        bulk.build_indexed_in(EventEmail.event_id, event_query), EventEmail.has_copies
    )
    if not (event_ids := list(get_connection().scalars(copied_query))):
        return delivery_ids
    # As a column, the condition cannot make a planner scan the queue's index.
    is_due = (
        queue_condition & IS_CLAIMABLE & (Delivery.due_at <= clock.now()) & (Delivery.lease_expirations == 0)
    )
    query = select(Delivery.id, is_due).where(
        bulk.build_indexed_in(Delivery.event_id, bulk.select_integers(event_ids))
    )
    return list(
        {*delivery_ids, *(row_id for row_id, is_row_due in get_connection().execute(query) if is_row_due)}
    )


def join_copies(
    messages: Iterable[list[ClaimedDelivery]], context: BatchContext
) -> list[list[ClaimedDelivery]]:
    """Return `messages` with the copies of each mail joined, in the order To, CC, BCC.

    After a rejection each address is sent singly, so that one bad address cannot fail the others.
    """
    joined: list[list[ClaimedDelivery]] = []
    copies_by_event: dict[int, list[tuple[int, ClaimedDelivery]]] = defaultdict(list)
    for members in messages:
        delivery, summary = members[0], context.email_summaries.get(members[0].event_id)
        was_rejected = any(
            attempt.get("fault") in _REJECTION_FAULTS for attempt in delivery.attempt_log or ()
        )
        if summary and summary.has_copies and not (was_rejected or delivery.subscription_id):
            field = get_address_field(summary, context.get_recipient(delivery)[0].email)
            copies_by_event[delivery.event_id].append((_FIELD_ORDER.index(field), delivery))
        else:
            joined.append(members)
    for copies in copies_by_event.values():
        copies.sort(key=lambda copy: (copy[0], copy[1].id))
        deliveries = [delivery for _, delivery in copies]
        # A request needs a visible addressee, which must not be a BCC.
        joined_count = 0 if _FIELD_ORDER[copies[0][0]] == "bcc" else limits.MAX_EMAIL_COPIES
        joined += filter(
            None, [deliveries[:joined_count], *([delivery] for delivery in deliveries[joined_count:])]
        )
    return sorted(joined, key=lambda members: members[0].priority)


def split_partial_result(result: SendResult) -> list[SendResult]:
    """Return one result per address if the provider accepted only some copies, or else `[result]`."""
    response, rendered = result.response, result.rendered
    if not (isinstance(response, Accepted) and response.errors_by_address):
        return [result]
    if not (rendered and isinstance(mail := rendered.message, Mail) and mail.copies):
        return [result]
    mailboxes = [mail.to, *(mailbox for _, mailbox in mail.copies)]
    return [
        replace(
            result,
            outbound_message=replace(result.outbound_message, deliveries=[delivery]),
            response=response.errors_by_address.get(mailbox.address.lower(), response),
            rendered=rendered._replace(message=replace(mail, to=mailbox, copies=())),
        )
        for delivery, mailbox in zip(result.outbound_message.deliveries, mailboxes, strict=True)
    ]
