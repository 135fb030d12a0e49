"""The client distribution's outbox and fake, against the real server."""

import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from notify_client import Client, NotifyError
from notify_client.client import EventDict
from notify_client.sqlalchemy import SqlAlchemyOutbox
from notify_client.testing import FakeClient
from sqlalchemy import MetaData, create_engine, event, select
from sqlalchemy.orm import Session

from notify.core import limits
from notify.inbox import notices
from notify.publishing.new_event import NewEvent
from tests.support.servers import wait_until

ROOT = Path(__file__).parents[2]
DECLARATION = {"title": "Shipped", "fields": {"carrier": {"required": True}}}
FUTURE_TIME = datetime(2099, 1, 1, tzinfo=UTC)
EVENT_CASES = [
    {},
    {"type": "unknown"},
    {"type": "shipped"},
    *({"type": "shipped", "data": {"carrier": value}} for value in ("DHL", "", 0, None)),
    {"titel": "Hi"},
    *(
        {"title": value}
        for value in (7, ["Hi"], "x" * limits.MAX_LINE_CHARS, "x" * (limits.MAX_LINE_CHARS + 1))
    ),
    *({"message": "x" * (limits.MAX_TEXT_CHARS + excess)} for excess in (0, 1)),
    *({"item_id": "x" * (limits.MAX_KEY_CHARS + excess)} for excess in (0, 1)),
    *({"topics": ["a"] * (limits.MAX_EVENT_TOPICS + excess)} for excess in (0, 1)),
    *({"data": {"a": "x" * (limits.MAX_DATA_BYTES + excess)}} for excess in (-100, 1)),
    *({"to": value} for value in ("kim", [7, {"email": "invalid"}])),
    *({"severity": value} for value in ("high", "urgent")),
    *({"amount": value} for value in ("1.50", 2, "1,50")),
    *({"link": value} for value in ("/orders/1", "app://order", "javascript:alert(1)")),
    *({"send_at": value} for value in (FUTURE_TIME, FUTURE_TIME.replace(tzinfo=None), "tomorrow")),
    {"send_at": FUTURE_TIME, "expires_at": FUTURE_TIME},
    *[{"idempotency_key": "a"}] * 2,
    {"type": "shipped", "data": {"carrier": "DHL"}, "idempotency_key": "a"},
]


@pytest.fixture
def notify(api, live_url):
    with Client(live_url, api.key, retries=0) as client:
        yield client


def test_fake_refuses_what_the_server_refuses(notify):
    def list_results(client):
        client.declare_type("shipped", **DECLARATION)
        for case in EVENT_CASES:
            try:
                yield client.publish(**{"type": "general"} | case)["replayed"]
            except NotifyError as error:
                yield error.status

    assert list(list_results(FakeClient())) == list(list_results(notify))
    assert {"type", *EventDict.__annotations__} == set(NewEvent.model_fields)
    assert FakeClient().publish("general").keys() == notify.publish("general").keys()


def test_manuals_fixture_sample_passes_and_a_swallowed_refusal_fails(tmp_path):
    sample = re.search(
        r"(?s)## In your tests.*?```python\n(.*?)```", (ROOT / "docs/reference/client.md").read_text()
    )[1]
    site_source = """import pytest, notify_client
def ship_order(number, data={"carrier": "DHL"}):
    notify_client.Client("http://127.0.0.1:1", "key", raise_errors=False).publish("order.shipped", data=data)
def test_refusal(fake_notify):
    ship_order(1, {})
"""
    (tmp_path / "test_site.py").write_text(site_source + sample)
    variables = {"PYTHONPATH": str(ROOT / "integrations/python"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "notify_client.pytest_plugin"]
    output = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    ).stdout
    assert re.search(r"(?s)teardown of test_refusal.*data\.carrier.*2 passed, 1 error", output), output


def test_outbox_keeps_a_refused_event_and_forwards_the_others(notify, api, tmp_path):
    site_engine, metadata = create_engine(f"sqlite:///{tmp_path}/site.db"), MetaData()
    event.listen(site_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    outbox = SqlAlchemyOutbox(notify, site_engine, metadata, is_automatic=False)
    metadata.create_all(site_engine)
    with Session(site_engine) as session, session.begin():
        outbox.publish(session, "shipped", to=["kim"], data={"carrier": "DHL"})
        outbox.publish(session, "general", to=["kim"])
        outbox.publish(session, "general", to=["kim"], email={"text": "x" * (limits.MAX_REQUEST_BYTES + 1)})

    with pytest.raises(NotifyError, match="key"):
        SqlAlchemyOutbox(Client(notify.url, "revoked"), site_engine, MetaData()).forward_events()
    assert outbox.forward_events() == 2
    with site_engine.connect() as connection:
        assert "not declared" in connection.execute(select(outbox.table.c.error)).scalar_one()
    notify.declare_type("shipped", **DECLARATION)
    outbox.retry_refused_events()
    assert (outbox.forward_events(), notices.count_unread_notices("kim")) == (1, 3)
    site_engine.dispose()


def test_event_routes_and_the_warning_of_a_withdrawn_key(notify, caplog):
    body = {"type": "general", "to": ["kim"], "idempotency_key": "a", "send_at": FUTURE_TIME}
    [result, refusal] = notify.publish_batch([body, {"type": "unknown"}])
    assert (result["status"], refusal["status"]) == (201, 422)
    assert notify.move_event(result["id"], FUTURE_TIME.replace(year=2098))["send_at"].startswith("2098")
    assert notify.resolve_event(result["id"], "Done")["resolution"] == "Done"
    assert notify.find_events(idempotency_key="a")["items"] == [notify.get_event(result["id"])]
    assert [item["recipient"] for item in notify.list_event_recipients(result["id"])["items"]] == ["kim"]
    notify.withdraw(result["id"])
    assert notify.publish(**body)["withdrawn"]
    assert "was withdrawn" in caplog.text


def test_tenant_and_device_routes(notify):
    assert notify.save_tenant("acme", name="Acme") == notify.get_tenant("acme")
    notify.save_device("kim", "phone", "expo", token="ExponentPushToken[abc]")
    assert len(notify.list_devices("kim")["items"]) == 1
    notify.delete_device("kim", "phone")
    notify.delete_tenant("acme")
    assert notify.list_devices("kim")["items"] == notify.list_tenants()["items"] == []


def test_manuals_outbox_sample_delivers_its_event(notify, api, processes, tmp_path, monkeypatch):
    sample = re.search(
        r"(?s)## The outbox.*?```python\n(.*?)```", (ROOT / "docs/reference/client.md").read_text()
    )[1]
    preamble = f"""import time, types, notify_client, sqlalchemy.orm
notify, user = notify_client.Client({notify.url!r}, {api.key!r}), types.SimpleNamespace(id="kim")
engine, Base = sqlalchemy.create_engine("sqlite:///{tmp_path}/site.db"), sqlalchemy.orm.declarative_base()
session = sqlalchemy.orm.Session(engine)
"""
    notify.declare_type("order.shipped", "Order shipped")
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "integrations/python"))
    processes.start_command(program=[sys.executable, "-c", f"{preamble}{sample}time.sleep(60)"])
    wait_until(lambda: notices.count_unread_notices("kim") == 1, 30, "the forwarded event")


def test_suppression_routes(notify):
    notify.add_suppression("kim@example.test")
    assert [item["cause"] for item in notify.list_suppressions()["items"]] == ["manual"]
    notify.remove_suppression("kim@example.test")
    assert notify.list_suppressions()["items"] == []


def test_chat_account_routes(notify):
    notify.save_recipient("kim")
    notify.link_chat_account("kim", "slack_dm", "U012AB3CD")
    assert notify.list_chat_accounts("kim")["items"] == [{"channel": "slack_dm", "account": "U012AB3CD"}]
    notify.unlink_chat_account("kim", "slack_dm")
    assert notify.list_chat_accounts("kim")["items"] == []
