"""Index the deliveries that were skipped as duplicates by recipient."""

import sqlalchemy as sa
from alembic import op

revision = "0025"
down_revision = "0024"


def upgrade() -> None:
    is_duplicate = sa.text("reason = 'duplicate_address'")
    op.create_index(
        "ix_deliveries_duplicate",
        "deliveries",
        ["recipient_id"],
        sqlite_where=is_duplicate,
        postgresql_where=is_duplicate,
    )
