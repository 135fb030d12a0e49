"""The Rules screens: the list, the rule form and its dry run."""

from typing import Annotated, Any

from flask import Blueprint, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue
from pydantic import BeforeValidator, Field

from notify.catalog import event_types
from notify.catalog.event_types import EventType
from notify.catalog.packs import CORE_PACK, load_packs
from notify.core.errors import InvalidInputError
from notify.core.validators import ShortText, StrictModel, TopicName
from notify.models.routing import Rule
from notify.operations.admin import rules as rule_actions
from notify.rendering import tags
from notify.routing import alerts
from notify.routing.rules import condition_subjects, rule_editing
from notify.routing.rules.conditions import RuleCondition
from notify.routing.rules.matching import RuleDefinition
from notify.routing.topics import subscribers, topic_list
from notify.routing.topics.subscriber_editing import NewSubscribers
from notify.settings import stored_settings
from notify.web.admin import audit, rule_options
from notify.web.admin.formats import format_count
from notify.web.admin.forms import HtmlForm, parse_toggle_state
from notify.web.admin.query_params import get_id_param, get_text_param
from notify.web.admin.responses import redirect_to
from notify.web.admin.topics import build_subscriber_picker_context, flash_added_subscribers
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("rules", __name__, url_prefix="/rules")

PAGE_SIZE = 50
MAX_TOPIC_OPTIONS = 500
_PLACEHOLDER_TOPIC = "any"  # for a dry run, and for a rule whose topic is not created yet


class RuleMetadataForm(StrictModel):
    name: Annotated[ShortText, BeforeValidator(str.strip), Field(min_length=1, max_length=200)]
    enabled: bool
    topic: TopicName | None = None  # None creates a new topic


@blueprint.get("")
@allow_access(AdminRole.SUPPORT)
def list_rules() -> ResponseReturnValue:
    all_rules, search_text, cursor = rule_editing.list_rules(), get_text_param().casefold(), get_id_param()
    rules = [
        rule for rule in all_rules if search_text in rule.name.casefold() and (not cursor or rule.id < cursor)
    ]
    rule_rows = [(rule, rule_editing.parse_rule_definition(rule)) for rule in rules[:PAGE_SIZE]]
    topics = {definition.topic for _, definition in rule_rows if definition}
    subjects = condition_subjects.get_condition_subjects(event_types.get_types_by_key().values())
    subscriber_counts = subscribers.count_subscribers(topics)
    return render_template(
        "admin/rules/index.html",
        has_rules=bool(all_rules),
        rule_rows=rule_rows,
        next_cursor=rules[PAGE_SIZE - 1].id if len(rules) > PAGE_SIZE else None,
        types_by_key=event_types.get_types_by_key(),
        topic_labels=topic_list.get_topic_labels(topics),
        subscriber_counts=subscriber_counts,
        subscriber_names=subscribers.get_small_topic_subscriber_names(subscriber_counts),
        format_condition=lambda condition: condition_subjects.format_condition(condition, subjects),
        alert_settings=alerts.get_alert_settings(),
    )


def _list_condition_rows(form: HtmlForm) -> list[dict[str, str]]:
    field_names = ("subject", "comparison", "value")
    columns = map(form.get_values, field_names)
    return [dict(zip(field_names, row, strict=True)) for row in zip(*columns, strict=False)]


def _parse_conditions(rows: list[dict[str, str]]) -> list[RuleCondition]:
    """Return the valid conditions. An invalid row gets an "error" key, displayed beside its value."""
    conditions = []
    for row in rows:
        with HtmlForm() as row_form:
            conditions.append(RuleCondition.model_validate(row))
        if row_form.errors:
            row["error"] = next(iter(row_form.errors.values()))
    return conditions


@blueprint.route("/new", methods=["GET", "POST"])
@allow_access(AdminRole.EDITOR)
def create_rule() -> ResponseReturnValue:
    """Display or save the form for a new rule.

    The query parameters `type`, `topic` and `destination` preselect values. `copy` is the id of a rule to
    duplicate.
    """
    if source_rule_id := get_id_param("copy"):
        rule = rule_editing.get_rule(source_rule_id)
        return _handle_form(None, rule_editing.parse_rule_definition(rule), f"{rule.name} (copy)")
    definition = RuleDefinition.model_construct(
        types=tuple(filter(None, [get_text_param("type")])), topic=get_text_param("topic")
    )
    return _handle_form(None, definition, "")


@blueprint.get("/<int:rule_id>")
@allow_access(AdminRole.SUPPORT)
def show_rule(rule_id: int) -> ResponseReturnValue:
    rule = rule_editing.get_rule(rule_id)
    if rule.managed_by:
        return redirect_to(url_for("alerts.show_alert_settings"))
    return _handle_form(rule, rule_editing.parse_rule_definition(rule), rule.name)


@blueprint.post("/<int:rule_id>")
@allow_access(AdminRole.EDITOR)
def save_rule(rule_id: int) -> ResponseReturnValue:
    return _handle_form(rule_editing.get_rule(rule_id), None, "")


def _handle_form(
    rule: Rule | None, initial_definition: RuleDefinition | None, name: str
) -> ResponseReturnValue:
    definition = initial_definition or RuleDefinition.model_construct(topic="")
    metadata = {"name": name, "enabled": rule.enabled if rule else True}
    form = HtmlForm(dict(definition) | metadata | {"destinations": request.args.getlist("destination")})
    rows = (
        _list_condition_rows(form)
        if form.is_posted
        else [condition.model_dump() for condition in definition.conditions]
    )
    if form.is_posted:
        with form:
            saved_rule = _save_posted_rule(form, rows, rule)
            flash("The rule is saved." if saved_rule.rule.enabled else "The rule is saved, and is off.")
            flash_added_subscribers(saved_rule.added_subscribers)
            if updated_count := saved_rule.updated_subscription_count:
                flash(f"The sending options are set for {format_count(updated_count, 'subscriber')}.")
            return redirect_to(url_for(".list_rules"))
    return form.render_page(
        "admin/rules/form.html",
        rule=rule,
        is_unreadable=bool(rule and not initial_definition and not form.is_posted),
        condition_rows=rows,
        dry_run=None if form.is_posted else rule_editing.simulate_rule(definition),
        **_build_select_options(form, rows),
        **_build_subscriber_summary(form.get_value("topic")),
        **rule_options.build_options_context(form.get_value("topic"), form),
        **build_subscriber_picker_context(),
    )


def _save_posted_rule(
    form: HtmlForm, rows: list[dict[str, str]], rule: Rule | None
) -> rule_actions.SavedRule:
    conditions = _parse_conditions(rows)
    metadata = form.parse_model(RuleMetadataForm)
    new_subscribers = form.parse_model(NewSubscribers)
    if len(conditions) < len(rows):
        raise InvalidInputError("The rule is not saved. Fix the conditions that are marked.")
    return rule_actions.save_rule(
        rule.id if rule else None,
        form.parse_model(RuleDefinition, conditions=conditions, topic=metadata.topic or _PLACEHOLDER_TOPIC),
        name=metadata.name,
        enabled=metadata.enabled,
        create_topic=not metadata.topic,
        new_subscribers=new_subscribers,
        option_changes=rule_options.parse_option_changes(metadata.topic or ""),
        actor=audit.build_actor(),
    )


def build_curated_topic_options(selected_topic: str) -> list[tuple[str, str]]:
    curated_topics = [
        topic.name for topic in topic_list.list_topics(limit=MAX_TOPIC_OPTIONS, curated=True).items
    ]
    labels = topic_list.get_topic_labels({*curated_topics, selected_topic} - {""})
    return sorted(labels.items(), key=lambda option: option[1].casefold())


def _build_select_options(form: HtmlForm, rows: list[dict[str, str]]) -> dict[str, Any]:
    """Return the select options. They include the form's current values, so that saving never drops one."""
    selected_type_keys, selected_sections = form.get_values("types"), form.get_values("sections")
    match_all_rule = RuleDefinition(topic=_PLACEHOLDER_TOPIC)
    selected_inactive_types = [
        event_type
        for event_type in event_types.get_types_by_key().values()
        if not event_type.is_active and event_type.key in selected_type_keys
    ]
    selectable_types = [
        event_type
        for event_type in (*event_types.list_active_types(), *selected_inactive_types)
        if match_all_rule.matches_event_type(event_type)
    ]
    types_by_section: dict[str, list[EventType]] = {}
    for event_type in selectable_types:
        types_by_section.setdefault(event_type.declaration.section, []).append(event_type)
    return {
        "types_by_section": types_by_section
        | {name: [] for name in selected_sections if name not in types_by_section},
        "disabled_packs": [
            pack.title
            for key, pack in load_packs().items()
            if key not in (CORE_PACK, *stored_settings.get_settings().packs)
        ],
        "unknown_type_keys": sorted(
            set(selected_type_keys) - {event_type.key for event_type in selectable_types}
        ),
        "subjects": condition_subjects.get_condition_subjects(
            selectable_types, (row["subject"] for row in rows)
        ),
        "comparison_labels": condition_subjects.COMPARISON_LABELS,
        "topic_options": build_curated_topic_options(form.get_value("topic")),
        "tags": [tag for tag in tags.list_tags() if tag.group in ("Event", "Actor", "Site")],
    }


def _build_subscriber_summary(topic: str) -> dict[str, Any]:
    if not topic:
        return {"topic": ""}
    return {
        "topic": topic,
        "subscriber_count": subscribers.count_subscribers([topic])[topic],
        "staff_subscribers": [
            subscriber
            for subscriber in subscribers.list_staff_subscribers(topic, limit=6).items
            if subscriber.enabled and not subscriber.unsubscribed_at
        ],
    }


@blueprint.get("/heard-by")
@allow_access(AdminRole.SUPPORT)
def show_topic_subscribers() -> ResponseReturnValue:
    topic = get_text_param("topic")
    return render_template(
        "admin/rules/_topic_changed.html",
        **_build_subscriber_summary(topic),
        **rule_options.build_options_context(topic),
    )


@blueprint.post("/rehearse")
@allow_access(AdminRole.EDITOR)
def preview_rule_matches() -> ResponseReturnValue:
    """Render the recent events that the posted rule matches.

    Conditions without a value are ignored, so that the list narrows as the admin types.
    """
    form = HtmlForm()
    rows = [row for row in _list_condition_rows(form) if row["value"].strip()]
    conditions, dry_run = _parse_conditions(rows), None
    with form:
        for row in rows:
            if "error" in row:
                raise InvalidInputError(row["error"])
        dry_run = rule_editing.simulate_rule(
            form.parse_model(RuleDefinition, conditions=conditions, topic=_PLACEHOLDER_TOPIC)
        )
    return render_template("admin/rules/_dry_run.html", dry_run=dry_run, errors=form.list_unrendered_errors())


@blueprint.post("/<int:rule_id>/switch")
@allow_access(AdminRole.EDITOR)
def toggle_rule(rule_id: int) -> ResponseReturnValue:
    rule_actions.set_rule_enabled(rule_id, parse_toggle_state(), audit.build_actor())
    return "", 204


@blueprint.post("/<int:rule_id>/delete")
@allow_access(AdminRole.EDITOR)
def delete_rule(rule_id: int) -> ResponseReturnValue:
    rule_actions.delete_rule(rule_id, audit.build_actor())
    flash("The rule is deleted. Its topic is kept.")
    return redirect_to(url_for(".list_rules"))
