"""Record what an hourly cap stopped, and whether a critical event has passed it."""

import sqlalchemy as sa
from alembic import op

revision = "0021"
down_revision = "0020"


def upgrade() -> None:
    op.add_column(
        "subscriptions",
        sa.Column("cap_critical_sent", sa.Boolean(), server_default=sa.text("false"), nullable=False),
    )
    op.add_column("bundles", sa.Column("capped_count", sa.BigInteger(), nullable=True))
    op.add_column("bundles", sa.Column("capped_severity", sa.String(length=32), nullable=True))
