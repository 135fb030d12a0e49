"""Generate a large install once and store it. Each run uses a copy, because it erases and prunes data."""

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from alembic.autogenerate import produce_migrations
from alembic.operations import Operations
from alembic.runtime.migration import MigrationContext
from sqlalchemy import create_engine

from benchmarks.harness import BenchmarkStack
from notify.core.config import Config
from notify.db import schema
from notify.db.base import Base
from tests.support.servers import PostgresServer


def _generate_history(scale: float, **variables: Any) -> None:
    notify_variables = {f"NOTIFY_{name.upper()}": str(value) for name, value in variables.items()}
    subprocess.run(
        [sys.executable, "-m", "benchmarks.history", str(scale)],
        env=os.environ | notify_variables,
        check=True,
    )


def ensure_snapshot(directory: Path, stack: str, scale: float) -> Path:
    """Return the snapshot's path, generating it if missing.

    It holds Notify's `data` directory and, for PostgreSQL, the stopped `cluster`.
    """
    snapshot = directory / f"{stack}-{scale:g}"
    if snapshot.exists():
        return snapshot
    print(f"Generating {snapshot}", file=sys.stderr)
    partial_snapshot = directory / f"{snapshot.name}-unfinished"
    shutil.rmtree(partial_snapshot, ignore_errors=True)
    if stack == "sqlite":
        _generate_history(scale, data_dir=partial_snapshot / "data")
    else:
        with closing(PostgresServer()) as postgres:
            _generate_history(
                scale, data_dir=partial_snapshot / "data", database_url=postgres.create_database()
            )
            postgres.stop_server()
            shutil.copytree(postgres.directory / "data", partial_snapshot / "cluster")
            postgres.start_server()
    return partial_snapshot.rename(snapshot)


@contextmanager
def copy_snapshot(snapshot: Path, stack: BenchmarkStack) -> Iterator[dict[str, Any]]:
    """Copy `snapshot`, and yield the configuration variables that point at the copy."""
    with tempfile.TemporaryDirectory(prefix="run-", dir=snapshot.parent) as directory:
        variables: dict[str, Any] = {"data_dir": shutil.copytree(snapshot / "data", Path(directory) / "data")}
        if postgres := stack.postgres:
            postgres.stop_server()
            shutil.rmtree(cluster := postgres.directory / "data")
            shutil.copytree(snapshot / "cluster", cluster)
            for path in (cluster, *cluster.rglob("*")) if postgres.user else ():
                shutil.chown(path, postgres.user)
            postgres.start_server()
            variables["database_url"] = f"postgresql://notify@127.0.0.1:{postgres.port}/notify_1"
        _generate_history(0, **variables)  # migrates an older snapshot, and indexes it
        sync_schema_with_models(Config(**variables).sqlalchemy_url)
        os.sync()  # otherwise the first commits would wait for the copy to be flushed to disk
        yield variables


def sync_schema_with_models(url: str) -> None:
    """Apply model changes to the database at `url`, to try a new index or column without regenerating it."""
    engine = create_engine(url)
    with engine.begin() as connection:
        context = MigrationContext.configure(
            connection, opts={"compare_type": False, "include_name": schema.is_model_object}
        )
        for change in produce_migrations(context, Base.metadata).upgrade_ops.ops:
            for operation in getattr(change, "ops", [change]):
                Operations(context).invoke(operation)
    engine.dispose()
