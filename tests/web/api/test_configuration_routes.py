"""Tests for the API routes of types, recipients, topics and destinations."""

import standardwebhooks

from notify.catalog import type_editing
from notify.recipients import directory
from notify.routing.topics import subscriptions
from tests.support.database import on_both_databases
from tests.support.sending import list_outcomes, send_due_deliveries

API_PREFIX = "/api/v1"


def fetch_all_pages(api, path):
    items, cursor = [], ""
    while cursor is not None:
        page = api.get(f"{API_PREFIX}{path}&cursor={cursor}").json
        items, cursor = items + page["items"], page["next"]
    return items


def test_redeclaring_a_type_keeps_admin_overrides(api):
    api.put(f"{API_PREFIX}/types/order.lost", json={"title": "Lost"})
    type_editing.update_overrides("order.lost", email=False)

    second_response = api.put(f"{API_PREFIX}/types/order.lost", json={"title": "Order lost"}).json

    assert (second_response["key"], second_response["title"], second_response["switches"]["email"]) == (
        "order.lost",
        "Order lost",
        False,
    )
    listed = api.get(f"{API_PREFIX}/types").json["items"]
    assert listed[0] == second_response
    assert fetch_all_pages(api, "/types?limit=7") == listed


def test_invalid_type_declaration_names_the_field(api):
    def get_error_field(key, **declaration):
        return api.put(f"{API_PREFIX}/types/{key}", json={"title": "T"} | declaration).json["errors"][0][
            "field"
        ]

    assert get_error_field("notify.mine") == get_error_field("a b") == "key"
    assert get_error_field("a", defaults={"subject": "{{ oops"}) == "defaults"
    assert get_error_field("a", defaults={"blocks": [{"type": "marquee"}]}) == "defaults.blocks.0"
    assert get_error_field("a", channels=["fax"]) == "channels.0"


@on_both_databases
def test_omitted_recipient_fields_are_unchanged(api):
    api.put(
        f"{API_PREFIX}/recipients/7", json={"email": "kim@example.test", "name": "Kim", "profile": {"a": 1}}
    )
    saved = api.post(
        f"{API_PREFIX}/recipients", json={"items": [{"id": 7, "name": None, "profile": {"b": 2}}, {"id": 8}]}
    )

    kim = api.get(f"{API_PREFIX}/recipients/7").json
    assert saved.json == {"saved": 2, "warnings": []}
    assert (kim["id"], kim["email"], kim["name"]) == ("7", "kim@example.test", None)
    assert kim["profile"] == {"a": 1, "b": 2}


def test_invalid_batch_item_is_named_and_nothing_is_saved(api):
    response = api.post(
        f"{API_PREFIX}/recipients", json={"items": [{"id": 1}, {"id": 2, "email": "x"}, {"name": "Bo"}]}
    )

    assert [error["field"] for error in response.json["errors"]] == ["items.1.email", "items.2.id"]
    assert api.get(f"{API_PREFIX}/recipients/1").status_code == 404
    assert api.put(f"{API_PREFIX}/recipients/1", json={"id": 2}).json["errors"][0]["field"] == "id"


def test_guest_and_admin_keys_are_rejected_as_ids(api):
    directory.save_admin_recipient(1, "owner@example.test", "Owner")
    api.post(f"{API_PREFIX}/events", json={"type": "general", "to": [{"email": "g@example.test"}]})

    for key in ("admin/1", "admin%2F1", "guest%2Fg@example.test"):
        assert api.get(f"{API_PREFIX}/recipients/{key}").status_code == 404
        assert api.put(f"{API_PREFIX}/topics/news/recipients/{key}").status_code == 404
    assert api.post(f"{API_PREFIX}/recipients", json={"items": [{"id": "admin/1"}]}).status_code == 422


@on_both_databases
def test_followers_receive_topic_events_until_they_unfollow(api):
    api.put(f"{API_PREFIX}/topics/thread:1/recipients/kim", json={"title": "Best venues?"})
    for topic in ("thread:1", "thread:2", "artist:1"):
        assert api.put(f"{API_PREFIX}/topics/{topic}/recipients/bo").status_code == 204
    assert api.delete(f"{API_PREFIX}/topics/thread:1/recipients/bo").status_code == 204

    assert (
        api.post(f"{API_PREFIX}/events", json={"type": "general", "topics": ["thread:1"]}).json["notices"]
        == 1
    )
    assert fetch_all_pages(api, "/topics?limit=1&search=thread:") == [
        {"name": "thread:2", "title": None, "link": None},
        {"name": "thread:1", "title": "Best venues?", "link": None},
    ]
    assert [topic["name"] for topic in fetch_all_pages(api, "/recipients/bo/topics?limit=1")] == [
        "artist:1",
        "thread:2",
    ]
    assert (
        fetch_all_pages(api, "/recipients/bo/topics?topic=thread:1")
        == fetch_all_pages(api, "/recipients/new/topics?")
        == []
    )


def test_locked_subscription_cannot_be_unfollowed(api):
    subscriptions.subscribe_recipient(
        "ops", directory.save_recipient("kim"), subscriptions.SubscriptionOptions(), staff=True, locked=True
    )

    assert api.delete(f"{API_PREFIX}/topics/ops/recipients/kim").status_code == 409
    assert api.get(f"{API_PREFIX}/recipients/kim/topics").json["items"][0]["locked"]


def test_generated_secret_is_returned_once_and_signs_webhooks(api, endpoint):
    webhook = {"channel": "webhook", "settings": {"url": f"{endpoint.url}/in?token=hunter2"}}
    first_response = api.put(f"{API_PREFIX}/destinations/crm", json=webhook)
    second_response = api.put(f"{API_PREFIX}/destinations/crm", json=webhook)
    api.put(f"{API_PREFIX}/topics/type:general/destinations/crm")
    api.post(f"{API_PREFIX}/events", json={"type": "general", "title": "Hello"})
    send_due_deliveries()
    api.delete(f"{API_PREFIX}/topics/type:general/destinations/crm")
    api.post(f"{API_PREFIX}/events", json={"type": "general"})

    secret, [request] = first_response.json["generated_secret"], endpoint.requests
    assert (
        standardwebhooks.Webhook(secret).verify(request.body, dict(request.headers))["data"]["title"]
        == "Hello"
    )
    assert secret not in second_response.text
    assert "hunter2" not in first_response.text
    assert list_outcomes() == ["sent"]


def test_supplied_secret_is_never_returned(api, endpoint):
    secret = "whsec_" + "A" * 32
    webhook = {"channel": "webhook", "settings": {"url": endpoint.url, "secret": secret}}

    assert secret not in api.put(f"{API_PREFIX}/destinations/crm", json=webhook).text
    assert api.post(f"{API_PREFIX}/destinations/crm/resume").json == {"requeued": 0}
    assert api.post(f"{API_PREFIX}/destinations/none/resume").status_code == 404


def test_destinations_are_listed_without_secrets_and_removal_skips_pending_deliveries(api, endpoint):
    api.put(f"{API_PREFIX}/destinations/room", json={"channel": "slack", "settings": {"url": endpoint.url}})
    api.put(f"{API_PREFIX}/destinations/crm", json={"channel": "webhook", "settings": {"url": endpoint.url}})
    api.put(f"{API_PREFIX}/topics/type:general/destinations/crm")
    api.post(f"{API_PREFIX}/events", json={"type": "general"})

    crm, room = fetch_all_pages(api, "/destinations?limit=1")

    assert (crm["settings"], room["settings"]) == ({"url": endpoint.url, "mapping": {}}, {})
    assert api.get(f"{API_PREFIX}/destinations/crm").json == crm
    assert api.delete(f"{API_PREFIX}/destinations/crm").json == {"skipped": 1}
    assert fetch_all_pages(api, "/destinations?") == [room]


def test_unknown_route_or_method_returns_guidance(api):
    assert api.get(f"{API_PREFIX}/event").json["detail"].endswith("/api/v1/docs.")
    assert api.get(f"{API_PREFIX}/types/general").json["detail"] == "This address takes only DELETE, PUT."
