"""The HTML fragments of a mail: mail.html with mail.css inlined, in a layout's colours.

Only those two files pass through premailer. Templates never do, so premailer cannot corrupt them, and they
cannot make it fetch a URL.
"""

import re
import threading
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path

from notify.rendering.formats import resolve_babel_locale
from notify.rendering.layout import FONTS, MailLayout

MAIL_WIDTH_PIXELS = 600
_BLOCK_GAP_PIXELS = 20  # the margin below each block, which is subtracted from the card's bottom padding

_PLACEHOLDER = re.compile(r"__([a-z]+(?:_[a-z]+)*)__")
_PREMAILER_LOCK = threading.Lock()  # cssutils keeps global state


class HtmlFragment:
    """HTML with named placeholders. The values must already be escaped."""

    def __init__(self, source: str) -> None:
        self._chunks = _PLACEHOLDER.split(source)
        self._placeholders = list(enumerate(self._chunks))[1::2]

    def __call__(self, **values: str) -> str:
        chunks = self._chunks.copy()
        for index, name in self._placeholders:
            chunks[index] = values[name]
        return "".join(chunks)


def _normalize_html(html: str, classes_in_use: set[str]) -> str:
    def filter_classes(match: re.Match[str]) -> str:
        used_classes = " ".join(name for name in match[1].split() if name in classes_in_use)
        return used_classes and f' class="{used_classes}"'

    html = re.sub(r' class="([^"]*)"', filter_classes, html.replace("\n", ""))
    html = re.sub(r' style="[^"]*"', lambda match: re.sub(r"([;:]) ", r"\1", match[0]), html)
    html = re.sub(r"<table(?! role)", '<table role="presentation"', html)
    html = html.replace("<table", '<table cellpadding="0" cellspacing="0"')
    return re.sub(r"<!--slot (\w+)-->", r"__\1__", html).replace("\xa0", "&nbsp;")


@cache
def _load_inlined_fragments() -> dict[str, str]:
    from premailer import Premailer  # imported lazily: it is slow, and most commands render no mail

    source, css = (Path(__file__).with_name(name).read_text("utf-8") for name in ("mail.html", "mail.css"))
    with _PREMAILER_LOCK:
        html = Premailer(
            css_text=css,
            align_floating_images=False,  # it would log each placeholder in an image's style as invalid CSS
            allow_network=False,
            disable_validation=True,
            strip_important=False,
            disable_basic_attributes=["align", "bgcolor", "height", "valign", "width"],
        ).transform(source, pretty_print=False)
    html = _normalize_html(html, set(re.findall(r"\.(\w+)", source.partition("</head>")[0])))
    fragments = dict(re.findall(r"<!--part (\w+)-->(.*?)<!--end-->", html))
    return fragments | {"page": re.sub(r"<!--parts-->.*<!--end parts-->", "", html)}


def _parse_rgb(colour: str) -> bytes:
    return bytes.fromhex(colour[1:])


def _compute_contrast(*colours: str) -> float:
    """Return an approximation of the WCAG contrast ratio of two `colours`."""
    darker, lighter = sorted(
        0.05 + 0.2126 * (red / 255) ** 2.2 + 0.7152 * (green / 255) ** 2.2 + 0.0722 * (blue / 255) ** 2.2
        for red, green, blue in map(_parse_rgb, colours)
    )
    return float(lighter / darker)


def _select_text_colour(background: str) -> str:
    return max("#1a1f29", "#ffffff", key=lambda foreground: _compute_contrast(foreground, background))


def _apply_tint(background: str, ratio: float) -> str:
    """Return `background` blended with its text colour by `ratio`, from 0 to 1."""
    pairs = zip(_parse_rgb(background), _parse_rgb(_select_text_colour(background)), strict=True)
    return "#" + bytes(round(base + (foreground - base) * ratio) for base, foreground in pairs).hex()


def _select_muted_colour(background: str) -> str:
    muted = _apply_tint(background, 0.68)
    return muted if _compute_contrast(muted, background) >= 4.5 else _select_text_colour(background)


def _format_padding(pixels: int) -> str:
    return f"{pixels}px {pixels}px {max(pixels - _BLOCK_GAP_PIXELS, 0)}px"


def _build_style_values(layout: MailLayout) -> Mapping[str, str]:
    background, surround, button = layout.content_background, layout.surrounding_colour, layout.button_colour
    return {
        "surround": surround,
        "outer_ink": _select_text_colour(surround),
        "outer_muted": _select_muted_colour(surround),
        "background": background,
        "ink": _select_text_colour(background),
        "muted": _select_muted_colour(background),
        "rule": _apply_tint(background, 0.12),
        "tint": _apply_tint(background, 0.04),
        "link": button if _compute_contrast(button, background) >= 4.5 else _select_text_colour(background),
        "button": button,
        "button_ink": _select_text_colour(button),
        "border": f"{layout.border_width}px solid {layout.border_colour}",
        "radius": f"{layout.border_radius}px",
        "padding": _format_padding(layout.padding),
        "phone_padding": _format_padding(min(layout.padding, 22)),
        "font": FONTS[layout.font],
        # Outlook falls back to Times if it does not recognise the first font.
        "outlook_font": FONTS[layout.font].removeprefix("-apple-system,"),
        "logo_background": f"linear-gradient({surround},{surround})",
        "logo_max_height": f"{layout.logo_height}px",
        "logo_height": str(layout.logo_height),
    }


class MailTheme:
    def __init__(self, layout: MailLayout, locale: str) -> None:
        language = resolve_babel_locale(locale)
        start, end = ("right", "left") if language.text_direction == "rtl" else ("left", "right")
        self.alignments = {"start": start, "center": "center", "end": end}
        self.content_width = MAIL_WIDTH_PIXELS - 2 * (layout.padding + layout.border_width)
        values = {
            **_build_style_values(layout),
            **self.alignments,
            "lang": str(language).replace("_", "-"),
            "dir": language.text_direction,
            "logo_align": self.alignments[layout.logo_align],
        }
        self.fragments = {
            name: HtmlFragment(_PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), source))
            for name, source in _load_inlined_fragments().items()
        }


get_mail_theme = lru_cache(maxsize=64)(MailTheme)
