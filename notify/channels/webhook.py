"""The webhook channel: one POST per event, signed according to the Standard Webhooks specification."""

import base64
import re
import secrets
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Any

import standardwebhooks
from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator
from urllib3.util import parse_url

from notify.channels.contract import Accepted, Fault, Medium
from notify.channels.fields import ChannelSettings, OptionalToken, Url, setting
from notify.channels.http import HttpChannel, build_basic_auth_header, to_json
from notify.channels.text import quote_unsafe_characters
from notify.message import Post

_RESERVED_HEADERS = re.compile(
    r"webhook-.*|host|content-length|transfer-encoding|connection|expect|upgrade", re.I
)
_CREDENTIAL = re.compile(r"[\w.-]*(token|key|secret|sig|signature|password|auth|code)=.", re.I)
_UNSAFE_IN_PARAMETER = re.compile(r"[&#]|[^!-~]")
# A 404 often means only that the receiver is being deployed, and the cause of a 400 may be fixed later.
_FAULTS_BY_STATUS = {
    400: Fault.DEFERRED,
    404: Fault.DOWN,
    405: Fault.DOWN,
    409: Fault.DEFERRED,
    422: Fault.DEFERRED,
}


def generate_signing_secret() -> SecretStr:
    return SecretStr("whsec_" + base64.b64encode(secrets.token_bytes(32)).decode())


def _validate_signing_secret(secret: SecretStr) -> SecretStr:
    if secret and not re.fullmatch(r"(whsec_)?[A-Za-z0-9+/]{22,}={0,2}", secret.get_secret_value()):
        raise ValueError("The signing secret must be whsec_ followed by at least 16 bytes in base64.")
    if len(secret.get_secret_value().removeprefix("whsec_").rstrip("=")) % 4 == 1:
        raise ValueError("The signing secret is truncated. Copy it again.")
    return secret


def _validate_mapping(fields: dict[str, str]) -> dict[str, str]:
    tags = {name: tag.strip("{} ") for name, tag in fields.items()}
    if not all(name and name.isprintable() and re.fullmatch(r"[\w .-]+", tag) for name, tag in tags.items()):
        raise ValueError(
            "Each mapping entry must have a name and one tag, such as noticeTitle, with no filter."
        )
    return tags


SigningSecret = Annotated[OptionalToken, AfterValidator(_validate_signing_secret)]
FieldMapping = Annotated[dict[str, str], Field(fail_fast=True), AfterValidator(_validate_mapping)]


def build_mapping_setting() -> Any:
    return setting(
        "JSON fields",
        "Sends only these fields, each filled from a tag such as noticeTitle or data.carrier. "
        "Leave it empty to send the whole event.",
        default_factory=dict,
        advanced=True,
    )


def _extract_url_credentials(values: Any) -> Any:
    """Move credentials and tokens from the URL, which admins can read, to the secret settings."""
    try:
        url = parse_url(values["url"].strip())
        headers, parameters = {**values.get("headers", {})}, {**values.get("parameters", {})}
    except (ValueError, LookupError, TypeError, AttributeError):
        return values  # the field validators report the error
    pairs = (url.query or "").split("&")
    tokens = [pair for pair in pairs if _CREDENTIAL.match(pair)]
    if not (url.auth or tokens):
        return values
    if url.auth:
        headers = {name: value for name, value in headers.items() if str(name).lower() != "authorization"}
        headers["Authorization"] = build_basic_auth_header(url)
    parameters |= dict(pair.split("=", 1) for pair in tokens)
    query = "&".join(pair for pair in pairs if pair not in tokens) or None
    public_url = url._replace(auth=None, query=query).url
    return {**values, "url": public_url, "headers": headers, "parameters": parameters}


class WebhookSettings(ChannelSettings):
    url: Url = setting("URL", "Each event is posted here as JSON.")
    secret: SigningSecret = setting(
        "Signing secret",
        "The receiver checks each request with it. Leave it empty to have one made.",
        default_factory=generate_signing_secret,
        signing_key=True,
    )
    previous_secret: SigningSecret = setting(
        "Previous signing secret",
        "While this is set, requests are signed with both, so the receiver can change over at any time.",
        default=SecretStr(""),
        signing_key=True,
        advanced=True,
    )
    headers: dict[str, SecretStr] = setting(
        "Extra headers",
        "Sent with each request, such as Authorization.",
        default_factory=dict,
        advanced=True,
        fail_fast=True,
    )
    parameters: dict[str, SecretStr] = setting(
        "Secret URL parameters",
        "Added to the URL of each request. A token or key that you paste with the URL is moved here.",
        fail_fast=True,
        default_factory=dict,
        advanced=True,
    )
    mapping: FieldMapping = build_mapping_setting()

    @model_validator(mode="before")
    @classmethod
    def _move_url_credentials(cls, values: Any) -> Any:
        return _extract_url_credentials(values)

    @classmethod
    def is_secret_supplied(cls, values: Mapping[str, Any], name: str, key: str) -> bool:
        supplied = _extract_url_credentials({"url": values.get("url")}).get(name, {})
        return (key.title() if name == "headers" else key) in supplied

    @field_validator("secret")
    @classmethod
    def _generate_secret_if_empty(cls, secret: SecretStr) -> SecretStr:
        return secret or generate_signing_secret()

    @field_validator("headers")
    @classmethod
    def _validate_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]{1,100}", name, re.ASCII):
                raise ValueError("A header name may contain only letters, digits and symbols such as -.")
            if _RESERVED_HEADERS.fullmatch(name):
                raise ValueError(f"Notify sets the header {name} itself.")
            if not re.fullmatch(r"[ -~]{0,8000}", value.get_secret_value()):
                raise ValueError(f"The value of {name} must be one line of ASCII text.")
        return headers


def _get_tag_value(tags: Mapping[str, Any], name: str) -> Any:
    if name in tags:
        return tags[name]
    value: Any = tags
    for key in name.split("."):
        if isinstance(value, Mapping):
            value = value.get(key)
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return None
    return value


def build_payload(post: Post, mapping: Mapping[str, str]) -> dict[str, Any]:
    """Return the request body for `post`. Values in `mapping` keep their JSON type; a missing tag is null."""
    if mapping:
        return {field: _get_tag_value(post.tags, name) for field, name in mapping.items()}
    return {"type": post.type, "timestamp": post.timestamp, "data": post.data}


class Webhook(HttpChannel[WebhookSettings, Post]):
    title = "Webhook"
    description = "Posts each event to your own URL as signed JSON."
    icon = "webhook"
    medium = Medium.POST
    Settings = WebhookSettings
    connections = 8

    @cached_property
    def _signers(self) -> list[standardwebhooks.Webhook]:
        signing_secrets = (self.settings.secret, self.settings.previous_secret)
        return [standardwebhooks.Webhook(secret.get_secret_value()) for secret in signing_secrets if secret]

    @cached_property
    def _url(self) -> str:
        url = parse_url(self.settings.url)
        pairs = [f"{name}={value.get_secret_value()}" for name, value in self.settings.parameters.items()]
        query = [url.query, *(quote_unsafe_characters(pair, _UNSAFE_IN_PARAMETER) for pair in pairs)]
        return url._replace(query="&".join(filter(None, query)) or None).url

    def send(self, message: Post) -> Accepted:
        body = to_json(build_payload(message, self.settings.mapping))
        now = datetime.now(UTC)  # not `clock.now()`: the receiver compares it with the real time
        headers = {name: value.get_secret_value() for name, value in self.settings.headers.items()} | {
            "webhook-id": message.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(
                signer.sign(message.id, now, body.decode()) for signer in self._signers
            ),
        }
        response = self.post(self._url, body, headers)
        if not response.ok:
            raise response.error(_FAULTS_BY_STATUS.get(response.status))
        return Accepted(response.summary)
