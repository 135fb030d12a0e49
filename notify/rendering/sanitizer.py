"""Remove disallowed HTML from templates that admins write."""

import html
import re

import bleach

from notify.core import links

ALLOWED_ELEMENTS = frozenset({"a", "b", "br", "div", "em", "i", "li", "ol", "p", "s", "strong", "u", "ul"})

_LIQUID = re.compile(r"\{\{[^{}]*\}\}|\{%(?:(?!\{%).)*?%\}", re.DOTALL)
_ELEMENT = re.compile(r"</?([a-z][a-z0-9]*)(\s((?!%\})[^<>])*)?/?>", re.IGNORECASE)
_SCHEME = re.compile(r"(?<![a-z0-9+.-])[a-z][a-z0-9+.-]*+(?=://)")
_VOID_ELEMENTS = frozenset({"br", "hr", "img", "wbr"})
_QUOTED_ATTRIBUTE = re.compile(r"""\w=["']""")
_MAX_PASSES = 5


def _escape_liquid(match: re.Match[str]) -> str:
    # Rich text editors insert no-break spaces, which Liquid does not treat as whitespace.
    source = html.unescape(match[0]).replace("\xa0", " ")
    return html.escape(source, quote=False).replace('"', "&quot;")


def sanitize_html(source: str) -> str:
    """Return `source` as safe HTML, with Liquid escaped as text: `{% if count &gt; 1 %}`."""
    schemes = {scheme for scheme in _SCHEME.findall(source.lower()) if links.is_allowed_link(f"{scheme}://a")}
    # Removing an element can join the two halves of another tag, so repeat until the result is stable.
    for _ in range(_MAX_PASSES):
        cleaned = bleach.clean(
            _LIQUID.sub(_escape_liquid, source),
            tags=ALLOWED_ELEMENTS,
            attributes={"a": ["href"]},
            protocols={"http", "https", "mailto", "tel", "sms", *schemes},
            strip=True,
        )
        if cleaned == source:
            return cleaned
        source = cleaned
    raise ValueError("This HTML is too tangled to clean. Paste it as plain text.")


def list_stripped_elements(source: str) -> list[str]:
    """Return the names of the elements that `sanitize_html` removes from `source`."""
    names = (match[1].lower() for match in _ELEMENT.finditer(_LIQUID.sub("", source)))
    return [name for name in dict.fromkeys(names) if name not in ALLOWED_ELEMENTS]


def _is_markup(element: re.Match[str], closed_names: set[str]) -> bool:
    """Return whether `element` is HTML, as opposed to words in angle brackets, such as `<ends Friday>`."""
    name = element[1].lower()
    return (
        name in closed_names
        or name in _VOID_ELEMENTS
        or element[0].endswith("/>")
        or _QUOTED_ATTRIBUTE.search(element[0]) is not None
    )


def strip_html(source: str) -> tuple[str, list[str]]:
    """Return `source` without its HTML elements, and the names of the elements that were removed."""
    names: dict[str, None] = {}
    closed_names: set[str] = set()

    def remove_markup(element: re.Match[str]) -> str:
        if not _is_markup(element, closed_names):
            return element[0]
        names[element[1].lower()] = None
        return ""

    previous = ""
    while "<" in source and source != previous:
        closed_names.update(match[1].lower() for match in _ELEMENT.finditer(source) if match[0][1] == "/")
        previous, source = source, _ELEMENT.sub(remove_markup, source)
    return source.strip(), list(names)
