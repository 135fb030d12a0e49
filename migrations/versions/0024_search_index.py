"""Add the text search index, empty: the workers fill it. Add the rollups of Reports, and two indexes."""

import sqlalchemy as sa
from alembic import op

revision = "0024"
down_revision = "0023"

DOCUMENT_TABLES = ("event_documents", "recipient_documents")
EVENT_CONTENT = ("title", "message", "link", "image_url", "data")
EVENT_METADATA = (
    *("actions", "resolution", "rule_matches", "topics"),
    *("idempotency_key", "item_id", "group_key", "actor_id", "actor_name"),
)
COUNTER_COLUMNS = (
    *("sent", "delivered", "failed", "bounced", "complained", "unsubscribed", "read"),
    *(f"latency_{index}" for index in range(15)),
)
DAY_MICROSECONDS = 86_400_000_000


def upgrade() -> None:
    row_id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
    for table in DOCUMENT_TABLES:
        op.create_table(
            table,
            sa.Column("id", row_id, autoincrement=False, nullable=False),
            sa.Column("text", sa.Text(), nullable=False),
            sa.PrimaryKeyConstraint("id", name=op.f(f"pk_{table}")),
        )
    op.create_table(
        "search_index_states",
        sa.Column("source", sa.String(32), nullable=False),
        sa.Column("last_indexed_id", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("purge_stage", sa.String(32), nullable=True),
        sa.PrimaryKeyConstraint("source", name=op.f("pk_search_index_states")),
    )
    op.create_table(
        "search_changes",
        sa.Column("id", row_id, nullable=False),
        sa.Column("source", sa.String(32), nullable=False),
        sa.Column("row_id", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("id", name=op.f("pk_search_changes")),
        sqlite_autoincrement=True,
    )
    op.create_index(op.f("ix_search_changes_source_row_id"), "search_changes", ["source", "row_id"])
    where = sa.text("audience IS NOT NULL")
    op.create_index("ix_events_audience", "events", ["id"], sqlite_where=where, postgresql_where=where)

    _create_report_rollups()

    is_sqlite = op.get_bind().dialect.name == "sqlite"
    _create_change_triggers(is_sqlite)
    try:
        with op.get_bind().begin_nested():
            for table in DOCUMENT_TABLES:
                (_create_fts_table if is_sqlite else _create_gin_index)(table)
    except sa.exc.DBAPIError:
        pass  # FTS5 or pg_trgm is unavailable. Searches then scan, and `notify doctor` reports it.


def _create_report_rollups() -> None:
    where = sa.text("failed > 0")
    op.create_index(
        "ix_report_counts_failed",
        "report_counts",
        ["block", "failed"],
        sqlite_where=where,
        postgresql_where=where,
    )
    key_columns = ("period", "hour", "type_key", "medium", "destination_key")
    op.create_table(
        "report_rollups",
        *(
            sa.Column(name, sa.BigInteger() if name == "hour" else sa.Text(), nullable=False)
            for name in key_columns
        ),
        *(sa.Column(name, sa.BigInteger(), nullable=False) for name in COUNTER_COLUMNS),
        sa.PrimaryKeyConstraint(*key_columns, name=op.f("pk_report_rollups")),
    )
    sums = ", ".join(f"sum({name})" for name in COUNTER_COLUMNS)
    for keys in (f"'day', hour / {DAY_MICROSECONDS} * {DAY_MICROSECONDS}, type_key", "'hour', hour, ''"):
        op.execute(
            f"INSERT INTO report_rollups SELECT {keys}, medium, destination_key, {sums} "
            "FROM report_counts GROUP BY 2, 3, 4, 5"
        )


def _create_change_triggers(is_sqlite: bool) -> None:
    def build_change_condition(columns: tuple[str, ...]) -> str:
        operator = "IS NOT" if is_sqlite else "IS DISTINCT FROM"
        return " OR ".join(f"old.{name} {operator} new.{name}" for name in columns)

    insert = "INSERT INTO search_changes (source, row_id) VALUES ({}, old.id)"
    if not is_sqlite:
        op.execute(
            "CREATE OR REPLACE FUNCTION record_search_change() RETURNS trigger LANGUAGE plpgsql "
            f"AS $$ BEGIN {insert.format('TG_TABLE_NAME')}; RETURN NULL; END $$"
        )
    # A sensitive event's content is not indexed, so its redaction after a send records no change.
    is_event_changed = (
        f"NOT old.sensitive AND ({build_change_condition(EVENT_CONTENT)}) "
        f"OR {build_change_condition(EVENT_METADATA)}"
    )
    for table, columns, is_changed in (
        ("events", EVENT_CONTENT + EVENT_METADATA, is_event_changed),
        ("recipients", ("search",), build_change_condition(("search",))),
    ):
        action = (
            f"BEGIN {insert.format(repr(table))}; END"
            if is_sqlite
            else "EXECUTE FUNCTION record_search_change()"
        )
        op.execute(
            f"CREATE TRIGGER {table}_search_update AFTER UPDATE OF {', '.join(columns)} ON {table} "
            f"FOR EACH ROW WHEN ({is_changed}) {action}"
        )
        op.execute(f"CREATE TRIGGER {table}_search_delete AFTER DELETE ON {table} FOR EACH ROW {action}")


def _create_fts_table(table: str) -> None:
    fts = f"{table}_trigrams"
    op.execute(
        f"CREATE VIRTUAL TABLE {fts} USING fts5"
        f"(text, content='{table}', content_rowid='id', tokenize='trigram', detail=none, columnsize=0)"
    )
    op.execute(
        f"CREATE TRIGGER {table}_insert AFTER INSERT ON {table} "
        f"BEGIN INSERT INTO {fts} (rowid, text) VALUES (new.id, new.text); END"
    )
    op.execute(
        f"CREATE TRIGGER {table}_delete AFTER DELETE ON {table} "
        f"BEGIN INSERT INTO {fts} ({fts}, rowid, text) VALUES ('delete', old.id, old.text); END"
    )


def _create_gin_index(table: str) -> None:
    op.execute("CREATE EXTENSION IF NOT EXISTS pg_trgm")  # a trusted extension: the database's owner may
    schema = op.get_bind().scalar(
        sa.text("SELECT extnamespace::regnamespace::text FROM pg_extension WHERE extname = 'pg_trgm'")
    )
    op.execute(f"CREATE INDEX {table}_trigrams ON {table} USING gin (text {schema}.gin_trgm_ops)")
