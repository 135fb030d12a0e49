"""The `config` commands."""

from typing import Any

import click
import pydantic_core

from notify.cli.context import CLI_ACTOR, print_table, record_cli_action, run_in_app_context
from notify.db.transactions import write_transaction
from notify.models.event_types import VersionAction
from notify.operations import flat_settings
from notify.operations.editing import history
from notify.operations.editing.layout_document import LayoutDocument
from notify.operations.flat_settings import format_setting_value


@click.group()
def config() -> None:
    """Manage the stored settings. Running servers and workers apply a change without a restart."""


@config.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")
@run_in_app_context
def list_settings(as_json: bool) -> None:
    """List every setting, with its value, its default and its meaning."""
    settings = flat_settings.list_flat_settings()
    if as_json:
        click.echo(pydantic_core.to_json(settings, indent=2))
    else:
        rows = [
            (
                setting.name,
                format_setting_value(setting.value),
                format_setting_value(setting.default),
                setting.meaning,
            )
            for setting in settings
        ]
        print_table(["Name", "Value", "Default", "Meaning"], rows)


@config.command("get")
@click.argument("name")
@run_in_app_context
def get_setting(name: str) -> None:
    """Print one setting's value."""
    click.echo(format_setting_value(flat_settings.get_flat_setting(name).value))


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("name")
@click.argument("value")
@run_in_app_context
def set_setting(name: str, value: str) -> None:
    """Change one setting. Write a list with commas, as 1,5,30, or as JSON."""
    _update_setting(name, flat_settings.parse_setting_value(flat_settings.get_flat_setting(name), value))


@config.command("reset")
@click.argument("name")
@run_in_app_context
def reset_setting(name: str) -> None:
    """Reset one setting to its default."""
    _update_setting(name, flat_settings.get_flat_setting(name).default)


def _update_setting(name: str, value: Any) -> None:
    with (
        history.record_version(LayoutDocument(), CLI_ACTOR, VersionAction.EDIT)
        if name.startswith("layout.")
        else write_transaction()
    ):
        if flat_settings.update_flat_setting(name, value):
            record_cli_action("notify.settings_changed", f"The setting {name} was changed")
    click.echo(f"{name} = {format_setting_value(flat_settings.get_flat_setting(name).value)}")
