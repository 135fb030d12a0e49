"""Finds the ids of the deliveries that match a query plan, newest first, within a time limit."""

import time
from collections.abc import Callable

from sqlalchemy import Select, and_, select, true

from notify.db import bulk
from notify.db.hints import disable_integer_index
from notify.db.transactions import get_connection
from notify.models.deliveries import Delivery
from notify.reporting import delivery_search
from notify.reporting.delivery_filters import DeliveryQueryPlan
from notify.reporting.delivery_scans import select_newest_ids

SCAN_CHUNK_SIZE = 2_000
MAX_SCAN_CHUNKS = 5  # a filter that would take more chunks to fill the page is looked up


def _find_indexed_matches(plan: DeliveryQueryPlan) -> delivery_search.IndexedMatches | None:
    text_matches = delivery_search.find_text_matches(plan.search_text) if plan.search_text else None
    return text_matches or (delivery_search.find_tenant_matches(plan.tenant) if plan.tenant else None)


def find_matching_ids(
    plan: DeliveryQueryPlan, limit: int, timeout_seconds: float
) -> tuple[list[int], int | None]:
    """Return up to `limit` ids, and the id to resume from, if any.

    One index is scanned in chunks. A text or a tenant that is rare in them is looked up instead.
    """
    deadline = time.monotonic() + timeout_seconds
    chunk_size = SCAN_CHUNK_SIZE // 4 if plan.search_text else SCAN_CHUNK_SIZE  # a text takes two joins
    # In a subquery, the conditions cannot make the planner use an index other than the one chosen here.
    match_query = select(and_(true(), *plan.conditions))

    def filter_candidates(candidates: Select[int], max_count: int) -> list[int]:
        candidate_id = candidates.subquery().c.id
        is_match = match_query.where(Delivery.id == candidate_id).correlate_except(Delivery).scalar_subquery()
        return list(
            get_connection().scalars(
                select(candidate_id).where(is_match).order_by(candidate_id.desc()).limit(max_count)
            )
        )

    def find_chunk_end(scan: Callable[[int, int], Select[int]]) -> int | None:
        return get_connection().scalar(scan(plan.start_id, plan.end_id - 1).offset(chunk_size - 1).limit(1))

    if plan.selective_conditions:
        unindexed_id = disable_integer_index(Delivery.id)
        in_range = unindexed_id.between(plan.start_id, plan.end_id - 1)
        candidates = select(unindexed_id.label("id")).where(plan.selective_conditions[0], in_range)
        return filter_candidates(candidates, limit), None
    scans = [scan.select_ids for scan in plan.index_scans] or [select_newest_ids]
    sparsest_scan = min(scans, key=lambda scan: find_chunk_end(scan) or 0) if scans[1:] else scans[0]
    ids = filter_candidates(sparsest_scan(plan.start_id, plan.end_id - 1).limit(limit), limit)
    if len(ids) == limit:  # the common case: no candidate was filtered out
        return ids, None
    plan.start_id = max(plan.start_id, plan.find_start_id())

    def scan_chunk(max_count: int) -> tuple[list[int], int | None]:
        chunk_end = find_chunk_end(sparsest_scan)
        # The LIMIT stops the planner from flattening the scan into the outer query.
        candidates = sparsest_scan(chunk_end or plan.start_id, plan.end_id - 1).limit(2 * chunk_size)
        return filter_candidates(candidates, max_count), chunk_end

    def look_up_chunk(
        matches: delivery_search.IndexedMatches, max_count: int
    ) -> tuple[list[int], int | None]:
        batch_size = 2 * chunk_size if plan.conditions[1:] else max_count  # only another filter rejects any
        batch = delivery_search.find_candidate_deliveries(matches, plan.start_id, plan.end_id - 1, batch_size)
        candidates = select(bulk.select_integers(batch.ids).subquery().c.value.label("id"))
        return filter_candidates(candidates, max_count), batch.range_end

    is_rare, ids, matches, can_look_up = not ids, [], None, bool(plan.search_text or plan.tenant)
    while True:
        if can_look_up and is_rare:
            can_look_up, matches = False, _find_indexed_matches(plan)
        max_count = limit - len(ids)
        chunk_ids, chunk_end = look_up_chunk(matches, max_count) if matches else scan_chunk(max_count)
        ids += chunk_ids
        if chunk_end is None or len(ids) == limit:
            return ids, chunk_end
        plan.end_id, is_rare = chunk_end, len(chunk_ids) * MAX_SCAN_CHUNKS < limit
        if not can_look_up and time.monotonic() >= deadline:
            return ids, chunk_end
