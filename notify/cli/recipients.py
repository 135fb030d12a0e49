"""The `recipients` commands: import, export and erase."""

import sys
from typing import IO

import click

from notify.cli.context import CLI_ACTOR, run_in_app_context
from notify.cli.recipient_import import import_recipients
from notify.core import logs
from notify.core.errors import NotFoundError
from notify.models.recipients import RecipientKind
from notify.privacy import data_export, erasure, erasure_summary
from notify.recipients import directory, search


@click.group()
def recipients() -> None:
    """Import, export and erase recipients. A guest's ID is guest/ followed by their address."""


recipients.add_command(import_recipients)


def _parse_recipient_key(argument: str) -> str:
    """Return the recipient key for `argument`.

    Data requests usually name an email address. For one, raise NotFoundError that lists the matching ids.
    """
    if RecipientKind.from_key(argument) is RecipientKind.GUEST:
        return argument.lower()
    if (
        "@" in argument
        and not directory.find_recipient(argument)
        and (matches := search.list_recipients_by_address(argument))
    ):
        keys = " or ".join(recipient.key for recipient in matches)
        raise NotFoundError(f"ID must be a recipient id, not an email address. Use: {keys}")
    return argument


@recipients.command("export")
@click.argument("key", metavar="ID")
@click.option(
    "--output",
    "-o",
    type=click.File("wb", lazy=True),
    default="-",
    help="The file to write.  [default: standard output]",
)
@run_in_app_context
def export_recipient(key: str, output: IO[bytes]) -> None:
    """Write all data that Notify stores about the recipient ID, as JSON."""
    chunks = data_export.export_recipient_data(_parse_recipient_key(key), CLI_ACTOR)
    output.writelines(chunks)


@recipients.command("erase")
@click.argument("key", metavar="ID")
@click.option("--yes", "-y", is_flag=True, help="Skip the confirmation, which is shown only at a terminal.")
@run_in_app_context
def erase_recipient(key: str, yes: bool) -> None:
    """Erase the recipient ID and all data about them. This cannot be undone."""
    key = _parse_recipient_key(key)
    if not yes and sys.stdin.isatty():
        summary = erasure_summary.build_erasure_summary(key)
        for heading, lines in (("Removed", summary.removed), ("Kept", summary.kept)):
            click.echo("\n  ".join([f"{heading}:", *map(logs.escape_control_characters, lines)]))
        click.confirm(f"Erase {key} permanently?", abort=True)
    erasure.erase_recipient(key, CLI_ACTOR, wait=True)
    click.echo("Erased.")
