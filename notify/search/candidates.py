"""Finds the rows that may contain a text. The caller tests each candidate against the real columns."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from sqlalchemy import Select, column, select
from sqlalchemy import table as table_clause

from notify.db.hints import disable_integer_index, disable_text_index
from notify.db.transactions import get_connection, is_sqlite
from notify.models.search import SearchChange
from notify.search.folding import TRIGRAM_LENGTH, fold_text, is_indexable
from notify.search.sources import IndexedTable

MAX_ID = 2**63 - 1
SAMPLE_ROWS = 2_500
MIN_COMMON_MATCHES = 100  # in `SAMPLE_ROWS`; GIN would read every match of so common a term to sort them


class CandidateBatch(NamedTuple):
    ids: list[int]  # newest first
    range_end: int | None  # the lowest id that was searched, if candidates can remain below it


def fetch_batch(id_query: Select[int], limit: int) -> CandidateBatch:
    """Return the first `limit` ids of `id_query`, which is ordered newest first."""
    ids = list(get_connection().scalars(id_query.limit(limit)).all())  # iterating would fetch row by row
    return CandidateBatch(ids, ids[-1] if len(ids) == limit else None)


def merge_batches(batches: Sequence[CandidateBatch]) -> CandidateBatch:
    """Return the union of `batches` over the id range that all of them cover."""
    range_end = max((batch.range_end or 0 for batch in batches), default=0)
    ids = {row_id for batch in batches for row_id in batch.ids if row_id >= range_end}
    return CandidateBatch(sorted(ids, reverse=True), range_end or None)


def get_searchable_id_bound(table: IndexedTable, terms: Iterable[str]) -> int:
    """Return the highest id for which the index can answer a search for all of `terms`, or 0."""
    last_indexed_id = table.get_last_indexed_id() if any(map(is_indexable, terms)) else 0
    return last_indexed_id if last_indexed_id and table.has_index() else 0


def find_candidates(table: IndexedTable, terms: Sequence[str], end_id: int, limit: int) -> CandidateBatch:
    """Return the newest rows below `end_id` that may contain all of `terms`: about `limit` at most.

    Every row that is not yet indexed, or has changed since, is a candidate.
    """
    last_indexed_id, row_id = get_searchable_id_bound(table, terms), table.id_column
    unindexed_query = select(row_id).where(row_id > last_indexed_id, row_id < end_id).order_by(row_id.desc())
    unindexed = fetch_batch(unindexed_query, limit)
    if unindexed.range_end or not last_indexed_id:
        return unindexed
    end_id = min(end_id, last_indexed_id + 1)
    # Changes are read before documents, so one that is applied in between is found in its new document.
    changed_query = select(SearchChange.row_id).filter_by(source=table.source)
    changed = fetch_batch(
        changed_query.where(SearchChange.row_id < end_id).order_by(SearchChange.row_id.desc()), limit
    )
    find_matches = _match_fts_table if is_sqlite() else _match_gin_index
    folded_terms = [fold_text(term) for term in terms if is_indexable(term)]
    return merge_batches([unindexed, changed, find_matches(table, folded_terms, end_id, limit)])


def iter_candidate_batches(
    table: IndexedTable, terms: Sequence[str], end_id: int, limit: int
) -> Iterator[CandidateBatch]:
    batch = find_candidates(table, terms, end_id, limit)
    yield batch
    while batch.range_end:
        batch = find_candidates(table, terms, batch.range_end, limit)
        yield batch


def find_all_candidates(table: IndexedTable, terms: Sequence[str], limit: int) -> list[int] | None:
    """Return every row that may contain all of `terms`, or None if there are more than about `limit`."""
    batch = find_candidates(table, terms, MAX_ID, limit)
    return None if batch.range_end else batch.ids


def _match_fts_table(table: IndexedTable, terms: list[str], end_id: int, limit: int) -> CandidateBatch:
    fts = table_clause(table.index_name, column("rowid"), column(table.index_name))
    trigrams = {
        term[index : index + TRIGRAM_LENGTH]
        for term in terms
        for index in range(len(term) - TRIGRAM_LENGTH + 1)
    }
    has_trigrams = fts.c[table.index_name].match(" ".join(f'"{trigram}"' for trigram in sorted(trigrams)))
    query = select(fts.c.rowid).where(has_trigrams, fts.c.rowid < end_id)
    return fetch_batch(query.order_by(fts.c.rowid.desc()), limit)


def _match_gin_index(table: IndexedTable, terms: list[str], end_id: int, limit: int) -> CandidateBatch:
    documents, patterns = table.document_model, [f"%{term}%" for term in terms]
    sample_start = max(end_id - SAMPLE_ROWS, 1)
    sample_query = select(documents.id).where(
        documents.id.between(sample_start, end_id - 1),
        *map(disable_text_index(documents.text).like, patterns),
    )
    sample = fetch_batch(sample_query.order_by(documents.id.desc()), limit)
    if len(sample.ids) >= MIN_COMMON_MATCHES:
        return CandidateBatch(sample.ids, sample.range_end or sample_start)
    row_id = disable_integer_index(documents.id)
    query = select(row_id).where(row_id < end_id, *map(documents.text.like, patterns))
    return fetch_batch(query.order_by(row_id.desc()), limit)
