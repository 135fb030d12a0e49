"""The sender domains of this installation, and the routes by which their mail leaves."""

from typing import NamedTuple

from notify.catalog import event_types
from notify.channels import mail_services
from notify.channels.mail_services import MailService
from notify.core.validators import parse_mailbox
from notify.destinations import bounce_mailbox, dkim_keys, mail
from notify.destinations.store import DestinationConfig
from notify.settings import stored_settings


class MailRoute(NamedTuple):
    title: str
    host: str  # empty for a provider's API
    service: MailService | None
    envelope_domain: str  # the domain of MAIL FROM, unless the provider uses its own


def list_sender_domains() -> list[str]:
    """Return the domains that can be in From or that have a DKIM key. The default sender's is first."""
    settings = stored_settings.get_settings()
    mailboxes = [
        settings.mail_from,
        *(event_type.overrides.from_address for event_type in event_types.list_active_types()),
    ]
    names = [
        *(parse_mailbox(mailbox).address for mailbox in mailboxes if mailbox),
        *settings.mail_from_domains,
        *sorted(key.domain for key in dkim_keys.list_keys()),
    ]
    return list(filter(dkim_keys.is_valid_domain, dict.fromkeys(map(dkim_keys.get_address_domain, names))))


def _build_route(destination: DestinationConfig, domain: str) -> MailRoute:
    settings, host, envelope_sender = destination.settings, "", ""
    if destination.channel == "smtp":
        host, mailbox = settings["host"], bounce_mailbox.get_mailbox_settings()
        service, envelope_sender = (
            mail_services.find_service_by_host(host),
            mailbox.return_path if mailbox else "",
        )
    else:
        service = mail_services.find_service_by_channel(destination.channel)
    if service and service.channel == "mailgun":  # its envelope sender is on the account's sending domain
        envelope_sender = settings.get("domain") or settings.get("username", "")
    return MailRoute(
        destination.title, host, service, dkim_keys.get_address_domain(envelope_sender) or domain
    )


def list_routes(domain: str) -> list[MailRoute]:
    """Return the routes of mail from `domain`: the mail destination, then the backup."""
    settings = stored_settings.get_settings()
    destinations = map(
        mail.find_mail_destination, (settings.mail_destination, settings.mail_backup_destination)
    )
    return [_build_route(destination, domain) for destination in destinations if destination]
