"""Value types shared by the engine, the renderer and the channels."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from enum import StrEnum
from typing import Any, Literal


class Severity(StrEnum):
    """An event's severity. Compare by `rank`, because as strings "critical" sorts before "low"."""

    INFO = "info"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    CRITICAL = "critical"

    @property
    def rank(self) -> int:
        return list(Severity).index(self)


@dataclass(frozen=True, slots=True)
class SiteInfo:
    name: str
    url: str = ""
    logo_url: str = ""
    locale: str = "en"
    timezone: str = "UTC"
    public_url: str = ""  # Notify's base URL, under which the media library is served


@dataclass(slots=True)
class EventContent:
    """The content of one event, or of a group of events with their `count` and total `amount`."""

    type_title: str
    time: datetime
    title: str = ""
    message: str = ""
    link: str = ""
    image_url: str = ""
    severity: Severity = Severity.INFO
    actor_name: str = ""
    actor_url: str = ""
    actor_avatar_url: str = ""
    data: Mapping[str, Any] = field(default_factory=dict)
    count: int = 1
    amount: Decimal | None = None
    currency: str = ""
    sensitive: bool = False


@dataclass(slots=True)
class RecipientContext:
    """The recipient for whom a message is rendered. An empty `locale` or `timezone` means the site's."""

    name: str = ""
    first_name: str = ""
    locale: str = ""
    timezone: str = ""
    profile: Mapping[str, Any] = field(default_factory=dict)
    preferences_url: str = ""
    unsubscribe_url: str = ""
    followed_topic: str = ""  # the topic's title, if a subscription to it caused the email
    unfollow_url: str = ""
    email: str = ""


@dataclass(frozen=True, slots=True)
class Entry:
    """One item of a chat message, an alert or a digest. Every value is plain text."""

    title: str
    time: datetime
    message: str = ""
    link: str = ""
    severity: Severity = Severity.INFO
    count: int = 1
    section: str = ""
    log_url: str = ""  # the URL of the "View in the log" link; for staff only


@dataclass(frozen=True, slots=True)
class Mailbox:
    address: str
    name: str = ""


@dataclass(frozen=True, eq=False)
class Attachment:
    """A file of a mail. All messages of an event share one instance."""

    filename: str
    content_type: str
    content: bytes = field(repr=False)
    content_id: str = ""  # set for an inline image, which the HTML refers to as `cid:`


@dataclass(frozen=True, slots=True)
class MimeMessage:
    """A complete message that an application wrote. Its body is relayed unchanged."""

    fields: tuple[bytes, ...]  # each header field, with its folding and without the final CRLF
    body: bytes = field(repr=False)  # every line ends in CRLF


@dataclass(frozen=True, slots=True)
class DkimKey:
    domain: str
    selector: str
    private_key: str = field(repr=False)  # PEM


AddressField = Literal["to", "cc", "bcc"]


@dataclass(slots=True)
class Mail:
    """An email. `id` is random, contains only letters, digits and `-`, and is the same on every attempt."""

    id: str
    sender: Mailbox
    to: Mailbox
    subject: str
    html: str
    text: str
    reply_to: Mailbox | None = None
    unsubscribe_url: str = ""  # RFC 8058 one-click; empty if the recipient cannot unsubscribe
    provider_template: str = ""  # a template stored at the provider, rendered with `tags`
    tags: Mapping[str, Any] = field(default_factory=dict)  # JSON values

    is_sensitive: bool = False  # a provider must not rewrite its links
    message_id: str = ""  # the Message-ID with its angle brackets, if it is not derived from `id`
    headers: Mapping[str, str] = field(default_factory=dict)  # never a structural header
    attachments: tuple[Attachment, ...] = ()
    # For `MailSupport.MIME`. The message is delivered only to `to`, whatever its headers list.
    header_to: tuple[Mailbox, ...] = ()  # the To header, if it is not `to`
    header_cc: tuple[Mailbox, ...] = ()
    mime: MimeMessage | None = None  # replaces the subject, the bodies and the attachments
    return_path: str = ""  # the envelope sender, if it is not `sender`
    dkim_key: DkimKey | None = None
    # For `MailSupport.FIELDS`: further addresses to deliver to in the same request.
    copies: tuple[tuple[AddressField, Mailbox], ...] = ()


@dataclass(frozen=True, slots=True)
class Chat:
    id: str
    heading: str  # "[Site] High: Disk full", or "[Site] 4 new events (highest: Critical)"
    entries: tuple[Entry, ...]
    note: str = ""


@dataclass(frozen=True, slots=True)
class Post:
    """One event as a machine-readable payload. `data` and `tags` contain JSON values."""

    id: str
    type: str
    timestamp: datetime
    data: Mapping[str, Any]
    tags: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Push:
    """A push notification for one device. `address` is its token, or its Web Push endpoint."""

    id: str
    address: str
    title: str
    body: str = ""
    link: str = ""
    image_url: str = ""
    keys: Mapping[str, str] = field(default_factory=dict)  # a Web Push subscription's `p256dh` and `auth`
    data: Mapping[str, str] = field(default_factory=dict)  # passed to the app or the service worker
    collapse_key: str = ""  # a push replaces an earlier one with the same key
    ttl_seconds: int | None = None  # how long the service may store it; None is the channel's default
    urgent: bool = False
    registered_at: datetime | None = None  # when the device was last registered
    sender_url: str = ""  # Notify's base URL, which identifies the sender to a Web Push service


@dataclass(frozen=True, slots=True)
class Sms:
    id: str
    address: str  # an E.164 number
    text: str
    ttl_seconds: int | None = None
    callback_url: str = ""  # the public URL to which the provider posts the message's status


@dataclass(frozen=True, slots=True)
class DirectMessage:
    """A chat message to one person. `text` is plain text."""

    id: str
    address: str  # the person's id at the service, or an email address if the service can look that up
    text: str
    link: str = ""


Message = Mail | Chat | Post | Push | Sms | DirectMessage
