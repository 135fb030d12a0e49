"""Render several events as one message: alerts for staff and digests for users."""

from collections.abc import Sequence
from dataclasses import replace
from gettext import NullTranslations
from typing import Any, NamedTuple

from notify.core import clock, i18n
from notify.message import Entry, EventContent, RecipientContext, Severity, SiteInfo
from notify.rendering import formats
from notify.rendering.autolink import link_urls
from notify.rendering.escaping import escape_html, escape_multiline_html, sanitize_link, sanitize_url
from notify.rendering.frame import RenderedMail, get_mail_frame
from notify.rendering.layout import MailLayout
from notify.rendering.plain_text import to_single_line, truncate_text
from notify.rendering.tags import build_event_tags, build_recipient_tags, get_region

# With 25 entries of this length, a mail stays below Gmail's clipping size.
_ALERT_MESSAGE_CHARS = 1_200
_DIGEST_MESSAGE_CHARS = 240
_PREHEADER_CHARS = 140

_SEVERITY_COLOURS = {
    Severity.INFO: "#5b6472",
    Severity.LOW: "#1f6fb2",
    Severity.MEDIUM: "#946200",
    Severity.HIGH: "#c2410c",
    Severity.CRITICAL: "#c01c28",
}


def translate_severity(severity: Severity, translations: NullTranslations) -> str:
    return {
        Severity.INFO: translations.gettext("Info"),
        Severity.LOW: translations.gettext("Low"),
        Severity.MEDIUM: translations.gettext("Medium"),
        Severity.HIGH: translations.gettext("High"),
        Severity.CRITICAL: translations.gettext("Critical"),
    }[severity]


def _format_event_count(count: int, translations: NullTranslations) -> str:
    return translations.ngettext("{count} new event", "{count} new events", count).format(count=count)


def format_alert_heading(site: SiteInfo, entries: Sequence[Entry]) -> str:
    translations, count = i18n.load_translations("mail", site.locale), sum(entry.count for entry in entries)
    highest = translate_severity(
        max((entry.severity for entry in entries), key=lambda severity: severity.rank), translations
    )
    if count == 1:
        return to_single_line(f"[{site.name}] {highest}: {entries[0].title}")
    summary = translations.gettext("{events} (highest: {severity})")
    return to_single_line(
        f"[{site.name}] " + summary.format(events=_format_event_count(count, translations), severity=highest)
    )


class CapWarning(NamedTuple):
    """The content of the message that is sent when an hourly cap first stops an event."""

    hourly_cap: int
    event_count: int  # the events that the cap has stopped so far
    highest_severity: Severity
    log_url: str


def build_cap_entry(locale: str, warning: CapWarning) -> Entry:
    """Return the only entry of the message for `warning`."""
    translations = i18n.load_translations("mail", locale)
    events = translations.ngettext(
        "{count} more alert was due this hour", "{count} more alerts were due this hour", warning.event_count
    )
    title = translations.gettext("{events} (highest: {severity})").format(
        events=events.format(count=warning.event_count),
        severity=translate_severity(warning.highest_severity, translations),
    )
    limit_message = translations.ngettext(
        "The limit of {count} message an hour was reached.",
        "The limit of {count} messages an hour was reached.",
        warning.hourly_cap,
    )
    log_message = translations.gettext(
        "Past the limit, only the first critical event of the hour is sent. "
        "The rest is in the activity log, with any that follow."
    )
    message = f"{limit_message.format(count=warning.hourly_cap)} {log_message}"
    return Entry(title, clock.now(), message, severity=warning.highest_severity, log_url=warning.log_url)


def format_cap_heading(site: SiteInfo, cap_entry: Entry) -> str:
    return to_single_line(f"[{site.name}] {cap_entry.title}")


class _BundleMailBuilder:
    def __init__(self, site: SiteInfo, layout: MailLayout, recipient: RecipientContext) -> None:
        self.tags: dict[str, Any] = build_recipient_tags(
            build_event_tags(site, EventContent("", clock.now())), recipient
        )
        self.frame = get_mail_frame(layout, self.tags["locale"])
        self.frame.create_scope(self.tags)
        self.translations, self.fragments = self.frame.translations, self.frame.theme.fragments
        self._html: list[str] = []
        self._text: list[str] = []

    def add_text(self, fragment_name: str, text: str) -> None:
        self._html.append(
            self.fragments[fragment_name](text=escape_html(text), align=self.frame.theme.alignments["start"])
        )
        self._text.append(text)

    def add_note(self, note: Entry) -> None:
        self.add_text("heading1", note.title)
        self.add_text("text", note.message)
        if url := sanitize_url(note.log_url):
            self.add_link("text", self.translations.gettext("View in the log"), url)

    def add_link(self, fragment_name: str, label: str, url: str) -> None:
        """Add `label` as a link, or as text if `url` is empty or unsafe."""
        if not (url := sanitize_link(url)):
            self.add_text(fragment_name, label)
            return
        link = self.fragments["link"](url=escape_html(url), label=escape_html(label))
        self._html.append(
            self.fragments[fragment_name](text=link, align=self.frame.theme.alignments["start"])
        )
        self._text.append(f"{label}: {url}")

    def add_entry(self, entry: Entry, max_chars: int, *, for_staff: bool, with_severity: bool) -> None:
        title, link = to_single_line(entry.title), sanitize_link(entry.link)
        count_suffix = f" ×{entry.count}" if entry.count > 1 else ""
        message = truncate_text(entry.message.strip(), max_chars)
        time = formats.format_datetime(entry.time, get_region(self.tags))
        heading = (
            self.fragments["strong_link" if link else "strong"](
                url=escape_html(link), label=escape_html(title)
            )
            + count_suffix
        )
        lines, note = [title + count_suffix, message, time, link], escape_html(time)
        if with_severity:
            severity = translate_severity(entry.severity, self.translations)
            badge = self.fragments["pill"](
                colour=_SEVERITY_COLOURS[entry.severity], text=escape_html(severity)
            )
            heading, lines[0] = f"{badge}&nbsp; {heading}", f"{severity}: {lines[0]}"
        if link:
            note += " · " + self.fragments["link"](
                url=escape_html(link), label=escape_html(self.translations.gettext("Open"))
            )
        if for_staff and (log_url := sanitize_url(entry.log_url)):
            label = self.translations.gettext("View in the log")
            note += " · " + self.fragments["link"](url=escape_html(log_url), label=escape_html(label))
            lines.append(f"{label}: {log_url}")
        body = message and f"<div>{link_urls(escape_multiline_html(message), self.fragments['link'])}</div>"
        self._html.append(self.fragments["entry"](text=heading + body + self.fragments["note"](text=note)))
        self._text.append("\n".join(filter(None, lines)))

    def build_mail(self, subject: str, entries: Sequence[Entry], reason: str) -> RenderedMail:
        titles = to_single_line(" · ".join(entry.title for entry in entries))
        self.tags["preheader"] = truncate_text(titles, _PREHEADER_CHARS)
        body = "".join(self._html), "\n\n".join(self._text)
        reason = to_single_line(reason.format(site=self.tags["siteName"]))
        return self.frame.wrap_body(self.tags, to_single_line(subject), body, reason)


def _format_alert_reason(builder: _BundleMailBuilder, recipient: RecipientContext) -> str:
    if recipient.unfollow_url:
        return ""
    return builder.translations.gettext("You received this because you are on an alert list of {site}.")


def render_alert_mail(
    site: SiteInfo, layout: MailLayout, recipient: RecipientContext, entries: Sequence[Entry]
) -> RenderedMail:
    builder = _BundleMailBuilder(site, layout, recipient)
    builder.add_text(
        "heading1", _format_event_count(sum(entry.count for entry in entries), builder.translations)
    )
    for entry in entries:
        max_chars = _ALERT_MESSAGE_CHARS * max(25 // len(entries), 1)
        builder.add_entry(entry, max_chars, for_staff=True, with_severity=True)
    subject = format_alert_heading(replace(site, locale=builder.tags["locale"]), entries)
    return builder.build_mail(subject, entries, _format_alert_reason(builder, recipient))


def render_cap_mail(
    site: SiteInfo, layout: MailLayout, recipient: RecipientContext, warning: CapWarning
) -> RenderedMail:
    builder = _BundleMailBuilder(site, layout, recipient)
    entry = build_cap_entry(builder.tags["locale"], warning)
    builder.add_note(entry)
    return builder.build_mail(
        format_cap_heading(site, entry), [entry], _format_alert_reason(builder, recipient)
    )


def render_digest_mail(
    site: SiteInfo,
    layout: MailLayout,
    recipient: RecipientContext,
    entries: Sequence[Entry],
    omitted_count: int,
    omitted_entries: Sequence[Entry] = (),
) -> RenderedMail:
    """Render `entries` by section. `omitted_count` is the number of notifications not in `entries`.

    `omitted_entries` are some or all of those, and are listed by title only.
    """
    builder = _BundleMailBuilder(site, layout, recipient)
    translations, count = builder.translations, sum(entry.count for entry in entries) + omitted_count
    title = translations.ngettext("{count} new notification", "{count} new notifications", count).format(
        count=count
    )
    builder.add_text("heading1", title)
    sections: dict[str, list[Entry]] = {"": []}
    for entry in entries:
        sections.setdefault(entry.section, []).append(entry)
    for section, section_entries in sections.items():
        if section:
            builder.add_text("section", section)
        for entry in section_entries:
            builder.add_entry(entry, _DIGEST_MESSAGE_CHARS, for_staff=False, with_severity=False)
    if omitted_count:
        label = translations.ngettext("and {count} more", "and {count} more", omitted_count)
        builder.add_link("entry", label.format(count=omitted_count), builder.tags.get("siteUrl") or "")
    for entry in reversed(omitted_entries):
        builder.add_link("text", to_single_line(entry.title), entry.link)
    reason = translations.gettext(
        "You received this because {site} sends you some notifications as a digest."
    )
    return builder.build_mail(f"[{site.name}] {title}", entries, reason)
