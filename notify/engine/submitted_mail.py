"""Publishes the mails that were submitted by SMTP, and recognises resends and mail loops."""

import hashlib
import re
import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import exists, select

from notify.catalog import event_types
from notify.catalog.packs import SITE_MAIL_TYPE_KEY
from notify.channels import mime, mime_message
from notify.core.errors import ApplicationError, InvalidInputError
from notify.db import bulk, hints, prepared
from notify.db.transactions import get_connection
from notify.delivery.provider_reports import build_mail_id_condition
from notify.engine.dispatch import dispatch_events
from notify.message import MimeMessage
from notify.models.addresses import Address
from notify.models.deliveries import Delivery
from notify.models.events import Event
from notify.publishing.new_event import NewEvent, extract_recipients
from notify.publishing.publish_request import PublishRequest
from notify.publishing.publish_result import PublishResult
from notify.settings import encryption

PRODUCER = "smtp"
MAX_HOPS = 50
MAX_OWN_HOPS = 3  # a mailing list or a forwarder can return a relayed mail, for other recipients

_GENERATED_MESSAGE_ID = re.compile(r"<([0-9a-f]{20}-b?[0-9]{1,18})@.*")
_ACCEPTED_ADDRESSES = (
    select(Event.item_id, Address.value, Event.id)
    .join(Delivery, Delivery.event_id == Event.id)
    .join(Address, Address.id == Delivery.address_id)
    .where(
        bulk.build_indexed_in(Event.item_id, bulk.select_strings("item_ids")),
        hints.disable_indexes(Event.producer == PRODUCER),
    )
)


class MailLoopError(Exception):
    pass


class AlreadyAcceptedError(Exception):
    """Every recipient already has this mail. `event_id` is one of the events that carry it."""

    def __init__(self, event_id: int) -> None:
        self.event_id = event_id


@dataclass(frozen=True, slots=True)
class SubmittedMail:
    request: PublishRequest
    message_id: str
    has_passed_before: bool  # this installation has already relayed it


def get_installation_id() -> str:
    """Return the identifier by which this installation recognises its own `Received` fields."""
    return _compute_digest("received", encryption.get_secret("links"))[:16]


def _compute_digest(*texts: str) -> str:
    return hashlib.blake2b("\n".join(texts).encode(), digest_size=16).hexdigest()


def parse_submitted_mail(content: bytes, addresses: Sequence[str], installation_id: str) -> SubmittedMail:
    """Build the event for `content` and its envelope `addresses`. Needs no application context.

    Raise MailLoopError, InvalidInputError or pydantic's ValidationError.
    """
    try:
        message = mime_message.parse_message(content)
    except ValueError as error:
        raise InvalidInputError(str(error)) from None
    fields, trace_domain = mime_message.read_fields(message), f"{installation_id}.notify.invalid"
    own_hop_count = sum(trace_domain in value for value in fields.get("received", ()))
    if own_hop_count >= MAX_OWN_HOPS or len(fields.get("received", ())) >= MAX_HOPS:
        raise MailLoopError
    message_id = fields.get("message-id", [""])[0]
    if not message_id.strip("<> \t"):
        senders = mime_message.parse_mailboxes(fields.get("from", ()))
        domain = senders[0].address.rpartition("@")[2] if senders else ""
        is_usable = re.fullmatch(r"[A-Za-z0-9.-]{1,253}", domain)
        message_id = f"<{secrets.token_hex(16)}@{domain if is_usable else trace_domain}>"
        message = mime_message.set_fields(message, {"Message-ID": message_id})
    trace_field = f"Received: by {trace_domain} with ESMTPA;\r\n\t{mime.format_current_date()}"
    # Some applications use one Message-ID for different mails, so a resend must also have the same content.
    identity = message_id, fields.get("subject", [""])[0], mime_message.compute_body_digest(message)
    # Hashes, because a Message-ID can contain an address and can exceed the length of a key.
    new_event = NewEvent.model_validate(
        {
            "type": fields.get("x-notify-type", [""])[0] or SITE_MAIL_TYPE_KEY,
            "to": [{"email": address} for address in addresses],
            "producer": PRODUCER,
            "item_id": _compute_digest(*identity),
            "idempotency_key": _compute_digest(*identity, *sorted(map(str.lower, addresses))),
            "email": {"mime": MimeMessage((trace_field.encode(), *message.fields), message.body)},
        }
    )
    return SubmittedMail(PublishRequest(new_event), message_id, own_hop_count > 0)


def decode_searchable_text(mail: SubmittedMail) -> None:
    """Cache the text that is stored for a type that is not sensitive. It is too slow for the write lock."""
    new_event = mail.request.new_event
    event_type = event_types.get_types_by_key().get(new_event.type)
    if new_event.email and event_type and not event_type.declaration.sensitive:
        _ = new_event.email.mime_text


def store_mails(mails: Sequence[SubmittedMail]) -> list[PublishResult | Exception]:
    """Publish `mails`, which have distinct `item_id` values. Return a result or a refusal for each."""
    item_ids = [mail.request.new_event.item_id for mail in mails]
    event_ids_by_item: defaultdict[str | None, dict[str, int]] = defaultdict(dict)
    for item_id, address, event_id in prepared.fetch_rows(_ACCEPTED_ADDRESSES, {"item_ids": item_ids}):
        event_ids_by_item[item_id][address] = event_id
    errors: dict[int, Exception] = {}
    for index, mail in enumerate(mails):
        try:
            _remove_accepted_recipients(mail, event_ids_by_item[mail.request.new_event.item_id])
            event_types.get_publishable_type(mail.request.new_event.type)
        except (AlreadyAcceptedError, MailLoopError, ApplicationError) as error:
            errors[index] = error
    requests = [mail.request for index, mail in enumerate(mails) if index not in errors]
    results = iter(dispatch_events(requests) if requests else ())
    return [errors.get(index) or next(results) for index in range(len(mails))]


def _remove_accepted_recipients(mail: SubmittedMail, event_ids: Mapping[str, int]) -> None:
    """Remove from `mail` the recipients in `event_ids`, for which it was accepted before.

    Raise AlreadyAcceptedError if none remains. Raise MailLoopError if `mail` is a delivery of this
    installation: to acknowledge that as a resend would record it as sent.
    """
    match = _GENERATED_MESSAGE_ID.fullmatch(mail.message_id)
    if not (match or event_ids):
        return
    new_event = mail.request.new_event
    recipients = {
        details.email.lower(): details
        for _, details in extract_recipients(new_event.to)
        if details and details.email
    }
    if match:
        is_own_delivery = exists().where(
            build_mail_id_condition(match[1]),
            Address.id == Delivery.address_id,
            Address.value.in_(recipients),
        )
        if get_connection().scalar(select(is_own_delivery)):
            raise MailLoopError
    if accepted_addresses := event_ids.keys() & recipients.keys():
        if mail.has_passed_before:
            raise MailLoopError
        if len(accepted_addresses) == len(recipients):
            raise AlreadyAcceptedError(max(event_ids[address] for address in accepted_addresses))
        new_event.to = [details for address, details in recipients.items() if address not in event_ids]
