"""An event type as an item of the dependency index."""

from notify.catalog.event_types import EventType
from notify.core.dependencies import Item, ItemKind


def build_type_item(event_type: EventType) -> Item:
    return Item.from_name(ItemKind.TYPE, event_type.key, event_type.declaration.title)
