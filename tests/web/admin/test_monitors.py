import logging

import pytest

from notify.delivery import workers
from notify.engine import periodic
from notify.monitoring import alarms, heartbeats, monitors, stopped_workers
from notify.monitoring.definitions import HeartbeatDefinition
from notify.routing.topics import topic_list
from notify.settings import encryption, stored_settings
from tests.support.database import on_both_databases
from tests.support.monitoring import add_monitor, list_monitor_event_titles
from tests.support.sending import add_destination, publish_event, send_due_deliveries

MONITOR_FORM = {"name": "Watch", "notifies_owners": "true", "severity": "high", "topic": ""}


def get_heartbeat_path(monitor):
    return f"/heartbeat/{heartbeats.decrypt_token(monitors.get_monitor(monitor.id))}"


@on_both_databases
def test_heartbeat_accepts_signal_or_exit_status_and_token_is_not_logged(client, caplog):
    caplog.set_level(logging.DEBUG)
    monitor = add_monitor("Backup", HeartbeatDefinition())
    url = get_heartbeat_path(monitor)
    assert client.get(f"{url}/start").text == "OK\n"
    assert monitors.get_monitor(monitor.id).started_at
    assert client.head(f"{url}/failure").status_code == 200
    assert list_monitor_event_titles() == []
    assert client.post(f"{url}/failure", data=b"No \0space\xff" + b"." * 20_000_000).status_code == 200
    client.get(url)
    client.get(f"{url}/137")
    client.post(f"{url}/0")
    assert list_monitor_event_titles() == ["Backup failed", "Backup has recovered"] * 2
    messages = [event.message for event in alarms.list_alarm_events(monitor)]
    assert "exit status was 137" in messages[1]
    assert "No space\ufffd.." in messages[3]
    assert client.get(f"{url}x").status_code == client.get(f"{url}/done").status_code == 404
    assert "/heartbeat/<token>" in caplog.text
    assert url.rpartition("/")[2] not in caplog.text


def test_heartbeat_rate_limit_is_per_monitor(client):
    limited_path, other_path = (
        get_heartbeat_path(add_monitor("Runaway", HeartbeatDefinition())),
        get_heartbeat_path(add_monitor("Other", HeartbeatDefinition())),
    )
    assert [client.head(limited_path).status_code for _ in range(121)] == [200] * 120 + [429]
    assert client.get(other_path).status_code == 200


def test_secret_urls_are_hidden_from_support_and_revoked_by_rotation(create_admin_client, client):
    stored_settings.update_settings(base_url="http://notify.test")
    monitor, editor, support = (
        add_monitor("<b>Job</b>", HeartbeatDefinition()),
        create_admin_client("editor"),
        create_admin_client("support"),
    )
    for page, url in (
        (f"/monitors/{monitor.id}", get_heartbeat_path(monitor)),
        ("/health", f"/healthz/{encryption.get_secret('health')}"),
    ):
        assert f"http://notify.test{url}" in editor.get(page).text
        support_html = support.get(page).text
        assert "&lt;b&gt;Job" in support_html
        assert url not in support_html
        assert editor.post(f"{page}/renew").status_code == 303
        assert client.get(url).status_code == 404


@pytest.mark.parametrize(
    ("kind", "invalid_cases"),
    [
        (
            "heartbeat",
            [
                ({"schedule": "cron", "cron": "at three"}, "five time fields"),
                ({"schedule": "cron", "cron": "0 0 31 2 *"}, "a date that exists"),
                ({"every.amount": "0"}, 'id="field-every-amount-error"'),
                ({"grace.amount": "400", "grace.unit": "days"}, "at most a year"),
                ({"notifies_owners": "", "every.amount": "77"}, "Nobody would be notified"),
                ({"addresses": "kim"}, "not an email address"),
            ],
        ),
        (
            "silence",
            [({"type": "general"}, "at least one day"), ({"type": "gone", "days": "1"}, "listed types")],
        ),
        ("burst", [({"type": "notify.monitor_tripped", "addresses": "a@example.test"}, "listed types")]),
    ],
)
def test_invalid_monitor_form_shows_the_error_and_saves_nothing(admin, kind, invalid_cases):
    for form_values, expected_error in invalid_cases:
        response = admin.post(f"/monitors/new/{kind}", data=MONITOR_FORM | form_values)
        assert (response.status_code, expected_error in response.text, 'value="Watch"' in response.text) == (
            422,
            True,
            True,
        )
    assert [monitor.name for monitor in monitors.list_monitors()] == [stopped_workers.MONITOR_NAME]
    assert topic_list.find_topic("watch") is None


def test_all_form_errors_are_shown_together(admin):
    page = admin.post("/monitors/new/burst", data={"name": "", "type": "general", "threshold": "many"}).text
    assert ("Fill this in." in page, "Enter a whole number." in page) == (True, True)


def test_monitor_is_created_updated_and_deleted_and_blocks_topic_deletion(admin):
    hours = {"type": "general", "days": ["0", "1", "2"], "opens": "09:00", "closes": "17:00"}
    page = admin.post(
        "/monitors/new/silence", data=MONITOR_FORM | hours | {"addresses": "kim@example.test"}
    ).location
    assert "for 2 hours (Mon to Wed, 09:00 to 17:00)" in admin.get("/monitors").text
    assert 'value="17:00"' in admin.get(f"{page}/edit").text
    admin.post(f"{page}/edit", data=MONITOR_FORM | hours | {"quiet.amount": "45", "topic": "watch"})
    assert "for 45 minutes" in admin.get(page).text

    admin.post("/topics/watch/delete")
    assert topic_list.find_topic("watch")
    assert admin.post(f"{page}/delete").status_code == 303
    assert admin.get(page).status_code == 404
    admin.post("/topics/watch/delete")
    assert topic_list.find_topic("watch") is None
    assert admin.post(f"/monitors/{stopped_workers.ensure_workers_monitor().id}/delete").status_code == 409


@on_both_databases
def test_health_route_and_screen_report_every_problem(admin, client, endpoint, advance_clock):
    def fetch_reasons():
        response = client.get(f"/healthz/{encryption.get_secret('health')}")
        assert response.status_code == (503 if response.json["reasons"] else 200)
        return [problem["reason"] for problem in response.json["reasons"]]

    assert fetch_reasons() == ["No worker is running."]
    send_due_deliveries()
    assert fetch_reasons() == []
    assert "All is well." in admin.get("/health").text

    add_destination("crm", "webhook", {"url": endpoint.url}, topic="type:general", title="CRM")
    endpoint.set_response(410)
    publish_event()
    send_due_deliveries()
    publish_event()
    client.get(get_heartbeat_path(add_monitor("Backup", HeartbeatDefinition())) + "/failure")
    advance_clock(minutes=7)
    workers.record_heartbeat("one", "built-in")
    assert fetch_reasons() == [
        "The periodic work has stopped.",
        "The oldest delivery is overdue by 7 minutes.",
        "CRM is paused.",
        "The monitor “Backup” has tripped.",
    ]
    periodic.run_periodic_tasks_if_due()
    assert "3 things need attention" in admin.get("/health").text
