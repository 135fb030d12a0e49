"""Marks the blocks whose rows have changed, so that they are counted again."""

from collections.abc import Iterable

from sqlalchemy import Executable, bindparam, select, true

from notify.db import bulk, prepared
from notify.models.reports import BLOCK_SIZE, CountedTable, StaleBlock


def mark_blocks_stale(source: CountedTable, blocks: Iterable[int]) -> None:
    """Mark `blocks` of `source`, in the caller's write transaction."""
    if block_numbers := sorted(set(blocks)):
        prepared.execute_statement(_build_insert(), {"table_name": source, "blocks": block_numbers})


@prepared.cache_statement
def _build_insert() -> Executable:
    table_name = bindparam("table_name", type_=StaleBlock.source.type)
    rows = select(table_name, bulk.select_integers("blocks").subquery()).where(true())
    return bulk.build_upsert(StaleBlock).from_select(["source", "block"], rows).on_conflict_do_nothing()


def mark_rows_changed(source: CountedTable, row_ids: Iterable[int]) -> None:
    mark_blocks_stale(source, (row_id // BLOCK_SIZE for row_id in row_ids))
