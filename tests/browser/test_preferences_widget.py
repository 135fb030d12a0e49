"""The preferences on the example forum, the pages behind a mail's links, and the Embed screen."""

import re
from datetime import timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from notify.db import config_cache
from notify.inbox import tokens
from notify.recipients import directory, preferences
from notify.settings import stored_settings
from tests.support.browser import assert_accessible
from tests.support.forum import get_widget_frame, locate_badge, locate_widget_frame
from tests.support.sending import list_deliveries, publish_event, send_due_deliveries

expect.set_options(timeout=20_000)


def load_kim_preferences():
    config_cache.clear_cached_revision()
    return preferences.get_preferences(directory.get_recipient("kim").id)


def has_no_horizontal_overflow(frame):
    return frame.evaluate(
        "[...document.querySelectorAll('body *:not(option)')]"
        ".every((element) => element.getBoundingClientRect().right <= innerWidth + 0.5)"
    )


@pytest.fixture
def mobile_page(outbox, forum, browser):
    viewport = {"width": 320, "height": 640}
    with browser.new_context(
        viewport=viewport, is_mobile=True, has_touch=True, timezone_id="Pacific/Auckland", color_scheme="dark"
    ) as context:
        yield context.new_page()


def test_mobile_user_reads_reply_selects_daily_digest_and_unsubscribes(
    outbox, forum, mobile_page, advance_clock
):
    thread = forum.add_post("omar", "Earplugs?")["thread"]
    forum.add_post("ana", "Filtered ones", thread, replies_to="kim")
    locate_widget_frame(forum.open_page(mobile_page), "bell").get_by_role("button", name="1 unread").tap()
    reply = locate_widget_frame(mobile_page, "panel").get_by_role("link", name="Ana Silva replied to you")
    reply.wait_for()
    assert has_no_horizontal_overflow(mobile_page)
    assert has_no_horizontal_overflow(get_widget_frame(mobile_page, "panel"))
    expect(locate_widget_frame(mobile_page, "panel").get_by_text("Ana Silva")).to_have_count(1)
    assert (
        locate_widget_frame(mobile_page, "panel")
        .get_by_label("Ana Silva")
        .get_attribute("href")
        .endswith("/members/ana")
    )
    reply.tap()
    mobile_page.wait_for_url(f"**/threads/{thread}#post-2")
    send_due_deliveries()

    mobile_page.get_by_role("link", name="Settings").tap()
    form = locate_widget_frame(mobile_page, "preferences")
    form.get_by_label("How often to email").select_option("Daily")
    expect(form.get_by_text(re.compile(r"One email a day, at 9:00\sAM"))).to_be_visible()
    expect(form.get_by_label("Time zone")).to_have_value("Pacific/Auckland")
    expect(form.get_by_role("group", name="Replies").get_by_label("How often")).to_have_value("daily")
    assert has_no_horizontal_overflow(get_widget_frame(mobile_page, "preferences"))
    assert_accessible(get_widget_frame(mobile_page, "preferences"))

    forum.add_post("ana", "Or moulded ones", thread, replies_to="kim")
    forum.add_post("vera", "Ask @kim", thread)
    expect(locate_badge(mobile_page)).to_have_text("2")
    form.get_by_role("button", name="Change the time").tap()
    expect(form.get_by_label("Time of day")).to_be_in_viewport()
    form.get_by_label("Time of day").select_option("18:30")
    expect(form.get_by_role("group", name="Digests").get_by_text("Saved")).to_be_visible()
    forum.client.publish("forum.tipped", to=["kim"], title="Earplugs?", amount="1.50")
    (due_at,) = {
        row.due_at
        for row in list_deliveries(status="pending", recipient_id=directory.get_recipient("kim").id)
    }
    assert f"{due_at.astimezone(ZoneInfo('Pacific/Auckland')):%H:%M}" == "18:30"
    advance_clock(to=due_at + timedelta(seconds=1))
    send_due_deliveries()
    _, digest = [mail for mail in outbox.mails if mail.recipients == ["kim@example.test"]]
    assert digest.subject == "[Gig Guide] 3 new notifications"
    assert re.search("Discussions.*replied to you.*mentioned you.*Reactions.*tipped", digest.text, re.DOTALL)

    mobile_page.set_content(digest.html)
    assert has_no_horizontal_overflow(mobile_page)
    mobile_page.get_by_role("link", name="Unsubscribe").tap()
    expect(mobile_page.get_by_role("listitem")).to_have_text(["Replies", "Mentions", "Tips"])
    mobile_page.get_by_role("button", name="Unsubscribe").tap()
    expect(mobile_page.get_by_role("heading")).to_have_text("You are unsubscribed")
    assert_accessible(mobile_page)
    disabled_type_keys = {
        key for key, choice in load_kim_preferences().types.items() if choice.email is False
    }
    assert disabled_type_keys == {"discussion.reply", "discussion.mention", "forum.tipped"}
    mobile_page.get_by_role("button", name="Undo").tap()
    mobile_page.get_by_role("link", name="See all your notification preferences").tap()
    expect(mobile_page.get_by_role("group", name="Replies").get_by_label("Email")).to_be_checked()


def test_preference_change_saves_immediately_and_reverts_on_failure(forum, page):
    forum.client.follow("thread:9", "kim", title="Best venues?")
    form = locate_widget_frame(forum.open_page(page, "/settings"), "preferences")
    replies, mentions = (form.get_by_role("group", name=name) for name in ("Replies", "Mentions"))
    expect(form.get_by_role("group", name="Password reset")).to_contain_text("Always on")
    expect(form.get_by_role("group", name="Likes").get_by_role("switch")).to_have_count(1)
    replies.get_by_label("Email").press("Space")
    expect(replies.get_by_text("Saved")).to_be_visible()
    assert_accessible(get_widget_frame(page, "preferences"))

    form.get_by_label("All emails").uncheck()
    expect(mentions.get_by_label("Email")).to_be_disabled()
    form.get_by_label("All emails").check()
    form.get_by_role("switch", name="Quiet hours").check()
    form.get_by_label("Until").select_option("22:00")
    expect(form.get_by_label("Until")).to_have_value("07:00")
    topic = form.get_by_role("group", name="Best venues?")
    topic.get_by_label("Following").uncheck()
    expect(topic.get_by_text("Saved")).to_be_visible()
    stored_preferences = load_kim_preferences()
    assert [stored_preferences.types[f"discussion.{key}"].email for key in ("reply", "mention")] == [
        False,
        True,
    ]
    assert (stored_preferences.all_emails, stored_preferences.quiet_hours.end) == (True, "07:00")
    assert not forum.client.follows("thread:9", "kim")

    page.expected_errors.append("ERR_INTERNET_DISCONNECTED")
    page.context.route("**/api/preferences", lambda route: route.abort("internetdisconnected"))
    mentions.get_by_label("On-site").click()
    expect(mentions.get_by_text("Not saved. Try again.")).to_be_visible()
    expect(mentions.get_by_label("On-site")).to_be_checked()
    form.get_by_label("How often to email").select_option("Weekly")
    expect(form.locator("#view").get_by_text("Not saved. Try again.")).to_have_count(2)
    expect(mentions.get_by_label("How often")).to_have_value("instant")


def test_snippet_from_embed_screen_works_on_site(forum, admin_page):
    page = admin_page
    publish_event(to=["kim"])
    page.goto("/embed")
    preview = page.locator("#preview").frame_locator("iframe")
    expect(preview.get_by_role("button", name="2 unread notifications")).to_be_visible()
    page.get_by_label("Part", exact=True).select_option("One type's preferences")
    page.get_by_label("Type", exact=True).select_option("Replies")
    page.get_by_label("Switches").select_option("Email")
    page.get_by_label("Theme").select_option("Dark")
    page.get_by_label("Language").select_option("ru")
    page.get_by_text("Labels", exact=True).click()
    page.get_by_placeholder("Email", exact=True).fill('Kim\'s "post"')
    preview.get_by_label('Kim\'s "post"').uncheck()
    expect(preview.get_by_role("group").get_by_text("Сохранено")).to_be_visible()
    assert_accessible(page)
    snippet = page.locator("#snippet code").inner_text()

    page.get_by_label("Sites that may embed").fill(f"{forum.url}/threads/1\nshop.example")
    page.get_by_role("button", name="Save").click()
    page.get_by_text("The sites are saved.").wait_for()
    page.wait_for_load_state()  # over WebDriver BiDi, `goto` fails if the previous page is still loading
    config_cache.clear_cached_revision()
    assert stored_settings.get_settings().embed_origins == (forum.url, "https://shop.example")
    assert tokens.verify_token(page.locator(".own-bell").get_attribute("token")).recipient_key.startswith(
        "admin/"
    )

    form = locate_widget_frame(forum.open_embed_page(page, snippet), "preferences")
    expect(form.get_by_role("group", name="Ответы").get_by_role("switch")).to_have_count(1)
    expect(form.get_by_label('Kim\'s "post"')).to_be_checked()
    expect(form.locator("html")).to_have_attribute("data-theme", "dark")
