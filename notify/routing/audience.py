"""Finds the subscriptions that match an event, one range of recipient ids at a time."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from sqlalchemy import BigInteger, Row, Text, bindparam, select, tuple_
from sqlalchemy.orm import aliased

from notify.catalog.event_types import EventType
from notify.db import bulk, prepared
from notify.db.base import NO_ID
from notify.db.transactions import get_connection
from notify.message import Severity
from notify.models.events import Event
from notify.models.recipients import Recipient
from notify.models.routing import IS_ACTIVE_SUBSCRIPTION, Subscription
from notify.routing.planner import EventRoute
from notify.routing.topics.tenant_topics import list_stored_names

_MAX_PREFETCHED_ROWS = 100  # of one topic; less than any page size

_ROUTE_OPTION_COLUMNS = (
    Subscription.staff,
    Subscription.locked,
    Subscription.bundle_minutes,
    Subscription.hourly_cap.is_not(None),
)
_ROUTES_BY_ID_QUERY = select(Subscription.id, Subscription.topic, *_ROUTE_OPTION_COLUMNS).where(
    bulk.build_indexed_in(Subscription.id, bulk.select_integers("ids")), IS_ACTIVE_SUBSCRIPTION
)
_ACTIVE_SUBSCRIPTIONS_QUERY = select(
    Subscription.id,
    Subscription.recipient_id,
    Subscription.destination_id,
    Subscription.min_severity,
    *_ROUTE_OPTION_COLUMNS,
).where(IS_ACTIVE_SUBSCRIPTION)
_TOPIC = bindparam("topic", type_=Text)
_PAGE_KEY = Subscription.topic, Subscription.recipient_id
# With a condition on each column, PostgreSQL may scan the index on `recipient_id` if one topic dominates.
_SUBSCRIPTION_PAGE_QUERY = (
    _ACTIVE_SUBSCRIPTIONS_QUERY.where(
        tuple_(*_PAGE_KEY) >= tuple_(_TOPIC, bindparam("start_recipient_id", type_=BigInteger)),
        Subscription.topic <= _TOPIC,
    )
    .order_by(*_PAGE_KEY)
    .limit(bindparam("limit"))
)
_SUBSCRIPTIONS_BY_RECIPIENT_QUERY = _ACTIVE_SUBSCRIPTIONS_QUERY.where(
    Subscription.topic == _TOPIC, Subscription.recipient_id.in_(bulk.select_integers("recipient_ids"))
)
_PAIRS = bulk.build_rows_subquery("pairs", topic=str, recipient_id=int)
_paired = aliased(Subscription)
# A correlated subquery makes each pair one index lookup. A join could read all of a large topic.
_PAIRED_SUBSCRIPTION_ID = (
    select(_paired.id)
    .filter_by(topic=_PAIRS.c.topic, recipient_id=_PAIRS.c.recipient_id, destination_id=NO_ID)
    .correlate(_PAIRS)
    .scalar_subquery()
)
_SUBSCRIPTIONS_BY_PAIR_QUERY = select(
    Subscription.topic, *_ACTIVE_SUBSCRIPTIONS_QUERY.selected_columns
).where(
    bulk.build_indexed_in(Subscription.id, select(_PAIRED_SUBSCRIPTION_ID).select_from(_PAIRS)),
    IS_ACTIVE_SUBSCRIPTION,
)

_MERGE_TARGETS_QUERY = select(Recipient.merged_into_id).where(
    Recipient.merged_into_id.is_not(None),
    Recipient.merged_into_id < bindparam("start_recipient_id"),
    Recipient.id >= bindparam("start_recipient_id"),
)


# Pages by (topic, start recipient id, page size), shared by the events of one publish batch.
SubscriptionPageCache = dict[tuple[str, int, int], Sequence[Row[*tuple[Any, ...]]]]


class SubscriptionMatch(NamedTuple):
    subscription_id: int
    recipient_id: int
    destination_id: int
    route: EventRoute


def build_topics_key(event: Event) -> Hashable:
    """Return a value that is equal for two events only if their `EventTopics` are."""
    if event.rule_matches:
        return event.id
    return event.type_key, event.severity, event.sensitive, *list_stored_names(event.topics, event.tenant)


class EventTopics:
    """The topics of an event, each with the severities at which the event is published to it."""

    def __init__(self, event: Event, event_type: EventType) -> None:
        # By topic: (rule id, severity) pairs. Rule matches come first, by descending severity.
        self._sources_by_topic: dict[str, list[tuple[int | None, Severity]]] = {}
        if event.sensitive:
            return
        rule_sources = [
            (match["topic"], match["rule_id"], Severity(match["severity"] or event.severity))
            for match in event.rule_matches or ()
        ]
        direct_sources = [
            (topic, None, event.severity)
            for topic in (
                event_type.topic,
                *event_type.topics,
                *list_stored_names(event.topics, event.tenant),
            )
        ]
        rule_sources.sort(key=lambda source: -source[2].rank)
        for topic, rule_id, severity in [*rule_sources, *direct_sources]:
            self._sources_by_topic.setdefault(topic, []).append((rule_id, severity))

    def fetch_subscription_page(
        self, start_recipient_id: int, limit: int, page_cache: SubscriptionPageCache
    ) -> tuple[list[SubscriptionMatch], int | None]:
        """Return the matches from `start_recipient_id` on, and the next start id or None on the last page.

        Subscriptions of destinations have recipient id 0. A merge can move subscriptions to an id that
        earlier pages have passed, so a page also has the matches of the targets of its merged recipients.
        """
        matches, next_recipient_id = self._fetch_id_range(start_recipient_id, limit, page_cache)
        if start_recipient_id:
            # Read after the subscriptions, so that a concurrent merge is visible to at least one query.
            query = _MERGE_TARGETS_QUERY
            if next_recipient_id is not None:
                query = query.where(Recipient.id < next_recipient_id)
            if target_ids := set(get_connection().scalars(query, {"start_recipient_id": start_recipient_id})):
                matches += self.list_matches_for_recipients(list(filter(None, target_ids)))
        return matches, next_recipient_id

    def _get_page_size(self, limit: int) -> int:
        return max(limit // max(len(self._sources_by_topic), 1), 500)

    @staticmethod
    def prefetch_small_topics(items: Sequence["EventTopics"], limit: int) -> SubscriptionPageCache:
        """Return the first pages of the small topics of `items`, read in one round trip.

        A larger topic is omitted, as the batch may prove too large before its page is needed.
        """
        topics = list({topic for item in items for topic in item._sources_by_topic})
        params = {"start_recipient_id": 0, "limit": _MAX_PREFETCHED_ROWS + 1}
        pages = prepared.fetch_for_each(
            [(_SUBSCRIPTION_PAGE_QUERY, params | {"topic": name}) for name in topics]
        )
        rows_by_topic = dict(zip(topics, pages, strict=True))
        return {
            (topic, 0, item._get_page_size(limit)): rows
            for item in items
            for topic in item._sources_by_topic
            if len(rows := rows_by_topic[topic]) <= _MAX_PREFETCHED_ROWS
        }

    def _fetch_id_range(
        self, start_recipient_id: int, limit: int, page_cache: SubscriptionPageCache
    ) -> tuple[list[SubscriptionMatch], int | None]:
        page_size = self._get_page_size(limit)
        for topic in self._sources_by_topic:
            if (topic, start_recipient_id, page_size) not in page_cache:
                params = {"topic": topic, "start_recipient_id": start_recipient_id, "limit": page_size + 1}
                page_cache[topic, start_recipient_id, page_size] = prepared.fetch_rows(
                    _SUBSCRIPTION_PAGE_QUERY, params
                )
        rows_by_topic = {
            topic: page_cache[topic, start_recipient_id, page_size] for topic in self._sources_by_topic
        }
        if not any(rows_by_topic.values()):
            return [], None
        next_recipient_id = min(
            (rows[page_size].recipient_id for rows in rows_by_topic.values() if len(rows) > page_size),
            default=None,
        )
        # The destinations exceed one page, and share one recipient id, so they cannot be split.
        if next_recipient_id == start_recipient_id:
            return self.list_matches_for_recipients([start_recipient_id]), start_recipient_id + 1
        matches = [
            match for topic, rows in rows_by_topic.items() for match in self._iter_matches(topic, rows)
        ]
        if next_recipient_id is not None:
            matches = [match for match in matches if match.recipient_id < next_recipient_id]
        return matches, next_recipient_id

    def list_matches_for_recipients(self, recipient_ids: list[int]) -> list[SubscriptionMatch]:
        return [
            match
            for topic in self._sources_by_topic
            for match in self._iter_matches(
                topic,
                prepared.fetch_rows(
                    _SUBSCRIPTIONS_BY_RECIPIENT_QUERY, {"topic": topic, "recipient_ids": recipient_ids}
                ),
            )
        ]

    @staticmethod
    def list_matches_for_each(
        lookups: Sequence[tuple["EventTopics", list[int]]],
    ) -> list[list[SubscriptionMatch]]:
        """Return the matches of each (topics, recipient ids) pair, in one query. No id may be NO_ID."""
        pairs = {
            (topic, row_id) for item, ids in lookups for topic in item._sources_by_topic for row_id in ids
        }
        rows = prepared.fetch_rows(_SUBSCRIPTIONS_BY_PAIR_QUERY, {"pairs": list(pairs)}) if pairs else ()
        rows_by_pair = {(row.topic, row.recipient_id): row[1:] for row in rows}
        return [
            [
                match
                for topic in item._sources_by_topic
                for row_id in ids
                if (row := rows_by_pair.get((topic, row_id)))
                for match in item._iter_matches(topic, [row])
            ]
            for item, ids in lookups
        ]

    def _iter_matches(self, topic: str, rows: Sequence[Row[*tuple[Any, ...]]]) -> Iterator[SubscriptionMatch]:
        routes_by_options: dict[tuple[Any, ...], list[EventRoute]] = {}
        for row in rows:
            options = row[3:]
            if options not in routes_by_options:
                routes_by_options[options] = self._list_routes(topic, *options)
            for route in routes_by_options[options]:
                yield SubscriptionMatch(row[0], row[1], row[2], route)

    def _list_routes(self, topic: str, min_severity: Severity, *options: Any) -> list[EventRoute]:
        rule_ids = dict.fromkeys(
            rule_id
            for rule_id, severity in self._sources_by_topic[topic]
            if severity.rank >= min_severity.rank
        )
        return [EventRoute(topic, rule_id, *options) for rule_id in rule_ids]


def load_active_routes(subscription_ids: Iterable[int | None]) -> dict[int, EventRoute]:
    """Return the route, without a rule, of each of `subscription_ids` that exists and is active."""
    rows = prepared.fetch_rows(_ROUTES_BY_ID_QUERY, {"ids": list(filter(None, subscription_ids))})
    return {row[0]: EventRoute(row[1], None, *row[2:]) for row in rows}
