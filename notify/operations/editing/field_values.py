"""Formats the JSON values of a document's fields as text, and validates those that refer to an image."""

from typing import Any

from notify.catalog import media_library
from notify.core.errors import InvalidInputError, NotFoundError


def _find_image_title(reference: str) -> str | None:
    try:
        return media_library.get_image(reference.removeprefix("media:")).title
    except NotFoundError:
        return None


def validate_image_reference(reference: str, field: str, label: str) -> None:
    if reference.startswith("media:") and _find_image_title(reference) is None:
        raise InvalidInputError(f"The image for {label} was deleted from the media library.", field=field)


def format_inline(value: Any) -> str:
    """Return `value` on one line. Empty members of an object are omitted."""
    if isinstance(value, dict):
        return ", ".join(
            f"{name.replace('_', ' ')}: {format_inline(member)}" for name, member in value.items() if member
        )
    if isinstance(value, list):
        return "; ".join(map(format_inline, value))
    if isinstance(value, bool):
        return "Yes" if value else "No"
    if isinstance(value, str) and value.startswith("media:") and " " not in value:
        return _find_image_title(value) or "A deleted image"
    return str(value)


def format_lines(value: Any) -> list[str]:
    return [format_inline(item) for item in (value if isinstance(value, list) else [value])]
