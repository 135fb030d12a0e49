"""Validation of the layout that all mail shares."""

from notify.core.errors import InvalidInputError
from notify.core.validators import has_tags
from notify.rendering.layout import FooterLink, MailLayout
from notify.rendering.validation import find_footer_note_problems
from notify.settings import stored_settings


def _get_footer_notes(layout: MailLayout) -> dict[str, str]:
    """Return the footer notes of `layout` by form field name."""
    translated = {f"footer_note:{footer.locale}": footer.note for footer in layout.footer_translations}
    return {"footer_note": layout.footer_note} | translated


def _get_footer_links(layout: MailLayout) -> dict[str, tuple[FooterLink, ...]]:
    translated = {f"footer_links:{footer.locale}": footer.links for footer in layout.footer_translations}
    return {"footer_links": layout.footer_links} | translated


def validate_layout(layout: MailLayout) -> MailLayout:
    """Return `layout`. Raise `InvalidInputError` for a changed footer note or link with an invalid tag."""
    stored = _get_footer_notes(stored_settings.get_settings().layout)
    for field, note in _get_footer_notes(layout).items():
        if note != stored.get(field):
            for problem in find_footer_note_problems(note):
                raise InvalidInputError(str(problem), field=field)
    stored_links = _get_footer_links(stored_settings.get_settings().layout)
    for field, links in _get_footer_links(layout).items():
        for link in set(links) - set(stored_links.get(field, ())):
            if has_tags(link.label) or has_tags(link.url):
                raise InvalidInputError("A footer link cannot hold a tag. The footer note can.", field=field)
    return layout
