"""Creates and restores backups: zip files with a consistent copy of the database and its secret key.

A SQLite backup holds a database file. A PostgreSQL backup holds a manifest and each table's COPY output. The
database may be at any revision, so nothing here queries through the models. A restore pauses sending and
carries later changes over before its data replaces the database, so that a crash cannot skip either.
"""

import io
import shutil
import sqlite3
import tempfile
import zlib
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from pydantic import BaseModel, ValidationError

from notify.accounts import admin_sessions
from notify.core import clock, config
from notify.core.errors import ConflictError, InvalidInputError, NotFoundError
from notify.db import schema
from notify.db.connections import SQLITE_BUSY_TIMEOUT_SECONDS
from notify.db.transactions import get_connection
from notify.models.install import StoredSecret
from notify.operations import (
    inspection,
    restore_carry_over,
    restore_resumption,
    schema_history,
    sqlite_file,
)
from notify.operations.background_flush import flush_in_background
from notify.operations.restore_carry_over import CarryOverSources
from notify.settings import encryption

KEY_FILE_NAME, SQLITE_FILE_NAME, MANIFEST_FILE_NAME = "secret.key", "notify.db", "postgresql.json"

_FERNET_TOKEN_PREFIX = "gAAAAA"
_REVISION_QUERY = "SELECT version_num FROM alembic_version"
_CORRUPT_BACKUP_ERRORS = (
    BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    UnicodeError,
    ValidationError,
    sqlite3.DatabaseError,
)


class PostgresBackupManifest(BaseModel):
    revision: str
    columns: dict[str, list[str]]
    last_ids: dict[str, int]


class RestoreResult(NamedTuple):
    replaced_locations: list[str]  # the directories and schemas that hold the replaced data
    carry_over_summary: str


def create_backup(backup_path: Path, *, replace: bool = False) -> None:
    """Write a backup to `backup_path`, overwriting an existing file only if `replace` is true.

    Notify may be running. The database is not migrated, so a newer release can back it up before an upgrade.
    """
    if database_path := config.get_config().sqlite_file:
        sqlite_file.require_active_database(database_path)
    if not backup_path.parent.is_dir():
        raise NotFoundError(f"The directory {backup_path.parent} does not exist.")
    if backup_path.resolve() in (database_path, encryption.get_key_file_path().resolve()):
        raise ConflictError(f"{backup_path} is the installation's database or key file. Use another path.")
    if backup_path.exists() and not replace:
        raise ConflictError(f"{backup_path} already exists. Use another path, or add --replace.")
    with tempfile.TemporaryDirectory(dir=backup_path.parent) as temp_directory:
        temp_path = Path(temp_directory, "draft")
        temp_path.touch(mode=0o600)
        keys_before = encryption.list_secret_keys()  # a key rotation may run concurrently
        with (
            flush_in_background(Path(temp_directory)),
            ZipFile(temp_path, "w", ZIP_DEFLATED, compresslevel=1) as archive,
        ):
            ciphertext = (
                _archive_sqlite(database_path, archive, Path(temp_directory))
                if database_path
                else _archive_postgres(archive)
            )
            key = encryption.find_decryption_key(ciphertext, keys_before + encryption.list_secret_keys())
            archive.writestr(KEY_FILE_NAME, f"{key}\n")
        encryption.flush_to_disk(temp_path)
        temp_path.replace(backup_path)
    encryption.flush_to_disk(backup_path.parent)


def _archive_sqlite(database_path: Path, archive: ZipFile, temp_directory: Path) -> str:
    """Add a snapshot of `database_path` to `archive`. Return one of the snapshot's encrypted secrets."""
    copy_path = temp_directory.resolve() / SQLITE_FILE_NAME
    with closing(sqlite3.connect(database_path, timeout=SQLITE_BUSY_TIMEOUT_SECONDS)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy_path)])
    archive.write(copy_path, SQLITE_FILE_NAME)
    query = _build_secret_query(_query_scalar(copy_path, _REVISION_QUERY))
    with closing(sqlite3.connect(copy_path)) as connection:
        return _find_ciphertext(connection.execute(query).fetchone())


def _archive_postgres(archive: ZipFile) -> str:
    """Add a snapshot of the database to `archive`. Return one of the snapshot's encrypted secrets."""
    from notify.operations import postgres

    with inspection.open_unmigrated_database(config.get_config()), postgres.open_snapshot():
        if (revision := schema.get_stored_revision()) is None:
            raise NotFoundError("The database contains no Notify installation. Check NOTIFY_DATABASE_URL.")
        manifest = PostgresBackupManifest(
            revision=revision,
            columns=postgres.get_columns_by_table(),
            last_ids=postgres.get_sequence_values(),
        )
        archive.writestr(MANIFEST_FILE_NAME, manifest.model_dump_json())
        for table, columns in manifest.columns.items():
            member = archive.open(f"tables/{table}", "w", force_zip64=True)
            with io.BufferedWriter(member, postgres.CHUNK_BYTES) as file:
                postgres.dump_table(table, columns, file)
        return _find_ciphertext(get_connection().exec_driver_sql(_build_secret_query(revision)).first())


def _build_secret_query(revision: str) -> str:
    table = schema_history.get_stored_table_name(StoredSecret.__tablename__, revision)
    return f"SELECT * FROM {table} LIMIT 1"


def _find_ciphertext(row: Iterable[object] | None) -> str:
    """Return the encrypted value in `row`, or "". It is found by format: column names vary by revision."""
    return next((value for value in map(str, row or ()) if value.startswith(_FERNET_TOKEN_PREFIX)), "")


def restore_backup(backup_path: Path, *, replace: bool = False, revert_access: bool = False) -> RestoreResult:
    """Restore `backup_path`, with sending paused. `revert_access` keeps its admins and signing keys."""
    app_config = config.get_config()
    try:
        with ZipFile(backup_path) as archive:
            key = archive.read(KEY_FILE_NAME).decode().removesuffix("\n")
            _require_same_backend(archive)
            if app_config.secret_key and key not in encryption.list_secret_keys():
                raise ConflictError(
                    "NOTIFY_SECRET_KEY is not this backup's key. "
                    f"Unset it, or set it to {KEY_FILE_NAME} from the zip file."
                )
            app_config.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
            if database_path := app_config.sqlite_file:
                return _restore_sqlite(archive, key, database_path, replace, revert_access)
            return _restore_postgres(archive, key, replace, revert_access)
    except _CORRUPT_BACKUP_ERRORS:
        raise InvalidInputError(
            f"{backup_path} is corrupt or was not created by `notify backup`. Nothing was changed."
        ) from None


def _require_same_backend(archive: ZipFile) -> None:
    sqlite_path, member_names = config.get_config().sqlite_file, archive.namelist()
    if sqlite_path and MANIFEST_FILE_NAME in member_names:
        raise ConflictError(
            "This is a backup of PostgreSQL. Set NOTIFY_DATABASE_URL to the database to restore into."
        )
    if not sqlite_path and SQLITE_FILE_NAME in member_names:
        raise ConflictError(
            "This is a backup of SQLite. Restore it with NOTIFY_DATABASE_URL unset. "
            "`notify move-to-postgres` can then copy it."
        )


def _require_known_revision(revision: str) -> None:
    if revision not in schema.list_known_revisions():
        raise ConflictError(
            f"A newer Notify made this backup (revision {revision}). Upgrade Notify, then restore it."
        )


def _prepare_restored_database(key: str, sources: CarryOverSources, revert_access: bool) -> str:
    """Carry `sources` over to the open database and pause its sending. Return the carry-over summary."""
    with encryption.override_secret_key(key):
        summary = restore_carry_over.carry_over_changes(sources, revert_access=revert_access)
        restore_resumption.pause_sending(key, summary)
        admin_sessions.delete_restored_sessions()
    return summary


def _restore_sqlite(
    archive: ZipFile, key: str, database_path: Path, replace: bool, revert_access: bool
) -> RestoreResult:
    """Replace `database_path`, which may be corrupt or from a newer release."""
    if database_path.exists():
        if not replace:
            raise ConflictError(f"{database_path} already exists. Add --replace to rename it and restore.")
        sqlite_file.require_no_other_connections(database_path)
    with tempfile.TemporaryDirectory(dir=database_path.parent) as temp_directory:
        copy_path = Path(archive.extract(SQLITE_FILE_NAME, temp_directory))
        if (check_result := _query_scalar(copy_path, "PRAGMA quick_check")) != "ok":
            raise sqlite3.DatabaseError(check_result)
        _require_known_revision(_query_scalar(copy_path, _REVISION_QUERY))
        sources = restore_carry_over.read_sources(key)
        copy_config = config.get_config().model_copy(update={"database_url": f"sqlite:///{copy_path}"})
        with inspection.open_unmigrated_database(copy_config):
            summary = _prepare_restored_database(key, sources, revert_access)
        encryption.flush_to_disk(copy_path)
        encryption.set_owner_from_directory(copy_path, database_path.parent)
        companion_files = [
            Path(f"{database_path}-wal"),
            Path(f"{database_path}-shm"),
            sqlite_file.get_moved_marker_path(database_path),
        ]
        replaced_locations = _move_replaced_files(
            [database_path, *companion_files, encryption.get_key_file_path()], database_path.parent
        )
        if not config.get_config().secret_key:
            encryption.write_key_file([key])
        copy_path.replace(database_path)
    encryption.flush_to_disk(database_path.parent)
    return RestoreResult(replaced_locations, summary)


def _restore_postgres(archive: ZipFile, key: str, replace: bool, revert_access: bool) -> RestoreResult:
    from notify.operations import postgres

    manifest = PostgresBackupManifest.model_validate_json(archive.read(MANIFEST_FILE_NAME))
    _require_known_revision(manifest.revision)
    with inspection.open_unmigrated_database(config.get_config()):
        if postgres.has_notify_data() and not replace:
            raise ConflictError(
                "The database already contains a Notify installation. "
                "Add --replace to move its tables to another schema and restore."
            )
        postgres.require_no_other_connections()
        sources = restore_carry_over.read_sources(key)
        with postgres.open_long_transaction():
            with postgres.begin_bulk_load(manifest.revision) as (tables, old_schema):
                for table in tables:
                    with archive.open(f"tables/{table}") as file:
                        postgres.load_file(table, manifest.columns[table], file)
                    if last_id := manifest.last_ids.get(table):
                        postgres.set_sequence_value(table, last_id)
            summary = _prepare_restored_database(key, sources, revert_access)
    replaced_locations = [f"the schema {old_schema}"] if old_schema else []
    if key not in encryption.list_secret_keys():
        replaced_locations += _move_replaced_files(
            [encryption.get_key_file_path()], encryption.get_key_file_path().parent
        )
        encryption.write_key_file([key])
    return RestoreResult(replaced_locations, summary)


def _move_replaced_files(files: Iterable[Path], parent_directory: Path) -> list[str]:
    """Move the existing `files` to a new directory in `parent_directory`. Return `[directory]` or `[]`."""
    if not (existing_files := [file for file in files if file.exists()]):
        return []
    directory = tempfile.mkdtemp(prefix=f"replaced-{clock.now():%Y%m%d-%H%M%S}-", dir=parent_directory)
    for file in existing_files:
        shutil.move(file, directory)
    return [directory]


def _query_scalar(database_path: Path, query: str) -> str:
    with closing(sqlite3.connect(database_path)) as connection:
        return str((connection.execute(query).fetchone() or [""])[0])
