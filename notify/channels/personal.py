"""The optional interfaces of personal channels, and the logic that these channels share."""

import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Protocol, TypeVar, runtime_checkable

from notify.channels.chat import Limits
from notify.channels.contract import Accepted, Cause, Fault, MessageT, Networks, Report, SendError, SettingsT
from notify.channels.fields import ChannelSettings, setting
from notify.channels.http import HttpChannel, Reply
from notify.channels.text import strip_control_characters


@dataclass(frozen=True, slots=True)
class ConsentChange:
    """The owner of `address` opted out at the provider (STOP), or opted in again (START)."""

    address: str
    is_opted_out: bool


@dataclass(frozen=True, slots=True)
class LinkRequest:
    """The owner of the chat account `address` opened the link that contains `token`."""

    address: str
    token: str


CallbackEvent = Report | ConsentChange | LinkRequest


class ReadsCallbacks(ABC):
    """A personal channel whose provider posts statuses or incoming messages to a webhook."""

    callback_instructions: ClassVar[str] = "Give the provider this URL for its callbacks."  # shown to admins

    @classmethod
    @abstractmethod
    def parse_callback(
        cls, settings: Any, url: str, headers: Mapping[str, str], body: bytes
    ) -> list[CallbackEvent]:
        """Verify a request and return its events. `url` is the request's public URL, with its query.

        Raise `Unverified` if verification fails, or `InvalidInputError` if a verified `body` is malformed.
        """


@runtime_checkable
class RegistersWebhook(Protocol):
    """A `ReadsCallbacks` channel whose provider has an API for setting the webhook's URL."""

    def register_webhook(self, url: str) -> None:
        """Make the provider post to `url`. Raise `SendError` on failure."""


class LinksAccounts(RegistersWebhook):
    """A direct message channel whose recipients link an account by opening a URL, not with a code."""

    @abstractmethod
    def fetch_link_url(self, token: str) -> str:
        """Return the URL that causes a callback with a `LinkRequest` for `token`, or raise `SendError`."""


class PollsReceipts(ABC):
    """A personal channel whose provider must be asked for the outcome of an accepted message."""

    receipt_delay_seconds: ClassVar[int] = 15 * 60
    receipt_retention_seconds: ClassVar[int] = 24 * 3600

    @abstractmethod
    def fetch_receipts(self, provider_ids: Sequence[str]) -> dict[str, SendError | None]:
        """Return the error of each message by provider id, or None if it succeeded.

        A message that has no receipt yet is omitted. Raise `SendError` if the request fails.
        """


def fit_text(text: str, max_length: int, suffix: str = "") -> str:
    """Return `text` and `suffix` in at most `max_length` UTF-16 units. Raise `SendError` if empty."""
    text = strip_control_characters(text).strip()
    limits = Limits(entries=1, room=max_length, message_room=max_length, escape=str)
    if fitted_text := (limits.truncate_and_escape(text, max_length - limits.size(suffix)) + suffix).strip():
        return fitted_text
    raise SendError(Fault.REFUSED, "The message has no text.")


class PersonalHttpChannel(HttpChannel[SettingsT, MessageT]):
    """An HTTP channel whose addresses match the regular expression `address_pattern`."""

    address_pattern: ClassVar[str] = r"\S{1,4096}"
    address_description: ClassVar[str] = "1 to 4,096 characters without spaces"

    @classmethod
    def validate_address(cls, address: str, keys: Mapping[str, str], allowed_networks: Networks) -> None:
        if not re.fullmatch(cls.address_pattern, address, re.ASCII):
            raise ValueError(f"The address must be {cls.address_description}.")


ConfirmedTarget = Annotated[
    str,
    setting(
        "Confirmed settings",
        "Notify stores a hash here once the service has accepted a message with these settings.",
        hidden=True,
        max_length=64,
    ),
]
ConfirmableSettingsT = TypeVar("ConfirmableSettingsT", bound=ChannelSettings)


class ConfirmingChannel(PersonalHttpChannel[ConfirmableSettingsT, MessageT]):
    """A channel whose service returns the same error for a bad address and for wrong settings.

    The first accepted message proves the settings. Its `changed_settings` stores a hash of them in the
    setting `confirmed_target`, of the type `ConfirmedTarget`.
    """

    _is_confirmed = False

    @abstractmethod
    def get_target(self) -> str:
        """Return the settings that determine which addresses are valid, as one string."""

    def _hash_target(self) -> str:
        return hashlib.sha256(self.get_target().encode()).hexdigest()[:16]

    def _check_confirmed(self) -> bool:
        return self._is_confirmed or dict(self.settings)["confirmed_target"] == self._hash_target()

    def build_accepted(self, response: Reply, provider_id: str = "") -> Accepted:
        changed_settings = None if self._check_confirmed() else {"confirmed_target": self._hash_target()}
        self._is_confirmed = True
        return Accepted(f"HTTP {response.status}", provider_id, changed_settings)

    def build_ambiguous_error(self, response: Reply, address_fault: Fault, hint: str) -> SendError:
        """Return `address_fault` if the settings are confirmed, or else a destination failure with `hint`."""
        if self._check_confirmed():
            return response.error(address_fault)
        reply = f"{response.summary} No message has been accepted with these settings yet. {hint}"
        return SendError(Fault.BROKEN, reply, cause=Cause.POLICY)
