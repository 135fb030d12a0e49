"""Event types and the versions of their templates."""

from enum import StrEnum
from typing import Any

from sqlalchemy import ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column

from notify.db.base import (
    NEVER_REUSE_IDS,
    Base,
    CachedConfigMixin,
    IdPrimaryKey,
    StrDefaultEmpty,
    TimestampDefaultNow,
)

LAYOUT_TYPE_KEY = ""  # the `type_key` of the shared layout's versions


class EventTypeRecord(CachedConfigMixin, Base):
    """An event type. Code owns `declaration` and admins own `overrides`, so a deploy never reverts those."""

    __tablename__ = "event_types"

    key: Mapped[str] = mapped_column(primary_key=True)
    declaration: Mapped[dict[str, Any] | None]  # None if a pack's declaration applies
    overrides: Mapped[dict[str, Any]] = mapped_column(default=dict)
    is_custom: Mapped[bool] = mapped_column(default=False)


class VersionAction(StrEnum):
    EDIT = "edit"
    RESET = "reset"
    RESTORE = "restore"
    PROJECT = "project"
    SNAPSHOT = "snapshot"  # a state that no earlier version held, recorded before it was changed


class TemplateVersion(Base):
    """An immutable template version, so that a delivery can reference exactly what was sent."""

    __tablename__ = "template_versions"
    __table_args__ = (Index(None, "type_key", "locale", "id"), NEVER_REUSE_IDS)

    id: Mapped[IdPrimaryKey]
    type_key: Mapped[str]
    locale: Mapped[StrDefaultEmpty]
    template_source: Mapped[dict[str, Any]]
    # Every other editable field, such as the labels and the sender. None if only the source was recorded.
    settings: Mapped[dict[str, Any] | None]
    change_hashes: Mapped[dict[str, Any] | None]  # the hash of each changed field's new value
    action: Mapped[VersionAction | None]
    author: Mapped[StrDefaultEmpty]
    created_at: Mapped[TimestampDefaultNow]


class ActiveTemplate(CachedConfigMixin, Base):
    """The active version for one type and locale. The empty locale is the default."""

    __tablename__ = "templates"

    type_key: Mapped[str] = mapped_column(primary_key=True)
    locale: Mapped[str] = mapped_column(primary_key=True)
    version_id: Mapped[int] = mapped_column(ForeignKey("template_versions.id"))
