"""Keyset pagination of large tables. A filter that has no index scans a bounded range of ids."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, SQLColumnExpression, or_

from notify.db.transactions import is_sqlite

T = TypeVar("T")


@dataclass(frozen=True)
class KeysetPage(Generic[T]):
    items: list[T]
    next_cursor: int | None = None
    is_partial: bool = False  # the scanned id range ended before the page was full


def build_page(
    rows: list[Any], limit: int, *, id_range_end: int | None = None, cursor_attribute: str = "id"
) -> KeysetPage[Any]:
    """Build a page from up to `limit + 1` rows, which are ordered by `cursor_attribute`.

    `id_range_end` is where the scan stopped, if rows remain beyond it.
    """
    if len(rows) > limit:
        return KeysetPage(rows[:limit], getattr(rows[limit - 1], cursor_attribute))
    return KeysetPage(rows, id_range_end, is_partial=id_range_end is not None)


def unquote_search_text(text: str) -> str:
    """Return `text` without the quotes around it, which searchers add to mean a phrase."""
    text = text.strip()
    return text[1:-1] if len(text) > 2 and text[0] in '"“' and text[-1] in '"”' else text


def contains_text(text: str, *columns: SQLColumnExpression[Any]) -> ColumnElement[bool]:
    """Return the condition that any of `columns` contains `text`, ignoring case."""
    if is_sqlite() and not text.isascii():  # SQLite's LIKE ignores case only for ASCII
        pattern = "".join(map(_build_glob_class, text))
        return or_(*(column.bool_op("GLOB")(f"*{pattern}*") for column in columns))
    pattern = "%" + text.replace("/", "//").replace("%", "/%").replace("_", "/_") + "%"
    return or_(*((column.like if is_sqlite() else column.ilike)(pattern, escape="/") for column in columns))


def _build_glob_class(character: str) -> str:
    cases = {case for case in (character, character.lower(), character.upper()) if len(case) == 1}
    return f"[{''.join(sorted(cases))}]" if len(cases) > 1 or character in "*?[" else character
