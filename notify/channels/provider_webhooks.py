"""What the mail providers' event webhooks share: token authentication, and reading untrusted JSON."""

import hmac
import json
from base64 import b64decode
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, SecretStr

from notify.channels.contract import Outcome, Report, Unverified
from notify.channels.fields import OptionalToken, setting
from notify.channels.providers import filter_json_objects
from notify.channels.smtp_responses import is_mailbox_full_or_busy
from notify.channels.text import get_header, sanitize_response
from notify.core.errors import InvalidInputError

MIN_TOKEN_CHARS = 16


def _validate_token_length(token: SecretStr) -> SecretStr:
    if 0 < len(token) < MIN_TOKEN_CHARS:
        raise ValueError(
            f"The webhook token must have at least {MIN_TOKEN_CHARS} characters, "
            "so that it cannot be guessed."
        )
    return token


WebhookToken = Annotated[OptionalToken, AfterValidator(_validate_token_length)]


def build_secret_setting(title: str, origin: str) -> Any:
    """Return the field for the secret that verifies webhook requests. `origin` says where to get it."""
    return setting(
        title, f"{origin} With it, Notify learns of bounces and complaints.", default=SecretStr("")
    )


def require_secret(secret: SecretStr | str, name: str) -> str:
    """Return the text of `secret`, or raise `Unverified` if the setting called `name` is empty."""
    if not secret:
        raise Unverified(f"This destination has no {name}. Add it in Settings.")
    return secret if isinstance(secret, str) else secret.get_secret_value()


def _extract_token(authorization: str) -> bytes:
    """Return the bearer token in `authorization`, or the Basic password with any user name."""
    scheme, _, value = authorization.partition(" ")
    try:
        return b64decode(value).partition(b":")[2] if scheme.lower() == "basic" else value.strip().encode()
    except ValueError:
        return b""


def verify_token(token: SecretStr, headers: Mapping[str, str]) -> None:
    expected = require_secret(token, "webhook token").encode()
    if not hmac.compare_digest(_extract_token(get_header(headers, "authorization")), expected):
        raise Unverified("The Authorization header does not contain this destination's webhook token.")


def parse_events(body: bytes | str) -> list[dict[str, Any]]:
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        raise InvalidInputError("The request body is not JSON.") from None
    return filter_json_objects(parsed if isinstance(parsed, list) else [parsed])


def parse_signed_object(body: bytes) -> dict[str, Any]:
    """Return the JSON object in a `body` that contains its own signature, or raise `Unverified`."""
    try:
        [event] = parse_events(body)
    except (InvalidInputError, ValueError):
        raise Unverified("The request body is not a signed JSON object.") from None
    return event


def get_value(value: Any, *path: str) -> Any:
    """Return the value at the keys `path` in the JSON `value`, or None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def get_list(value: Any, *path: str) -> list[Any]:
    items = get_value(value, *path)
    return items if isinstance(items, list) else []


def get_text(value: Any, *path: str) -> str:
    """Return the value at `path` as one line of limited length, or "" if there is none."""
    return sanitize_response(str(get_value(value, *path) or ""))


def build_report(outcome: Outcome, mail_id: str, address: str, detail: str, status: str = "") -> Report:
    """Return a report. A bounce whose `status` or `detail` says that the mailbox exists is only a block."""
    if outcome is Outcome.BOUNCED and is_mailbox_full_or_busy(f"{status} {detail}"):
        outcome = Outcome.BLOCKED
    return Report(outcome, mail_id, address, detail)


def build_flat_report(outcome: Outcome, event: Mapping[str, Any], id_field: str) -> Report:
    """Return the report for an `event` with the top-level members that SendGrid and Brevo use."""
    detail = get_text(event, "reason") or get_text(event, "response")
    return build_report(
        outcome, get_text(event, id_field), get_text(event, "email"), detail, get_text(event, "status")
    )
