"""Identify a channel's secret settings, and restrict a stored secret to the server that it is for."""

from collections.abc import Mapping
from typing import Any, get_origin

from pydantic import BaseModel, SecretStr
from urllib3.util import parse_url

from notify.channels.fields import ChannelSettings, list_flagged_settings
from notify.core.errors import InvalidInputError

PREVIOUS_SECRET_PREFIX = "previous_"  # `previous_secret` holds the old `secret` during a rotation


def get_secret_fields(settings: type[BaseModel]) -> set[str]:
    return {
        name
        for name, field_info in settings.model_fields.items()
        if "SecretStr" in str(field_info.annotation)
    }


def get_generated_fields(settings: type[BaseModel]) -> set[str]:
    """Return the names of the secrets that the channel generates when none is submitted."""
    fields = settings.model_fields.items()
    return {
        name
        for name, field_info in fields
        if field_info.annotation is SecretStr and field_info.default_factory
    }


def get_server_address(settings: type[BaseModel], values: Mapping[str, Any]) -> dict[str, str]:
    """Return the settings in `values` that identify the server. A webhook URL's path is excluded."""
    secret_names, address = get_secret_fields(settings), {}
    for name, field_info in settings.model_fields.items():
        value = values.get(name, field_info.default)
        if name in secret_names or not isinstance(value, str):
            continue
        value = value.strip()
        if name == "host":
            address[name] = value.lower()
        elif name == "base_url":
            address[name] = value.rstrip("/")
        elif value.lower().startswith(("http://", "https://")):
            address[name] = _get_origin_url(value)
    return address


def _get_origin_url(url: str) -> str:
    try:
        parts = parse_url(url)
    except ValueError:
        return url
    return f"{parts.scheme}://{parts.netloc}"


def _get_value_text(settings: type[BaseModel], values: Mapping[str, Any], name: str) -> str:
    return str(values.get(name, settings.model_fields[name].default)).strip()


def _find_connection_change(
    settings: type[BaseModel], stored: Mapping[str, Any], submitted: Mapping[str, Any]
) -> str:
    """Return the label of a setting that changes where or how secrets are sent, or "" if none does."""
    if get_server_address(settings, stored) != get_server_address(settings, submitted):
        return "address"
    for name, label in (("port", "port"), ("security", "security setting")):
        if name in settings.model_fields and (
            _get_value_text(settings, stored, name) != _get_value_text(settings, submitted, name)
        ):
            return label
    return ""


def _is_in_use(settings: type[BaseModel], values: Mapping[str, Any], name: str) -> bool:
    """Return whether the `shown_if` condition of the setting `name` holds for `values`."""
    extra = settings.model_fields[name].json_schema_extra
    other_name, _, choices = str(extra.get("shown_if", "") if isinstance(extra, dict) else "").partition("=")
    return not other_name or _get_value_text(settings, values, other_name) in choices.split(",")


def _merge_secret_rows(
    settings: type[BaseModel], stored: Mapping[str, Any], submitted: Mapping[str, Any], name: str
) -> tuple[dict[str, Any], list[str]]:
    """Return the entries of the secret dict `name`, and the keys whose values come from `stored`."""
    stored_rows = stored.get(name) or {}
    rows, reused_keys = {}, []
    for key, value in submitted.get(name, dict.fromkeys(stored_rows)).items():
        if value is not None:
            rows[key] = value
        elif not (
            issubclass(settings, ChannelSettings) and settings.is_secret_supplied(submitted, name, key)
        ):
            if key not in stored_rows:
                raise InvalidInputError(f"A value is required for {key}.", field=f"settings.{name}")
            rows[key] = stored_rows[key]
            reused_keys.append(key)
    return rows, reused_keys


def merge_stored_secrets(
    settings: type[BaseModel], stored: Mapping[str, Any], submitted: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `submitted` with omitted secrets, and None entries of a secret dict, taken from `stored`.

    Raise `InvalidInputError` if that would send a stored secret to a different address or port, or with
    different security. Otherwise anyone who may edit those could obtain the secret, or send it in cleartext.
    """
    change = _find_connection_change(settings, stored, submitted) if stored else ""
    generated_names, values = get_generated_fields(settings), dict(submitted)
    signing_key_names = list_flagged_settings(settings, "signing_key")
    for name in sorted(get_secret_fields(settings)):
        is_restricted = bool(change) and name not in signing_key_names
        is_dict = get_origin(settings.model_fields[name].annotation) is dict
        if is_dict and isinstance(submitted.get(name, stored.get(name)), dict):
            values[name], reused_keys = _merge_secret_rows(settings, stored, submitted, name)
            advice = reused_keys and f"Enter the value of {', '.join(reused_keys)} again, or remove its row."
        elif name in submitted or not stored.get(name):
            continue
        elif is_restricted and (
            name.removeprefix(PREVIOUS_SECRET_PREFIX) in generated_names
            or not _is_in_use(settings, submitted, name)
        ):
            continue  # dropped: a generated secret is generated again, and an unused one is not needed
        else:
            values[name], advice = stored[name], "Enter it again, or clear it."
        if is_restricted and advice:
            raise InvalidInputError(
                f"The {change} has changed, and a stored secret is never sent to another server "
                f"or over another kind of connection. {advice}",
                field=f"settings.{name}",
            )
    return values
