"""The admins' sessions. A cookie holds a token, and is valid while that token's row exists."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

from sqlalchemy import ColumnElement, delete, inspect, select, update
from sqlalchemy.exc import DBAPIError

from notify.accounts import tokens
from notify.core import clock, limits
from notify.db.base import db
from notify.db.transactions import get_connection, write_transaction
from notify.models.accounts import Admin, AdminSession

SESSION_LIFETIME = timedelta(days=30)
LAST_SEEN_UPDATE_INTERVAL = timedelta(minutes=5)
MAX_USER_AGENT_CHARS = 300


def _is_unexpired() -> ColumnElement[bool]:
    return AdminSession.created_at > clock.now() - SESSION_LIFETIME


def create_session(admin_id: int, *, ip: str, user_agent: str) -> str:
    """Store a session and return its token. The least recently used ones beyond the limit are deleted."""
    token = tokens.generate_token()
    with write_transaction():
        for stale_session in list_sessions(admin_id)[limits.MAX_SESSIONS_PER_ADMIN - 1 :]:
            delete_session(admin_id, stale_session.id)
        db.session.add(
            AdminSession(
                admin_id=admin_id,
                token_hash=tokens.hash_token(token),
                ip=ip,
                user_agent=user_agent[:MAX_USER_AGENT_CHARS].replace("\0", ""),
            )
        )
    return token


def find_session(token: str) -> tuple[Admin, AdminSession] | None:
    query = (
        select(Admin, AdminSession)
        .join(AdminSession, AdminSession.admin_id == Admin.id)
        .where(AdminSession.token_hash == tokens.hash_token(token), _is_unexpired())
    )
    row = db.session.execute(query).first()
    return (row[0], row[1]) if row else None


def list_sessions(admin_id: int) -> Sequence[AdminSession]:
    query = select(AdminSession).where(AdminSession.admin_id == admin_id, _is_unexpired())
    return db.session.scalars(query.order_by(AdminSession.last_seen_at.desc(), AdminSession.id.desc())).all()


def record_use(session: AdminSession, ip: str) -> None:
    """Store the time and `ip` of a request, at most once per LAST_SEEN_UPDATE_INTERVAL."""
    if clock.now() - session.last_seen_at >= LAST_SEEN_UPDATE_INTERVAL:
        with suppress(DBAPIError):  # a full disk or a standby must not fail reads
            update_session(session.id, last_seen_at=clock.now(), ip=ip)


def update_session(session_id: int, **values: object) -> None:
    """Store `values`. A session that was revoked meanwhile stays revoked."""
    with write_transaction():
        db.session.execute(update(AdminSession).filter_by(id=session_id).values(values))


def delete_session(admin_id: int, session_id: int) -> bool:
    """Delete the session `session_id` if it belongs to `admin_id`. Return whether it did."""
    with write_transaction():
        statement = delete(AdminSession).filter_by(admin_id=admin_id, id=session_id)
        return bool(get_connection().execute(statement).rowcount)


def delete_admin_sessions(admin_id: int) -> None:
    get_connection().execute(delete(AdminSession).filter_by(admin_id=admin_id))


def delete_expired_sessions() -> int:
    return get_connection().execute(delete(AdminSession).where(~_is_unexpired())).rowcount


def delete_restored_sessions() -> None:
    """Delete every session, as a backup holds some that were revoked since. Its schema can be older."""
    with write_transaction():
        if inspect(get_connection()).has_table(AdminSession.__tablename__):
            get_connection().execute(delete(AdminSession))
