"""Matches a search against the titles of types, which the lists of events and deliveries show."""

from notify.catalog import event_types


def list_keys_by_title(text: str) -> list[str]:
    """Return the keys of the types whose title contains `text`, ignoring case."""
    return [
        key
        for key, event_type in event_types.get_types_by_key().items()
        if text and text.casefold() in event_type.declaration.title.casefold()
    ]
