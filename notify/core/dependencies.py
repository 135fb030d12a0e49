"""The nodes and edges of the dependency index, which `notify.routing.dependencies` builds."""

from dataclasses import dataclass, field
from enum import StrEnum


class ItemKind(StrEnum):
    ALERTS = "alerts"
    DESTINATION = "destination"
    EMAIL_SETTINGS = "email_settings"
    IMAGE = "image"
    LAYOUT = "layout"
    MODERATORS = "moderators"
    MONITOR = "monitor"
    PACK = "pack"
    RULE = "rule"
    SENDER_DOMAIN = "sender_domain"
    SITE_SETTINGS = "site_settings"
    SWITCHES = "switches"
    TENANT = "tenant"
    TOPIC = "topic"
    TYPE = "type"


@dataclass(frozen=True, slots=True)
class Item:
    """A configured object. `label` is a noun phrase that can start a sentence: "The rule “Big orders”"."""

    kind: ItemKind
    key: str = ""
    label: str = field(default="", compare=False)

    @classmethod
    def from_name(cls, kind: ItemKind, key: object, name: str) -> "Item":
        return cls(kind, str(key), f"The {kind} “{name}”")


@dataclass(frozen=True, slots=True)
class Dependency:
    """`dependent` needs the item `target_key`, of the kind that the dependency is listed under."""

    dependent: Item
    target_key: str
    relation: str  # a verb phrase: "publishes to this topic"
    removal_advice: str = ""  # if set, the target cannot be removed, and this says what to do first
    is_active: bool = True  # False while `dependent` is switched off

    @property
    def summary(self) -> str:
        return f"{self.dependent.label} {self.relation}."
