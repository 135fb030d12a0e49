"""Announcements: messages from an admin to all followers of a topic."""

import hashlib
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, NamedTuple

from pydantic import Field, StringConstraints
from sqlalchemy import ColumnElement, literal_column, select

from notify.catalog import event_types, template_selection
from notify.core import clock
from notify.core.errors import InvalidInputError
from notify.core.validators import AbsoluteLink, KeyText, LongText, ShortText, StrictModel, TopicName
from notify.db import bulk
from notify.db.base import NO_ID
from notify.db.transactions import get_connection
from notify.message import EventContent, RecipientContext
from notify.models.events import Event
from notify.models.reasons import DeliveryReason
from notify.models.routing import IS_RESTRICTED_SQL, Subscription
from notify.publishing import fan_out
from notify.publishing.dry_run import simulate_publish
from notify.publishing.new_event import NewEvent
from notify.rendering.errors import TemplateError
from notify.rendering.frame import RenderedMail
from notify.rendering.mail import prepare_mail
from notify.rendering.tags import build_event_tags, build_recipient_tags
from notify.settings import stored_settings

ANNOUNCEMENT_TYPE_KEY = "announcement"
PRODUCER = "dashboard"

MAX_COUNTED_FOLLOWERS = 100_000  # counting this many takes about 20 ms

_SAMPLE_LINK = "https://example.com/"


class Announcement(StrictModel):
    topic: TopicName
    title: Annotated[ShortText, StringConstraints(strip_whitespace=True), Field(min_length=1)]
    message: LongText = ""
    link: AbsoluteLink = ""
    once: KeyText  # the idempotency key, from `build_idempotency_key`

    def compute_digest(self) -> str:
        return hashlib.sha256(self.model_dump_json(exclude={"once"}).encode()).hexdigest()[:32]

    def to_event(self) -> NewEvent:
        return NewEvent(
            type=ANNOUNCEMENT_TYPE_KEY,
            topics=[self.topic],
            title=self.title,
            message=self.message,
            link=self.link,
            producer=PRODUCER,
            idempotency_key=self.once,
        )


class SentAnnouncement(NamedTuple):
    id: int  # of its event
    created_at: datetime


def find_last_sent(announcement: Announcement) -> SentAnnouncement | None:
    """Return the latest announcement with the topic and content of `announcement`, if one was sent."""
    query = select(Event.id, Event.created_at).where(
        Event.producer == PRODUCER,
        Event.idempotency_key.is_not(None),
        Event.idempotency_key.startswith(f"{announcement.compute_digest()}:"),
    )
    return max((SentAnnouncement(*row) for row in get_connection().execute(query)), default=None)


def build_idempotency_key(announcement: Announcement, last_sent: SentAnnouncement | None) -> str:
    """Return a key that all reviews of `announcement`, by any admin, share until it is sent."""
    return f"{announcement.compute_digest()}:{last_sent.id if last_sent else 0}"


@dataclass(frozen=True, slots=True)
class AudienceEstimate:
    """`onsite_count` and `mail_count` are None if the topic is too large for a one-chunk dry run."""

    recipient_count: int
    destination_count: int
    onsite_count: int | None = None
    mail_count: int | None = None
    skipped_counts: tuple[tuple[DeliveryReason, int], ...] = ()
    has_more_recipients: bool = False  # the count stopped at `recipient_count`


def _count_followers(topic: str, limit: int | None) -> int:
    """Count the distinct followers of `topic` and of the announcement type's topic, up to `limit`.

    Each count reads only an index, or few rows: the subscriptions of a large topic are not loaded or sorted.
    """
    type_topic = event_types.get_event_type(ANNOUNCEMENT_TYPE_KEY).topic
    is_restricted: ColumnElement[bool] = literal_column(f"({IS_RESTRICTED_SQL})")

    def count_followers(name: str, *conditions: ColumnElement[bool]) -> int:
        conditions += (Subscription.topic == name, Subscription.recipient_id > NO_ID)
        restricted_count = bulk.count_rows(*conditions, is_restricted)
        return bulk.count_rows(*conditions, limit=limit and limit + restricted_count) - restricted_count

    type_follower_ids = select(Subscription.recipient_id).where(
        Subscription.topic == type_topic, ~is_restricted
    )
    follows_type = Subscription.recipient_id.in_(type_follower_ids.correlate(None))
    topic_count, type_count = count_followers(topic), count_followers(type_topic)
    if limit in (topic_count, type_count):
        return max(topic_count, type_count)
    total_count = topic_count + type_count - (type_count and count_followers(topic, follows_type))
    return min(total_count, limit or total_count)


def estimate_audience(announcement: Announcement, *, counts_all: bool = False) -> AudienceEstimate:
    """Unless `counts_all` is set, stop counting after `MAX_COUNTED_FOLLOWERS`."""
    event = announcement.to_event().model_copy(update={"idempotency_key": None})
    count_limit = None if counts_all else MAX_COUNTED_FOLLOWERS + 1
    follower_count = _count_followers(announcement.topic, count_limit)
    exceeds_chunk_size = follower_count > fan_out.CHUNK_SIZE
    result = simulate_publish(
        event, {"only": []} if exceeds_chunk_size else None
    ).publish_result.fan_out_result
    if follower_count == count_limit:
        return AudienceEstimate(
            MAX_COUNTED_FOLLOWERS, len(result.plans_by_destination), has_more_recipients=True
        )
    if exceeds_chunk_size or not result.is_complete:
        return AudienceEstimate(follower_count, len(result.plans_by_destination))
    return AudienceEstimate(
        result.notice_count,
        len(result.plans_by_destination),
        onsite_count=sum(len(ids) for plan, ids in result.recipient_ids_by_plan.items() if plan.is_onsite),
        mail_count=sum(
            len(ids)
            for plan, ids in result.recipient_ids_by_plan.items()
            if plan.delivery and not plan.delivery.is_skipped
        ),
        skipped_counts=tuple((DeliveryReason(code), count) for code, count in result.skipped_counts.items()),
    )


def render_announcement_preview(announcement: Announcement, topic_label: str) -> RenderedMail:
    """Render `announcement` for a follower with no name, in the site's locale."""
    site_settings, event_type = (
        stored_settings.get_settings(),
        event_types.get_event_type(ANNOUNCEMENT_TYPE_KEY),
    )
    content = EventContent(
        type_title=event_type.get_label("title", site_settings.locale),
        time=clock.now(),
        title=announcement.title,
        message=announcement.message,
        link=announcement.link,
    )
    recipient_context = RecipientContext(
        preferences_url=_SAMPLE_LINK,
        unsubscribe_url=_SAMPLE_LINK,
        followed_topic=topic_label,
        unfollow_url=_SAMPLE_LINK,
    )
    try:
        template = prepare_mail(
            template_selection.select_template(event_type, site_settings.locale).source,
            site_settings.layout,
            site_settings.locale,
        )
        return template.render_mail(
            build_recipient_tags(build_event_tags(site_settings.site, content), recipient_context)
        )
    except TemplateError as error:
        raise InvalidInputError(f"The Announcements template cannot show this. {error}") from None
