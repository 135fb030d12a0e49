"""The `admin` and `key` commands."""

import sys

import click

from notify.accounts import admins, api_keys, two_factor
from notify.cli.context import print_table, record_cli_action, run_in_app_context
from notify.core.errors import ConflictError, NotFoundError
from notify.db.transactions import write_transaction
from notify.models.accounts import Admin, AdminRole, ApiKeyScope

ACCESS_CHANGED_TYPE_KEY = "notify.access_changed"

password_stdin_option = click.option(
    "--password-stdin", is_flag=True, help="Read the password from standard input instead of prompting."
)


def _read_password(from_stdin: bool) -> str:
    if from_stdin:
        return sys.stdin.readline().rstrip("\r\n")
    return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))


def _get_admin_by_email(email: str) -> Admin:
    if account := admins.find_admin(email):
        return account
    raise NotFoundError(f"No admin has the address {email!r}. See `notify admin list`.")


@click.group()
def admin() -> None:
    """Manage the accounts that sign in to the dashboard."""


@admin.command("create")
@click.argument("email")
@click.option(
    "--role", type=click.Choice(AdminRole, case_sensitive=False), default="owner", show_default=True
)
@click.option("--name", default="", help="The name that the dashboard shows.")
@password_stdin_option
@run_in_app_context
def create_admin(email: str, role: AdminRole, name: str, password_stdin: bool) -> None:
    """Create an admin who signs in as EMAIL."""
    account = admins.create_admin(
        admins.validate_email_address(email), _read_password(password_stdin), role=role, name=name
    )
    record_cli_action(ACCESS_CHANGED_TYPE_KEY, f"{account.email} joined the team as {role}")
    click.echo(f"{account.email} can now sign in, as {role}.")


@admin.command()
@click.argument("email")
@password_stdin_option
@run_in_app_context
def reset_password(email: str, password_stdin: bool) -> None:
    """Set a new password for the admin EMAIL, and end all their sessions."""
    account = _get_admin_by_email(email)
    admins.set_password(account.id, _read_password(password_stdin))
    record_cli_action(ACCESS_CHANGED_TYPE_KEY, f"The password of {account.email} was reset")
    click.echo(f"{account.email} has a new password, and is signed out everywhere.")


@admin.command()
@click.argument("email")
@run_in_app_context
def reset_two_factor(email: str) -> None:
    """Remove the authenticator and recovery codes of the admin EMAIL, and end all their sessions."""
    account = _get_admin_by_email(email)
    with write_transaction():
        if not two_factor.remove_two_factor(account.id):
            raise ConflictError(f"{account.email} does not use two-factor authentication.")
        record_cli_action(
            ACCESS_CHANGED_TYPE_KEY, f"The two-factor authentication of {account.email} was reset"
        )
    click.echo(f"{account.email} is signed out everywhere, and can sign in with their password alone.")


@admin.command("list")
@run_in_app_context
def list_admins() -> None:
    """List the admins."""
    rows = [
        (account.email, account.name, account.role, account.signed_in_at) for account in admins.list_admins()
    ]
    print_table(["Email", "Name", "Role", "Last sign-in"], rows, empty_message="There are no admins yet.")


@click.group()
def key() -> None:
    """Manage API keys."""


@key.command("create")
@click.argument("name")
@click.option(
    "--scope", type=click.Choice(ApiKeyScope, case_sensitive=False), default="publish", show_default=True
)
@run_in_app_context
def create_key(name: str, scope: ApiKeyScope) -> None:
    """Create an API key and print only the key. It cannot be retrieved later."""
    with write_transaction():
        token = api_keys.create_api_key(name, scope)
        record_cli_action(ACCESS_CHANGED_TYPE_KEY, f"The API key {name} was created, with the {scope} scope")
    click.echo(token)


@key.command("list")
@run_in_app_context
def list_keys() -> None:
    """List the API keys, showing the last characters of each."""
    rows = [
        (api_key.id, api_key.name, api_key.scope, f"...{api_key.token_suffix}", api_key.last_used_at)
        for api_key in api_keys.list_api_keys()
    ]
    print_table(["Id", "Name", "Scope", "Key", "Last used"], rows, empty_message="There are no API keys yet.")


@key.command("revoke")
@click.argument("key_id", metavar="ID", type=click.IntRange(1, sys.maxsize))
@run_in_app_context
def revoke_key(key_id: int) -> None:
    """Revoke the API key ID immediately. `notify key list` shows the ids."""
    with write_transaction():
        api_key = api_keys.revoke_api_key(key_id)
        record_cli_action(ACCESS_CHANGED_TYPE_KEY, f"The API key {api_key.name} was revoked")
    click.echo(f"The key {api_key.name} is revoked.")
