from datetime import UTC, datetime
from pathlib import Path

import pytest
from babel.messages.extract import extract_from_dir
from babel.messages.pofile import read_po
from lxml import html

from notify import rendering
from notify.core import i18n
from notify.message import Entry, RecipientContext, Severity, SiteInfo
from notify.rendering.bundles import (
    CapWarning,
    format_alert_heading,
    render_alert_mail,
    render_cap_mail,
    render_digest_mail,
)
from notify.rendering.layout import MailLayout
from notify.rendering.validation import get_clipping_warning

NOON = datetime(2027, 3, 1, 12, tzinfo=UTC)
SHOP = SiteInfo("Shop")
LOG_URL = "https://n.example/log?type=disk&day=2027-03-01"
DISK = Entry("Disk <full>", NOON, "2% & <falling>", severity=Severity.HIGH, log_url=LOG_URL)


def test_alert_heading_shows_single_title_or_event_count():
    assert format_alert_heading(SHOP, [DISK]) == "[Shop] High: Disk <full>"
    down = Entry("Down", NOON, severity=Severity.CRITICAL, count=3)
    assert format_alert_heading(SHOP, [DISK, down]) == "[Shop] 4 new events (highest: Critical)"


@pytest.mark.parametrize(
    ("count", "expected"), [(2, "2 новых события"), (11, "11 новых событий"), (21, "21 новое событие")]
)
def test_alert_count_uses_recipient_locale(count, expected):
    mail = render_alert_mail(
        SHOP, MailLayout(), RecipientContext(locale="ru-RU"), [Entry("x", NOON, count=count)]
    )
    assert expected in mail.subject


def test_alert_shows_severity_message_time_and_log_link():
    mail = render_alert_mail(SHOP, MailLayout(), RecipientContext(timezone="Asia/Tokyo"), [DISK])
    page = html.fromstring(mail.html)
    assert page.xpath("//a[.='View in the log']/@href") == [LOG_URL]
    for part in ("High", DISK.title, DISK.message, "9:00"):
        assert part in mail.text
        assert part in page.text_content()


def test_full_alert_with_long_messages_is_not_clipped():
    entries = [Entry("Ошибка", NOON, "я" * 50_000, log_url=LOG_URL)] * 25
    assert not get_clipping_warning(render_alert_mail(SHOP, MailLayout(), RecipientContext(), entries))


def test_hourly_cap_message_links_to_activity_log():
    mail = render_cap_mail(SHOP, MailLayout(), RecipientContext(), CapWarning(20, 3, Severity.HIGH, LOG_URL))
    assert mail.subject == "[Shop] 3 more alerts were due this hour (highest: High)"
    assert "20 messages an hour" in mail.text
    assert LOG_URL in mail.text
    assert "Info" not in mail.text


def test_digest_is_grouped_by_section_and_omits_log_links():
    sections = {"First": "Orders", "Second": "Forum", "Third": "Orders"}
    entries = [Entry(title, NOON, section=section, log_url=LOG_URL) for title, section in sections.items()]
    mail = render_digest_mail(SHOP, MailLayout(), RecipientContext(), entries, omitted_count=4)
    assert mail.subject == "[Shop] 7 new notifications"
    first_lines = [part.splitlines()[0] for part in mail.text.split("\n\n")[1:-1]]
    assert first_lines == ["Orders", "First", "Third", "Forum", "Second", "and 4 more"]
    assert "n.example" not in mail.html + mail.text


@pytest.mark.parametrize("locale", ["de", "es", "fr", "ru"])
def test_each_catalogue_translates_every_message(locale):
    used = {extracted[2] for extracted in extract_from_dir(Path(rendering.__file__).parent)}
    with (i18n.TRANSLATIONS_DIRECTORY / locale / "mail.po").open("rb") as catalogue:
        assert {message.id for message in read_po(catalogue) if message.id and message.string} == used
