"""Formats times, numbers and HTML attributes for the Jinja templates."""

from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from babel.dates import format_timedelta
from markupsafe import Markup, escape

from notify.core import clock
from notify.settings import stored_settings


def format_relative_time(timestamp: datetime) -> str:
    offset = timestamp - clock.now()
    if timedelta(seconds=-45) < offset < timedelta(seconds=1):
        return "just now"
    return format_timedelta(offset, add_direction=True, locale="en")


def format_absolute_time(timestamp: datetime) -> str:
    local_time = timestamp.astimezone(ZoneInfo(stored_settings.get_settings().timezone))
    return f"{local_time:%d %b %Y, %H:%M:%S %Z}".lstrip("0")


def format_duration(duration: timedelta | float) -> str:
    """Format `duration`, a timedelta or a number of seconds, such as "5 minutes"."""
    return format_timedelta(
        duration if isinstance(duration, timedelta) else timedelta(seconds=duration), locale="en"
    )


def format_number(value: float) -> str:
    return f"{value:,}"


def format_count(count: int, singular: str, plural: str = "") -> str:
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def render_attributes(attributes: Mapping[str, object]) -> Markup:
    """Return HTML attributes, with hyphens for underscores. True gives a bare name; False and None, nothing.

    A value is escaped even if it is markup. This is not a macro, because a page can call it 1,000 times.
    """
    parts = []
    for name, value in attributes.items():
        if value is not None and value is not False:
            parts.append(f" {escape(name.replace('_', '-'))}")
            if value is not True:
                parts.append(f'="{escape(str(value))}"')
    return Markup("".join(parts))


JINJA_FILTERS: dict[str, Callable[..., str]] = {
    "format_relative_time": format_relative_time,
    "format_timestamp": format_absolute_time,
    "format_duration": format_duration,
    "format_number": format_number,
    "format_count": format_count,
}
