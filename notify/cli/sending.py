"""The `publish`, `deliveries` and `destinations` commands."""

import sys
from typing import Any, TextIO

import click
import pydantic_core
from sqlalchemy import ColumnElement, false, or_

from notify.cli.context import CLI_ACTOR, print_table, run_in_app_context
from notify.core import json_parsing
from notify.core.errors import InvalidInputError
from notify.delivery import circuit_breaker, queues
from notify.destinations import store
from notify.engine import dispatch
from notify.message import Severity
from notify.models.deliveries import Delivery, DeliveryStatus
from notify.models.reasons import DeliveryReason
from notify.operations.admin import deliveries as delivery_actions
from notify.publishing.new_event import NewEvent
from notify.publishing.receipts import build_publish_response
from notify.queue.predicates import HAS_REASON

ROW_ID_TYPE = click.IntRange(1, sys.maxsize)


def _read_json_object(file: TextIO) -> dict[str, Any]:
    try:
        event = json_parsing.parse_json(file.read().encode())
    except ValueError as error:
        raise InvalidInputError(f"--json: The input is not JSON: {error}.") from None
    if not isinstance(event, dict):
        raise InvalidInputError(f"--json: The event must be a JSON object; got {type(event).__name__}.")
    return event


def _parse_data_options(
    _context: click.Context, _option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("must have the form NAME=VALUE.")
    return dict(pair.split("=", 1) for pair in pairs)


@click.command()
@click.argument("type_key", metavar="TYPE")
@click.option("--to", multiple=True, metavar="ID", help="A recipient, by the site's id. Repeatable.")
@click.option("--email", multiple=True, metavar="ADDRESS", help="A guest, by address. Repeatable.")
@click.option("--topic", "topics", multiple=True, help="A topic whose subscribers receive it. Repeatable.")
@click.option("--title")
@click.option("--message", help="The text; - reads it from standard input.")
@click.option("--link", metavar="URL")
@click.option("--severity", type=click.Choice(Severity, case_sensitive=False))
@click.option(
    "--data", multiple=True, metavar="NAME=VALUE", callback=_parse_data_options, help="A field. Repeatable."
)
@click.option("--idempotency-key", help="Publishing again with the same key creates no duplicates.")
@click.option("--send-at", metavar="TIME", help="Defer sending until TIME, such as 2027-03-01T09:00:00Z.")
@click.option("--expires-at", metavar="TIME", help="Send nothing after TIME.")
@click.option(
    "--json",
    "file",
    type=click.File(encoding="utf-8"),
    help="An event in the API's format; - for standard input. The other options replace its fields.",
)
@run_in_app_context
def publish(
    type_key: str, file: TextIO | None, to: tuple[str, ...], email: tuple[str, ...], **options: Any
) -> None:
    """Publish an event, and print its receipt as JSON. The type `general` needs no declaration.

    An urgent type is sent before the command returns; workers send the others. Exits with status 1 if a named
    recipient was rejected.
    """
    if options["message"] == "-":
        options["message"] = sys.stdin.read().rstrip("\n")
    options |= {"type": type_key, "to": [*to, *({"email": address} for address in email)]}
    fields = (_read_json_object(file) if file else {}) | {
        name: value for name, value in options.items() if value
    }
    result = dispatch.dispatch_event(NewEvent(**fields), wait=True)
    click.echo(pydantic_core.to_json(build_publish_response(result)))
    for warning in result.warnings:
        click.echo(": ".join(filter(None, ["Warning", warning.id, warning.field, warning.message])), err=True)
    if result.failed:
        raise InvalidInputError(f"Published, but not to {result.failed[0].id}: {result.failed[0].reason}")


@click.group()
def deliveries() -> None:
    """Manage the delivery queue."""


@deliveries.command("retry")
@click.argument("ids", nargs=-1, type=ROW_ID_TYPE)
@click.option("--all", "retry_all", is_flag=True, help="Every failed delivery.")
@click.option("--destination", metavar="KEY", help="Failed deliveries to this destination.")
@click.option("--type", "type_key", metavar="KEY", help="Failed deliveries of this type.")
@click.option("--event", type=ROW_ID_TYPE, metavar="ID", help="Failed deliveries of this event.")
@click.option(
    "--reason",
    type=click.Choice([reason.value for reason in DeliveryReason]),
    metavar="CODE",
    help="Deliveries with this reason, such as email_off or held, instead of failed ones.",
)
@click.option("--lift-suppression", is_flag=True, help="First remove the address from the suppression list.")
@run_in_app_context
def retry_deliveries(
    ids: tuple[int, ...],
    retry_all: bool,
    destination: str | None,
    type_key: str | None,
    event: int | None,
    reason: str | None,
    lift_suppression: bool,
) -> None:
    """Retry the deliveries with the given IDS, or the failed deliveries that match the options."""
    if bool(ids) == bool(retry_all or destination or type_key or event or reason):
        raise click.UsageError(
            "Pass either delivery ids, or filters: --all, --destination, --type, --event or --reason."
        )
    if lift_suppression and len(ids) != 1:
        raise click.UsageError(f"--lift-suppression takes exactly one delivery id; got {len(ids)}.")
    if len(ids) == 1:
        delivery_actions.retry_delivery(ids[0], CLI_ACTOR, lift_suppression=lift_suppression)
        click.echo("1 delivery was queued again.")
        return
    criteria: ColumnElement[bool] = Delivery.status == DeliveryStatus.FAILED
    if ids or reason:
        criteria = Delivery.id.in_(ids) if ids else HAS_REASON & (Delivery.reason == reason)
    if destination:
        destination_config = store.get_destination(destination)
        criteria &= or_(
            false(),
            *(
                queue.delivery_condition
                for queue in queues.list_queues()
                if queue.destination.id == destination_config.id
            ),
        )
    if type_key:
        criteria &= Delivery.type_key == type_key
    if event:
        criteria &= Delivery.event_id == event
    result = delivery_actions.retry_matching_deliveries(criteria, CLI_ACTOR)
    click.echo(f"{result.summary}. {result.blocked_summary}".strip())


@click.group()
def destinations() -> None:
    """Manage the destinations of emails, webhooks and chat messages."""


@destinations.command("list")
@run_in_app_context
def list_destinations() -> None:
    """List the destinations, with the reason for each pause."""
    paused = {
        pause.destination.id: f"paused: {pause.last_response}" for pause in circuit_breaker.list_pauses()
    }
    rows = [
        (destination.key, destination.title, destination.channel, paused.get(destination.id, "sending"))
        for destination in store.get_destinations_by_id().values()
    ]
    print_table(["Key", "Title", "Channel", "State"], rows, empty_message="There are no destinations yet.")


@destinations.command("resume")
@click.argument("keys", nargs=-1)
@run_in_app_context
def resume_destinations(keys: tuple[str, ...]) -> None:
    """Resume the destinations with the given KEYS, or all paused destinations if there are no KEYS."""
    paused = [pause.destination for pause in circuit_breaker.list_pauses()]
    for destination_config in [store.get_destination(key) for key in keys] or paused:
        queued_count = circuit_breaker.resume_destination(destination_config, CLI_ACTOR)
        state = (
            f"is sending again; deliveries queued again: {queued_count:,}"
            if destination_config in paused
            else "was not paused"
        )
        click.echo(f"{destination_config.key} {state}.")
    if not keys and not paused:
        click.echo("No destination is paused.")
