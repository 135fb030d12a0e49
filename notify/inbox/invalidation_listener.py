"""Receives inbox invalidations from all processes, and resolves them to recipient keys."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from sqlalchemy import bindparam, func, null, select, union_all

from notify.core import config, wakeup
from notify.db import bulk
from notify.db.transactions import get_connection, is_sqlite
from notify.inbox import invalidations
from notify.models.events import select_event_tenant
from notify.models.notices import InboxInvalidation, Notice
from notify.models.recipients import Recipient

POLL_INTERVAL_SECONDS = 0.05
ID_GAP_TIMEOUT_SECONDS = 120  # how long to wait for a skipped id to be committed
REDIS_PING_INTERVAL_SECONDS = 10
_MAX_GAP_LOOKBACK = 1_000
_MAX_SMALL_AUDIENCE = 500

_SELECT_NEW = select(InboxInvalidation.id, InboxInvalidation.subject).where(
    InboxInvalidation.id > bindparam("last")
)
_SELECT_NEW_OR_IN_GAPS = union_all(
    _SELECT_NEW,
    select(InboxInvalidation.id, InboxInvalidation.subject).where(
        bulk.build_indexed_in(InboxInvalidation.id, bulk.select_integers("gaps"))
    ),
)
_SELECT_KEYS = select(Recipient.key).where(bulk.build_indexed_in(Recipient.id, bulk.select_integers("ids")))
_NOTICE_CONDITIONS = (
    Notice.recipient_id == Recipient.id,
    Notice.event_id.in_(bulk.select_integers("ids")),
    ~Notice.hidden,
)
_SELECT_AUDIENCE = select(Recipient.key).where(*_NOTICE_CONDITIONS).limit(_MAX_SMALL_AUDIENCE + 1)
_SELECT_CONNECTED_AUDIENCE = select(Recipient.key).where(
    Recipient.key.in_(bulk.select_strings("keys")), select(Notice.id).where(*_NOTICE_CONDITIONS).exists()
)


@dataclass(frozen=True, slots=True)
class InboxChanges:
    recipient_keys: set[str] = field(default_factory=set)  # recipients whose inboxes must be fetched again
    # key hashes of recipients whose tokens were revoked
    revoked_hashes: set[str] = field(default_factory=set)


def iter_invalidations() -> Iterator[list[str]]:
    """Yield a list of invalidation subjects at least once a second.

    After the first yield, every invalidation is delivered or an exception is raised.
    """
    url = config.get_config().redis_url
    return _iter_redis_invalidations(url) if url else _iter_table_invalidations()


def _iter_table_invalidations() -> Iterator[list[str]]:
    # PostgreSQL allocates ids before the commit, so a lower id can become visible after a higher one.
    commits_in_id_order = is_sqlite()
    last_id = get_connection().scalar(select(func.max(InboxInvalidation.id))) or 0
    gaps: dict[int, float] = {}
    if not commits_in_id_order:
        recent_ids = range(max(last_id - _MAX_GAP_LOOKBACK, 1), last_id)
        existing_ids = set(
            get_connection().scalars(
                select(InboxInvalidation.id).where(InboxInvalidation.id >= recent_ids.start)
            )
        )
        gaps = dict.fromkeys(set(recent_ids) - existing_ids, time.monotonic())
    yield []
    while True:
        time.sleep(POLL_INTERVAL_SECONDS)
        now = time.monotonic()
        query = _SELECT_NEW_OR_IN_GAPS if gaps else _SELECT_NEW
        subjects_by_id = dict(get_connection().execute(query, {"last": last_id, "gaps": list(gaps)}).all())
        newest_id = max([last_id, *subjects_by_id])
        if not commits_in_id_order:
            gaps |= dict.fromkeys(
                range(max(last_id + 1, newest_id - len(subjects_by_id) - _MAX_GAP_LOOKBACK), newest_id), now
            )
            gaps = {
                gap_id: detected_at
                for gap_id, detected_at in gaps.items()
                if gap_id not in subjects_by_id and now - detected_at < ID_GAP_TIMEOUT_SECONDS
            }
        last_id = newest_id
        yield list(subjects_by_id.values())


def _iter_redis_invalidations(url: str) -> Iterator[list[str]]:
    from redis import Redis, RedisError

    with (
        closing(Redis.from_url(url, socket_timeout=2, socket_connect_timeout=1)) as redis,
        closing(redis.pubsub()) as channel,  # type: ignore[no-untyped-call]
    ):
        channel.subscribe(wakeup.INBOX_INVALIDATION_CHANNEL)
        if channel.get_message(timeout=2) is None:
            raise RedisError("Redis did not confirm the subscription.")
        yield []
        received_at, pinged = time.monotonic(), False
        while True:
            subjects: list[str] = []
            while len(subjects) < 1_000 and (message := channel.get_message(timeout=0 if subjects else 1)):
                received_at, pinged = time.monotonic(), False
                if message["type"] == "subscribe":
                    raise RedisError("The Redis client reconnected, so invalidations may have been lost.")
                if message["type"] == "message":
                    subjects.append(message["data"].decode(errors="replace"))
            if (idle_seconds := time.monotonic() - received_at) > 2 * REDIS_PING_INTERVAL_SECONDS:
                raise RedisError(f"Redis has not responded for {idle_seconds:.0f} seconds.")
            if idle_seconds > REDIS_PING_INTERVAL_SECONDS and not pinged:
                channel.ping()
                pinged = True
            yield subjects


def find_affected_tenants(subjects: list[str], recipient_keys: list[str]) -> set[tuple[str, str | None]]:
    """Return the (recipient key, tenant) pairs that `subjects` affect. The tenant None means all of them."""
    ids_by_prefix = _parse_ids(subjects)
    is_listed = Recipient.key.in_(bulk.select_strings(recipient_keys))
    by_event = select(Recipient.key, select_event_tenant(Notice.event_id)).where(
        is_listed, *_NOTICE_CONDITIONS
    )
    by_recipient = _SELECT_KEYS.add_columns(null()).where(is_listed)
    return {
        (key, tenant)
        for query, prefix in (
            (by_event, invalidations.EVENT_PREFIX),
            (by_recipient, invalidations.RECIPIENT_PREFIX),
        )
        if ids_by_prefix[prefix]
        for key, tenant in get_connection().execute(query, {"ids": list(ids_by_prefix[prefix])})
    }


def _parse_ids(subjects: list[str]) -> dict[str, set[int]]:
    ids_by_prefix: dict[str, set[int]] = defaultdict(set)
    for prefix, _, value in (subject.partition(":") for subject in subjects):
        ids_by_prefix[prefix].update(map(int, filter(str.isdecimal, value.split(","))))
    return ids_by_prefix


def resolve_invalidations(subjects: list[str], connected_keys: Collection[str]) -> InboxChanges:
    """Return the recipients and token revocations that `subjects` refer to.

    `connected_keys` are the recipients with an open stream. A large event is resolved only for those, which
    bounds its cost.
    """
    changes, ids_by_prefix = InboxChanges(), _parse_ids(subjects)
    for prefix, _, value in (subject.partition(":") for subject in subjects):
        if prefix == invalidations.REVOKED_PREFIX:
            changes.revoked_hashes.add(value)
    if recipient_ids := list(ids_by_prefix[invalidations.RECIPIENT_PREFIX]):
        changes.recipient_keys.update(get_connection().scalars(_SELECT_KEYS, {"ids": recipient_ids}))
    if event_ids := list(ids_by_prefix[invalidations.EVENT_PREFIX]):
        keys = get_connection().scalars(_SELECT_AUDIENCE, {"ids": event_ids}).all()
        if len(keys) > _MAX_SMALL_AUDIENCE:
            keys = (
                get_connection()
                .scalars(_SELECT_CONNECTED_AUDIENCE, {"ids": event_ids, "keys": list(connected_keys)})
                .all()
            )
        changes.recipient_keys.update(keys)
    return changes
