"""Sends a test alert to each saved alert address, immediately and regardless of the hourly cap."""

import secrets

from notify.core import clock
from notify.core.errors import InvalidInputError
from notify.delivery.mediums import entries, envelopes
from notify.delivery.test_sends import direct_send
from notify.delivery.test_sends.direct_send import SendTestResult
from notify.message import Entry, Mail, Mailbox, RecipientContext, Severity
from notify.rendering import bundles
from notify.routing import alerts
from notify.settings import stored_settings

TIMEOUT_SECONDS = 45  # the remaining addresses are skipped after this, in case the server hangs


def send_test_alerts() -> dict[str, SendTestResult]:
    """Send a test alert to each saved address, and return the results by address."""
    site_settings = stored_settings.get_settings()
    alert_settings = alerts.get_alert_settings()
    destination = direct_send.get_mail_destination()
    if not alert_settings.addresses:
        raise InvalidInputError("There is no saved address to send to. Enter one and save first.")
    if destination is None:
        raise InvalidInputError(
            "Email is not set up, so there is no way to send. Set it up in Settings, Email."
        )
    started_at = clock.now()
    entry = Entry(
        title="A test alert",
        time=started_at,
        message=f"If you can read this, alerts from {site_settings.site_name} reach you.",
        severity=Severity(alert_settings.min_severity),
        log_url=entries.build_activity_log_url(site_settings, started_at),
    )
    rendered = bundles.render_alert_mail(
        site_settings.site, site_settings.layout, RecipientContext(), [entry]
    )

    def send_to_address(address: str) -> SendTestResult:
        if (clock.now() - started_at).total_seconds() > TIMEOUT_SECONDS:
            return SendTestResult(
                False, "It was not attempted, because the test timed out on earlier addresses."
            )
        message_id, sender = f"{secrets.token_hex(12)}-test", envelopes.get_sender_mailbox(site_settings)
        mail = Mail(message_id, sender, Mailbox(address), rendered.subject, rendered.html, rendered.text)
        return direct_send.send_test_message(destination, mail)

    return {address: send_to_address(address) for address in alert_settings.addresses}
