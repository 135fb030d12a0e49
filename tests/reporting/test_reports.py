"""Each figure of Reports agrees with the list that it opens."""

import csv
import html
import io
import re

import pytest

from notify.channels.contract import Outcome, Report
from notify.db.transactions import write_transaction
from notify.delivery import provider_reports
from notify.models.reports import CountedTable, Figure
from notify.monitoring import monitors
from notify.privacy import pruning
from notify.reporting import reports
from notify.reporting.reports import ReportFilter
from notify.settings import stored_settings
from notify.statistics import counting
from notify.web.admin import reports as reports_screen
from tests.support.database import on_both_databases
from tests.support.sending import (
    add_destination,
    build_recipient,
    build_recipients,
    declare_type,
    list_deliveries,
    publish_event,
    send_due_deliveries,
)
from tests.support.web import list_pages


@pytest.fixture(autouse=True)
def unlimited_refresh(monkeypatch):
    monkeypatch.setattr(reports, "MAX_REFRESH_SECONDS", 60)


def report_outcome(mail, outcome):
    mail_id = mail.message["Message-ID"].strip("<").partition("@")[0]
    provider_reports.record_reports([Report(outcome, mail_id, mail.recipients[0])])


def post_unsubscribe(client, mail, **form):
    client.post(re.search(r"/mail/unsubscribe/[\w-]+", mail.text)[0], data=form)


def get_totals(days=1, **criteria):
    reports.refresh_counters()
    totals = reports.build_report(ReportFilter(days=days, **criteria)).totals
    return {figure.value: totals[figure] for figure in Figure if totals[figure]}


def assert_figures_agree_with_lists(admin, path):
    links = re.findall(
        r'href="([^"]*(?:figure=|/reports/read)[^"]*)">(?:\s*<div[^>]*><span>[^<]*</span><strong>)?(\d+)',
        admin.get(path).text,
    )
    assert len(links) >= 2
    for url, count in links:
        page = admin.get(html.unescape(url)).text
        assert page.partition("<tbody")[2].count("<tr") == int(count), url


@pytest.fixture
def traffic(outbox, api, client, endpoint):
    declare_type("order")
    add_destination("crm", "webhook", {"url": endpoint.url}, topic="type:order")
    outbox.replies = {
        "gone@example.test": "550 5.1.1 User unknown",
        "spam@example.test": ["554 5.6.0 Bad content"],
    }
    publish_event(to=[*build_recipients(5), build_recipient("gone"), build_recipient("spam")])
    publish_event("order", to=[build_recipient("kim")])
    send_due_deliveries()
    mails = {mail.recipients[0].partition("@")[0]: mail for mail in outbox.mails}
    for name, outcome in (
        ("user0", Outcome.DELIVERED),
        ("user1", Outcome.BOUNCED),
        ("user2", Outcome.COMPLAINED),
    ):
        report_outcome(mails[name], outcome)
    post_unsubscribe(client, mails["kim"])
    api.post("/api/v1/recipients/user0/notices/read", json={"all": True})
    return mails


@on_both_databases
def test_figures_count_each_outcome_and_open_matching_lists(traffic, admin):
    assert get_totals() == {
        "sent": 7,
        "delivered": 3,
        "failed": 2,
        "bounced": 2,
        "complained": 1,
        "unsubscribed": 1,
        "read": 1,
    }
    assert get_totals(type="order") == {"sent": 2, "delivered": 1, "unsubscribed": 1}
    assert get_totals(medium="webhook") == get_totals(through="crm") == {"sent": 1}
    for path in ("/", "/reports", "/reports?days=30&type=general"):
        assert_figures_agree_with_lists(admin, path)


@on_both_databases
def test_figures_follow_retries_undo_erasure_and_pruning(traffic, admin, api, client, advance_clock):
    get_totals()
    [refused] = [row for row in list_deliveries(status="failed") if row.attempt_log[0]["fault"] == "refused"]

    api.post(f"/api/v1/deliveries/{refused.id}/retry")
    assert (get_totals()["failed"], get_totals()["sent"]) == (1, 7)
    assert_figures_agree_with_lists(admin, "/")
    send_due_deliveries()
    post_unsubscribe(client, traffic["kim"], undo="on")
    api.delete("/api/v1/recipients/user0")
    assert get_totals() == {"sent": 7, "delivered": 2, "failed": 1, "bounced": 2, "complained": 1}

    advance_clock(days=3)
    assert (get_totals(1), get_totals(7)["sent"]) == ({}, 7)
    stored_settings.update_settings(keep_deliveries_days=2)
    pruning.prune_expired_records(60)
    assert get_totals(7) == {}


def test_periodic_recount_corrects_a_block_that_was_not_marked(outbox, monkeypatch, advance_clock):
    publish_event(to=build_recipients(2))
    send_due_deliveries()
    get_totals()
    monkeypatch.setattr("notify.delivery.stats.mark_blocks_stale", lambda *arguments: None)
    publish_event(to=build_recipients(3))
    send_due_deliveries()
    assert get_totals() == {"sent": 2}

    advance_clock(hours=13)
    counting.update_counters()

    assert get_totals() == {"sent": 5}


def test_export_has_the_latency_percentiles(outbox, admin, advance_clock):
    for count, minutes in ((1, 50), (9, 4)):
        publish_event(to=build_recipients(count))
        advance_clock(minutes=minutes)
        send_due_deliveries()

    [row] = csv.DictReader(io.StringIO(admin.get("/reports/export.csv").text.lstrip("\ufeff")))

    assert (row["type"], row["medium"], row["destination"], row["sent"]) == ("general", "email", "smtp", "10")
    assert (row["median_seconds_at_most"], row["p95_seconds_at_most"]) == ("300", "3600")


def test_read_notices_are_listed_in_pages_and_a_group_counts_once(api, monkeypatch):
    monkeypatch.setattr(reports, "PAGE_SIZE", 2)
    for group_key in ("a", "a", None, None):
        publish_event(to=["kim"], group_key=group_key)
    api.post("/api/v1/recipients/kim/notices/read", json={"all": True})

    assert get_totals() == {"read": 3}
    first_page = reports.list_read_notices(ReportFilter(), None)
    last_page = reports.list_read_notices(ReportFilter(), first_page.next_cursor)
    assert (len(first_page.items), len(last_page.items), last_page.next_cursor) == (2, 1, None)


@pytest.mark.parametrize(
    ("outcome", "count", "is_tripped"),
    [
        (Outcome.BOUNCED, 3, False),
        (Outcome.BOUNCED, 4, True),
        (Outcome.COMPLAINED, 2, False),
        (Outcome.COMPLAINED, 3, True),
    ],
)
def test_built_in_monitor_trips_on_a_high_rate_and_recovers(
    outbox, admin, advance_clock, outcome, count, is_tripped
):
    publish_event(to=build_recipients(60))
    send_due_deliveries()
    for mail in outbox.mails[:count]:
        report_outcome(mail, outcome)

    send_due_deliveries()

    [monitor] = [monitor for monitor in monitors.list_monitors() if monitor.kind == "bounces"]
    assert bool(monitor.tripped_at) == is_tripped
    assert (admin.account.email in outbox.recipients) == is_tripped
    assert [admin.get(f"/monitors/{monitor.id}{suffix}").status_code for suffix in ("", "/edit")] == [
        200,
        200,
    ]
    advance_clock(hours=25)
    send_due_deliveries()
    assert monitors.get_monitor(monitor.id).tripped_at is None


@on_both_databases
@pytest.mark.parametrize("outcome", [Outcome.BOUNCED, Outcome.COMPLAINED])
def test_monitor_counts_a_digest_as_one_mail_toward_its_minimum(outbox, advance_clock, outcome):
    publish_event(to=[build_recipient(f"reader{index}") for index in range(50)])
    for _ in range(4):
        publish_event(to=build_recipients(3), group_key="likes")
    advance_clock(minutes=3)
    send_due_deliveries()

    tripped_states = []
    for digest in [mail for mail in outbox.mails if mail.recipients[0].startswith("user")]:
        report_outcome(digest, outcome)
        send_due_deliveries()
        tripped_states += [bool(row.tripped_at) for row in monitors.list_monitors() if row.kind == "bounces"]

    assert tripped_states == [False, False, True]


@pytest.mark.parametrize("path", ["/reports", "/reports/read"])
def test_screen_says_when_counting_is_unfinished(outbox, admin, monkeypatch, path):
    publish_event(to=build_recipients(1))
    send_due_deliveries()
    with write_transaction():
        for table in CountedTable:
            counting.mark_blocks_stale(table, [0])
    monkeypatch.setattr(reports, "MAX_REFRESH_SECONDS", -1)  # each request counts one block
    assert "still being counted" in admin.get(path).text
    counting.count_stale_blocks(60)
    assert "still being counted" not in admin.get(path).text


def test_types_are_paged_with_the_most_sent_first(outbox, create_admin_client, monkeypatch):
    for count in (1, 3, 2):
        declare_type(f"kind{count}")
        publish_event(f"kind{count}", to=build_recipients(count))
    send_due_deliveries()
    monkeypatch.setattr(reports_screen, "TYPE_PAGE_SIZE", 2)
    pages = list_pages(create_admin_client("support"), "/reports")
    assert [re.findall(r'href="/reports\?type=(\w+)"', page) for page in pages] == [
        ["kind3", "kind2"],
        ["kind1"],
    ]
