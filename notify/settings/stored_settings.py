"""The stored settings, with their defaults and descriptions."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from sqlalchemy import select

from notify.core import config
from notify.core.validators import (
    Currency,
    DomainList,
    ImageRef,
    Locale,
    MailboxText,
    ShortText,
    StagingTarget,
    StrictModel,
    TimeZone,
    WebUrl,
    parse_mailbox,
    resolve_image_url,
)
from notify.db import config_cache
from notify.db.base import db
from notify.db.transactions import acquire_advisory_lock, write_transaction
from notify.message import SiteInfo
from notify.models.install import StoredSetting
from notify.rendering.layout import MailLayout

RetentionDays = Annotated[int, Field(ge=1, le=36_500)]
RetryMinutes = Annotated[float, Field(ge=0, le=10_080)]
HourlyLimit = Annotated[int, Field(ge=0, le=100_000)]
CountryCode = Annotated[str, Field(pattern=r"^[A-Z]{2}$")]
EmbedOrigin = Annotated[str, Field(pattern=r"^https?://(\*\.)?[A-Za-z0-9.-]+(:\d{1,5})?$")]
ConnectionMethod = Literal["api", "smtp", "wordpress"]


class SectionTranslation(StrictModel):
    model_config = ConfigDict(frozen=True)

    section: ShortText
    locale: Locale
    name: ShortText


ALLOW_SENDER_ADVICE = "Allow the domain in Settings, Email, or in the setting `mail_from_domains`."


class Settings(StrictModel):
    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True)

    site_name: ShortText = Field(default="My site", min_length=1)
    """The site name shown in emails and alerts."""
    site_url: WebUrl = ""
    """The site's home page."""
    site_logo_url: ImageRef = ""
    """The logo at the top of every email."""
    site_icon_url: ImageRef = ""
    """A small square image that a type can show in the inbox."""
    base_url: WebUrl = ""
    """Notify's public address, for links. NOTIFY_BASE_URL overrides it."""
    timezone: TimeZone = Field(default="UTC", min_length=1)
    """The time zone of the dashboard, and the default for recipients."""
    locale: Locale = Field(default="en", min_length=2)
    """The default locale for recipients."""
    currency: Currency = "USD"
    """The default currency for amounts."""
    connection_method: ConnectionMethod = "api"
    """Selects the first steps that the Overview lists: `api`, `smtp` or `wordpress`."""

    email_on: bool = False
    """Whether Notify sends email. While it is off, emails are skipped and appear in the Test inbox."""
    mail_from: MailboxText = ""
    """The sender of emails, such as `Shop <shop@example.com>`."""
    mail_reply_to: MailboxText = ""
    """The Reply-To address. Empty means the sender."""
    mail_from_domains: DomainList = ()
    """The domains, besides the sender's own, that a site's emails may use in From."""
    mail_destination: ShortText = ""
    """The key of the destination that sends email."""
    mail_backup_destination: ShortText = ""
    """The key of the destination that sends email while `mail_destination` is paused."""
    retry_minutes: tuple[RetryMinutes, ...] = Field(default=(1, 5, 30, 120), max_length=20)
    """The delays between attempts, in minutes. Each delay adds one retry."""
    max_identical_per_hour: HourlyLimit = 20
    """The limit on identical messages to one address per hour. Further ones are held. 0 means no limit."""
    max_messages_per_hour: HourlyLimit = 1_000
    """The limit on all messages to one address per hour. Further ones are held. 0 means no limit."""

    staging: StagingTarget = ""
    """An address that receives all emails, or `inbox` for the Test inbox. NOTIFY_STAGING overrides it."""
    staging_domains: DomainList = ()
    """The email domains whose recipients are exempt from staging."""

    personal_destinations: tuple[ShortText, ...] = Field(default=(), max_length=100)
    """The keys of the push, SMS and direct message destinations in use. A channel's default is its first."""
    sms_daily_cap: int = Field(default=100, ge=0, le=10_000_000)
    """The maximum number of SMS per day, in the site's time zone. 0 sends none."""
    sms_countries: tuple[CountryCode, ...] = Field(default=(), max_length=300)
    """The countries that may get SMS, such as `US`. Empty means the country of the sending number."""

    edited_templates_on: bool = True
    """When off, every type uses its default template."""
    layout: MailLayout = MailLayout()
    """The layout that every email shares."""
    packs: tuple[ShortText, ...] = ("account",)
    """The enabled packs of built-in types."""
    section_translations: tuple[SectionTranslation, ...] = Field(default=(), max_length=5_000)
    """Sections' names in other languages. Each has a `section`, a `locale` and a `name`."""

    embed_origins: tuple[EmbedOrigin, ...] = ()
    """The sites that may embed the widget, as `https://example.com`."""
    preferences_url: WebUrl = ""
    """The site's own preferences page. Empty means the one that Notify hosts."""

    tell_parent_author: bool = True
    """Whether a reply notifies the author of its parent comment."""
    tell_thread_author: bool = True
    """Whether a comment notifies the author of its thread or page."""

    two_factor_required: bool = False
    """Whether every admin must set up two-factor authentication."""

    keep_deliveries_days: RetentionDays = 30
    """The retention period of finished deliveries, in days."""
    keep_events_days: RetentionDays = 183
    """The retention period of events and their notices, in days."""

    @property
    def site(self) -> SiteInfo:
        logo_url = self.resolve_image_url(self.site_logo_url)
        return SiteInfo(self.site_name, self.site_url, logo_url, self.locale, self.timezone, self.public_url)

    @property
    def staging_target(self) -> str:
        return config.get_config().staging or self.staging

    def is_allowed_sender(self, address: str) -> bool:
        """Return whether an API key may put `address` in From, through an event or a tenant."""
        own_domain = self.mail_from and parse_mailbox(self.mail_from).address.rpartition("@")[2]
        return address.rpartition("@")[2] in (own_domain, *self.mail_from_domains)

    def resolve_image_url(self, image_ref: str) -> str:
        return resolve_image_url(image_ref, self.public_url)

    @property
    def public_url(self) -> str:
        """The base URL without a trailing slash. Empty until it is configured during setup."""
        return (config.get_config().base_url or self.base_url).rstrip("/")


@config_cache.cache_per_revision
def get_settings() -> Settings:
    return Settings(**{row.key: row.value for row in db.session.scalars(select(StoredSetting))})


def update_settings(**values: Any) -> list[str]:
    """Store `values`, and return the names of the settings that changed.

    Raise pydantic's ValidationError, which names the invalid setting.
    """
    with write_transaction():
        acquire_advisory_lock("settings")
        old_values = get_settings().model_dump(mode="json")
        new_values = Settings(**old_values | values).model_dump(mode="json")
        changed_names = [name for name in values if new_values[name] != old_values[name]]
        for name in changed_names:
            db.session.merge(StoredSetting(key=name, value=new_values[name]))
    return changed_names
