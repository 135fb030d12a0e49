"""Lists topics. A site can have one per discussion thread, so every query is bounded."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select, true

from notify.activity.status_events import STATUS_LABELS
from notify.catalog import event_types
from notify.db import bulk
from notify.db.base import db
from notify.db.hints import disable_integer_index
from notify.db.pagination import KeysetPage, build_page, contains_text
from notify.db.transactions import get_connection
from notify.models.routing import IS_ACTIVE_SUBSCRIPTION, Subscription, Topic
from notify.routing.topics.tenant_topics import build_stored_name, split_stored_name

SEARCH_SCAN_ROWS = 200_000
TYPE_TOPIC_PREFIX = "type:"
# Topic names from sites cannot contain "/", so only the Alerts rule publishes to this topic.
ALERTS_TOPIC = "notify/alerts"


@dataclass(frozen=True, slots=True)
class RecipientSubscription:
    """A recipient's subscription joined with its topic. `id` is the subscription id."""

    id: int
    topic: str
    title: str
    link: str
    locked: bool
    staff: bool
    enabled: bool
    unsubscribed_at: datetime | None
    created_at: datetime

    @property
    def label(self) -> str:
        return format_topic_label(self.topic, self.title)

    @property
    def tenant(self) -> str | None:
        return split_stored_name(self.topic)[1]


def format_topic_label(name: str, title: str = "") -> str:
    """Return the display name: `title`, else the label of a type topic or a status topic, else `name`."""
    event_type = (
        event_types.get_types_by_key().get(name.removeprefix(TYPE_TOPIC_PREFIX))
        if name.startswith(TYPE_TOPIC_PREFIX)
        else None
    )
    return title or (
        event_type.declaration.title if event_type else STATUS_LABELS.get(name, split_stored_name(name)[0])
    )


def is_built_in_topic(name: str) -> bool:
    """Return whether Notify itself publishes to the topic `name`: a type's topic or a status topic."""
    return name.startswith(TYPE_TOPIC_PREFIX) or name in STATUS_LABELS


def find_topic(name: str) -> Topic | None:
    return db.session.scalar(select(Topic).filter_by(name=name).execution_options(populate_existing=True))


def get_topic_labels(names: Collection[str]) -> dict[str, str]:
    title_query = select(Topic.name, Topic.title).where(Topic.name.in_(bulk.select_strings(list(names))))
    titles = dict(get_connection().execute(title_query).all())
    return {name: format_topic_label(name, titles.get(name, "")) for name in names}


def list_topics(
    search: str = "", *, cursor: int | None = None, limit: int = 50, curated: bool | None = None
) -> KeysetPage[Topic]:
    """Return a page of topics, newest first.

    `search` matches names and titles. The topic whose name equals `search` comes first.
    """
    end_id = cursor or (get_connection().scalar(select(func.max(Topic.id))) or 0) + 1
    query = select(Topic).where(Topic.id < end_id, Topic.name != ALERTS_TOPIC).order_by(Topic.id.desc())
    query = query.execution_options(populate_existing=True)
    if curated is not None:
        query = query.where(Topic.curated == true() if curated else ~Topic.curated)
    if not search:
        return build_page(list(db.session.scalars(query.limit(limit + 1))), limit)
    min_id, exact_match = (
        end_id - SEARCH_SCAN_ROWS,
        None if cursor or search == ALERTS_TOPIC else find_topic(search),
    )
    query = query.where(
        Topic.id >= min_id, Topic.name != search, contains_text(search, Topic.name, Topic.title)
    )
    rows, remaining_limit = list(db.session.scalars(query.limit(limit + 1))), limit - bool(exact_match)
    page = (
        build_page(rows, remaining_limit, id_range_end=min_id if min_id > 1 else None)
        if remaining_limit
        else KeysetPage([], end_id)
    )
    return KeysetPage(
        [*([exact_match] if exact_match else []), *page.items], page.next_cursor, page.is_partial
    )


def list_recipient_subscriptions(
    recipient_id: int,
    *,
    cursor: int | None = None,
    limit: int = 50,
    include_inactive: bool = False,
    tenant: str | None = None,
) -> KeysetPage[RecipientSubscription]:
    """Return a page of the subscriptions of `recipient_id`, newest first.

    `include_inactive` adds the unsubscribed and the disabled ones. `tenant` selects only its own topics.
    """
    row_id = disable_integer_index(Subscription.id)  # or PostgreSQL may scan all subscriptions in id order
    id_query = select(Subscription.id).where(Subscription.recipient_id == recipient_id).correlate(None)
    if cursor:
        id_query = id_query.where(row_id < cursor)
    if tenant:
        prefix = build_stored_name("", tenant)  # compared without LIKE, which ignores case on SQLite
        id_query = id_query.where(func.substr(Subscription.topic, 1, len(prefix)) == prefix)
    if not include_inactive:
        id_query = id_query.where(IS_ACTIVE_SUBSCRIPTION)
    query = (
        select(
            Subscription.id,
            Subscription.topic,
            func.coalesce(Topic.title, ""),
            func.coalesce(Topic.link, ""),
            Subscription.locked,
            Subscription.staff,
            Subscription.enabled,
            Subscription.unsubscribed_at,
            Subscription.created_at,
        )
        .outerjoin(Topic, Topic.name == Subscription.topic)
        .where(bulk.build_indexed_in(Subscription.id, id_query.order_by(row_id.desc()).limit(limit + 1)))
    )
    rows = get_connection().execute(query.order_by(Subscription.id.desc()))
    return build_page([RecipientSubscription(*row) for row in rows], limit)
