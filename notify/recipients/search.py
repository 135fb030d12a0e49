"""Case- and accent-insensitive substring search over recipients' ids, addresses, handles and names."""

import re
import time
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select

from notify.db import bulk
from notify.db.base import db
from notify.db.pagination import KeysetPage, build_page
from notify.db.transactions import get_connection, is_sqlite
from notify.models.recipients import Recipient, RecipientKind
from notify.search import candidates, sources

SEARCH_SCAN_ROWS = 50_000
CANDIDATE_BATCH_ROWS = 2_500
SEARCH_TIMEOUT_SECONDS = 0.05
MAX_SEARCH_TERMS = 8
MAX_SEARCH_TEXT_CHARS = 600  # a PostgreSQL index entry is limited to 2,700 bytes

_SELECT_LISTED_IDS = select(Recipient.id).where(Recipient.merged_into_id.is_(None))
_ACCENTS = re.compile("[\u0300-\u036f]")
_LETTER_REPLACEMENTS = list(zip("ıłøđ’", "ilod'", strict=True))  # NFKD does not decompose these


def normalize_search_text(text: str) -> str:
    if text.isascii():
        return text.lower()
    text = _ACCENTS.sub("", unicodedata.normalize("NFKD", text).casefold())
    for letter, replacement in _LETTER_REPLACEMENTS:  # several times faster than `translate`
        text = text.replace(letter, replacement)
    return text


def build_search_text(key: str, columns: Mapping[str, Any]) -> str:
    """Return the value of `Recipient.search`.

    It is normalised in advance, because SQLite and PostgreSQL do not case-fold every script the same way.
    """
    name, first_name = columns["name"], columns["first_name"]
    external_id = key if RecipientKind.from_key(key) is RecipientKind.USER else ""
    handle = columns["handle"] and "@" + columns["handle"]
    terms = (external_id, columns["email"], handle, name, "" if first_name in name else first_name)
    return normalize_search_text(" ".join(filter(None, terms)))[:MAX_SEARCH_TEXT_CHARS]


def search_recipients(text: str = "", cursor: int | None = None, limit: int = 50) -> KeysetPage[Recipient]:
    """Return a page of matches for `text`: exact id, address or handle matches, then the newest first."""
    text = text.strip()
    end_id = cursor or (get_connection().scalar(select(func.max(Recipient.id))) or 0) + 1
    exact_ids = _find_exact_ids(text, limit) if text else []
    ids, range_end = _scan_for_terms(
        normalize_search_text(text).split()[:MAX_SEARCH_TERMS], end_id, exact_ids, limit + 1
    )
    page = build_page(_load_recipients(ids), limit, id_range_end=range_end)
    return (
        page
        if cursor
        else KeysetPage([*_load_recipients(exact_ids), *page.items], page.next_cursor, page.is_partial)
    )


def _find_exact_ids(text: str, limit: int) -> list[int]:
    lower_text = text.lower()
    conditions = (
        Recipient.key == text,
        Recipient.email_key == lower_text,
        Recipient.handle == lower_text.removeprefix("@"),
    )
    return [
        recipient_id
        for condition in conditions
        for recipient_id in get_connection().scalars(_SELECT_LISTED_IDS.where(condition).limit(limit))
    ]


def build_search_condition(normalized_text: str) -> ColumnElement[bool]:
    return (func.instr if is_sqlite() else func.strpos)(Recipient.search, normalized_text) > 0


def iter_candidate_conditions(normalized_text: str) -> Iterator[ColumnElement[bool]]:
    """Yield conditions that together cover every recipient that can contain `normalized_text`.

    The first covers the newest rows, which finds a common text sooner than the index does.
    """
    last_indexed_id = candidates.get_searchable_id_bound(sources.RECIPIENTS, [normalized_text])
    yield Recipient.id > last_indexed_id - CANDIDATE_BATCH_ROWS
    for batch in candidates.iter_candidate_batches(
        sources.RECIPIENTS, [normalized_text], last_indexed_id + 1, CANDIDATE_BATCH_ROWS
    ):
        yield bulk.build_indexed_in(Recipient.id, bulk.select_integers(batch.ids))


def _scan_for_terms(
    terms: list[str], end_id: int, excluded_ids: list[int], limit: int
) -> tuple[list[int], int | None]:
    """Return up to `limit` matching ids below `end_id`, and the id at which the scan timed out, or None."""
    query: Select[int] = select(Recipient.id).where(Recipient.id.not_in(excluded_ids))
    query = query.where(Recipient.search != "")  # excludes merged recipients without leaving the index
    for term in sorted(terms, key=len, reverse=True):
        query = query.where(build_search_condition(term))
    ids: list[int] = []
    deadline = time.monotonic() + SEARCH_TIMEOUT_SECONDS
    uses_index = False  # the newest range is scanned, which fills the page sooner for a common term
    while True:
        if uses_index:
            candidate_ids, range_end = candidates.find_candidates(
                sources.RECIPIENTS, terms, end_id, CANDIDATE_BATCH_ROWS
            )
            is_candidate = bulk.build_indexed_in(Recipient.id, bulk.select_integers(candidate_ids))
        else:
            range_end = end_id - SEARCH_SCAN_ROWS
            is_candidate = Recipient.id.between(range_end, end_id - 1)
        ids += get_connection().scalars(
            query.where(is_candidate).order_by(Recipient.id.desc()).limit(limit - len(ids))
        )
        if len(ids) == limit or range_end is None or range_end <= 1:
            return ids, None
        end_id = range_end
        if not uses_index and end_id <= candidates.get_searchable_id_bound(sources.RECIPIENTS, terms) + 1:
            uses_index = True
        elif time.monotonic() >= deadline:
            return ids, end_id


def _load_recipients(ids: list[int]) -> list[Recipient]:
    query = select(Recipient).where(Recipient.id.in_(ids)).order_by(Recipient.id.desc())
    return list(db.session.scalars(query.execution_options(populate_existing=True)))


def list_recipients_by_address(address: str, limit: int = 6) -> list[Recipient]:
    id_query = _SELECT_LISTED_IDS.where(Recipient.email_key == address.lower())
    return _load_recipients(list(get_connection().scalars(id_query.limit(limit)))) if address else []


def list_recipients_sharing_address(recipient: Recipient) -> list[Recipient]:
    """Return the other recipients with the same address. A missing email was often sent to such a guest."""
    return [other for other in list_recipients_by_address(recipient.email) if other.id != recipient.id]


def list_merge_candidates(recipient: Recipient, text: str) -> list[Recipient]:
    """Return those that can be merged with `recipient`: matches for `text`, or else its address's holders."""
    matches = search_recipients(text, limit=20).items if text else list_recipients_by_address(recipient.email)
    return [
        other
        for other in matches
        if other.id != recipient.id
        and RecipientKind.ADMIN not in (kinds := (recipient.kind, other.kind))
        and RecipientKind.USER in kinds
    ]
