"""Renders a delivery's message for an admin to preview, using the same code as sending."""

import re
from base64 import b64encode
from dataclasses import replace
from html import escape

from sqlalchemy import select

from notify.activity.emails import EmailBody
from notify.catalog import template_selection
from notify.catalog.event_types import EventType
from notify.catalog.template_selection import SelectedTemplate
from notify.channels.contract import SendError
from notify.core.errors import NotFoundError
from notify.db.base import NO_ID
from notify.db.transactions import get_connection
from notify.delivery.batch_context import BatchContext
from notify.delivery.mediums.compose import MessageComposer
from notify.delivery.mediums.personal_compose import PersonalComposer
from notify.destinations import store
from notify.message import Mail, Message
from notify.models.deliveries import Delivery
from notify.models.emails import EventEmail
from notify.queue.rows import CLAIMED_COLUMNS, AttemptRecord, ClaimedDelivery
from notify.rendering.errors import TemplateError

_CID_URL = re.compile(r"""cid:([^\s"'<>)]+)""")


class _PreviewComposer(MessageComposer):
    """Uses the last attempt's template version, and signs links with an invalid key so they are inert."""

    def __init__(self, batch_context: BatchContext, last_attempt: AttemptRecord | None) -> None:
        super().__init__(
            batch_context, store.get_destinations_by_id().get(batch_context.deliveries[0].destination_id)
        )
        self.signer, self.last_attempt = replace(self.signer, key=b"preview"), last_attempt

    def select_template(self, event_type: EventType, locale: str) -> SelectedTemplate:
        if self.last_attempt is None:
            return super().select_template(event_type, locale)
        if version_id := self.last_attempt.get("version"):
            return template_selection.load_template_version(event_type, version_id)
        return SelectedTemplate(template_selection.get_default_source(event_type, locale))


def render_delivery_preview(delivery_id: int) -> Message:
    """Return the message of `delivery_id`. Raise NotFoundError, with the reason, if it cannot be shown."""
    row = (
        get_connection()
        .execute(select(*CLAIMED_COLUMNS, Delivery.status).where(Delivery.id == delivery_id))
        .one_or_none()
    )
    if row is None:
        raise NotFoundError(f"There is no delivery with the id {delivery_id}.")
    delivery = ClaimedDelivery(*row[:-1])
    members = [delivery]
    if delivery.bundle_id:
        member_query = select(*CLAIMED_COLUMNS).where(
            Delivery.bundle_id == delivery.bundle_id, Delivery.status == row.status
        )
        members = [
            ClaimedDelivery(*member_row)
            for member_row in get_connection().execute(member_query.order_by(Delivery.id))
        ]
    batch_context, last_attempt = (
        BatchContext(members),
        delivery.attempt_log[-1] if delivery.attempt_log else None,
    )
    if batch_context.events[delivery.event_id].sensitive:
        raise NotFoundError("This type is sensitive, so its content is never shown.")
    if delivery.destination_id and delivery.destination_id not in store.get_destinations_by_id():
        raise NotFoundError("Its destination was removed, so the message cannot be shown.")
    if delivery.recipient_id != NO_ID and not batch_context.recipients:
        raise NotFoundError("Its recipient was erased.")
    if (
        batch_context.events[delivery.event_id].has_email
        and delivery.destination_id == NO_ID
        and not batch_context.email_summaries
    ):
        raise NotFoundError("Its content was removed by an erasure, or after the retention period.")
    composer = _PreviewComposer(batch_context, last_attempt)
    prepare_renderer = composer.prepare_renderer
    if composer.destination and composer.destination.medium.is_personal:
        members = [member for member in members if member.address_id == delivery.address_id]
        prepare_renderer = PersonalComposer(
            batch_context, composer.destination, composer.select_template
        ).prepare_renderer
    try:
        rendered = prepare_renderer(members)()
    except (TemplateError, SendError) as error:
        raise NotFoundError(f"The message cannot be rendered. {error}") from None
    if (
        isinstance(message := rendered.message, Mail)
        and isinstance(rendered.source, EmailBody)
        and message.mime
    ):
        message.html, message.text, message.attachments, _ = rendered.source.parts
    if isinstance(message, Mail) and last_attempt and "address" in last_attempt:
        message.to = replace(message.to, address=last_attempt["address"])
    return message


def has_given_body(delivery_id: int) -> bool:
    """Return whether the site, and not a template, wrote the body of `delivery_id`."""
    query = select(EventEmail.has_body).join(Delivery, Delivery.event_id == EventEmail.event_id)
    return bool(get_connection().scalar(query.where(Delivery.id == delivery_id)))


def build_preview_html(mail: Mail) -> str:
    """Return the HTML of `mail` with the first use of each inline image embedded, or else its text."""
    images = {item.content_id: item for item in mail.attachments if item.content_id}

    def embed_image(match: re.Match[str]) -> str:
        if (image := images.pop(match[1], None)) is None:  # repeating a large image would multiply the page
            return match[0]
        return f"data:{escape(image.content_type)};base64,{b64encode(image.content).decode()}"

    html = (
        _CID_URL.sub(embed_image, mail.html) or f'<pre style="white-space:pre-wrap">{escape(mail.text)}</pre>'
    )
    # A link must open in a new tab, because most sites refuse to be framed.
    base = '<base target="_blank">'
    return html.replace("<head>", f"<head>{base}", 1) if "<head>" in html else html + base
