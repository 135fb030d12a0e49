"""The request model of an event's `email` member."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, Self

import pybase64
from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    StringConstraints,
    WithJsonSchema,
    WrapValidator,
    model_validator,
)

from notify.activity.emails import EmailHeaders
from notify.channels import mime_message
from notify.channels.mime import format_current_date
from notify.channels.text import normalize_whitespace
from notify.core import limits
from notify.core.input_warnings import InputWarning, add_warning
from notify.core.media_types import guess_media_type
from notify.core.validators import ShortText, StrictModel, normalize_email_address, parse_mailbox
from notify.message import Mailbox, MimeMessage

_TOKEN = r"[A-Za-z0-9!#$&^_.+-]{1,100}"
_CONTENT_TYPE = re.compile(rf'{_TOKEN}/{_TOKEN}(; ?{_TOKEN}=({_TOKEN}|"{_TOKEN}")){{0,3}}')
_MESSAGE_ID = re.compile(r"<[!-;=?-~]{1,900}>")
_DEFAULT_CONTENT_TYPE = "application/octet-stream"
# Bcc must not reach the recipients, and the others are instructions to Notify or belong to the last server.
_UNRELAYED_FIELDS = re.compile(r"(resent-)?bcc|return-path|x-notify-.*")
_TOO_LARGE_MESSAGE = f"The email is larger than the limit of {limits.MAX_EMAIL_BYTES // 2**20} MB."


def _decode_base64(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return pybase64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        raise ValueError("Must be base64.") from None


def _pass_parsed_message(value: object, handler: Callable[[object], object]) -> object:
    """SMTP submission has parsed its message already. `EmailInput._parse_mime` turns it into bytes."""
    return value if isinstance(value, MimeMessage) else handler(value)


def _validate_mime_size(size: int) -> None:
    if size > limits.MAX_MIME_BYTES:
        raise ValueError(f"{_TOO_LARGE_MESSAGE} That is {limits.MAX_MIME_BYTES // 2**20} MB once encoded.")


def _validate_header_value(text: str) -> str:
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
        raise ValueError("A header cannot contain a line break or another control character.")
    return text


def _validate_header_name(name: str) -> str:
    if not re.fullmatch(r"[!-9;-~]{1,76}", name):
        raise ValueError("A header's name has up to 76 ASCII characters, without spaces or colons.")
    return name


def _normalize_filename(name: str) -> str:
    """Return the last component of `name`, which may be a path on the sender's machine."""
    return normalize_whitespace(re.split(r"[/\\]", name)[-1])[-255:] or "attachment"


def _normalize_content_id(text: str) -> str:
    if not re.fullmatch(r"[!-;=?-~]{0,200}", text := text.strip().strip("<>")):
        raise ValueError("A content id has up to 200 ASCII characters, without spaces.")
    return text


def _replace_nul(text: str) -> str:
    return text.replace("\0", "\ufffd")  # PostgreSQL cannot store it


Base64Content = Annotated[
    bytes,
    BeforeValidator(_decode_base64),
    WithJsonSchema({"type": "string", "contentEncoding": "base64"}),
]
BodyText = Annotated[str, AfterValidator(_replace_nul)]
HeaderValue = Annotated[
    str, StringConstraints(max_length=limits.MAX_HEADER_CHARS), AfterValidator(_validate_header_value)
]
AddressList = Annotated[
    list[ShortText],
    Field(max_length=limits.MAX_EMAIL_COPIES),
    BeforeValidator(lambda value: [value] if isinstance(value, str) else value or []),
]


class AttachmentInput(StrictModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    filename: Annotated[ShortText, AfterValidator(_normalize_filename)]
    content: Base64Content
    """The file's bytes, in Base64."""
    content_type: ShortText | None = None
    """By default it is derived from `filename`."""
    content_id: Annotated[ShortText, AfterValidator(_normalize_content_id)] | None = None
    """Makes it an inline image, which the HTML refers to as `cid:` and this value."""

    @model_validator(mode="after")
    def _resolve_content_type(self) -> Self:
        content_type = self.content_type or guess_media_type(self.filename) or _DEFAULT_CONTENT_TYPE
        if not _CONTENT_TYPE.fullmatch(content_type):
            raise ValueError("content_type must be a media type, such as application/pdf.")
        # MIME forbids base64 for these types.
        is_composite = content_type.lower().startswith(("multipart/", "message/"))
        self.content_type = _DEFAULT_CONTENT_TYPE if is_composite else content_type
        return self


def _warn_of_ignored_value(field: str, reason: str) -> None:
    add_warning(InputWarning(None, f"email.{field}", f"Ignored. {reason}"))


def _parse_mailboxes(field: str, texts: list[str]) -> tuple[Mailbox, ...]:
    """Parse `texts`, each an address or a comma-separated list. An invalid one is ignored with a warning."""
    mailboxes = []
    for text in filter(str.strip, texts):
        try:
            mailboxes.append(parse_mailbox(text))
        except ValueError as error:
            if len(listed := _filter_valid(mime_message.parse_mailboxes([text]))) > 1:
                mailboxes += listed
            else:
                _warn_of_ignored_value(field, str(error))
    return tuple(mailboxes)


def _parse_single_mailbox(field: str, text: str | None) -> Mailbox | None:
    mailboxes = _parse_mailboxes(field, [text or ""])
    if len(mailboxes) > 1:
        add_warning(InputWarning(None, f"email.{field}", "Only the first address is used."))
    return mailboxes[0] if mailboxes else None


def _filter_valid(mailboxes: tuple[Mailbox, ...]) -> tuple[Mailbox, ...]:
    valid_mailboxes = []
    for mailbox in mailboxes[: limits.MAX_EMAIL_COPIES * 10]:
        try:
            valid_mailboxes.append(Mailbox(normalize_email_address(mailbox.address), mailbox.name))
        except ValueError:
            continue
    return tuple(valid_mailboxes)


class EmailInput(StrictModel):
    """With `html` or `text`, that is the body, sent as given. Otherwise the type's template is used."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    subject: ShortText | None = None
    html: BodyText | None = None
    text: BodyText | None = None
    """Derived from `html` if it is missing."""
    sender: Annotated[HeaderValue | None, Field(alias="from")] = None
    """Outside the allowed domains, it becomes the Reply-To, and the site's sender is used."""
    reply_to: HeaderValue | None = None
    cc: AddressList = Field(default_factory=list)
    bcc: AddressList = Field(default_factory=list)
    headers: Annotated[
        dict[Annotated[str, AfterValidator(_validate_header_name)], HeaderValue],
        Field(max_length=limits.MAX_EMAIL_HEADERS),
        BeforeValidator(lambda value: value or {}),
    ] = Field(default_factory=dict)
    attachments: Annotated[
        list[AttachmentInput],
        Field(max_length=limits.MAX_ATTACHMENTS),
        BeforeValidator(lambda value: value or []),
    ] = Field(default_factory=list)
    mime: Annotated[Base64Content | None, WrapValidator(_pass_parsed_message)] = None
    """A complete message, in place of all other members. It is relayed to the recipients in `to`."""

    _parsed_headers: EmailHeaders = PrivateAttr()

    @model_validator(mode="after")
    def _parse_headers(self) -> Self:
        if self.mime is None:
            self._parsed_headers = self._parse_members()
        elif other_names := [
            name for name in type(self).model_fields if name != "mime" and getattr(self, name)
        ]:
            raise ValueError(f"mime is a complete message, so it cannot be combined with {other_names[0]}.")
        elif not self.mime:
            raise ValueError("mime is empty. It must be a complete message.")
        else:
            self._parsed_headers = self._parse_mime(self.mime)
        return self

    def _parse_members(self) -> EmailHeaders:
        if self.size > limits.MAX_EMAIL_BYTES:
            raise ValueError(_TOO_LARGE_MESSAGE)
        for name in filter(mime_message.is_structural_header, self.headers):
            _warn_of_ignored_value(f"headers.{name}", "Notify writes this header itself.")
        return EmailHeaders(
            sender=_parse_single_mailbox("from", self.sender),
            reply_to=_parse_single_mailbox("reply_to", self.reply_to),
            cc=_parse_mailboxes("cc", self.cc),
            bcc=_parse_mailboxes("bcc", self.bcc),
            custom=tuple(
                (name, value)
                for name, value in self.headers.items()
                if value.strip() and not mime_message.is_structural_header(name)
            ),
        )

    def _parse_mime(self, message: bytes | MimeMessage) -> EmailHeaders:
        if isinstance(message, MimeMessage):
            _validate_mime_size(sum(map(len, (*message.fields, message.body))))
        else:
            _validate_mime_size(len(message))
            message = mime_message.parse_message(message)
        fields = mime_message.read_fields(message)
        message = mime_message.remove_fields(message, filter(_UNRELAYED_FIELDS.fullmatch, fields))
        if "date" not in fields:
            message = mime_message.set_fields(message, {"Date": format_current_date()})
        self.mime = mime_message.serialize_message(message)
        self.subject = mime_message.decode_text(fields.get("subject", [""])[0])[: limits.MAX_LINE_CHARS]
        senders, reply_tos, to, cc = (
            _filter_valid(mime_message.parse_mailboxes(fields[name])) if name in fields else ()
            for name in ("from", "reply-to", "to", "cc")
        )
        message_id = _MESSAGE_ID.search(fields.get("message-id", [""])[0])
        # With several From addresses, only the first would be checked against the allowed domains.
        has_one_sender = len(senders) == len(fields.get("from", ())) == 1
        return EmailHeaders(
            sender=senders[0] if has_one_sender else None,
            reply_to=next(iter(reply_tos), None),
            to=to,
            cc=cc,
            message_id=message_id[0] if message_id else "",
        )

    @cached_property
    def parsed_headers(self) -> EmailHeaders:
        return self._parsed_headers

    @cached_property
    def mime_text(self) -> str:
        """The decoded bodies of `mime`, which erasure searches."""
        with suppress(RecursionError):  # deeply nested parts
            parts = mime_message.extract_parts(mime_message.deserialize_message(self.mime or b""))
            return f"{parts.text}\n{parts.html}".replace("\0", "").encode(errors="replace").decode()
        return ""

    @property
    def copy_addresses(self) -> list[str]:
        """The CC and BCC addresses, which are recipients besides `to`. A relayed message has none."""
        headers = self.parsed_headers
        return [] if self.mime else [mailbox.address for mailbox in (*headers.cc, *headers.bcc)]

    def _list_contents(self) -> list[bytes]:
        bodies = ((text or "").encode() for text in (self.html, self.text))
        return [*bodies, self.mime or b"", *(attachment.content for attachment in self.attachments)]

    @property
    def has_body(self) -> bool:
        return bool(self.html or self.text or self.mime)

    @property
    def size(self) -> int:
        return sum(map(len, self._list_contents()))

    def compute_digest(self) -> str:
        """Return a hash of the subject, the bodies and the attachments. A relayed header is excluded."""
        filenames = (attachment.filename for attachment in self.attachments)
        digest = hashlib.sha256("\0".join((self.subject or "", *filenames)).encode())
        for content in self._list_contents():
            digest.update(
                memoryview(content)[content.find(b"\r\n\r\n") :] if content is self.mime else content
            )
        return digest.hexdigest()


def normalize_empty_email(value: Any) -> Any:
    """Convert `{}`, and PHP's `[]`, to None."""
    return None if value in ({}, []) else value
