"""Drop `tenants.mail_domain`. A tenant's sender must be in a domain that the settings already list."""

from alembic import op

revision = "0020"
down_revision = "0019"


def upgrade() -> None:
    op.drop_column("tenants", "mail_domain")
