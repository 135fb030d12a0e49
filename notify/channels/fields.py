"""Field types and helpers for channels' settings models."""

import re
from collections.abc import Mapping
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated, Any
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr
from urllib3.util import parse_url

from notify.channels.sockets import encode_hostname
from notify.core import limits
from notify.core.validators import ShortText, StrictModel


class ChannelSettings(StrictModel):
    model_config = ConfigDict(frozen=True)

    @classmethod
    def is_secret_supplied(cls, values: Mapping[str, Any], name: str, key: str) -> bool:
        """Return whether validation fills the entry `key` of the secret dict `name` from other `values`."""
        return False


def setting(
    title: str,
    description: str,
    *,
    advanced: bool = False,
    shown_if: str = "",
    hidden: bool = False,
    internal: bool = False,
    signing_key: bool = False,
    **options: Any,
) -> Any:
    """Return a pydantic field with the label and help text for its form. `advanced` fields are collapsed.

    With `shown_if="auth=a,b"`, the field is displayed only while the setting `auth` is `a` or `b`. A `hidden`
    setting has no form field, and keeps its value. A generated secret that is `internal` is never displayed.
    A `signing_key` is a secret that is never transmitted, so it is kept when the server changes.
    """
    extra: dict[str, Any] = {
        "advanced": advanced,
        "shown_if": shown_if,
        "hidden": hidden,
        "internal": internal,
        "signing_key": signing_key,
    }
    extra = {name: value for name, value in extra.items() if value}
    return Field(title=title, description=description, json_schema_extra=extra or None, **options)


def list_flagged_settings(settings: type[BaseModel], flag: str) -> set[str]:
    """Return the names of the settings that were declared with `flag`, an argument of `setting`."""
    return {
        name
        for name, field_info in settings.model_fields.items()
        if isinstance(field_info.json_schema_extra, dict) and flag in field_info.json_schema_extra
    }


def validate_url(text: str) -> str:
    text = text.strip()
    if len(text) > limits.MAX_URL_CHARS:
        raise ValueError(f"The URL is longer than the limit of {limits.MAX_URL_CHARS} characters.")
    try:
        parts = parse_url(text)
    except ValueError:  # the exception's message contains the URL, which may be a secret
        raise ValueError("The URL has an invalid host name or port.") from None
    if parts.scheme not in ("http", "https") or not parts.host or re.search(r"[\x00-\x20\x7f]", text):
        raise ValueError("The URL must start with http:// or https://, have a host and contain no spaces.")
    return text


def _validate_base_url(url: str) -> str:
    parts = parse_url(url)
    if parts.auth or parts.query is not None or parts.fragment is not None:
        raise ValueError("The base URL must not contain credentials, a query (?) or a fragment (#).")
    return url.rstrip("/")


def _validate_token(secret: SecretStr) -> SecretStr:
    text = secret.get_secret_value().strip()
    if not re.fullmatch(r"[!-~]{0,1000}", text):
        raise ValueError(
            "The token must be at most 1,000 printable ASCII characters, without spaces. Copy it again."
        )
    return SecretStr(text)


def _require_secret(secret: SecretStr) -> SecretStr:
    if not secret:
        raise ValueError("The token cannot be empty.")
    return secret


def _validate_host(host: str) -> str:
    host = host.strip()
    with suppress(ValueError):
        return str(ip_address(host.strip("[]")))
    with suppress(UnicodeError):
        if re.fullmatch(r"([\w-]{1,63}\.)*[\w-]{1,63}\.?", encode_hostname(host)):
            return host
    raise ValueError(
        "The host must be only the server's name, such as smtp.example.com, with no port or smtp://."
    )


HostName = Annotated[ShortText, AfterValidator(_validate_host)]
Url = Annotated[str, AfterValidator(validate_url)]
OptionalUrl = Annotated[str, AfterValidator(lambda text: text.strip() and validate_url(text))]
BaseUrl = Annotated[Url, AfterValidator(_validate_base_url)]
OptionalBaseUrl = Annotated[OptionalUrl, AfterValidator(lambda url: url and _validate_base_url(url))]
SecretUrl = Annotated[SecretStr, AfterValidator(lambda url: SecretStr(validate_url(url.get_secret_value())))]
OptionalToken = Annotated[SecretStr, AfterValidator(_validate_token)]
Token = Annotated[OptionalToken, AfterValidator(_require_secret)]


def extract_secrets(settings: Any) -> list[str]:
    """Return the secrets in `settings` and their long substrings, longest first, for redaction.

    Substrings are included because a server may echo only part of a secret, such as a URL's path.
    """
    secrets: set[str] = set()
    for _, value in settings:
        for item in value.values() if isinstance(value, dict) else [value]:
            if isinstance(item, SecretStr):
                secret = item.get_secret_value()
                parts = re.split(r"[/?&=:@ ]", re.sub(r"^https?://[^/@]*/", "", secret))
                secrets |= {secret, *(part for part in parts if len(part) >= 6)}
    return sorted(
        {variant for text in secrets for variant in (text, unquote(text)) if len(variant) >= 4}, key=len
    )[::-1]
