"""Removes deleted entries from FTS5's files after an erasure.

FTS5 only marks an entry as deleted, and keeps its trigrams until every segment that has them is merged. On
PostgreSQL, autovacuum removes dead index entries together with dead rows.
"""

import time
from datetime import timedelta

from sqlalchemy import func, select, text, update

from notify.db import periodic_tasks
from notify.db.transactions import get_connection, is_sqlite, write_transaction, yield_write_lock
from notify.models.search import PurgeStage, SearchIndexState
from notify.search.sources import INDEXED_TABLES, IndexedTable

PURGE_INTERVAL = timedelta(hours=1)  # a purge rewrites the index, so erasures share one
MERGE_PAGE_COUNT = 200


def request_purge() -> None:
    """Schedule a purge, in the caller's write transaction. One that is running starts again."""
    if is_sqlite():
        get_connection().execute(update(SearchIndexState).values(purge_stage=PurgeStage.REQUESTED))


def purge_deleted_entries(deadline: float) -> None:
    """Continue the requested purges until the monotonic time `deadline`."""
    for table in INDEXED_TABLES:
        stage = get_connection().scalar(select(SearchIndexState.purge_stage).filter_by(source=table.source))
        if stage is PurgeStage.RUNNING or (
            stage and periodic_tasks.claim_periodic_task(f"purge_{table.index_name}", PURGE_INTERVAL)
        ):
            while _merge_pages(table, stage) and time.monotonic() < deadline:
                stage = PurgeStage.RUNNING
                yield_write_lock()


def _merge_pages(table: IndexedTable, stage: PurgeStage) -> bool:
    """Run one step of the merge, unless `stage` is no longer the stored one. Return whether more remain."""
    set_stage = update(SearchIndexState).filter_by(source=table.source, purge_stage=stage)
    with write_transaction():
        has_merged = is_sqlite() and _run_merge_command(table, is_first=stage is PurgeStage.REQUESTED)
        result = get_connection().execute(
            set_stage.values(purge_stage=PurgeStage.RUNNING if has_merged else None)
        )
        return has_merged and result.rowcount > 0


def _run_merge_command(table: IndexedTable, *, is_first: bool) -> bool:
    """Return whether FTS5 did any work. A negative page count starts a merge of all segments into one."""
    command = text(f"INSERT INTO {table.index_name} ({table.index_name}, rank) VALUES ('merge', :page_count)")
    change_count = get_connection().execute(select(func.total_changes())).scalar_one()
    get_connection().execute(command, {"page_count": -MERGE_PAGE_COUNT if is_first else MERGE_PAGE_COUNT})
    return bool(get_connection().scalar(select(func.total_changes())) - change_count >= 2)
