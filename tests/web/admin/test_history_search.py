"""Activity and Deliveries find what they show, and credit history to the right destination."""

import csv
import html
import io
import re
from datetime import UTC, datetime

from notify.delivery import destination_removal
from notify.destinations import store
from notify.recipients import directory
from notify.reporting import delivery_list, reports
from notify.reporting.delivery_filters import DeliveryFilter
from notify.reporting.reports import ReportFilter
from notify.settings import stored_settings
from tests.support.database import on_both_databases
from tests.support.sending import add_destination, declare_type, publish_event, send_due_deliveries


def list_titles(client, path, **params):
    return list(
        map(html.unescape, re.findall(r"data-row-link>([^<]+)", client.get(path, query_string=params).text))
    )


@on_both_databases
def test_address_search_finds_mail_sent_before_the_address_changed(outbox, admin):
    publish_event(title="Before", to=[{"id": "kim", "email": "Old@example.test"}])
    send_due_deliveries()
    directory.save_recipient("kim", directory.RecipientDetails(email="new@example.test"))
    publish_event(title="After", to=["kim"])
    send_due_deliveries()
    assert list_titles(admin, "/deliveries", q="old@example.test") == ["Before"]
    assert list_titles(admin, "/deliveries", q="new@example.test") == ["After", "Before"]

    publish_event(title="New holder", to=[{"id": "ana", "email": "old@example.test"}])

    assert list_titles(admin, "/deliveries", q="OLD@example.test") == ["New holder", "Before"]


@on_both_databases
def test_activity_search_finds_the_shown_title_quoted_values_and_keys(admin):
    declare_type("order", title="Order confirmation")
    declare_type("reset", title="Sign-in code", sensitive=True)
    publish_event("order", title="", idempotency_key="shop:1042:paid")
    publish_event(title="Sold", data={"product": 'The 27" screen', "path": "C:\\orders"})
    publish_event("reset", to=["kim"], idempotency_key="reset:t0ken", send_at="2100-01-01T00:00:00Z")

    for text, expected_titles in {
        "order CONFIRMATION": ["Order confirmation"],
        '"Order confirmation"': ["Order confirmation"],
        "1042:paid": ["Order confirmation"],
        '27" screen': ["Sold"],
        "C:\\orders": ["Sold"],
        "sign-in code": ["Sign-in code"],
        "reset:t0ken": ["Sign-in code"],
        "reset:t0": [],  # a substring search would reveal a sensitive key one character at a time
    }.items():
        assert list_titles(admin, "/activity", q=text) == expected_titles, text


def test_activity_csv_uses_the_site_timezone(advance_clock, admin):
    stored_settings.update_settings(timezone="Asia/Tokyo")
    advance_clock(to=datetime(2031, 1, 1, 15, 30, tzinfo=UTC))
    publish_event(title="After midnight")
    text = admin.get("/activity/export?type=general&from=2031-01-02").text
    [row] = csv.DictReader(io.StringIO(text))
    assert re.fullmatch(r"2031-01-02T00:30:\d\d\+09:00", row["time"])


@on_both_databases
def test_history_of_a_removed_destination_is_not_credited_to_a_new_one_with_its_key(outbox, admin):
    settings = store.get_destination("smtp").own_settings

    def send_through_new_relay(title):
        add_destination("relay", "smtp", settings, title=title)
        stored_settings.update_settings(mail_destination="relay")
        publish_event(title=f"Through {title}", to=[{"email": "kim@example.test"}])
        send_due_deliveries()
        stored_settings.update_settings(mail_destination="smtp")
        reports.refresh_counters()

    send_through_new_relay("First")
    destination_removal.remove_destination(store.get_destination("relay"))
    send_through_new_relay("Second")

    new_row, old_row = delivery_list.list_deliveries(DeliveryFilter()).rows
    assert (new_row.destination_title, old_row.destination_title) == ("Second", "relay (removed)")
    assert list_titles(admin, "/deliveries", destination="relay") == ["Through Second"]
    assert "Through First" not in admin.get("/settings/destinations/relay").text
    old_page = admin.get(f"/deliveries/{old_row.id}").text
    assert "Through relay (removed)" in old_page
    assert "/settings/destinations/relay" not in old_page
    assert "/settings/destinations/relay" in admin.get(f"/deliveries/{new_row.id}").text
    breakdown = reports.build_report(ReportFilter()).breakdowns["through"]
    assert {key: counts["sent"] for key, counts in breakdown.items()} == {"relay": 1, "relay (removed)": 1}
    assert list_titles(admin, "/deliveries", figure="sent", through="relay (removed)") == ["Through First"]
