import multiprocessing
import shutil

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import func, select, text

from migrations.draft import generate_migration
from notify.db import schema
from notify.db.base import Base, db
from notify.db.config_cache import ConfigRevision
from notify.db.transactions import get_connection, is_sqlite, write_transaction
from notify.factory import create_engine_app
from notify.settings import encryption
from tests.support.database import on_both_databases


def list_schema_differences():
    # Alembic misreads an empty default on SQLite, and both databases run the same migrations.
    context = MigrationContext.configure(
        get_connection(),
        opts={"compare_server_default": not is_sqlite(), "include_name": schema.is_model_object},
    )
    return compare_metadata(context, Base.metadata)


def start_at_barrier(barrier, results):
    barrier.wait()
    try:
        with create_engine_app().app_context():
            results.put(encryption.get_secret("links"))
    except Exception as error:
        results.put(repr(error))


@on_both_databases
def test_concurrent_first_starts_create_one_installation(database):
    fork_context = multiprocessing.get_context("fork")
    barrier, results = fork_context.Barrier(5), fork_context.Queue()
    processes = [fork_context.Process(target=start_at_barrier, args=(barrier, results)) for _ in range(5)]
    for process in processes:
        process.start()
    link_secrets = [results.get(timeout=90) for _ in processes]
    for process in processes:
        process.join()
    with create_engine_app().app_context():
        assert link_secrets == [encryption.get_secret("links")] * 5
        assert get_connection().scalar(select(func.count()).select_from(ConfigRevision)) == 1
        db.session.remove()
        db.engine.dispose()


@on_both_databases
def test_migrations_produce_the_model_schema(engine):
    assert list_schema_differences() == [], 'Run: make migration NAME="what changed"'


def test_migration_files_are_numbered_in_revision_order():
    scripts = ScriptDirectory.from_config(schema.build_alembic_config()).walk_revisions()
    assert schema.list_known_revisions() == [script.revision for script in scripts]


@on_both_databases
def test_database_from_newer_release_is_rejected(engine, run_cli):
    with write_transaction():
        get_connection().execute(text("UPDATE alembic_version SET version_num = '9999'"))
    result = run_cli("metrics-token")
    assert result.exit_code == 1
    assert "A newer Notify has used this database" in result.stderr


@pytest.fixture(scope="module")
def drafted_migration(tmp_path_factory):
    """The Alembic config and the script that `make migration` generates when there are no revisions."""
    config, directory = schema.build_alembic_config(), tmp_path_factory.mktemp("migrations")
    shutil.copytree(
        config.get_main_option("script_location"),
        directory,
        ignore=shutil.ignore_patterns("0*"),
        dirs_exist_ok=True,
    )
    config.set_main_option("script_location", str(directory))
    return config, generate_migration(config, "Everything")


@on_both_databases
def test_drafted_migration_is_self_contained_and_runs_on_both_databases(
    database, drafted_migration, monkeypatch
):
    config, script = drafted_migration
    assert "notify" not in script.read_text()
    monkeypatch.setattr(schema, "build_alembic_config", lambda: config)
    with create_engine_app().app_context():
        assert list_schema_differences() == []
        db.session.remove()
        db.engine.dispose()
