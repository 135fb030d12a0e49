from datetime import timedelta

from playwright.sync_api import expect

from notify.activity import event_log
from notify.core import clock
from notify.db.transactions import write_transaction
from notify.recipients import directory
from notify.routing.topics import subscribers
from notify.settings import stored_settings
from tests.support.browser import assert_accessible
from tests.support.sending import add_destination, build_recipient, publish_event, send_due_deliveries


def test_rule_routes_orders_over_500_to_slack(admin_page, endpoint):
    page = admin_page
    stored_settings.update_settings(packs=["store"])
    add_destination("sales", "slack", {"url": endpoint.url}, title="Sales channel")
    publish_event("store.order", title="Order 1", amount=80)
    publish_event("store.order", title="Order 2", amount=900, data={"order_number": "2"})

    page.goto("/settings/destinations/sales")
    page.get_by_role("link", name="New rule").click()
    page.get_by_label("Name", exact=True).fill("Large orders")
    page.get_by_label("Order confirmation").check()
    page.get_by_role("button", name="Add condition").click()
    page.get_by_label("Field", exact=True).select_option(label="Amount")
    page.get_by_label("Comparison").select_option(label="is over")
    page.get_by_label("Value", exact=True).fill("500")
    expect(page.get_by_label("Sales channel")).to_be_checked()
    page.get_by_text("Override the text").click()
    page.get_by_label("Title optional").fill("Large order ")
    page.get_by_text("Insert tag").click()
    page.get_by_role("button", name="Order number").click()
    expect(page.locator("#dry-run .hit")).to_have_text(["Large order 2"])
    assert_accessible(page)
    page.get_by_role("button", name="Create rule").click()
    expect(page.get_by_text("Order confirmation, when Amount is over 500")).to_be_visible()
    assert_accessible(page)

    publish_event("store.order", amount=500, data={"order_number": "3"})
    large_order = publish_event(
        "store.order", to=[build_recipient("kim")], amount="500.01", data={"order_number": "4"}
    )
    send_due_deliveries()
    assert [request.json["text"] for request in endpoint.requests] == ["[My site] Info: Large order 4"]

    page.goto(f"/activity/{large_order.id}")
    expect(page.get_by_role("row", name="Sales channel")).to_contain_text("Sent")
    assert_accessible(page)


def test_critical_alerts_are_mailed_to_two_addresses_every_15_minutes(admin_page, outbox, advance_clock):
    page = admin_page
    page.goto("/settings/alerts")
    page.get_by_label("Send alerts").check()
    page.get_by_label("Addresses").fill("ana@example.test\nkim@example.test")
    page.get_by_label("Minimum severity").select_option(label="Critical")
    page.get_by_label("Send", exact=True).select_option(label="Every 15 minutes")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_text("Alerts are saved, and on.")).to_be_visible()

    page.get_by_label("Hourly cap").fill("5")
    page.get_by_role("button", name="Send a test").click()
    expect(page.locator("#test")).to_contain_text("unsaved changes")
    expect(page.get_by_text("Accepted", exact=True)).to_have_count(2)
    assert_accessible(page)
    outbox.mails.clear()

    page.expected_errors.append("status of 401")  # advancing the clock expires the bell's token
    advance_clock(to=clock.now().replace(minute=1) + timedelta(hours=1))
    for title, severity in (("Disk full", "critical"), ("Slow page", "high"), ("Backup failed", "critical")):
        publish_event(title=title, severity=severity)
    send_due_deliveries()
    assert outbox.mails == []
    advance_clock(minutes=14)
    send_due_deliveries()
    assert sorted(outbox.recipients) == ["ana@example.test", "kim@example.test"]
    assert {mail.subject for mail in outbox.mails} == {"[Shop] 2 new events (highest: Critical)"}

    page.goto(outbox.mails[0].text.partition("View in the log: ")[2].split()[0])
    expect(page.locator("[data-row-link]")).to_have_text(["Backup failed", "Slow page", "Disk full"])
    page.get_by_label("Severity").select_option(label="High")
    expect(page.locator("[data-row-link]")).to_have_text(["Slow page"])
    assert "severity=high" in page.url
    assert "severity=high" in page.get_by_role("link", name="Export CSV").get_attribute("href")
    assert_accessible(page)


def test_search_further_back_continues_until_match(admin_page, monkeypatch):
    monkeypatch.setattr(event_log, "SEARCH_SCAN_ROWS", 1)
    monkeypatch.setattr(event_log, "SEARCH_TIMEOUT_SECONDS", 0)
    with write_transaction():
        for title in ["Needle", *["Hay"] * 160]:
            publish_event(title=title)
    admin_page.goto("/activity?q=needle")
    admin_page.get_by_role("link", name="Search further back").click()
    expect(admin_page.locator("[data-row-link]")).to_have_text(["Needle"])


def test_topic_is_created_and_subscribers_are_selected_from_lists(admin_page):
    page = admin_page
    for key, name in (("u1", "Kim Lee"), ("u2", "Ana Silva")):
        directory.save_recipient(key, directory.RecipientDetails(name=name))
    page.goto("/topics")
    page.get_by_role("button", name="New topic").click()
    page.get_by_label("Name", exact=True).fill("on-call")
    page.get_by_role("button", name="Create topic").click()
    page.get_by_label("owner@example.com").check()
    for text, name in (("kim", "Kim Lee"), ("silva", "Ana Silva")):
        page.get_by_label("The site's recipients", exact=True).fill(text)
        page.get_by_label(name).check()
    assert_accessible(page)
    page.get_by_role("button", name="Add subscribers").click()

    with page.expect_response("**/switch"):
        page.get_by_role("switch", name="Kim Lee").uncheck()
    assert_accessible(page)
    assert [
        (subscriber.key, subscriber.enabled) for subscriber in subscribers.list_followers("on-call").items
    ] == [
        ("u2", True),
        ("u1", False),
    ]
    assert [
        subscriber.subscriber_type for subscriber in subscribers.list_staff_subscribers("on-call").items
    ] == ["admin"]

    page.goto("/settings/packs")
    page.get_by_role("button", name="Turn on Store").click()
    assert_accessible(page)
    page.get_by_role("dialog").get_by_role("button", name="Turn on").click()
    expect(page.get_by_text("which has 1 subscriber.")).to_be_visible()
