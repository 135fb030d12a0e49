import itertools
import random
import sys
from types import SimpleNamespace

from sqlalchemy import delete, select, update

from notify.activity import event_log
from notify.activity.event_log import EventLogQuery
from notify.db.transactions import get_connection, write_transaction
from notify.models.deliveries import Delivery
from notify.models.events import Event
from notify.publishing import inserts
from notify.recipients import directory, search
from notify.reporting import delivery_list, delivery_search
from notify.reporting.delivery_filters import DeliveryFilter
from notify.routing.topics import subscribers, subscriptions
from notify.search.folding import fold_text
from tests.support.database import on_both_databases
from tests.support.search import insert_events, insert_filler_events, search_first_page, update_index
from tests.support.sending import (
    build_recipient,
    build_recipients,
    declare_type,
    publish_event,
    send_due_deliveries,
)

WORDS = ["Order", "ЗАКАЗ", "支払い", "réunion", "ΣΧΌΛΙΟΣ", "50%", 'say "hi"', "C:\\temp", "kim@example.test"]


def test_every_case_of_a_character_folds_alike():
    characters = (chr(code_point) for code_point in range(min(sys.maxunicode, 0x1F000)))
    assert [
        character
        for character in characters
        for case in {character.lower(), character.upper()} - {character}
        if fold_text(case) != fold_text(character)
    ] == []


@on_both_databases
def test_old_event_is_on_the_first_page_once_it_is_indexed(engine):
    publish_event(title="Счёт 佐藤", data={"note": 'a 27" screen'}, idempotency_key="order:77:paid")
    publish_event(title="Signed in", actor={"name": "Zoë Quill"})
    insert_filler_events()
    assert search_first_page("счёт") is None

    update_index()

    for text in ("СЧЁТ", "藤", '27" screen', "order:77:paid"):
        assert search_first_page(text) == ["Счёт 佐藤"], text
    assert search_first_page(actor="zoë") == ["Signed in"]
    assert search_first_page("nowhere") == search_first_page("order 77 paid") == []


@on_both_databases
def test_event_pages_equal_a_scan_while_rows_are_added_edited_and_deleted(engine):
    rng = random.Random(3)

    def generate_row():
        return {
            "title": " ".join(rng.sample(WORDS, rng.randint(0, 2))),
            "data": {"note": rng.choice(WORDS)} if rng.random() < 0.2 else None,
            "type_key": rng.choice("aaab"),
            "actor_id": rng.choice(["u1", "u2", None]),
        }

    for _ in range(4):
        insert_events([generate_row() for _ in range(25)])
        update_index()
        insert_events([generate_row() for _ in range(rng.randint(1, 12))])
        with write_transaction():
            for event_id in rng.sample(range(1, 26), 6):
                get_connection().execute(update(Event).filter_by(id=event_id).values(generate_row()))
            get_connection().execute(delete(Event).filter_by(id=rng.randint(1, 25)))
        rows = get_connection().execute(select(Event).order_by(Event.id.desc())).all()
        for word in WORDS:
            text = word[rng.randint(0, 1) :]
            query = EventLogQuery(
                text=text, text_types=rng.choice([(), ("b",)]), actor_id=rng.choice(["", "u1"])
            )
            expected_ids = [
                row.id
                for row in rows
                if text in row.title
                or text in (row.data or {}).get("note", "")
                or row.type_key in query.text_types
                if query.actor_id in ("", row.actor_id)
            ]
            pages = event_log.iter_event_pages(query, rng.randint(2, 7))
            assert [event.id for page in pages for event in page] == expected_ids, query


@on_both_databases
def test_old_recipient_is_on_the_first_page_under_its_current_name(engine):
    def save_recipients(*recipients):
        inputs = [directory.RecipientInput(**recipient) for recipient in recipients]
        directory.upsert_recipients([(recipient.key, recipient) for recipient in inputs])

    def search_keys(text):
        page = search.search_recipients(text)
        return None if page.is_partial else [recipient.key for recipient in page.items]

    save_recipients({"id": "zoe", "name": "Zoë Müller"})
    save_recipients(*build_recipients(40))
    assert search_keys("muller") is None
    update_index()
    assert search_keys("muller zo") == ["zoe"]

    save_recipients({"id": "zoe", "name": "Zoë García"})

    for _ in range(2):
        assert (search_keys("muller"), search_keys("garcia")) == ([], ["zoe"])
        update_index()


@on_both_databases
def test_old_delivery_is_on_the_first_page_by_title_type_name_or_error(outbox, monkeypatch):
    monkeypatch.setattr(delivery_search, "ERROR_SCAN_ROWS", 3)
    declare_type("receipt", title="Payment receipt")
    publish_event(title="Autumn catalogue", to=[build_recipient("kim")])
    publish_event("receipt", to=[build_recipient("ana")])
    publish_event(title="Hello", to=[build_recipient("bo") | {"name": "Bo Lindqvist"}])
    send_due_deliveries()
    with write_transaction():
        attempt_log = [{"at": "2027-01-01T00:00:00+00:00", "destination": "smtp", "reply": "552 Over quota"}]
        get_connection().execute(
            update(Delivery)
            .filter_by(id=1)
            .values(status="failed", reason="refused", attempt_log=attempt_log)
        )
    for number in range(8):
        publish_event(title=f"Filler {number}", to=build_recipients(4))
    update_index()

    for text, expected_keys in (
        ("CATALOGUE", ["kim"]),
        ("payment rec", ["ana"]),
        ("lindqv", ["bo"]),
        ("over quota", ["kim"]),
        ("bo@exam", ["bo"]),
        ("nowhere", []),
    ):
        page = delivery_list.list_deliveries(DeliveryFilter(q=text), timeout_seconds=0)
        assert ([row.recipient_key for row in page.rows], page.next_cursor) == (expected_keys, None), text


@on_both_databases
def test_old_deliveries_of_a_tenant_are_on_the_first_page(outbox, monkeypatch):
    for key in ("kim", "ana"):
        publish_event(tenant="acme", to=[build_recipient(key)])
    with write_transaction():
        inserts.update_delivery_id_range(get_connection().execute(select(Event).limit(1)).one())
    for _ in range(8):
        publish_event(tenant="globex", to=build_recipients(4))

    page = delivery_list.list_deliveries(DeliveryFilter(tenant="acme"), timeout_seconds=0)
    monkeypatch.setattr(delivery_search, "MAX_CANDIDATE_EVENTS", 1)
    scanned_page = delivery_list.list_deliveries(DeliveryFilter(tenant="acme"), timeout_seconds=60)

    assert ([row.recipient_key for row in page.rows], page.next_cursor) == (["ana", "kim"], None)
    assert scanned_page == page


@on_both_databases
def test_delivery_pages_equal_the_bulk_action_filter_with_small_and_large_events(outbox):
    rng = random.Random(8)
    declare_type("order", title="Order news")
    recipients = [recipient | {"name": rng.choice(WORDS)} for recipient in build_recipients(12)]
    for _ in range(24):
        publish_event(
            rng.choice(["general"] * 5 + ["order"]),
            title=rng.choice(WORDS),
            to=rng.sample(recipients, rng.randint(1, 9)),
        )
    with write_transaction():
        for event in get_connection().execute(select(Event).where(Event.id % 3 == 0)).all():
            inserts.update_delivery_id_range(event)
    update_index()

    for word in WORDS[:-1]:
        delivery_filter = DeliveryFilter(q=word, type=rng.choice(["", "general"]))
        ids, cursor = [], None
        while cursor or not ids:
            page = delivery_list.list_deliveries(delivery_filter, cursor, 7, timeout_seconds=0)
            ids, cursor = ids + [row.id for row in page.rows], page.next_cursor
            assert ids or cursor
        query = select(Delivery.id).where(delivery_list.build_filter_condition(delivery_filter))
        assert ids == sorted(get_connection().scalars(query), reverse=True), word


@on_both_databases
def test_old_follower_is_on_the_first_page(engine):
    recipients = [
        {"id": "zoe", "name": "Zoë Müller"},
        {"id": "max", "name": "Max Müller"},
        *build_recipients(30),
    ]
    inputs = [directory.RecipientInput(**recipient) for recipient in recipients]
    ids_by_key = directory.upsert_recipients([(recipient.key, recipient) for recipient in inputs])
    subscriptions.insert_missing_followers(
        "news", [row_id for key, row_id in ids_by_key.items() if key != "max"]
    )
    assert subscribers.list_followers("news", "muller").is_partial
    update_index()
    page = subscribers.list_followers("news", "muller")
    assert ([follower.recipient_id for follower in page.items], page.next_cursor) == (
        [ids_by_key["zoe"]],
        None,
    )


def test_index_takes_over_after_a_long_unindexed_tail(engine, monkeypatch):
    publish_event(title="Needle")
    insert_filler_events(200)
    update_index()
    insert_filler_events(30)
    scan_seconds = itertools.count()  # each range takes a second, and the tail has four
    monkeypatch.setattr(event_log, "time", SimpleNamespace(monotonic=lambda: next(scan_seconds)))
    monkeypatch.setattr(event_log, "SEARCH_TIMEOUT_SECONDS", 6)
    assert search_first_page("needle") == ["Needle"]
