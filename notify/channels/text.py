"""Text helpers: sanitising for a header, a chat message or the delivery log, and header lookup."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote

MAX_RESPONSE_CHARS = 500
WORD_JOINER = "\u2060"  # invisible; separates two characters that a service would parse as markup
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def strip_control_characters(text: str) -> str:
    """Remove control characters from `text`, except line feeds and tabs."""
    return _UNPRINTABLE.sub("", "\n".join(text.splitlines()))


def normalize_whitespace(text: str) -> str:
    return " ".join((text if text.isprintable() else strip_control_characters(text)).split())


def quote_unsafe_characters(url: str, unsafe: re.Pattern[str]) -> str:
    return unsafe.sub(lambda match: quote(match[0], safe="", errors="replace"), url)


def sanitize_response(response: str, secrets: Iterable[str] = ()) -> str:
    """Return a server's `response` as one truncated line, with `secrets` redacted."""
    for secret in secrets:
        response = response.replace(secret, "[hidden]")
    return normalize_whitespace(response[: MAX_RESPONSE_CHARS * 4])[:MAX_RESPONSE_CHARS]


def get_header(headers: Mapping[str, str], name: str) -> str:
    """Return the header whose lower-case name is `name`, or ""."""
    return next((value for key, value in headers.items() if key.lower() == name), "")
