"""Recognises the URLs and email addresses that an admin types in a template. It runs at compile time."""

import re
from collections.abc import Iterator

from notify.rendering.autolink import trim_url

# While text is searched, each Liquid tag is replaced with a run of one of these, of the same length.
_VALUE_MASK, _BRANCH_MASK = "\x01", "\x02"
# A match attempt ends at the next opening delimiter, so that unclosed tags cost linear time.
_LIQUID = re.compile(
    r"(?P<value>\{\{(?:(?!\{\{).)*?\}\})|\{%-?\s*+(?P<branch>if|unless|case|for)?(?:(?!\{%).)*?%\}", re.DOTALL
)
_EMAIL_ADDRESS = r"[a-z0-9_.+\x01-]++@(?:[a-z0-9\x01-]++\.)+[a-z\x01]{2,}+"
_ADDRESS = re.compile(
    r"(?<![a-z0-9\x01\x02@/.-])(?:https?://|www\.)[a-z0-9\x01][^\s<>\"\\`«»\x00\x02-\x1f\u2000-\U0010ffff]*+"
    rf"|(?<![\w.+\x01\x02/:=@-]){_EMAIL_ADDRESS}",
    re.IGNORECASE,
)
_HOST_AND_PATH = re.compile(
    r"(?P<host>(?:[^\W_][\w-]*+\.)+[^\W\d_]{2,}+)(?::\d{1,5})?(?P<path>[/?#].*)?", re.DOTALL
)
# These look like a host, but are a file name or a tag without its braces.
_NOT_A_HOST = re.compile(r"(data|item)\.\w+|.*\.(aspx?|gif|html?|jpe?g|pdf|php|png|svg|webp)", re.IGNORECASE)
# A link whose label is its URL and a tag, or its URL directly before a tag: the tag belongs to the URL.
_TRUNCATED_LINK = re.compile(r'<a href="(https?://[^"{]+)">(?:\1</a>(?=\{\{)|\1(\{\{[^<]*)</a>)')


def complete_link(source: str) -> str:
    """Return the URL template `source`, with a scheme if it starts with a host or is an email address."""
    if re.fullmatch(_EMAIL_ADDRESS, source, re.IGNORECASE):
        return f"mailto:{source}"
    match = _HOST_AND_PATH.fullmatch(source)
    is_host = match and (match["path"] or not _NOT_A_HOST.fullmatch(match["host"]))
    return f"https://{source}" if is_host else source


def unwrap_truncated_links(html: str) -> str:
    """Return `html` with each link that stops before a tag as plain text, which is then linked whole."""
    return _TRUNCATED_LINK.sub(r"\1\2", html)


def _mask_liquid(match: re.Match[str]) -> str:
    return (_VALUE_MASK if match["value"] else _BRANCH_MASK if match["branch"] else " ") * len(match[0])


def _restore_branch_boundaries(masked: str) -> str:
    """Treat a statement that opens a branch as a space if no text precedes it in its word."""
    return re.sub(r"(?<!\S)\x02+", lambda match: " " * len(match[0]), masked)


def split_addresses(text: str) -> Iterator[tuple[str, str]]:
    """Split the Liquid `text` into `(chunk, URL template)` pairs. The URL is "" for ordinary text.

    An absolute URL without a tag is ordinary text, as is an address that a statement interrupts:
    `autolink` links the URLs in the rendered output.
    """
    masked, position = _restore_branch_boundaries(_LIQUID.sub(_mask_liquid, text)), 0
    for match in _ADDRESS.finditer(masked):
        address = trim_url(match[0])
        has_scheme = address.lower().startswith(("http://", "https://"))
        if masked.startswith(_BRANCH_MASK, match.end()) or (has_scheme and _VALUE_MASK not in address):
            continue
        is_email_address = re.fullmatch(_EMAIL_ADDRESS, address, re.IGNORECASE)
        yield text[position : match.start()], ""
        position = match.start() + len(address)
        label = text[match.start() : position]
        yield label, ("" if has_scheme else "mailto:" if is_email_address else "https://") + label
    yield text[position:], ""
