"""Admin operations that create and delete topics."""

import itertools
import re

from pydantic import field_validator
from sqlalchemy import delete, select

from notify.core.dependencies import ItemKind
from notify.core.errors import ConflictError
from notify.core.validators import TopicName
from notify.db import bulk
from notify.db.transactions import get_connection, write_transaction, yield_write_lock
from notify.models.routing import Subscription, Topic
from notify.routing.dependencies.index import DependencyIndex
from notify.routing.topics.subscriptions import TopicLabel

DELETE_BATCH_SIZE = 5_000


class NewTopic(TopicLabel):
    name: TopicName

    @field_validator("name")
    @classmethod
    def _validate_url_safe_name(cls, name: str) -> str:
        if not name.strip(". ") or not name.isprintable():
            raise ValueError("The name must be printable and not only dots or spaces, such as big-orders.")
        return name.strip()


def _insert_topic(name: str, title: str, link: str = "") -> bool:
    statement = bulk.build_upsert(Topic).values(name=name, title=title, link=link, curated=True)
    with write_transaction():
        return get_connection().scalar(statement.on_conflict_do_nothing().returning(Topic.id)) is not None


def create_topic(new_topic: NewTopic) -> None:
    if not _insert_topic(new_topic.name, new_topic.title or "", new_topic.link or ""):
        raise ConflictError(
            f"There is already a topic called {new_topic.name}. Choose another name.", field="name"
        )


def create_topic_from_title(title: str) -> str:
    """Create a topic and return its name, which is derived from `title`.

    The name is new, so the topic never inherits subscribers.
    """
    slug = "-".join(re.findall(r"\w+", title.lower()))[:60] or "topic"
    candidates = itertools.chain([slug], (f"{slug}-{number}" for number in itertools.count(2)))
    return next(name for name in candidates if _insert_topic(name, title))


def delete_topic(topic: str) -> None:
    """Delete `topic` and its subscriptions in batches. Their pending deliveries are skipped.

    Raise ConflictError if a rule, a monitor or an active type publishes to `topic`.
    """
    DependencyIndex().require_removable(ItemKind.TOPIC, topic)
    batch_ids = select(Subscription.id).where(Subscription.topic == topic).limit(DELETE_BATCH_SIZE)
    while True:
        with write_transaction():
            if (
                get_connection().execute(delete(Subscription).where(Subscription.id.in_(batch_ids))).rowcount
                < DELETE_BATCH_SIZE
            ):
                get_connection().execute(delete(Topic).where(Topic.name == topic))
                return
        yield_write_lock()
