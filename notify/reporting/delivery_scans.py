"""Queries that read delivery ids, newest first, from one index."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import ColumnElement, Select, literal, select, true
from sqlalchemy.orm import InstrumentedAttribute

from notify.db.transactions import is_sqlite
from notify.models.deliveries import Delivery

SqlCondition = ColumnElement[bool]


@dataclass(frozen=True, slots=True)
class IndexScan:
    """A scan for one `value` of a `column` that has a composite index with the id."""

    column: InstrumentedAttribute[Any]
    value: object
    index_predicate: SqlCondition = field(default_factory=true)  # the predicate of a partial index

    @property
    def condition(self) -> SqlCondition:
        return self.index_predicate & (self.column == self.value)

    def select_ids(self, min_id: int, max_id: int) -> Select[int]:
        """Return a query for the matching ids from `min_id` to `max_id` inclusive, newest first."""
        if is_sqlite():
            return select_newest_ids(min_id, max_id).where(self.condition)
        # With an equality, PostgreSQL may scan the primary key instead, reading every row that has another
        # value. A row comparison would not stop at `min_id`. A list with the value twice has neither fault.
        has_value = self.column.in_([self.value, self.value])
        # Literals, because a generic plan would expect a narrow range, and read all of it by the primary key.
        first, last = (literal(row_id, literal_execute=True) for row_id in (min_id, max_id))
        query = select(Delivery.id).where(self.index_predicate, has_value, Delivery.id.between(first, last))
        return query.order_by(self.column.desc(), Delivery.id.desc())


def select_newest_ids(min_id: int, max_id: int) -> Select[int]:
    return select(Delivery.id).where(Delivery.id.between(min_id, max_id)).order_by(Delivery.id.desc())
