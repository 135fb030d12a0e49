"""The settings of the layout that all mail shares."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from notify.core.i18n import iter_locale_fallbacks
from notify.core.validators import AbsoluteLink, ImageRef, Locale, ShortText
from notify.rendering.template_source import FrozenModel

MAX_FOOTER_LINKS = 10

FONTS = {
    "system": "-apple-system,'Segoe UI',Roboto,Helvetica,Arial,sans-serif",
    "arial": "Arial,Helvetica,sans-serif",
    "verdana": "Verdana,Geneva,sans-serif",
    "trebuchet": "'Trebuchet MS',Helvetica,sans-serif",
    "georgia": "Georgia,'Times New Roman',serif",
    "courier": "'Courier New',Courier,monospace",
}


def _normalize_colour(text: str) -> str:
    if not re.fullmatch(r"#([0-9a-f]{3}){1,2}", text := "#" + text.strip().lower().removeprefix("#")):
        raise ValueError("This is not a colour. Enter one such as #2f54eb.")
    return text if len(text) == 7 else "#" + "".join(digit * 2 for digit in text[1:])


Colour = Annotated[ShortText, AfterValidator(_normalize_colour), Field(json_schema_extra={"format": "color"})]


class FooterLink(FrozenModel):
    label: ShortText = Field(title="Label", min_length=1)
    url: AbsoluteLink = Field(title="Address", min_length=1)


class FooterTranslation(FrozenModel):
    """The footer in one locale. An empty field inherits from the layout."""

    locale: Locale = Field(min_length=2)
    note: ShortText = ""
    links: tuple[FooterLink, ...] = Field(default=(), max_length=MAX_FOOTER_LINKS)


class MailLayout(FrozenModel):
    logo_row: Literal["logo", "name", "none"] = Field(
        default="logo", title="Logo row", description="Without a logo, it shows the site's name."
    )
    logo_url: ImageRef = Field(default="", title="Logo", description="Empty means the site's logo.")
    logo_align: Literal["start", "center", "end"] = Field(default="start", title="Logo position")
    logo_height: int = Field(default=32, ge=16, le=160, title="Logo height")
    footer_note: ShortText = Field(
        default="", title="Footer note", description="For example, your postal address. It can contain tags."
    )
    footer_links: tuple[FooterLink, ...] = Field(
        default=(), max_length=MAX_FOOTER_LINKS, title="Footer links"
    )
    footer_translations: tuple[FooterTranslation, ...] = Field(
        default=(),
        max_length=100,
        title="Footer translations",
        description="Each has a `locale`, a `note` and `links`.",
    )
    content_background: Colour = Field(default="#ffffff", title="Content background")
    border_colour: Colour = Field(default="#e3e6eb", title="Border colour")
    border_width: int = Field(default=1, ge=0, le=12, title="Border width")
    border_radius: int = Field(default=12, ge=0, le=32, title="Corner rounding")
    padding: int = Field(default=36, ge=0, le=64, title="Padding")
    surrounding_colour: Colour = Field(default="#f4f5f7", title="Surrounding colour")
    font: Literal["system", "arial", "verdana", "trebuchet", "georgia", "courier"] = Field(
        default="system", title="Font"
    )
    button_colour: Colour = Field(default="#2f54eb", title="Button colour")

    def list_footer_translations(self, locale: str) -> list[FooterTranslation]:
        """Return the footer translations that apply to `locale`, closest first."""
        by_locale = {footer.locale: footer for footer in self.footer_translations}
        return [by_locale[candidate] for candidate in iter_locale_fallbacks(locale) if candidate in by_locale]
