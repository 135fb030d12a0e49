"""Fixtures for a new install per test, on SQLite unless the test is marked `on_both_databases`."""

import os
import secrets
import shutil
import sqlite3
from contextlib import closing, contextmanager
from datetime import timedelta

import pytest
from flask import Flask
from sqlalchemy import func, select

from notify.accounts import passwords
from notify.core import clock, config
from notify.db import connections, schema
from notify.db.base import db
from notify.db.transactions import get_connection
from notify.factory import create_app, create_engine_app
from notify.settings import encryption
from tests.support.servers import PostgresServer, RedisServer

TEMPLATE_SECRET_KEY = "the secret key of the migrated test databases"

on_both_databases = pytest.mark.parametrize("database", ["sqlite", "postgresql"], indirect=True)


def count_rows(model, *criteria):
    return get_connection().scalar(select(func.count()).select_from(model).where(*criteria))


@pytest.fixture(scope="session")
def postgres():
    with closing(PostgresServer()) as server:
        yield server


@pytest.fixture
def redis_server():
    with closing(RedisServer()) as server:
        yield server


@pytest.fixture
def set_config(monkeypatch, tmp_path):
    """Yield a function that sets NOTIFY_* variables for this process and its children.

    Example: `set_config(redis_url=...)`.
    """

    def set_variables(**values):
        for name, value in values.items():
            monkeypatch.setenv(f"NOTIFY_{name.upper()}", str(value))
        config.get_config.cache_clear()

    monkeypatch.setattr(passwords, "HASH_METHOD", "scrypt:1024:8:1")
    for name in [name for name in os.environ if name.startswith("NOTIFY_")]:
        monkeypatch.delenv(name)
    set_variables(data_dir=tmp_path / "data", allow_networks="127.0.0.1/32")
    yield set_variables
    config.get_config.cache_clear()


@contextmanager
def _connect_database(url):
    app = Flask(__name__)
    connections.init_app(app, url.replace("postgresql:", "postgresql+psycopg:"))
    with app.app_context():
        yield
        db.session.remove()
        db.engine.dispose()


def _create_template_install(url):
    """Migrate `url` and generate its secrets, under TEMPLATE_SECRET_KEY."""
    with _connect_database(url), encryption.override_secret_key(TEMPLATE_SECRET_KEY):
        schema.migrate_database()
        encryption.ensure_generated_secrets()


@pytest.fixture(scope="session")
def migrated_sqlite(tmp_path_factory):
    database_file = tmp_path_factory.mktemp("migrated") / "notify.db"
    _create_template_install(f"sqlite:///{database_file}")
    return database_file


@pytest.fixture(scope="session")
def migrated_postgres(postgres):
    url = postgres.create_database()
    _create_template_install(url)
    return url


@pytest.fixture
def database(request, set_config):
    """Configure the test's database and yield its backend name.

    The database is empty unless the test uses `engine`. Then it is a copy of a migrated database, because
    migrating takes longer than most tests.
    """
    backend, use_migrated_copy = getattr(request, "param", "sqlite"), "engine" in request.fixturenames
    if backend == "postgresql":
        server = request.getfixturevalue("postgres")
        url = server.create_database(
            request.getfixturevalue("migrated_postgres") if use_migrated_copy else "template1"
        )
        set_config(database_url=url)
    if use_migrated_copy:
        config.get_config().data_dir.mkdir(mode=0o700, exist_ok=True)
        encryption.get_key_file_path().touch(mode=0o600)
        encryption.get_key_file_path().write_text(f"{TEMPLATE_SECRET_KEY}\n")
        if backend == "postgresql":
            connection = pytest.importorskip("psycopg").connect(url)
        else:
            shutil.copy(request.getfixturevalue("migrated_sqlite"), config.get_config().sqlite_file)
            connection = sqlite3.connect(config.get_config().sqlite_file)
        with closing(connection), connection:
            # Otherwise this process would reuse the configuration that it cached from an earlier copy.
            connection.execute(f"UPDATE config_revision SET token = '{secrets.token_hex(8)}'")
    yield backend
    if backend == "postgresql":
        server.drop_database(url)  # deleting is slow once the database is flushed to disk


@pytest.fixture
def engine(database):
    """Yield an application without the web layer, with its context pushed, for direct function calls."""
    app = create_engine_app()
    with app.app_context():
        yield app
        db.session.remove()
        db.engine.dispose()


@pytest.fixture
def app(engine):
    """Yield the web application on the same database. Each request has its own context, as in production."""
    application = create_app()
    application.testing = True
    yield application
    with application.app_context():
        db.engine.dispose()


@pytest.fixture
def clock_listeners():
    """Return the list of functions that `advance_clock` calls after it moves the clock."""
    return []


@pytest.fixture
def advance_clock(monkeypatch, clock_listeners):
    """Return a function that moves the clock: `advance_clock(minutes=5)` or `advance_clock(to=timestamp)`."""

    def advance_by(to=None, **duration):
        monkeypatch.setattr(
            clock, "offset", clock.offset + (to - clock.now() if to else timedelta(**duration))
        )
        for listener in clock_listeners:
            listener()

    return advance_by
