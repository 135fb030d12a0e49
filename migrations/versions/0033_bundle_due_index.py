"""Give the index of due bundle members a condition that a lookup by bundle key does not repeat."""

import sqlalchemy as sa
from alembic import op

revision = "0033"
down_revision = "0032"


def upgrade() -> None:
    condition = sa.text("status || '' = 'pending' AND bundle_key || '' IS NOT NULL")
    op.drop_index("ix_deliveries_bundle_key_due", "deliveries")
    op.create_index(
        "ix_deliveries_bundle_key_due",
        "deliveries",
        ["due_at"],
        sqlite_where=condition,
        postgresql_where=condition,
    )
