"""The routes that the preferences widget calls, whether it is embedded or on the hosted page."""

from datetime import datetime, time
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

from babel import dates
from flask import Blueprint, Response, request

from notify.core import limits
from notify.core.validators import StrictModel, get_time_zones
from notify.engine import preferences_link
from notify.models.recipients import RecipientKind, RecipientMedium
from notify.recipients import contact_options
from notify.recipients.preference_options import PreferenceOption, get_preference_options
from notify.recipients.preferences import WEEKDAYS
from notify.recipients.widget_preferences import WidgetPreferences, get_widget_preferences
from notify.rendering import formats
from notify.routing import preference_updates
from notify.routing.topics import following, topic_list
from notify.settings import stored_settings
from notify.web.middleware.access import allow_access
from notify.web.middleware.rate_limits import limiter
from notify.web.widget import authentication
from notify.web.widget.authentication import (
    PREFERENCES_LINK_RULE,
    PREVIEW_RECIPIENT_KEY,
    WIDGET_TOKEN_RULE,
    get_widget_caller,
    write_rate_limit,
)
from notify.web.widget.write_routes import WriteCall, register_write

blueprint = Blueprint("widget_preferences", __name__, url_prefix="/widget/api")

TOPIC_PAGE_SIZE = 20
_HALF_HOURS = tuple(f"{hour:02}:{minute:02}" for hour in range(24) for minute in (0, 30))
_TIME_ZONE_AREAS = (
    "Africa",
    "America",
    "Antarctica",
    "Asia",
    "Atlantic",
    "Australia",
    "Europe",
    "Indian",
    "Pacific",
)


class FollowStateRequest(StrictModel):
    following: bool


def _get_list_param(name: str) -> list[str]:
    return request.args.get(name, "").replace(",", " ").split()


def _group_options_by_section(mediums: set[RecipientMedium]) -> dict[str, list[PreferenceOption]]:
    """Return the types that pass the embed's filters, by section. Always-on sections are last."""
    included, excluded = _get_list_param("type") or _get_list_param("include"), _get_list_param("exclude")
    options_by_section: dict[str, list[PreferenceOption]] = {}
    for key, option in get_preference_options().items():
        visible_option = PreferenceOption(
            option.event_type,
            option.onsite and RecipientMedium.ONSITE in mediums,
            option.email and RecipientMedium.EMAIL in mediums,
            tuple(medium for medium in option.personal_mediums if medium in mediums),
        )
        if (key in included or not included) and key not in excluded and visible_option.mediums:
            options_by_section.setdefault(option.event_type.declaration.section, []).append(visible_option)
    return dict(
        sorted(
            options_by_section.items(),
            key=lambda item: all(option.event_type.declaration.always_on for option in item[1]),
        )
    )


@lru_cache(maxsize=256)
def _get_time_options(locale: str, *selected_values: str) -> dict[str, str]:
    """Return labels for every half hour and for `selected_values`, which the API can set to any time."""
    babel_locale = formats.resolve_babel_locale(locale)
    return {
        value: dates.format_time(time.fromisoformat(value), "short", locale=babel_locale)
        for value in sorted({*_HALF_HOURS, *selected_values})
    }


def _format_date(locale: str, time_zone: str, timestamp: datetime) -> str:
    local_time = timestamp.astimezone(ZoneInfo(time_zone))
    return dates.format_date(local_time, "long", formats.resolve_babel_locale(locale))


def _list_time_zones(*selected_values: str) -> list[str]:
    return sorted(
        {
            "UTC",
            *selected_values,
            *(time_zone for time_zone in get_time_zones().values() if time_zone.startswith(_TIME_ZONE_AREAS)),
        }
    )


@blueprint.get("/preferences")
@allow_access(WIDGET_TOKEN_RULE, PREFERENCES_LINK_RULE)
def show_preferences() -> Response:
    recipient = get_widget_caller()
    locale, current_preferences = (
        authentication.resolve_locale(recipient),
        get_widget_preferences(recipient),
    )
    has_bell = (
        recipient.key == PREVIEW_RECIPIENT_KEY
        or RecipientKind.from_key(recipient.key) is not RecipientKind.GUEST
    )
    hidden_parts = _get_list_param("hide") + (
        ["headings", "contacts", "schedule", "topics"] if _get_list_param("type") else []
    )
    requested_mediums = {medium for medium in RecipientMedium if medium in _get_list_param("channels")}
    mediums = (requested_mediums or set(RecipientMedium)) - (set() if has_bell else {RecipientMedium.ONSITE})
    sections = _group_options_by_section(mediums)
    visible_options = [option for options in sections.values() for option in options]
    contacts = None
    if "contacts" not in hidden_parts and not authentication.has_preferences_link():
        used_mediums = {medium for option in visible_options for medium in option.personal_mediums}
        contacts = contact_options.get_contact_options(recipient.id, used_mediums)
    quiet_hours = (
        (current_preferences.quiet_hours.start, current_preferences.quiet_hours.end)
        if current_preferences.quiet_hours
        else ("22:00", "07:00")
    )
    time_zone = current_preferences.timezone or stored_settings.get_settings().timezone
    day_names = dates.get_day_names("wide", "stand-alone", formats.resolve_babel_locale(locale))
    return authentication.render_widget_template(
        "_preferences.html",
        locale,
        preferences=current_preferences,
        sections=sections,
        contacts=contacts,
        is_preview=recipient.key == PREVIEW_RECIPIENT_KEY,
        format_date=partial(_format_date, locale, time_zone),
        is_single_type=bool(_get_list_param("type")),
        hidden_parts=hidden_parts,
        # Destination subscriptions have recipient_id NO_ID, so that id must not be queried.
        followed_page=recipient.id
        and "topics" not in hidden_parts
        and topic_list.list_recipient_subscriptions(
            recipient.id, limit=TOPIC_PAGE_SIZE, tenant=recipient.tenant
        ),
        quiet_hours=quiet_hours,
        time_options=_get_time_options(locale, current_preferences.digest.at, *quiet_hours),
        weekday_options={day: day_names[index].capitalize() for index, day in enumerate(WEEKDAYS)},
        time_zone=time_zone,
        time_zones=_list_time_zones(time_zone),
    )


@register_write(blueprint, "PATCH /preferences", WidgetPreferences, other_rules=[PREFERENCES_LINK_RULE])
def update_preferences(calls: list[WriteCall[WidgetPreferences]]) -> None:
    if entries := [(call.caller, call.body) for call in calls if call.caller.key != PREVIEW_RECIPIENT_KEY]:
        preference_updates.save_preferences_by_reference(entries)


# The limit is not on the view, because its key needs the authenticated caller.
@limiter.limit(limits.PREFERENCES_LINK_RATE, key_func=lambda: get_widget_caller().key)
def _send_limited_link() -> None:
    preferences_link.send_preferences_link(get_widget_caller())


@blueprint.post("/email-link")
@allow_access(WIDGET_TOKEN_RULE)
@write_rate_limit
def send_preferences_link() -> tuple[str, int]:
    _send_limited_link()
    return "", 204


@blueprint.get("/topics/<int:cursor>")
@allow_access(WIDGET_TOKEN_RULE, PREFERENCES_LINK_RULE)
def list_followed_topics(cursor: int) -> Response:
    recipient = get_widget_caller()
    followed_page = recipient.id and topic_list.list_recipient_subscriptions(
        recipient.id, cursor=cursor, limit=TOPIC_PAGE_SIZE, tenant=recipient.tenant
    )
    return authentication.render_widget_template(
        "_topics.html", authentication.resolve_locale(recipient), followed_page=followed_page
    )


@blueprint.patch("/topics/<int:subscription_id>")
@allow_access(WIDGET_TOKEN_RULE, PREFERENCES_LINK_RULE)
@write_rate_limit
def set_follow_state(subscription_id: int) -> tuple[str, int]:
    body = FollowStateRequest.model_validate_json(request.get_data())
    following.set_follow_state(get_widget_caller(), subscription_id, body.following)
    return "", 204
