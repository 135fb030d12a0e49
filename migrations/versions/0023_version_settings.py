"""Add the settings, the changed fields and the action of a template version."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects.postgresql import JSONB

revision = "0023"
down_revision = "0022"


def upgrade() -> None:
    json_type = sa.JSON().with_variant(JSONB(), "postgresql")
    op.add_column("template_versions", sa.Column("settings", json_type, nullable=True))
    op.add_column("template_versions", sa.Column("change_hashes", json_type, nullable=True))
    op.add_column("template_versions", sa.Column("action", sa.String(32), nullable=True))
