"""Admin accounts, sessions, invitations and API keys."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from notify.db.base import (
    NEVER_REUSE_IDS,
    Base,
    CachedConfigMixin,
    IdPrimaryKey,
    IntDefaultZero,
    StrDefaultEmpty,
    TimestampDefaultNow,
)


class AdminRole(StrEnum):
    """Roles in ascending order. Each includes the permissions of the preceding ones."""

    SUPPORT = "support"
    EDITOR = "editor"
    OWNER = "owner"

    def includes_role(self, other: "AdminRole") -> bool:
        return list(AdminRole).index(self) >= list(AdminRole).index(other)


class ApiKeyScope(StrEnum):
    """Scopes in ascending order. Each includes the permissions of the preceding ones."""

    SEND = "send"
    PUBLISH = "publish"
    MANAGE = "manage"

    def includes_scope(self, other: "ApiKeyScope") -> bool:
        return self is other or self is ApiKeyScope.MANAGE or other is ApiKeyScope.SEND


class Admin(Base):
    __tablename__ = "admins"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[IdPrimaryKey]
    email: Mapped[str]
    email_key: Mapped[str] = mapped_column(unique=True)  # `email` in lower case
    name: Mapped[StrDefaultEmpty]
    role: Mapped[AdminRole]
    password_hash: Mapped[str]
    session_token: Mapped[str]  # in the cookies that have no `AdminSession`; replacing it revokes those
    reset_token_hash: Mapped[str | None]
    reset_expires_at: Mapped[datetime | None]
    created_at: Mapped[TimestampDefaultNow]
    signed_in_at: Mapped[datetime | None]
    encrypted_totp_secret: Mapped[StrDefaultEmpty]
    last_totp_step: Mapped[IntDefaultZero]  # of the last accepted code, so that no code is accepted twice
    recovery_code_hashes: Mapped[list[Any] | None]

    @property
    def has_two_factor(self) -> bool:
        return bool(self.encrypted_totp_secret)

    @property
    def label(self) -> str:
        return self.name or self.email


class AdminSession(Base):
    __tablename__ = "admin_sessions"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[IdPrimaryKey]
    admin_id: Mapped[int] = mapped_column(index=True)
    token_hash: Mapped[str] = mapped_column(unique=True)
    ip: Mapped[str]
    user_agent: Mapped[str]
    created_at: Mapped[TimestampDefaultNow]
    last_seen_at: Mapped[TimestampDefaultNow]
    authenticated_at: Mapped[TimestampDefaultNow]  # when the password was last entered
    encrypted_pending_totp_secret: Mapped[StrDefaultEmpty]  # shown as a QR code, and not yet confirmed


class Invite(Base):
    __tablename__ = "invites"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[IdPrimaryKey]
    email: Mapped[str]
    email_key: Mapped[str] = mapped_column(unique=True)
    role: Mapped[AdminRole]
    token_hash: Mapped[str] = mapped_column(unique=True)
    invited_by: Mapped[int] = mapped_column(index=True)
    expires_at: Mapped[datetime]


class ApiKey(Base, CachedConfigMixin):
    __tablename__ = "api_keys"
    __table_args__ = (NEVER_REUSE_IDS,)

    id: Mapped[IdPrimaryKey]
    name: Mapped[str]
    scope: Mapped[ApiKeyScope]
    token_hash: Mapped[str] = mapped_column(unique=True)
    token_suffix: Mapped[str]  # the last characters of the token, to identify the key
    created_at: Mapped[TimestampDefaultNow]
    last_used_at: Mapped[datetime | None]
