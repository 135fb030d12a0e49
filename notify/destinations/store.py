"""Store destinations, with their settings encrypted."""

import json
import re
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Any

from pydantic import Field, SecretStr, ValidationError
from pydantic_core import to_jsonable_python
from sqlalchemy import select, update

from notify.channels import registry
from notify.channels.contract import MailSupport, Medium
from notify.channels.fields import list_flagged_settings
from notify.core import clock, config, wakeup
from notify.core.errors import ConflictError, InvalidInputError, NotFoundError
from notify.core.validators import EventData, ShortText, Slug, StrictModel
from notify.db import config_cache
from notify.db.base import db
from notify.db.transactions import acquire_advisory_lock, get_connection, run_after_commit, write_transaction
from notify.destinations import secret_settings, shared_settings
from notify.models.destinations import Destination, DestinationState
from notify.settings import encryption


class DestinationInput(StrictModel):
    channel: Slug
    title: ShortText = ""
    settings: EventData = Field(
        default={}, description="The channel's settings. Omitted secrets keep their stored values."
    )
    connections: int | None = Field(default=None, ge=1, le=500)
    per_minute: int | None = Field(default=None, ge=1, le=1_000_000)


@dataclass(frozen=True, slots=True)
class DestinationConfig:
    """The current configuration of a destination, with its settings decrypted."""

    id: int
    key: str
    title: str
    channel: str
    medium: Medium
    connections: int
    per_minute: int | None
    created_at: datetime  # an earlier attempt with this key went through a removed destination
    settings: dict[str, Any] = field(repr=False, hash=False)
    own_settings: dict[str, Any] = field(repr=False, hash=False)  # Excludes the inherited shared settings.

    @property
    def mail_support(self) -> MailSupport:
        try:
            return registry.get_channel_class(self.channel).mail_support
        except InvalidInputError:  # its plug-in is missing, which pauses the destination at the first send
            return MailSupport.MIME

    def create_channel(self) -> registry.AnyChannel:
        """Return a new channel instance. This does not use the database, so sending threads can call it."""
        channel_class = registry.get_channel_class(self.channel)
        return channel_class(channel_class.Settings(**self.settings), config.get_config().allow_networks)


def _build_destination_config(row: Destination) -> DestinationConfig:
    own_settings = json.loads(encryption.decrypt_secret(row.encrypted_settings))
    return DestinationConfig(
        id=row.id,
        key=row.key,
        title=row.title,
        channel=row.channel,
        medium=Medium(row.medium),
        connections=row.connections,
        per_minute=row.per_minute,
        created_at=row.created_at,
        settings=own_settings | shared_settings.get_inherited_settings(row.channel, own_settings),
        own_settings=own_settings,
    )


@config_cache.cache_per_revision
def get_destinations_by_id() -> dict[int, DestinationConfig]:
    rows = db.session.scalars(select(Destination).order_by(Destination.title)).all()
    return {row.id: _build_destination_config(row) for row in rows}


def find_destination(key: str) -> DestinationConfig | None:
    return next(
        (destination for destination in get_destinations_by_id().values() if destination.key == key), None
    )


def get_destination(key: str) -> DestinationConfig:
    if destination := find_destination(key):
        return destination
    raise NotFoundError(f"There is no destination with the key {key!r}.")


def _encrypt_settings(channel: str, own_settings: dict[str, Any]) -> str:
    """Validate `own_settings` with the inherited settings, and return only the former as encrypted JSON."""
    settings = registry.get_channel_class(channel).Settings
    inherited = shared_settings.get_inherited_settings(channel, own_settings)
    try:
        validated = settings(**own_settings | inherited).model_dump(exclude=set(inherited))
    except ValidationError as error:
        raise shared_settings.to_setting_error(error.errors()[0]) from None
    return encryption.encrypt_secret(json.dumps(validated, default=_to_json_value))


def _to_json_value(value: object) -> object:
    return value.get_secret_value() if isinstance(value, SecretStr) else to_jsonable_python(value)


def _probe_if_paused(destination_ids: list[int]) -> None:
    """Schedule an immediate probe of each paused destination in `destination_ids`.

    New settings may fix the failure, and the next scheduled probe can be an hour away.
    """
    statement = update(DestinationState).where(
        DestinationState.destination_id.in_(destination_ids), DestinationState.paused_at.is_not(None)
    )
    if get_connection().execute(statement.values(probe_count=0, next_probe_at=clock.now())).rowcount:
        run_after_commit(wakeup.wake_workers)


def _reset_learned_limits(destination_id: int) -> None:
    """Reset the limits that were learned with other settings, which may have named another server."""
    statement = update(DestinationState).filter_by(destination_id=destination_id)
    get_connection().execute(
        statement.values(
            learned_per_minute=None, rate_response="", learned_connections=None, connections_response=""
        )
    )


def save_destination(key: str, destination_input: DestinationInput) -> DestinationConfig:
    """Create or update the destination `key`, and return its configuration."""
    channel_class = registry.get_channel_class(destination_input.channel)
    with write_transaction():
        acquire_advisory_lock("destinations")
        previous = find_destination(key)
        if previous and previous.medium != channel_class.medium:
            raise InvalidInputError(
                f"{previous.title} cannot become a {channel_class.title}. Add a new destination.",
                field="channel",
            )
        stored = previous.own_settings if previous and previous.channel == destination_input.channel else {}
        own_settings = secret_settings.merge_stored_secrets(
            channel_class.Settings, stored, destination_input.settings
        )
        for name in list_flagged_settings(channel_class.Settings, "hidden") & stored.keys():
            own_settings.setdefault(name, stored[name])
        shared_settings.validate_shared_address(destination_input.channel, own_settings)
        row = db.session.get_one(Destination, previous.id) if previous else Destination(key=key, title=key)
        row.encrypted_settings = _encrypt_settings(destination_input.channel, own_settings)
        row.title = destination_input.title or row.title
        row.channel, row.medium = destination_input.channel, channel_class.medium
        row.connections = destination_input.connections or channel_class.connections
        row.per_minute = destination_input.per_minute or channel_class.per_minute
        if not previous:
            db.session.add(row)
            db.session.flush()
            db.session.add(DestinationState(destination_id=row.id))
        elif _build_destination_config(row).settings != previous.settings:
            _probe_if_paused([row.id])
            _reset_learned_limits(row.id)
    return get_destination(key)


def create_destination(destination_input: DestinationInput) -> DestinationConfig:
    """Create a destination with a unique key derived from its title."""
    base_key = (
        "-".join(re.findall(r"[a-z0-9]+", destination_input.title.lower()))[:60] or destination_input.channel
    )
    with write_transaction():
        acquire_advisory_lock("destinations")
        keys = (f"{base_key}-{number}" if number > 1 else base_key for number in count(1))
        return save_destination(next(key for key in keys if not find_destination(key)), destination_input)


def update_destination_settings(destination: DestinationConfig, changes: dict[str, Any]) -> None:
    with write_transaction():
        if row := db.session.get(Destination, destination.id, populate_existing=True):
            row.encrypted_settings = _encrypt_settings(
                row.channel, _build_destination_config(row).own_settings | changes
            )


def get_generated_secrets(
    destination: DestinationConfig, previous: DestinationConfig | None, submitted: dict[str, Any]
) -> dict[str, str]:
    """Return the secrets that a save generated, by setting name. The caller shows them once."""
    settings = registry.get_channel_class(destination.channel).Settings
    names = secret_settings.get_generated_fields(settings) - list_flagged_settings(settings, "internal")
    return {
        name: destination.settings[name]
        for name in sorted(names)
        if not submitted.get(name)
        and destination.settings[name] != (previous and previous.settings.get(name))
    }


def find_rotatable_secret_name(destination: DestinationConfig) -> str | None:
    """Return the name of the generated secret that has a `previous_` counterpart, or None."""
    settings = registry.get_channel_class(destination.channel).Settings
    names = sorted(secret_settings.get_generated_fields(settings))
    return next(
        (name for name in names if secret_settings.PREVIOUS_SECRET_PREFIX + name in settings.model_fields),
        None,
    )


def rotate_secret(destination: DestinationConfig, *, finish: bool = False) -> str:
    """Generate and return a new secret, and keep the old one in use as the previous secret.

    With `finish`, remove the previous secret instead and return "".
    """
    name = find_rotatable_secret_name(destination)
    if name is None:
        raise ConflictError(f"{destination.title} has no signing secret to rotate.")
    field_info = registry.get_channel_class(destination.channel).Settings.model_fields[name]
    new_secret: str = "" if finish else field_info.get_default(call_default_factory=True).get_secret_value()
    with write_transaction():
        acquire_advisory_lock("destinations")
        stored = get_destination(destination.key).settings
        if new_secret and stored[secret_settings.PREVIOUS_SECRET_PREFIX + name]:
            raise ConflictError(
                "The last rotation is not finished, and the receiver may still need its old secret."
            )
        old_secret = stored[name]
        update_destination_settings(
            destination,
            {
                name: new_secret or old_secret,
                secret_settings.PREVIOUS_SECRET_PREFIX + name: old_secret if new_secret else "",
            },
        )
    return new_secret


def list_inheriting_destinations(channel: str) -> list[DestinationConfig]:
    """Return the destinations that use the shared settings of `channel`."""
    return [
        destination
        for destination in get_destinations_by_id().values()
        if destination.channel == channel and destination.settings != destination.own_settings
    ]


def update_shared_settings(channel: str, submitted: dict[str, Any] | None) -> None:
    """Save `submitted` as the shared settings of `channel`, or remove them if it is None."""
    with write_transaction():
        acquire_advisory_lock("destinations")
        inheriting = list_inheriting_destinations(channel)
        if submitted is not None:
            shared_settings.save_shared_settings(channel, submitted)
            _probe_if_paused([destination.id for destination in inheriting])
        elif inheriting:
            titles = ", ".join(destination.title for destination in inheriting)
            raise ConflictError(
                f"These settings are used by {titles}. Give each its own first, or remove it."
            )
        else:
            shared_settings.clear_shared_settings(channel)
