"""Caches configuration in memory. Any change to it invalidates the cache of every process."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, wraps
from itertools import chain
from typing import Any, ParamSpec, TypeVar

from sqlalchemy import event, select, update
from sqlalchemy.orm import Mapped, Session, mapped_column

from notify.db import prepared
from notify.db.base import Base, CachedConfigMixin, db

P = ParamSpec("P")
T = TypeVar("T")


class ConfigRevision(Base):
    """One row. `token` is random, so the value of a rolled-back transaction never recurs."""

    __tablename__ = "config_revision"

    token: Mapped[str] = mapped_column(primary_key=True)


_SELECT_TOKEN = select(ConfigRevision.token)


def get_revision() -> str:
    """Return the revision, read once per request or transaction. Long loops call `clear_cached_revision`."""
    session = db.session()
    if "revision" not in session.info:
        session.info["revision"] = prepared.fetch_value(_SELECT_TOKEN, {})
    token: str = session.info["revision"]
    return token


def clear_cached_revision() -> None:
    db.session.info.pop("revision", None)


def bump_revision() -> None:
    """Invalidate all caches. Needed only after changing a `CachedConfigMixin` table with a Core statement."""
    db.session.connection().execute(update(ConfigRevision).values(token=secrets.token_hex(8)))
    clear_cached_revision()


@event.listens_for(Session, "after_flush")
def _bump_revision_on_config_change(session: Session, _context: Any) -> None:
    dirty_rows = (row for row in session.dirty if isinstance(row, CachedConfigMixin))
    changed_rows = chain(session.new, session.deleted, filter(session.is_modified, dirty_rows))
    if any(isinstance(row, CachedConfigMixin) for row in changed_rows):
        bump_revision()


@contextmanager
def _expire_config_rows() -> Iterator[None]:
    """Expire the session's configuration rows, which may predate the revision. A nested load keeps them."""
    session = db.session()
    if "loading" in session.info:
        yield
        return
    session.flush()
    for row in session.identity_map.values():
        if isinstance(row, CachedConfigMixin):  # expiring other rows would cause a query for each
            session.expire(row)
    session.info["loading"] = True
    try:
        yield
    finally:
        del session.info["loading"]


def cache_per_revision(load: Callable[P, T]) -> Callable[P, T]:
    """Cache the results of `load` until the revision changes. They are shared, so never return ORM rows."""

    @lru_cache(maxsize=1)
    def get_results(_token: str) -> dict[object, T]:
        return {}

    @wraps(load)
    def load_cached(*args: P.args, **kwargs: P.kwargs) -> T:
        results, key = get_results(get_revision()), (args, *kwargs.items())
        if key not in results:
            with _expire_config_rows():
                # The flush may have changed the revision, and may still be rolled back.
                results = get_results(get_revision())
                results[key] = load(*args, **kwargs)
        return results[key]

    return load_cached
