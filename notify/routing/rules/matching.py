"""Evaluates rules. A matching rule adds a topic to the event, and optionally a title and a message."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, TypedDict

from pydantic import Field, ValidationError
from sqlalchemy import select

from notify.catalog.event_content import build_event_content
from notify.catalog.event_types import EventType
from notify.core.validators import KeyText, LongText, ShortText, StrictModel
from notify.db import config_cache
from notify.db.base import db
from notify.message import RecipientContext, Severity
from notify.models.events import Event
from notify.models.routing import Rule
from notify.rendering.errors import TemplateError
from notify.rendering.plain_text import render_line, render_text
from notify.rendering.tags import build_event_tags, build_recipient_tags
from notify.routing.rules.conditions import EventSubjectValues, RuleCondition
from notify.settings import stored_settings

log = logging.getLogger(__name__)


class RuleDefinition(StrictModel):
    """A rule's conditions and effects. With no `types` and no `sections`, it applies to every event."""

    types: tuple[ShortText, ...] = ()
    sections: tuple[ShortText, ...] = ()
    match: Literal["all", "any"] = "all"
    conditions: tuple[RuleCondition, ...] = Field(default=(), max_length=50)
    topic: KeyText
    title: ShortText = ""  # Liquid
    message: LongText = ""  # Liquid
    severity: Severity | None = None

    def matches_event_type(self, event_type: EventType) -> bool:
        if event_type.is_audit_only or event_type.declaration.sensitive:
            return False
        return (
            not (self.types or self.sections)
            or event_type.key in self.types
            or event_type.declaration.section in self.sections
        )

    def build_predicate(self) -> Callable[[EventSubjectValues], bool]:
        predicates = [condition.build_predicate() for condition in self.conditions]
        if len(predicates) == 1:
            return predicates[0]
        deciding_result = self.match == "any" and bool(predicates)

        def matches_event(subject_values: EventSubjectValues) -> bool:
            for predicate in predicates:  # `any` and `all` would take twice as long, for their generator
                if predicate(subject_values) == deciding_result:
                    return deciding_result
            return not deciding_result

        return matches_event


class RuleMatch(TypedDict):
    """A snapshot stored on the event, so that editing a rule never changes the text of past events."""

    rule_id: int
    name: str
    topic: str
    title: str
    message: str
    severity: str


@dataclass(frozen=True, slots=True)
class _CompiledRule:
    id: int
    name: str
    definition: RuleDefinition
    predicate: Callable[[EventSubjectValues], bool]


@config_cache.cache_per_revision
def _load_enabled_rules() -> list[_CompiledRule]:
    compiled_rules = []
    for rule in db.session.scalars(select(Rule).where(Rule.enabled).order_by(Rule.id)):
        try:
            definition = RuleDefinition.model_validate(rule.definition)
        except ValidationError:
            log.warning("Skipping rule %s: its definition is invalid", rule.id)
        else:
            compiled_rules.append(_CompiledRule(rule.id, rule.name, definition, definition.build_predicate()))
    return compiled_rules


@config_cache.cache_per_revision
def _list_rules_for_type(event_type: EventType) -> list[_CompiledRule]:
    return [rule for rule in _load_enabled_rules() if rule.definition.matches_event_type(event_type)]


def find_existing_rule_ids(rule_ids: Iterable[int | None]) -> set[int]:
    """Return those of `rule_ids` that are not deleted. A cached list could lack a rule that is new."""
    ids = list(filter(None, rule_ids))
    return set(db.session.scalars(select(Rule.id).where(Rule.id.in_(ids)))) if ids else set()


def evaluate_rules(events: Sequence[Event], types: Sequence[EventType]) -> list[list[RuleMatch]]:
    """Return the matches of each of `events`, whose types are `types`."""
    rules_by_type = {event_type: _list_rules_for_type(event_type) for event_type in set(types)}
    return [
        _list_matches(event, event_type, rules) if (rules := rules_by_type[event_type]) else []
        for event, event_type in zip(events, types, strict=True)
    ]


def _list_matches(event: Event, event_type: EventType, rules: Iterable[_CompiledRule]) -> list[RuleMatch]:
    subject_values = EventSubjectValues(event)
    return [_build_match(rule, event, event_type) for rule in rules if rule.predicate(subject_values)]


def refresh_match_text(event: Event, event_type: EventType) -> list[RuleMatch] | None:
    """Return the rule matches of `event`, rendered again after its content has changed.

    The match of a deleted or disabled rule gets empty text, so the event's title and message are shown.
    """
    rules_by_id = {rule.id: rule for rule in _load_enabled_rules()}
    matches: list[RuleMatch] = strip_match_text(event) or []
    for match in matches:
        if rule := rules_by_id.get(match["rule_id"]):
            rendered_match = _build_match(rule, event, event_type)
            match["title"], match["message"] = rendered_match["title"], rendered_match["message"]
    return matches or None


def strip_match_text(event: Event) -> list[RuleMatch] | None:
    return [match | {"title": "", "message": ""} for match in event.rule_matches or ()] or None


def render_rule_text(definition: RuleDefinition, event: Event, event_type: EventType) -> tuple[str, str]:
    """Return the rule's rendered title and message, each empty if undefined. Raise TemplateError."""
    if not (definition.title or definition.message):
        return "", ""
    tags = build_recipient_tags(
        build_event_tags(stored_settings.get_settings().site, build_event_content(event, event_type)),
        RecipientContext(),
    )
    return render_line(definition.title, tags), render_text(definition.message, tags)


def _build_match(rule: _CompiledRule, event: Event, event_type: EventType) -> RuleMatch:
    definition = rule.definition
    try:
        title, message = render_rule_text(definition, event, event_type)
    except TemplateError:
        log.warning("Rendering the template of rule %s failed; using the event's title and message", rule.id)
        title = message = ""
    return RuleMatch(
        rule_id=rule.id,
        name=rule.name,
        topic=definition.topic,
        title=title,
        message=message,
        severity=definition.severity or "",
    )
