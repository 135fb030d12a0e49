"""The `recipients import` command."""

import shlex
import shutil
import tempfile
from pathlib import Path
from typing import IO

import click
from pydantic import TypeAdapter, ValidationError
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from notify.cli.context import CLI_ACTOR, print_table, run_in_app_context
from notify.core import logs
from notify.core.errors import InvalidInputError
from notify.core.validators import TopicName
from notify.importing import columns, file_reader, import_jobs, pending_rows, statuses
from notify.importing.columns import ColumnRole
from notify.importing.statuses import ImportedStatus, StatusValue
from notify.models.imports import ImportJob


def _validate_topic(_context: click.Context, _option: click.Parameter, name: str | None) -> str:
    try:
        return "" if name is None else TypeAdapter[str](TopicName).validate_python(name)
    except ValidationError:
        raise click.BadParameter(f"must have 1 to 200 characters and no '/'; got {name!r}.") from None


def _parse_column_mapping(job: ImportJob, column_options: tuple[str, ...]) -> list[ColumnRole]:
    column_mapping, headers = (
        list(map(ColumnRole, job.column_mapping)),
        [header.casefold() for header in job.headers],
    )
    for option in column_options:
        header, _, role_name = option.rpartition("=")
        if header.casefold() not in headers or role_name not in list(ColumnRole):
            raise click.BadParameter(
                f"must be HEADER=USE, with HEADER in ({', '.join(job.headers)}) "
                f"and USE in ({', '.join(ColumnRole)}); got {option!r}.",
                param_hint="--column",
            )
        if role_name not in columns.REPEATABLE_ROLES:
            column_mapping = [ColumnRole.PROFILE if role == role_name else role for role in column_mapping]
        column_mapping[headers.index(header.casefold())] = ColumnRole(role_name)
    return column_mapping


def _print_column_mapping(job: ImportJob, column_mapping: list[ColumnRole]) -> None:
    click.echo(f"{job.row_count:,} rows, read as {file_reader.get_format_label(job.encoding)}.")
    fields = columns.build_unique_field_names(job.headers)
    rows = [
        (
            header,
            f"{role.label} {field}" if role is ColumnRole.PROFILE else role.label,
            "".join(examples)[:60],
        )
        for header, role, field, examples in zip(
            job.headers, column_mapping, fields, pending_rows.get_sample_values(job, 1), strict=True
        )
    ]
    print_table(["Column", "Becomes", "Example"], rows)
    if (id_index := columns.suggest_id_column(job.headers, column_mapping)) is not None:
        header = logs.escape_control_characters(job.headers[id_index])
        click.echo(f"If “{header}” is your site's user id, add --column {shlex.quote(f'{header}=id')}.")


def _parse_status_choices(
    job: ImportJob, values: list[StatusValue], status_options: tuple[str, ...]
) -> dict[str, ImportedStatus]:
    choices: dict[str, ImportedStatus] = {}
    for option in status_options:
        selector, _, status_name = option.rpartition("=")
        header, separator, cell = selector.partition(":")
        matches = [value for value in values if value.value == statuses.normalize_status_value(selector)] or [
            value
            for value in values
            if separator
            and value.value == statuses.normalize_status_value(cell)
            and job.headers[value.column_index].casefold() == header.casefold()
        ]
        # `yes` can mean opposite things in two columns, so a known value is overridden in one column only.
        if len(matches) > 1:
            matches = [value for value in matches if not value.default_status]
        if not matches or status_name not in list(ImportedStatus):
            raise click.BadParameter(
                "must be VALUE=STATUS for a value of one status column, or HEADER:VALUE=STATUS, "
                f"with STATUS in ({', '.join(ImportedStatus)}); got {option!r}.",
                param_hint="--status",
            )
        choices |= {value.key: ImportedStatus(status_name) for value in matches}
    return choices


def _print_status_values(
    job: ImportJob, values: list[StatusValue], choices: dict[str, ImportedStatus]
) -> None:
    rows = [
        (
            job.headers[value.column_index],
            value.value,
            f"{value.row_count:,}",
            status.label if (status := choices.get(value.key, value.default_status)) else "Unknown",
        )
        for value in values
    ]
    if rows:
        print_table(["Column", "Value", "Rows", "Status"], rows)


def _require_status_choices(
    job: ImportJob, values: list[StatusValue], choices: dict[str, ImportedStatus]
) -> None:
    try:
        pending_rows.validate_status_choices(job, values, choices)
    except InvalidInputError as error:
        raise InvalidInputError(
            f"{logs.escape_control_characters(error.reason)} Add --status VALUE=STATUS for each, "
            f"with STATUS in ({', '.join(ImportedStatus)}). "
            "If the column is not about email, add --column HEADER=profile."
        ) from None


@click.command("import")
@click.argument("file", type=click.File("rb"))
@click.option(
    "--topic",
    callback=_validate_topic,
    help="Subscribe the rows to this topic. Unsubscribed recipients stay unsubscribed.",
)
@click.option(
    "--column",
    "column_options",
    multiple=True,
    metavar="HEADER=USE",
    help=f"One of: {', '.join(ColumnRole)}.",
)
@click.option(
    "--status",
    "status_options",
    multiple=True,
    metavar="VALUE=STATUS",
    help=f"What a value of a status column means. One of: {', '.join(ImportedStatus)}.",
)
@click.option("--sheet", default="", help="The sheet of a workbook in which several sheets list recipients.")
@click.option("--encoding", default="", help="The file's encoding, such as cp1252.  [default: detected]")
@click.option("--preview", is_flag=True, help="Show the column mapping, and import nothing.")
@run_in_app_context
def import_recipients(
    file: IO[bytes],
    topic: str,
    column_options: tuple[str, ...],
    status_options: tuple[str, ...],
    sheet: str,
    encoding: str,
    preview: bool,
) -> None:
    """Add or update recipients from FILE (CSV, .xlsx or .zip), or from standard input with -.

    Valid rows are imported and invalid rows are listed. Exits with status 1 if any row was rejected.
    """
    with tempfile.TemporaryFile() as temp_file:  # a pipe cannot be read twice
        shutil.copyfileobj(file, temp_file)
        temp_file.seek(0)
        job = import_jobs.create_import(temp_file, Path(getattr(file, "name", "-")).name, encoding, sheet)
    console = Console(stderr=True)
    try:
        column_mapping = _parse_column_mapping(job, column_options)
        _print_column_mapping(job, column_mapping)
        status_values = pending_rows.list_status_values(job, column_mapping)
        choices = _parse_status_choices(job, status_values, status_options)
        _print_status_values(job, status_values, choices)
        if preview:
            return
        _require_status_choices(job, status_values, choices)
        import_jobs.start_import(
            job.id, CLI_ACTOR, column_mapping=column_mapping, status_choices=choices, topic=topic
        )
        progress_columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *progress_columns, console=console, transient=True, disable=not console.is_terminal
        ) as progress:
            task_id = progress.add_task("Importing", total=job.row_count)
            for updated_job in import_jobs.process_import_chunks(job.id):
                progress.update(task_id, completed=updated_job.processed_count)
    finally:
        import_jobs.stop_import(job.id)
    for text in import_jobs.stream_error_report(job.id):
        click.echo("\n".join(map(logs.escape_control_characters, text.splitlines())), err=True)
    click.echo(f"{import_jobs.format_import_summary(job)}.")
    if job.rejected_count:
        raise SystemExit(1)
