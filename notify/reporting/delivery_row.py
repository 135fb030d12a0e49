"""A delivery as the dashboard and the API show it."""

from dataclasses import dataclass
from datetime import datetime

from notify.db.base import NO_ID
from notify.delivery.circuit_breaker import DestinationPause
from notify.delivery.rate_control import SendDelay
from notify.models.deliveries import DeliveryMedium, DeliveryStatus
from notify.models.reasons import DeliveryReason
from notify.queue.rows import AttemptRecord


@dataclass(frozen=True, slots=True)
class DeliveryListRow:
    id: int
    event_id: int
    type_key: str
    type_title: str
    title: str  # the event's title; empty if the event is sensitive
    item_summary: str  # the item id and amount, which distinguish events without a title
    sensitive: bool
    is_mail: bool
    medium: DeliveryMedium
    covered_by_id: int | None  # the delivery that carries this one's mail to the same address
    recipient_id: int
    recipient_key: str | None  # None if the delivery is for a destination, or the recipient was erased
    recipient_name: str
    address: str  # the last attempt's address, or else the recipient's
    new_address: str  # the recipient's email address, if a retry would still go to a former one
    destination_key: str | None  # for mail, the destination that sent it or will send it
    destination_title: str
    is_destination_removed: bool  # `destination_key` can now belong to another destination
    status: DeliveryStatus
    reason: DeliveryReason | None
    reason_at: datetime | None  # when the recipient opted out, the event was withdrawn, and so on
    outcome: str | None
    attempts: int
    attempt_log: list[AttemptRecord]
    bundle_id: int | None
    is_cap_note: bool
    created_at: datetime
    due_at: datetime
    finished_at: datetime | None
    pause: DestinationPause | None  # the pause that blocks this delivery
    send_delay: SendDelay | None  # set if it, and not the delivery's own schedule, determines `due_at`
    can_retry: bool

    @property
    def is_personal(self) -> bool:
        """Whether it is a push, an SMS or a direct message."""
        return not self.is_mail and self.recipient_id != NO_ID

    @property
    def last_response(self) -> str:
        return self.attempt_log[-1]["reply"] if self.attempt_log else ""
