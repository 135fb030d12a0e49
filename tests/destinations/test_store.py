from concurrent.futures import ThreadPoolExecutor

import pytest

from notify.catalog import type_editing
from notify.core.errors import ConflictError, InvalidInputError
from notify.db.transactions import get_connection, write_transaction
from notify.delivery import circuit_breaker, destination_removal
from notify.destinations import mail, store, subscribed_topics
from notify.settings import stored_settings
from tests.support.database import on_both_databases
from tests.support.sending import (
    add_destination,
    build_recipient,
    declare_type,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)

BOT_TOKEN = "123:site-bot"


def test_omitted_secret_is_kept_until_host_changes(engine):
    add_destination("mail", "smtp", {"host": "localhost", "username": "kim", "password": "hunter22"})

    assert (
        add_destination("mail", "smtp", {"host": "LOCALHOST", "username": "kim"}).settings["password"]
        == "hunter22"
    )
    with pytest.raises(InvalidInputError, match="never sent to another") as raised:
        add_destination("mail", "smtp", {"host": "127.0.0.1"})
    assert raised.value.field == "settings.password"
    assert add_destination("mail", "smtp", {"host": "127.0.0.1", "password": ""}).settings["password"] == ""


@pytest.mark.parametrize(
    "new_settings", [{"base_url": "http://127.0.0.1:2"}, {"base_url": "http://127.0.0.1:1/x"}, {}]
)
def test_api_key_is_not_reused_after_base_url_changes(engine, new_settings):
    add_destination("grid", "sendgrid", {"api_key": "SG.key", "base_url": "http://127.0.0.1:1"})

    with pytest.raises(InvalidInputError, match="never sent to another"):
        add_destination("grid", "sendgrid", new_settings)


def test_new_webhook_origin_keeps_signing_secrets_but_not_headers(engine):
    first = add_destination("crm", "webhook", {"url": "http://127.0.0.1:1/a", "headers": {"X-Key": "abcdef"}})
    second = add_destination("crm", "webhook", {"url": "http://127.0.0.1:1/b", "headers": {"X-Key": None}})
    assert second.settings | {"url": ""} == first.settings | {"url": ""}
    rotated_secret = store.rotate_secret(second)

    for headers in ({}, {"headers": {"X-Key": None}}):
        with pytest.raises(InvalidInputError, match="never sent to another"):
            add_destination("crm", "webhook", {"url": "http://127.0.0.1:2/b"} | headers)
    moved = add_destination("crm", "webhook", {"url": "http://127.0.0.1:2/b", "headers": {}})

    assert (moved.settings["secret"], moved.settings["previous_secret"]) == (
        rotated_secret,
        second.settings["secret"],
    )


def test_shared_bot_token_is_stored_once_and_sent_only_to_its_server(engine, start_fake_provider):
    telegram = start_fake_provider("telegram")
    provider_settings = telegram.settings
    with pytest.raises(InvalidInputError, match="set up the site's bot first"):
        add_destination(
            "room",
            "telegram",
            {"chat_id": provider_settings["chat_id"], "base_url": provider_settings["base_url"]},
        )
    store.update_shared_settings(
        "telegram", {"bot_token": BOT_TOKEN, "base_url": provider_settings["base_url"]}
    )
    room = add_destination(
        "room", "telegram", {"chat_id": provider_settings["chat_id"]}, topic="type:general"
    )
    assert "bot_token" not in room.own_settings

    store.update_shared_settings(
        "telegram", {"bot_token": provider_settings["bot_token"], "base_url": provider_settings["base_url"]}
    )
    assert store.get_destination("room").settings["base_url"] == provider_settings["base_url"]
    publish_event()
    send_due_deliveries()

    assert list_outcomes() == ["sent"]
    with pytest.raises(InvalidInputError, match="used only with"):
        add_destination("thief", "telegram", {"chat_id": "1", "base_url": "http://127.0.0.1:2"})
    with pytest.raises(InvalidInputError, match="never sent to another"):
        store.update_shared_settings("telegram", {"base_url": "http://127.0.0.1:2"})
    with pytest.raises(ConflictError, match="used by room"):
        store.update_shared_settings("telegram", None)
    assert provider_settings["bot_token"] not in str(
        get_connection().exec_driver_sql("SELECT * FROM secrets, destinations").all()
    )


def test_changed_settings_probe_paused_destination_immediately(engine, endpoint):
    endpoint.set_response(410, times=1)
    add_destination("crm", "webhook", {"url": endpoint.url + "/old"}, topic="type:general")
    publish_event()
    send_due_deliveries()
    add_destination("crm", "webhook", {"url": endpoint.url + "/old"}, title="Only renamed")
    send_due_deliveries()
    assert len(circuit_breaker.list_pauses()) == len(endpoint.requests) == 1

    add_destination("crm", "webhook", {"url": endpoint.url + "/new"})
    send_due_deliveries()

    assert (list_outcomes(type_key="general"), circuit_breaker.list_pauses()) == (["sent"], [])


@on_both_databases
def test_removing_destination_skips_pending_deliveries_and_deletes_subscriptions(engine, endpoint):
    destination = add_destination("crm", "webhook", {"url": endpoint.url}, topic="type:general")
    publish_event()
    send_due_deliveries()
    publish_event()

    assert destination_removal.remove_destination(destination) == 1
    publish_event()

    assert list_outcomes() == ["sent", "skipped: destination_removed"]
    assert (store.get_destinations_by_id(), subscribed_topics.count_topics_by_destination()) == ({}, {})


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
@pytest.mark.parametrize("options", [{}, {"hourly_cap": 5}], ids=["immediate", "capped"])
def test_delivery_committed_after_destination_removal_is_skipped(engine, endpoint, advance_clock, options):
    add_destination("kept", "webhook", {"url": endpoint.url}, topic="type:general")
    destination = add_destination(
        "crm", "webhook", {"url": endpoint.url}, topic="type:general", subscription_options=options
    )

    def remove_destination():
        with engine.app_context():
            return destination_removal.remove_destination(destination)

    with ThreadPoolExecutor(1) as executor, write_transaction():
        publish_event()
        assert executor.submit(remove_destination).result() == 0

    for _ in range(2):
        advance_clock(minutes=6)
        send_due_deliveries()

    assert sorted(list_outcomes()) == ["sent", "skipped: destination_removed"]


def test_destination_cannot_be_removed_while_email_or_type_uses_it(outbox, start_fake_provider):
    sendgrid = add_destination("grid", "sendgrid", start_fake_provider("sendgrid").settings)
    declare_type("receipt")
    type_editing.update_overrides("receipt", provider="grid", provider_template="d-1")
    publish_event(to=[build_recipient("kim")])

    with pytest.raises(ConflictError, match="Email depends on Mail server"):
        destination_removal.remove_destination(store.get_destination("smtp"))
    with pytest.raises(ConflictError, match="Receipt"):
        destination_removal.remove_destination(sendgrid)
    assert list_outcomes() == ["pending"]

    mail.set_email_enabled(False)
    destination_removal.remove_destination(store.get_destination("smtp"))
    assert stored_settings.get_settings().mail_destination == ""
