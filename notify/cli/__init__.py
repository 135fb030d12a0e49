"""The `notify` command. A subcommand's module is imported only when it runs, so `--help` is fast."""

from importlib import import_module
from typing import Any

import click

from notify.core import gc_tuning

# Command name -> (module in this package, summary for `--help`).
COMMANDS = {
    "serve": ("processes", "Serve the dashboard, the API and the bell, with workers."),
    "worker": ("processes", "Run one sending worker."),
    "send-due": ("processes", "Send the due deliveries and exit, for cron."),
    "publish": ("sending", "Publish an event."),
    "deliveries": ("sending", "Retry failed or skipped deliveries."),
    "destinations": ("sending", "List destinations and resume paused ones."),
    "recipients": ("recipients", "Import, export and erase recipients."),
    "admin": ("access", "Create admins and reset their passwords."),
    "key": ("access", "Create, list and revoke API keys."),
    "config": ("settings", "List, read and change the stored settings."),
    "project": ("project", "Export, compare and apply the configuration as files."),
    "doctor": ("maintenance", "Check the installation and suggest fixes."),
    "backup": ("maintenance", "Write the database and the secret key to a file."),
    "restore": ("maintenance", "Restore a backup."),
    "resume-sending": ("maintenance", "Resume sending after a restore."),
    "move-to-postgres": ("maintenance", "Copy a SQLite installation to PostgreSQL."),
    "rotate-secret-key": ("maintenance", "Re-encrypt the stored secrets with a new key."),
    "renew-signing-keys": ("maintenance", "After a leak, revoke every session, link and token."),
    "metrics-token": ("maintenance", "Print the token that /metrics requires."),
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        gc_tuning.increase_gc_threshold()
        module = import_module(f"{__name__}.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            from notify.operations.error_messages import explain_error

            if message := explain_error(error):
                raise click.ClickException(message) from error
            raise


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="notify-engine", message="Notify %(version)s")
def main() -> None:
    """Notify, a self-hosted notification engine: an in-app bell, email, push, SMS, chat and webhooks."""
