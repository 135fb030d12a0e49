"""Runs migrations on the connection, and in the transaction, that the caller opened."""

from typing import Literal

from alembic import context
from alembic.autogenerate.api import AutogenContext
from sqlalchemy import JSON, DefaultClause, Enum

from notify.db.base import Base, Timestamp
from notify.db.schema import is_model_object


def render_item(item_type: str, item: object, autogen_context: AutogenContext) -> str | Literal[False]:
    """Render `item` with plain SQLAlchemy types, so that a migration does not depend on the models."""
    if (
        item_type == "server_default"
        and isinstance(item, DefaultClause)
        and str(item.arg) in ("true", "false")
    ):
        return f"sa.text({str(item.arg)!r})"
    if item_type != "type":
        return False
    if isinstance(item, Timestamp):
        return "sa.BigInteger()"
    if isinstance(item, Enum):  # stored as text, so a new member needs no migration
        return f"sa.String({item.length})"
    if isinstance(item, JSON):
        autogen_context.imports.add("from sqlalchemy.dialects.postgresql import JSONB")
        return "sa.JSON().with_variant(JSONB(), 'postgresql')"
    return False


context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=Base.metadata,
    include_name=is_model_object,
    render_as_batch=True,
    render_item=render_item,
)
context.run_migrations()
