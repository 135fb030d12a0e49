"""Tenants. Events refer to `Tenant.key`, so their notices stay confined after the tenant is deleted."""

from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from notify.db.base import NEVER_REUSE_IDS, Base, IdPrimaryKey, StrDefaultEmpty, TimestampDefaultNow


class Tenant(Base):
    __tablename__ = "tenants"
    __table_args__ = NEVER_REUSE_IDS

    id: Mapped[IdPrimaryKey]
    key: Mapped[str] = mapped_column(unique=True)  # the site's id, which cannot contain "/"
    # An empty value inherits from the site's settings.
    name: Mapped[StrDefaultEmpty]
    logo_url: Mapped[StrDefaultEmpty]
    button_colour: Mapped[StrDefaultEmpty]
    mail_from: Mapped[StrDefaultEmpty]
    footer_note: Mapped[StrDefaultEmpty]
    default_preferences: Mapped[dict[str, Any] | None]  # the fields of a `TypePreference`, by type key
    created_at: Mapped[TimestampDefaultNow]
