"""Options for the event type and topic select controls."""

from collections.abc import Iterable

from notify.catalog.event_types import EventType
from notify.routing.topics import topic_list

MAX_TOPIC_OPTIONS = 200


def build_type_options(event_types: Iterable[EventType]) -> dict[str, dict[str, str]]:
    """Return `{section: {key: title}}` for `event_types`."""
    sections: dict[str, dict[str, str]] = {}
    for event_type in event_types:
        sections.setdefault(event_type.declaration.section, {})[event_type.key] = event_type.declaration.title
    return sections


def is_audience_topic(topic: str) -> bool:
    """Return whether imports and announcements can use `topic`: not the alerts topic or a built-in one."""
    return "/" not in topic and not topic_list.is_built_in_topic(topic)


def build_topic_options(selected_topic: str = "") -> dict[str, str]:
    """Return topic labels by name, including `selected_topic`.

    Only the newest of the site's topics are listed, because a site may have one for each thread.
    """
    pages = (topic_list.list_topics(limit=MAX_TOPIC_OPTIONS, curated=curated) for curated in (True, False))
    topics = [*(topic for page in pages for topic in page.items), topic_list.find_topic(selected_topic)]
    labels = {
        topic.name: topic_list.format_topic_label(topic.name, topic.title)
        for topic in topics
        if topic and is_audience_topic(topic.name)
    }
    return dict(sorted(labels.items(), key=lambda option: option[1].casefold()))
