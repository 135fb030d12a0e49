"""The send loop. It serves all destinations concurrently, so a slow or dead one does not delay the others.

The loop's thread claims and records, another thread bundles, and each pool's threads do all network I/O.
An iteration makes a bounded number of claims, so results and lease renewal never wait behind a backlog.
"""

import logging
import math
import secrets
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from sqlalchemy.exc import DBAPIError

from notify.channels.contract import Medium
from notify.core import clock, config, wakeup
from notify.db.base import db
from notify.delivery import claiming, connection_budget, error_isolation, leases, queues, requeue, stats
from notify.delivery.bundling_thread import BundlingThread
from notify.delivery.connection_pool import ConnectionPool, close_pools
from notify.delivery.outbound import DeliveryClaim, DroppedDelivery
from notify.delivery.queues import DeliveryQueue
from notify.delivery.ready_queues import ReadyQueues
from notify.delivery.recipient_fairness import RecipientFairness
from notify.models.deliveries import Delivery
from notify.models.reasons import DeliveryReason
from notify.queue.predicates import IS_CLAIMABLE

log = logging.getLogger(__name__)

RECORD_INTERVAL_SECONDS = 0.03  # shorter if a pool's connections are stalled
POLL_INTERVAL_SECONDS = 0.04
# Under a steady stream of events, fewer and larger claims halve the cost of each delivery.
BUSY_POLL_INTERVAL_SECONDS = 0.15
MIN_BUSY_CLAIM_COUNT = 8  # deliveries between two polls
DATABASE_RETRY_TIMEOUT_SECONDS = 20  # after that, lease expiry requeues the claimed deliveries
MAX_CLAIMS_PER_ITERATION = 8  # besides one from each mail queue
MAX_CLAIM_SECONDS_PER_ITERATION = 0.05
POOL_TIME_SLICE_SECONDS = 5  # then a pool gives its connections to a destination that has none


@dataclass(frozen=True)
class SendOptions:
    """The options for one run of the send loop."""

    sender_count: int = 1  # the number of senders that share each destination's connections
    max_seconds: float = math.inf
    linger_seconds: float = 0  # how long idle connections stay open
    max_deliveries: float = math.inf
    urgent_only: bool = False
    stop_event: threading.Event = field(default_factory=threading.Event)


class Sender:
    def __init__(self, options: SendOptions) -> None:
        self.options, self.lease_owner = options, secrets.token_hex(8)
        self.claimed_count = self._claimed_count_at_poll = 0
        self._pools: dict[int, ConnectionPool] = {}
        self._claims: set[DeliveryClaim] = set()
        self._dropped: list[DroppedDelivery] = []
        self._counts: stats.DeliveryCounts = Counter()
        self._ready_queues = ReadyQueues()
        self._fairness: defaultdict[int, RecipientFairness] = defaultdict(RecipientFairness)
        self._stalled = threading.Event()
        self._bundling = BundlingThread(self._stalled.set, urgent_only=options.urgent_only)
        self._unprepared_batch: claiming.ClaimedBatch | None = None  # kept across a database error
        self._has_postponed_claims = False  # by the limits of an iteration
        self._is_budget_exhausted = False  # a destination is waiting for its first connection
        self._started_at = self._stats_flushed_at = self._leases_renewed_at = self._last_success_at = (
            time.monotonic()
        )
        self._polled_at = -math.inf
        self._expects_work = self._is_database_failing = False

    def send_due_deliveries(self) -> int:
        """Send until nothing is due or a limit in `options` is reached. Return the claimed delivery count."""
        try:
            while self._try_iteration():
                is_busy = not all(pool.is_idle for pool in self._pools.values())
                if not (self._dropped or self._has_postponed_claims):
                    self._stalled.wait(RECORD_INTERVAL_SECONDS if is_busy else POLL_INTERVAL_SECONDS)
        finally:
            close_pools(self._pools.values())
            self._bundling.close()
        return self.claimed_count

    def _try_iteration(self) -> bool:
        """Run one iteration, tolerating database errors up to a timeout. Return whether to continue."""
        try:
            should_continue = self._run_iteration()
        except DBAPIError as error:
            db.session.rollback()
            if time.monotonic() - self._last_success_at > DATABASE_RETRY_TIMEOUT_SECONDS:
                raise
            if not self._is_database_failing:
                log.warning("Database error %s in the send loop; retrying", type(error.orig).__name__)
            self._is_database_failing = True
            time.sleep(0.25)
            return True
        self._last_success_at, self._is_database_failing = time.monotonic(), False
        return should_continue

    def _run_iteration(self) -> bool:
        self._stalled.clear()
        for pool in self._pools.values():
            pool.release_stale_messages()
        self._record_results()
        self._renew_leases()
        self._enqueue_claimed_batch()
        self._has_postponed_claims = self._is_budget_exhausted = False
        if self._check_claim_limits():
            self._fill_pools()
        self._share_connections()
        self._close_idle_pools()
        self._flush_stats()
        expects_work = self._expects_work or self._has_postponed_claims or self._is_budget_exhausted
        return bool(self._pools or self._dropped) or (expects_work and self._check_claim_limits())

    def _check_claim_limits(self) -> bool:
        """Return whether more deliveries may be claimed, and start draining the pools that must stop."""
        if self.claimed_count >= self.options.max_deliveries:
            return False
        is_timed_out = time.monotonic() - self._started_at > self.options.max_seconds
        slow_pools = [pool for pool in self._pools.values() if pool.is_slow] if is_timed_out else []
        # After `max_seconds`, fast pools continue until the slow ones have drained.
        is_stopping = self.options.stop_event.is_set() or (is_timed_out and not slow_pools)
        for pool in self._pools.values() if is_stopping else slow_pools:
            if is_stopping or not pool.has_long_send:
                pool.start_draining()
        return not is_stopping

    def _record_results(self) -> None:
        pool_results = [
            (pool, results) for pool in self._pools.values() if (results := pool.list_unrecorded_results())
        ]
        if not pool_results and not self._dropped:
            return
        self._counts += error_isolation.record_results(
            [result for _, results in pool_results for result in results], self._dropped
        )
        for dropped in self._dropped:
            dropped.claim.unrecorded_count -= 1
        self._dropped = []
        for pool, results in pool_results:
            pool.mark_results_recorded(len(results))
            for result in results:
                result.outbound_message.claim.unrecorded_count -= len(result.outbound_message.deliveries)
        self._claims = {claim for claim in self._claims if claim.unrecorded_count}
        self._expects_work = True  # a resume or a pause notice can queue deliveries

    def _flush_stats(self) -> None:
        """Write the counts once a second, not per result, because all senders update the same row."""
        if self._counts and (not self._pools or time.monotonic() - self._stats_flushed_at > 1):
            stats.increment_delivery_stats(self._counts)
            self._counts, self._stats_flushed_at = Counter(), time.monotonic()

    def _renew_leases(self) -> None:
        if time.monotonic() - self._leases_renewed_at < config.get_config().lease_seconds / 3:
            return
        leased_destination_ids = leases.renew_leases(self.lease_owner, self._claims) if self._pools else set()
        self._leases_renewed_at = time.monotonic()
        for destination_id in self._pools.keys() - leased_destination_ids:
            self._pools[destination_id].start_draining()

    def _fill_pools(self) -> None:
        is_busy = self.claimed_count - self._claimed_count_at_poll >= MIN_BUSY_CLAIM_COUNT
        poll_interval = BUSY_POLL_INTERVAL_SECONDS if is_busy else POLL_INTERVAL_SECONDS
        if not self._pools or time.monotonic() - self._polled_at >= poll_interval:
            self._poll_queues()
        claim_count, deadline = 0, math.inf
        for queue in self._ready_queues.list_queues():
            pool, medium = self._pools.get(queue.destination.id), queue.destination.medium
            if pool and pool.destination != queue.destination:
                pool.start_draining()  # its settings have changed
            if (pool and not pool.free_capacity) or self.claimed_count >= self.options.max_deliveries:
                continue
            if medium is Medium.MAIL:
                self._claim_batch(queue, pool)
            elif not pool and not self._can_open_pool():
                self._is_budget_exhausted = True
            elif claim_count >= MAX_CLAIMS_PER_ITERATION or time.monotonic() > deadline:
                self._has_postponed_claims |= self._ready_queues.is_claimable(queue)
            else:
                claim_count += 1
                deadline = min(deadline, time.monotonic() + MAX_CLAIM_SECONDS_PER_ITERATION)
                self._claim_batch(queue, pool)

    def _can_open_pool(self) -> bool:
        """Pools count too, because a pool whose first batch was dropped has yet to open its connection."""
        budget = connection_budget.NON_MAIL_BUDGET
        return max(budget.open_count, len(self._pools)) < budget.limit

    def _compute_fair_share(self, medium: Medium) -> int:
        """Return the connections that one destination of `medium` may use now."""
        destination_count = 1 if medium is Medium.MAIL else max(len(self._pools), len(self._ready_queues))
        return connection_budget.get_budget(medium).compute_fair_share(destination_count)

    def _share_connections(self) -> None:
        for pool in self._pools.values():
            pool.limit_connections(self._compute_fair_share(pool.destination.medium))
            if (
                self._must_yield_connections(pool)
                and time.monotonic() - pool.opened_at > POOL_TIME_SLICE_SECONDS
            ):
                pool.start_draining()

    def _must_yield_connections(self, pool: ConnectionPool) -> bool:
        return self._is_budget_exhausted and pool.destination.medium is not Medium.MAIL

    def _poll_queues(self) -> None:
        poll_result = queues.poll_queues(urgent_only=self.options.urgent_only)
        self._polled_at, self._claimed_count_at_poll = time.monotonic(), self.claimed_count
        self._ready_queues.replace_queues(poll_result.ready_queues)
        if poll_result.has_mail_to_skip:
            requeue.cancel_deliveries(
                queues.IS_MAIL & IS_CLAIMABLE & (Delivery.due_at <= clock.now()), DeliveryReason.EMAIL_OFF
            )
        if poll_result.has_due_bundles:
            self._bundling.ensure_running()
        self._expects_work = (poll_result.has_due_bundles and not self._bundling.has_failed) or (
            poll_result.has_rate_limited_work and not self.options.urgent_only
        )

    def _claim_batch(self, queue: DeliveryQueue, pool: ConnectionPool | None) -> None:
        connection_share = (
            1
            if self.options.urgent_only
            else math.ceil(queue.destination.connections / self.options.sender_count)
        )
        fair_share = self._compute_fair_share(queue.destination.medium)
        fairness = self._fairness[queue.destination.id] if queue.destination.medium is Medium.MAIL else None
        request = claiming.ClaimRequest(
            owner=self.lease_owner,
            limit=int(
                min(
                    pool.free_capacity if pool else connection_share,
                    self.options.max_deliveries - self.claimed_count,
                )
            ),
            connection_count=0 if pool else connection_share,
            urgent_only=self.options.urgent_only,
            allows_poison_message=not any(claim.is_poison_message for claim in self._claims),
            excluded_flows=fairness.excluded_flows if fairness else (),
        )
        batch = claiming.claim_batch(queue, request)
        self._ready_queues.mark_served(queue, was_empty=not batch.deliveries, has_more=batch.has_more)
        if batch.granted_connections:
            pool = self._pools[queue.destination.id] = ConnectionPool(
                queue.destination, batch.granted_connections, self._stalled.set
            )
            pool.limit_connections(fair_share)
            if batch.has_more and self.options.sender_count > 1:
                wakeup.wake_workers()
        if pool and batch.deliveries:
            if fairness:
                fairness.record_claim(batch.deliveries)
            self.claimed_count += len(batch.deliveries)
            self._claims.add(batch.claim)
            self._unprepared_batch = batch
            self._enqueue_claimed_batch()

    def _enqueue_claimed_batch(self) -> None:
        if batch := self._unprepared_batch:
            messages, dropped = error_isolation.prepare_messages(batch)
            self._unprepared_batch = None
            self._dropped += dropped
            self._pools[batch.claim.destination.id].enqueue_messages(messages)

    def _close_idle_pools(self) -> None:
        backlogged_ids = self._ready_queues.get_destination_ids() if self._check_claim_limits() else set()

        def should_linger(pool: ConnectionPool) -> bool:
            return pool.destination.id in backlogged_ids or (
                time.monotonic() - pool.last_active_at < self.options.linger_seconds
                and not self._must_yield_connections(pool)
            )

        closing_pools = {
            destination_id: pool
            for destination_id, pool in self._pools.items()
            if pool.is_idle and (pool.is_draining or not should_linger(pool))
        }
        if closing_pools:
            # A draining pool blocked claims, so its destination's backlog needs another iteration.
            self._expects_work |= not backlogged_ids.isdisjoint(closing_pools)
            close_pools(closing_pools.values())
            for destination_id in closing_pools:
                del self._pools[destination_id]
            leases.release_connections(self.lease_owner, list(closing_pools))
