"""The trigram index of events and recipients: FTS5 on SQLite, and pg_trgm on PostgreSQL."""
