"""Serialise a mail to MIME bytes: plain mail from a fixed template, and other mail part by part.

The `email` package takes over a millisecond per mail, applies RFC 2047 encoding to a long List-Unsubscribe
header, and loses spaces when it folds non-ASCII subjects.
"""

import re
import threading
from dataclasses import replace
from email.utils import formatdate
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pybase64

from notify.channels import dkim, mime_message
from notify.channels.contract import Cause, Fault, SendError
from notify.channels.mime_headers import (
    MAX_LINE_CHARS,
    encode_address,
    encode_header_value,
    encode_mailbox,
    encode_mailboxes,
    encode_parameter,
    encode_text,
)
from notify.channels.text import quote_unsafe_characters
from notify.core import clock
from notify.message import Attachment, Mail, Mailbox

# Exchange ignores Auto-Submitted.
AUTOMATIC_MAIL_HEADERS = {"Auto-Submitted": "auto-generated", "X-Auto-Response-Suppress": "OOF, AutoReply"}

_AUTOMATIC_MAIL_LINES = "".join(f"{name}: {value}\r\n" for name, value in AUTOMATIC_MAIL_HEADERS.items())
_UNSAFE_IN_URL = re.compile(r"[^!#-;=?-~]+")

# Base64 cannot contain a boundary or a dot, so the bodies need no boundary check or dot-stuffing.
_ALTERNATIVE_HEADER = 'Content-Type: multipart/alternative; boundary="=_notify"\r\n'
_TEXT_HEADER = "Content-Type: text/plain; charset=utf-8\r\nContent-Transfer-Encoding: base64\r\n"
_HTML_HEADER = _TEXT_HEADER.replace("plain", "html")
_ALTERNATIVE_BODY = (
    f"--=_notify\r\n{_TEXT_HEADER}\r\n%b--=_notify\r\n{_HTML_HEADER}\r\n%b--=_notify--\r\n".encode()
)

_encoded_attachments: WeakKeyDictionary[Attachment, bytes] = WeakKeyDictionary()
_encoding_lock = threading.Lock()


class WireMessage(NamedTuple):
    """A message in which every line ends in CRLF. The body's chunks are not joined, as they can be large."""

    header: bytes  # with the empty line that ends it
    body_chunks: list[bytes]  # each consists of whole lines
    message_id: str

    def to_bytes(self) -> bytes:
        return b"".join((self.header, *self.body_chunks))


class _Part(NamedTuple):
    header: str
    body_chunks: list[bytes]


def build_unsubscribe_headers(mail: Mail) -> dict[str, str]:
    if not mail.unsubscribe_url:
        return {}
    url = quote_unsafe_characters(mail.unsubscribe_url, _UNSAFE_IN_URL)
    return {"List-Unsubscribe": f"<{url}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}


def merge_headers(mail: Mail) -> dict[str, str]:
    """Return the non-structural headers of `mail`. Notify's unsubscribe link overrides a given one."""
    sources = AUTOMATIC_MAIL_HEADERS, mail.headers, build_unsubscribe_headers(mail)
    return dict(
        {name.lower(): (name, value) for source in sources for name, value in source.items()}.values()
    )


def validate_size(byte_count: int, max_bytes: int, receiver: str) -> None:
    """Raise `SendError` if an encoded mail's `byte_count` exceeds the `max_bytes` that `receiver` accepts."""
    if byte_count > max_bytes:
        size, limit = (f"{round(count / 2**20, 1):g} MB" for count in (byte_count, max_bytes))
        reply = f"The encoded email has {size}, and {receiver} accepts {limit}."
        raise SendError(Fault.REFUSED, reply, cause=Cause.UNSUPPORTED)


def omit_non_ascii_addressees(mail: Mail) -> Mail:
    """Return `mail` without the To and Cc addresses that require SMTPUTF8. Each has its own delivery."""
    to, cc = (
        tuple(mailbox for mailbox in mailboxes if encode_address(mailbox.address).isascii())
        for mailboxes in (mail.header_to, mail.header_cc)
    )
    if mail.header_to and not to:
        to = (mail.sender,)  # the default would show a BCC address
    return replace(mail, header_to=to, header_cc=cc)


def get_message_id(mail: Mail) -> str:
    return mail.message_id or f"<{mail.id}@{_build_sender_lines(mail.sender, mail.reply_to)[1]}>"


@lru_cache(maxsize=256)
def _build_sender_lines(sender: Mailbox, reply_to: Mailbox | None) -> tuple[str, str]:
    """Return the From and Reply-To header lines, and the domain for Message-ID."""
    lines = f"From: {encode_mailbox(sender)}\r\n" + (
        f"Reply-To: {encode_mailbox(reply_to)}\r\n" if reply_to else ""
    )
    return lines, encode_address(sender.address).rpartition("@")[2]


_format_date = lru_cache(maxsize=1)(lambda second: formatdate(second).replace("-0000", "+0000"))


def format_current_date() -> str:
    """Return the current time for a `Date` or `Received` field."""
    return _format_date(int(clock.now().timestamp()))


def _encode_base64(body: bytes) -> bytes:
    return pybase64.encodebytes(body).replace(b"\n", b"\r\n") or b"\r\n"


def _build_body_part(mail: Mail) -> _Part:
    text = _encode_base64(mail.text.encode(errors="replace").replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    if not mail.html:
        return _Part(_TEXT_HEADER, [text])
    html = _encode_base64(mail.html.encode(errors="replace"))
    return _Part(_ALTERNATIVE_HEADER, [_ALTERNATIVE_BODY % (text, html)])


def _build_attachment_part(attachment: Attachment) -> _Part:
    with _encoding_lock:  # so that concurrent connections share one copy
        if (body := _encoded_attachments.get(attachment)) is None:
            body = _encoded_attachments[attachment] = _encode_base64(attachment.content)
    disposition = "inline" if attachment.content_id else "attachment"
    header = (
        f"Content-Type: {attachment.content_type}{encode_parameter('name', attachment.filename)}\r\n"
        f"Content-Disposition: {disposition}{encode_parameter('filename', attachment.filename)}\r\n"
        "Content-Transfer-Encoding: base64\r\n"
    )
    return _Part(
        header + (f"Content-ID: <{attachment.content_id}>\r\n" if attachment.content_id else ""), [body]
    )


def _add_attachments(part: _Part, subtype: str, attachments: list[Attachment]) -> _Part:
    """Return a multipart of `subtype` with `part` and `attachments`, or `part` if there are none."""
    if not attachments:
        return part
    boundary, chunks = f"=_{subtype}", []
    for header, body_chunks in (part, *map(_build_attachment_part, attachments)):
        chunks += [f"--{boundary}\r\n{header}\r\n".encode(), *body_chunks]
    root_type = f'; type="{part.header.split()[1].rstrip(";")}"' if subtype == "related" else ""
    return _Part(
        f'Content-Type: multipart/{subtype}; boundary="{boundary}"{root_type}\r\n',
        [*chunks, f"--{boundary}--\r\n".encode()],
    )


def _format_header_lines(headers: dict[str, str]) -> str:
    return "".join([f"{name}: {encode_header_value(value)}\r\n" for name, value in headers.items()])


def _build_optional_lines(mail: Mail) -> str:
    if mail.headers or len(mail.unsubscribe_url) > MAX_LINE_CHARS // 3:
        return _format_header_lines(merge_headers(mail))
    lines = _AUTOMATIC_MAIL_LINES
    for name, value in build_unsubscribe_headers(mail).items():
        lines += f"{name}: {value}\r\n"
    return lines


def _build_generated_message(mail: Mail) -> WireMessage:
    part = _build_body_part(mail)
    if mail.attachments:
        part = _add_attachments(part, "related", [item for item in mail.attachments if item.content_id])
        part = _add_attachments(part, "mixed", [item for item in mail.attachments if not item.content_id])
    sender_lines, domain = _build_sender_lines(mail.sender, mail.reply_to)
    message_id = mail.message_id or f"<{mail.id}@{domain}>"
    to = encode_mailboxes(mail.header_to) if mail.header_to else encode_mailbox(mail.to)
    cc_line = f"Cc: {encode_mailboxes(mail.header_cc)}\r\n" if mail.header_cc else ""
    header = (
        f"{sender_lines}To: {to}\r\n{cc_line}"
        f"Subject: {encode_text(mail.subject)}\r\n"
        f"Date: {format_current_date()}\r\n"
        f"Message-ID: {message_id}\r\n"
        f"{_build_optional_lines(mail)}MIME-Version: 1.0\r\n{part.header}\r\n"
    )
    return WireMessage(header.encode(), part.body_chunks, message_id)


def build_wire_message(mail: Mail) -> WireMessage:
    """Serialise and sign `mail`. A line can start with a dot only if `mail` has `mime` or `headers`."""
    if mail.mime:
        added_headers = {**mail.headers, **build_unsubscribe_headers(mail)}
        fields = mime_message.remove_fields(mail.mime, added_headers).fields
        header = _format_header_lines(added_headers).encode() + b"\r\n".join((*fields, b"", b""))
        message = WireMessage(header, [mail.mime.body], mail.message_id)
    else:
        message = _build_generated_message(mail)
    if mail.dkim_key:
        signature = dkim.build_signature_field(mail.dkim_key, message.header, message.body_chunks)
        return message._replace(header=signature + message.header)
    return message
