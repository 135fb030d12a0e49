import io
import re
import threading
from datetime import timedelta

from sqlalchemy import func, select

from notify.activity.actor import NO_ACTOR
from notify.catalog import type_editing
from notify.core import clock, limits
from notify.db.base import db
from notify.db.transactions import get_connection, write_transaction
from notify.destinations import store
from notify.importing import import_jobs
from notify.inbox import read_state
from notify.models.addresses import OptOutScope
from notify.models.destinations import DestinationState
from notify.models.events import Event
from notify.models.recipients import SuppressionCause
from notify.publishing import announcements, fan_out
from notify.recipients import directory, preferences, suppressions
from notify.reporting import timeline
from notify.routing.topics import subscriptions
from notify.web.admin import select_options
from tests.support.database import on_both_databases
from tests.support.importing import import_csv, upload_csv
from tests.support.preferences import apply_preferences
from tests.support.recipient_choices import add_opt_outs, mark_notices_read
from tests.support.sending import (
    build_recipient,
    declare_type,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)
from tests.support.web import HTMX_HEADERS, extract_page_text

ANNOUNCEMENT_FORM = {
    "topic": "news",
    "title": "Open <b>late</b>",
    "message": "Until ten.",
    "link": "",
    "once": "a",
}


def get_recipient_url(key):
    return f"/recipients/{directory.get_recipient(key).id}"


def wait_for_imports():
    for thread in threading.enumerate():
        if thread.name == import_jobs.THREAD_NAME:
            thread.join()


def test_timeline_explains_each_unsent_mail(outbox, admin):
    for key in ("off", "refused", "digest"):
        declare_type(key)
    declare_type("reset", sensitive=True)
    type_editing.update_overrides("off", email=False)
    type_editing.update_overrides("digest", frequency="weekly")
    publish_event(to=[build_recipient("kim", name="<i>Kim</i>")], title="Went")
    send_due_deliveries()
    add_opt_outs([directory.get_recipient("kim").id], OptOutScope.TYPE, "refused")
    for key in ("off", "refused", "digest"):
        publish_event(key, to=["kim"])
    publish_event("reset", to=["kim"], title="Code 481516")
    suppressions.suppress_address("kim@example.test", SuppressionCause.BOUNCED, "550 No such user")
    publish_event(to=["kim"])

    page = admin.get(get_recipient_url("kim"))

    for expected_text in (
        "Sent To kim@example.test",
        "An admin switched off email for this type",
        "email was turned off for this person. That was on",
        "digest. It will be sent on",
        "The address bounced before",
        "550 No such user",
        "Content hidden",
    ):
        assert expected_text in extract_page_text(page)
    assert "481516" not in page.text
    assert "<i>Kim" not in page.text


def test_timeline_explains_read_capped_paused_and_missing_address(outbox, admin):
    declare_type("reply", only_if_unread=True)
    declare_type("like", channels=["onsite"])
    publish_event(to=["kim"])
    publish_event("like", to=["kim"])
    kim = directory.save_recipient("kim", directory.RecipientDetails(email="kim@example.test"))
    publish_event("reply", to=["kim"])
    mark_notices_read(kim, read_state.MarkReadRequest(all=True))
    subscriptions.subscribe_recipient(
        "orders", kim, subscriptions.SubscriptionOptions(hourly_cap=1), staff=False, locked=False
    )
    for index in range(3):
        publish_event(topics=["orders"], title=f"Order {index}")
    send_due_deliveries()
    with write_transaction():
        paused = {"paused_at": clock.now(), "next_probe_at": clock.now() + timedelta(hours=1)}
        db.session.merge(DestinationState(destination_id=store.find_destination("smtp").id, **paused))
    publish_event(to=["kim"])

    page = extract_page_text(admin.get(get_recipient_url("kim")))

    for expected_text in (
        "This person has no email address. They have been given one since",
        "This type has no email",
        "It was read on the site first",
        "The hourly cap was reached",
        "It is pending for Mail server, which has been paused since",
        "See the pause",
    ):
        assert expected_text in page


def test_timeline_explains_hidden_notices(admin):
    for key in ("off", "refused", "back_on"):
        declare_type(key)
    kim = directory.save_recipient("kim")
    apply_preferences(kim, preferences.RecipientPreferences(types={"refused": {"onsite": False}}))
    for key in ("off", "back_on"):
        type_editing.update_overrides(key, onsite=False)
    for key in ("off", "refused", "back_on"):
        publish_event(key, to=["kim"])
    type_editing.update_overrides("back_on", onsite=True)
    page = extract_page_text(admin.get(get_recipient_url("kim")))
    assert re.findall(r"Not shown (.*?)\.", page) == [
        "An admin or this person had turned off this type in the bell at the time",
        "This person turned off this type in the bell",
        "An admin switched off On-site for this type",
    ]
    assert "in the bell. That was on" in page


@on_both_databases
def test_timeline_shows_only_events_scheduled_for_the_recipient(admin):
    keys, send_at = [f"u{index:02}" for index in range(1, 13)], clock.now() + timedelta(days=2)
    ids = directory.upsert_recipients([(key, None) for key in keys])
    first_key, *other_keys = sorted(keys, key=ids.get)
    publish_event(to=other_keys, title="For the rest", send_at=send_at)
    publish_event(to=[other_keys[0], first_key], title="Your reminder", send_at=send_at)
    page = extract_page_text(admin.get(get_recipient_url(first_key)))
    assert ("Your reminder" in page, "held until" in page, "For the rest" in page) == (True, True, False)


@on_both_databases
def test_timeline_paginates_listed_and_unlisted_notices_with_deliveries(engine):
    ids = [publish_event(to=["kim", "bo"], group_key="likes" if index % 2 else None).id for index in range(5)]
    first_page = timeline.list_timeline_entries(directory.get_recipient("kim"), limit=3)
    second_page = timeline.list_timeline_entries(
        directory.get_recipient("kim"), first_page.next_cursor, limit=3
    )
    assert [entry.delivery.event_id for entry in first_page.items + second_page.items] == ids[::-1]
    assert second_page.next_cursor is None


def test_support_can_run_forecast_without_side_effects(outbox, create_admin_client):
    support, key = create_admin_client("support"), "guest/kim@example.test"
    kim = directory.save_recipient(key, directory.RecipientDetails(email="kim@example.test"))
    event_count = get_connection().scalar(select(func.count(Event.id)))
    assert "It is sent immediately" in extract_page_text(
        support.get(f"{get_recipient_url(key)}?type=general", headers=HTMX_HEADERS)
    )
    apply_preferences(
        kim, preferences.RecipientPreferences(types={"general": {"email": False, "onsite": False}})
    )
    forecast_text = extract_page_text(
        support.get(f"{get_recipient_url(key)}?type=general", headers=HTMX_HEADERS)
    )
    assert "turned off this type in the bell" in forecast_text
    assert "email was turned off for this person" in forecast_text
    assert (get_connection().scalar(select(func.count(Event.id))), list_outcomes()) == (event_count, [])


def test_only_owner_can_export_and_erase_and_audit_log_omits_recipient(admin, create_admin_client):
    publish_event(to=[build_recipient("kim")])
    url, editor, support = (
        get_recipient_url("kim"),
        create_admin_client("editor"),
        create_admin_client("support"),
    )
    assert [editor.post(f"{url}/{action}").status_code for action in ("export", "erase")] == [403, 403]
    assert [support.get(path).status_code for path in ("/recipients/imports", "/announcements/new")] == [
        403,
        403,
    ]
    assert "Erase" not in editor.get(url).text
    assert admin.post(f"{url}/export").json["recipient"]["email"] == "kim@example.test"
    assert admin.post(f"{url}/erase").status_code == 303
    assert admin.get(url).status_code == 404
    audit_events = (
        get_connection()
        .execute(select(Event).where(Event.type_key.in_(["notify.exported", "notify.erased"])))
        .all()
    )
    assert [row.actor_name for row in audit_events] == ["Owner", "Owner"]
    assert "kim" not in str(audit_events).lower()


def test_import_upload_may_exceed_request_size_limit(create_admin_client):
    owner = create_admin_client("owner")
    content = b"id,note\n" + (b"1," + b"x" * 100_000 + b"\n") * (limits.MAX_REQUEST_BYTES // 100_000 + 1)
    form = {"file": (io.BytesIO(content), "big.csv"), "csrf_token": owner.headers.pop("X-CSRFToken")}
    response = owner.post("/recipients/imports", data=form)
    response.request.input_stream.close()
    assert response.location == "/recipients/imports/1"


def test_invalid_file_or_mapping_shows_error_and_keeps_input(admin):
    response = admin.post("/recipients/imports", data={"file": (io.BytesIO(b"PK\x03\x04"), "people.xlsx")})
    assert (response.status_code, "Save As" in response.text) == (422, True)
    job = upload_csv("id,email\n1,kim@example.test")
    response = admin.post(f"/recipients/imports/{job.id}", data={"uses": ["name", "skip"]})
    assert "Choose the column that holds" in response.text
    assert re.findall(r'value="(\w+)" selected', response.text) == ["name", "skip"]


def test_interrupted_import_can_be_resumed_by_any_process(admin, advance_clock):
    job = upload_csv("id\n1\n2/3")
    import_jobs.start_import(job.id, NO_ACTOR)
    advance_clock(minutes=1)
    url = f"/recipients/imports/{job.id}"
    assert "This import was interrupted" in admin.get(url).text
    admin.post(f"{url}/continue")
    wait_for_imports()
    assert "Added 1 Updated 0 Refused 1" in extract_page_text(admin.get(url))
    assert admin.get(f"{url}/refused.txt").text == "Line 3: id: An id cannot contain a /.\n"


def test_announcement_is_reviewed_and_sent_once_respecting_opt_outs(outbox, create_admin_client):
    editor = create_admin_client("editor")
    import_csv("id,email\n1,a@example.test\n2,b@example.test\n3,c@example.test", topic="news")
    add_opt_outs([directory.get_recipient("2").id], OptOutScope.TYPE, "announcement")
    subscriptions.unsubscribe_follower("news", directory.get_recipient("3").id)
    review = extract_page_text(editor.post("/announcements/new", data=ANNOUNCEMENT_FORM))
    assert "Reaches 2 people In the bell 2 By email 1" in review
    assert "Open &lt;b&gt;late" in editor.post("/announcements/preview", data=ANNOUNCEMENT_FORM).text
    assert "Until ten." in editor.post("/announcements/new", data=ANNOUNCEMENT_FORM | {"step": "edit"}).text
    assert list_outcomes() == []
    for _ in range(2):
        assert editor.post("/announcements/new", data=ANNOUNCEMENT_FORM | {"step": "send"}).status_code == 303
    send_due_deliveries()
    assert sorted(list_outcomes()) == ["sent", "skipped: opted_out"]
    for invalid_fields in ({"topic": "nowhere"}, {"title": " "}, {"link": "javascript:alert(1)"}):
        assert editor.post("/announcements/new", data=ANNOUNCEMENT_FORM | invalid_fields).status_code == 422


def test_imported_topic_stays_in_options_despite_newer_topics(admin, monkeypatch):
    monkeypatch.setattr(select_options, "MAX_TOPIC_OPTIONS", 2)
    assert "None of your site" in admin.get("/recipients").text
    import_csv("id\n1", topic="news")
    assert "None of your site" not in admin.get("/recipients").text
    for index in range(3):
        subscriptions.add_follower(f"thread:{index}", directory.get_recipient("1").id)
    assert 'value="news"' in admin.get("/announcements/new").text


def test_large_audience_is_counted_exactly(engine, monkeypatch):
    monkeypatch.setattr(fan_out, "CHUNK_SIZE", 1)
    import_csv("id\n" + "\n".join(map(str, range(600))), topic="news")
    audience = announcements.estimate_audience(announcements.Announcement(**ANNOUNCEMENT_FORM))
    assert (audience.recipient_count, audience.mail_count) == (600, None)


def test_review_counts_a_very_large_audience_only_on_request(admin, monkeypatch):
    monkeypatch.setattr(fan_out, "CHUNK_SIZE", 1)
    monkeypatch.setattr(announcements, "MAX_COUNTED_FOLLOWERS", 5)
    import_csv("id\n" + "\n".join(map(str, range(8))), topic="news")

    review, counted_review = (
        extract_page_text(admin.post("/announcements/new", data=ANNOUNCEMENT_FORM | {"step": step}))
        for step in ("review", "count")
    )

    assert "Send to over 5 people" in review
    assert "Count them all" in review
    assert "Send to 8 people" in counted_review
    assert "Count them all" not in counted_review
