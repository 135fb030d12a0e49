"""Applies a tenant's branding over the site's settings."""

from typing import Any

from notify.core.validators import parse_mailbox
from notify.settings.stored_settings import Settings
from notify.tenants.store import TenantRow


class TenantSettings(Settings):
    """The settings for rendering the messages of one tenant. They are never stored."""

    tenant_key: str = ""
    tenant_sender: str = ""  # takes precedence over the type's sender and the site's


def has_allowed_sender(settings: Settings, mail_from: str) -> bool:
    """Return whether a tenant's `mail_from` is empty or in an allowed domain."""
    return not mail_from or settings.is_allowed_sender(parse_mailbox(mail_from).address)


def apply_branding(settings: Settings, key: str, tenant: TenantRow | None) -> TenantSettings:
    """Return `settings` for the tenant `key`. `tenant` is None if it has been deleted."""
    values: dict[str, Any] = dict(settings) | {"tenant_key": key}
    if tenant:
        layout = settings.layout
        changes = {name: getattr(tenant, name) for name in ("logo_url", "button_colour", "footer_note")}
        if tenant.footer_note:  # a translation of the site's note must not replace the tenant's
            changes["footer_translations"] = tuple(
                footer.model_copy(update={"note": ""}) for footer in layout.footer_translations
            )
        values |= {
            "site_name": tenant.name or settings.site_name,
            "site_logo_url": tenant.logo_url or settings.site_logo_url,
            "layout": layout.model_copy(update={name: value for name, value in changes.items() if value}),
        }
        # The domain can have been removed from the allowed ones since the tenant was saved.
        sender_field = "tenant_sender" if has_allowed_sender(settings, tenant.mail_from) else "mail_reply_to"
        values[sender_field] = tenant.mail_from
    return TenantSettings.model_construct(**values)
