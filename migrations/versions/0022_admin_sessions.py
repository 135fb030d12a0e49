"""Add the admins' sessions and two-factor authentication."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0022"
down_revision = "0021"


def upgrade() -> None:
    for column in (
        sa.Column("encrypted_totp_secret", sa.Text(), server_default="", nullable=False),
        sa.Column("last_totp_step", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("recovery_code_hashes", sa.JSON().with_variant(JSONB(), "postgresql"), nullable=True),
    ):
        op.add_column("admins", column)
    op.create_table(
        "admin_sessions",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("token_hash", "ip", "user_agent")),
        *(
            sa.Column(name, sa.BigInteger(), nullable=False)
            for name in ("admin_id", "created_at", "last_seen_at", "authenticated_at")
        ),
        sa.Column("encrypted_pending_totp_secret", sa.Text(), server_default="", nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_admin_sessions"),
        sa.UniqueConstraint("token_hash", name="uq_admin_sessions_token_hash"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_admin_sessions_admin_id", "admin_sessions", ["admin_id"])
