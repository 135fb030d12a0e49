"""Sends the template editor's current content to the admin as a test mail."""

import secrets

from notify.catalog import previews
from notify.catalog.event_types import EventType
from notify.delivery import queues
from notify.delivery.mediums import envelopes
from notify.delivery.test_sends import direct_send
from notify.delivery.test_sends.direct_send import SendTestResult
from notify.message import Mail, Mailbox
from notify.rendering.frame import RenderedMail
from notify.rendering.tags import serialize_tags
from notify.settings import stored_settings


def send_test_mail(
    event_type: EventType, locale: str, event_id: int | None, rendered: RenderedMail, to: Mailbox
) -> SendTestResult:
    """Send `rendered` to `to`, using the sender and provider of `event_type`, which may be unsaved."""
    site_settings, destination = stored_settings.get_settings(), direct_send.get_mail_destination(event_type)
    if destination is None or not (site_settings.mail_from or event_type.overrides.from_address):
        return SendTestResult(False, "Email is not set up yet. An owner can do that under Settings, Email.")
    tags = previews.build_sample_tags(event_type, locale, event_id)
    sender = envelopes.render_sender_name(
        envelopes.get_sender_mailbox(site_settings, event_type),
        envelopes.get_sender_name_template(site_settings, event_type),
        tags,
    )
    mail = Mail(
        id=f"{secrets.token_hex(12)}-test",
        sender=sender,
        to=to,
        subject=rendered.subject,
        html=rendered.html,
        text=rendered.text,
        reply_to=envelopes.resolve_reply_to(site_settings, event_type, tags),
    )
    if queues.get_template_provider(event_type) == destination:
        mail.provider_template, mail.tags = event_type.overrides.provider_template, serialize_tags(tags)
    return direct_send.send_test_message(destination, mail)
