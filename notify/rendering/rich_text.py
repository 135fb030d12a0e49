"""Render rich text to HTML and plain text in one pass.

Each element is replaced with a numbered placeholder, and Liquid sees only the text between placeholders.
Every element in the output therefore comes from this module, whatever the tags and conditions produce.
"""

import re
from dataclasses import dataclass, field
from html.parser import HTMLParser

from notify.core.links import is_allowed_link
from notify.rendering.authored_links import complete_link, split_addresses, unwrap_truncated_links
from notify.rendering.escaping import escape_html, escape_multiline_html, sanitize_link
from notify.rendering.sandbox import LiteralText, RenderScope
from notify.rendering.template import MARKUP_DELIMITER, LiquidTemplate, parse_template
from notify.rendering.theme import MailTheme

_SPACES = re.compile(r"[ \t\r\n]+")
_LINE_END, _PARAGRAPH_END = "\x1e", "\x1f"  # consecutive ones collapse into one
_BREAK_RUN = re.compile(r"[\x1e\x1f][ \n\x1e\x1f]*")
_RAW_STATEMENT = re.compile(r"\{%-?\s*raw\b")
_EMPTY_PARAGRAPH = re.compile(r"<div[^>]*> ?</div>")

# A static `(html, text)` pair, the URL template of an opening link, or None for a closing link.
RichTextSegment = tuple[str, str] | LiquidTemplate | None


class _PlaceholderParser(HTMLParser):
    def __init__(self, html: str, theme: MailTheme | None) -> None:
        super().__init__()
        self.source: list[str] = []
        self.segments: list[RichTextSegment] = []
        self.links: list[str] = []
        self._theme = theme
        self._lists: list[int | None] = []  # per open list: the last item number, or None for bullets
        self._is_in_link = False
        # Validation has no theme, and sees the text as it was typed. A raw statement must not become a URL.
        self._detects_addresses = theme is not None and not _RAW_STATEMENT.search(html)
        self.feed(unwrap_truncated_links(html) if self._detects_addresses else html)
        self.close()

    def _add_placeholder(self, segment: RichTextSegment) -> None:
        self.source.append(f"{MARKUP_DELIMITER}{len(self.segments)}{MARKUP_DELIMITER}")
        self.segments.append(segment)

    def _open_link(self, url: str) -> None:
        self.links.append(url)
        self._add_placeholder(parse_template(url))
        self._is_in_link = True

    def _close_link(self) -> None:
        self._add_placeholder(None)
        self._is_in_link = False

    def _get_opening_tag(self, fragment_name: str) -> str:
        return (
            self._theme.fragments[fragment_name](text=MARKUP_DELIMITER).partition(MARKUP_DELIMITER)[0]
            if self._theme
            else ""
        )

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        match tag:
            case "a":
                self._open_link(complete_link(dict(attrs).get("href") or ""))
            case "br":
                self._add_placeholder(("<br>", "\n"))
            case "p" | "div":
                self._add_placeholder(
                    (self._get_opening_tag("paragraph") if self.source else "<div>", _PARAGRAPH_END)
                )
            case "ul" | "ol":
                self._lists.append(0 if tag == "ol" else None)
                self._add_placeholder((self._get_opening_tag(tag), _LINE_END))
            case "li":
                bullet = "-"
                if self._lists and (number := self._lists[-1]) is not None:
                    self._lists[-1], bullet = number + 1, f"{number + 1}."
                self._add_placeholder(
                    ("<li>", f"{_LINE_END}{chr(0xA0) * 2 * (len(self._lists) - 1)}{bullet} ")
                )
            case _:
                self._add_placeholder((f"<{tag}>", ""))

    def handle_endtag(self, tag: str) -> None:
        match tag:
            case "a":
                self._close_link()
            case "p" | "div":
                self._add_placeholder(("</div>", _PARAGRAPH_END))
            case "ul" | "ol":
                del self._lists[-1:]
                self._add_placeholder((f"</{tag}>", _LINE_END if self._lists else _PARAGRAPH_END))
            case _:
                self._add_placeholder((f"</{tag}>", ""))

    def handle_data(self, data: str) -> None:
        if not (self.source or data.strip()):
            return
        text = _SPACES.sub(" ", data)
        for chunk, url in (
            split_addresses(text) if self._detects_addresses and not self._is_in_link else [(text, "")]
        ):
            if url:
                self._open_link(url)
            self.source.append(chunk)
            if url:
                self._close_link()


def extract_liquid(html: str) -> tuple[str, list[str]]:
    """Return the Liquid source of the text in `html`, and that of each link's URL."""
    parser = _PlaceholderParser(html, None)
    return "".join(parser.source), parser.links


def _is_own_label(url: str, label: str) -> bool:
    return label.strip() in (url, url.removeprefix("mailto:"))


@dataclass(slots=True)
class _RichTextOutput:
    html: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    link: tuple[str, int] | None = None  # the open link's URL, and the index at which its label starts


class RichTextTemplate:
    def __init__(self, html: str, theme: MailTheme) -> None:
        parser = _PlaceholderParser(html, theme)
        self._template = parse_template("".join(parser.source))
        # A link that is a path depends on `siteUrl`.
        self.is_constant = self._template.is_constant and all(
            is_allowed_link(link) and parse_template(link).is_constant for link in parser.links
        )
        self._segments = parser.segments
        self._link = theme.fragments["link"]
        self._has_paragraphs = bool(re.search("<(p|div|ul|ol|li)>", html))
        self._segments_by_literal: dict[str, list[RichTextSegment]] = {}

    def render_html_and_text(self, scope: RenderScope) -> tuple[str, str]:
        if not self._segments:
            text = self._template.render_text(scope).strip()
            return escape_multiline_html(text), text
        output = _RichTextOutput()
        self._template.stream_text(scope, lambda text: self._append_text(output, scope, text))
        html, text = "".join(output.html), "".join(output.text)
        if self._has_paragraphs:
            html = _EMPTY_PARAGRAPH.sub("", html)
            text = _BREAK_RUN.sub(lambda match: "\n\n" if _PARAGRAPH_END in match[0] else "\n", text)
        return html, text.strip()

    def _append_text(self, output: _RichTextOutput, scope: RenderScope, text: str) -> None:
        if type(text) is not LiteralText:
            output.html.append(escape_multiline_html(text))
            output.text.append(text)
            return
        for segment in self._segments_by_literal.get(text) or self._split_literal(text):
            if isinstance(segment, tuple):
                output.html.append(segment[0])
                output.text.append(segment[1])
            elif segment:
                url = sanitize_link(segment.render_text(scope), scope.tags.get("siteUrl"))
                output.link = (url, len(output.html)) if url else None
            elif output.link:
                url, start = output.link
                label = "".join(output.text[start:])
                output.html[start:] = [self._link(url=escape_html(url), label="".join(output.html[start:]))]
                output.text[start:] = [label if _is_own_label(url, label) else f"{label} ({url})"]
                output.link = None

    def _split_literal(self, literal: str) -> list[RichTextSegment]:
        segments: list[RichTextSegment] = []
        for index, chunk in enumerate(literal.split(MARKUP_DELIMITER)):
            segment = self._segments[int(chunk)] if index % 2 else (escape_html(chunk), chunk)
            if segments and isinstance(last := segments[-1], tuple) and isinstance(segment, tuple):
                segments[-1] = (last[0] + segment[0], last[1] + segment[1])
            else:
                segments.append(segment)
        self._segments_by_literal[literal] = segments
        return segments
