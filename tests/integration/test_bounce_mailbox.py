"""Bounces from a real Postfix, read from a real Dovecot."""

import re
import socket
import threading

import pytest

from jobs import work
from notify.bounces import polling
from notify.destinations import bounce_mailbox
from notify.monitoring import health
from notify.recipients import suppressions
from tests.support.bounce_reports import build_bounce, build_complaint
from tests.support.database import on_both_databases
from tests.support.dovecot import MAIL_UID, MAILBOX_ADDRESS, MAILBOX_PASSWORD, OAUTH_ADDRESS, OAUTH_TOKEN
from tests.support.sending import (
    build_recipient,
    enable_email,
    get_suppressions,
    list_deliveries,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)
from tests.support.servers import wait_until
from tests.support.web import extract_page_text


def save_mailbox(settings):
    bounce_mailbox.save_mailbox_settings(bounce_mailbox.parse_settings(settings))


def list_mailbox_problems():
    problems = health.get_health_status().iter_problems()
    return [problem.reason for problem in problems if problem.component == "bounces"]


@pytest.fixture
def poll_mailbox(advance_clock):
    def poll_after_interval():
        advance_clock(minutes=11)
        polling.poll_mailbox_if_due()
        return bounce_mailbox.get_mailbox_state()

    return poll_after_interval


@on_both_databases
def test_postfix_bounce_suppresses_address_and_forged_report_does_not(engine, postfix, dovecot, poll_mailbox):
    postfix.start_server(
        transport_maps="inline:{ {gone@example.test = error:5.1.1 No such user}, "
        "{full@example.test = error:5.2.2 Mailbox full} }",
        smtpd_reject_unlisted_recipient="no",
        virtual_mailbox_domains="shop.test",
        virtual_mailbox_base=dovecot.maildir.parent,
        virtual_mailbox_maps="static:inbox/",
        virtual_uid_maps=f"static:{MAIL_UID}",
        virtual_gid_maps=f"static:{MAIL_UID}",
    )
    enable_email(postfix)
    save_mailbox(dovecot.settings)
    publish_event(to=[build_recipient(name) for name in ("ann", "full", "gone")])
    send_due_deliveries()
    wait_until(lambda: len(dovecot.list_message_files()) == 2, description="two bounces")
    contents = [file.read_bytes() for file in dovecot.list_message_files()]
    bounce = next(content for content in contents if b"No such user" in content)
    ann_id, _, gone_id = (delivery.id for delivery in list_deliveries(type_key="general"))
    retargeted_bounce = bounce.replace(b"gone@", b"ann@")
    dovecot.add_message(retargeted_bounce)
    dovecot.add_message(re.sub(rb"([0-9a-f]{20})-%d\b" % gone_id, rb"\1-%d" % ann_id, retargeted_bounce))
    dovecot.add_message(b"Subject: Out of office\n\nI am away.\n")

    state = poll_mailbox()
    assert (state.verified_count, state.unverified_count, state.last_error) == (2, 2, "")
    assert [row.outcome for row in list_deliveries(type_key="general")] == [None, "blocked", "bounced"]
    assert list_deliveries(outcome="blocked")[0].attempt_log[-1]["note"] == "Returned later: Mailbox full"
    assert get_suppressions() == {"gone@example.test": "bounced"}
    assert [file.parent.name for file in dovecot.list_message_files()] == ["new"] * 5
    event = publish_event(to=[build_recipient("gone")])
    assert list_outcomes(event_id=event.id) == ["skipped: bounced"]

    suppressions.delete_suppression("gone@example.test")
    assert poll_mailbox().verified_count == 2
    save_mailbox(dovecot.settings | {"port": dovecot.port, "security": "starttls"})  # reads the folder again
    assert (poll_mailbox().verified_count, get_suppressions()) == (2, {})


def test_poll_resumes_after_time_limit(outbox, dovecot, poll_mailbox, monkeypatch):
    save_mailbox(dovecot.settings)
    publish_event(to=[build_recipient("ann"), build_recipient("bob")])
    send_due_deliveries()
    for mail in outbox.mails:
        dovecot.add_message(build_complaint(mail.raw + b"padding\n" * 100_000))
    monkeypatch.setattr(polling, "MAX_POLL_SECONDS", 0)
    assert [poll_mailbox().verified_count for _ in range(3)] == [1, 2, 2]
    assert list(get_suppressions().values()) == ["complained"] * 2


def test_oauth_login_renews_a_rejected_token(engine, dovecot, endpoint, poll_mailbox):
    endpoint.set_response(200, {"access_token": "revoked-token"}, times=1)
    endpoint.set_response(200, {"access_token": OAUTH_TOKEN})
    client = {"client_id": "id", "client_secret": "secret", "token_url": endpoint.url}
    save_mailbox(dovecot.settings | client | {"auth": "microsoft", "username": OAUTH_ADDRESS, "password": ""})
    assert [poll_mailbox().last_error for _ in range(2)] == ["", ""]
    assert len(endpoint.requests) == 2


def test_worker_process_polls_mailbox(outbox, dovecot, processes):
    save_mailbox(dovecot.settings)
    publish_event(to=[build_recipient("ann")])
    work.send_due()
    dovecot.add_message(build_bounce(outbox.mails[0].raw, "ann@example.test"))
    processes.start_worker()
    assert wait_until(get_suppressions, 90) == {"ann@example.test": "bounced"}


def test_settings_screen_tests_saves_and_removes_mailbox(admin, dovecot, poll_mailbox, monkeypatch):
    def post_settings(path="/test", **changes):
        data = {f"settings.{name}": value for name, value in (dovecot.settings | changes).items()}
        return admin.post(f"/settings/bounces{path}", data=data)

    assert "The connection works" in post_settings().text
    assert "rejected the login" in post_settings(password="incorrect").text
    assert "cannot be opened" in post_settings(folder="Rückläufer").text
    assert "Check that this port uses TLS" in post_settings(port=dovecot.port).text
    assert bounce_mailbox.get_mailbox_settings() is None
    assert post_settings("").status_code == 303
    assert MAILBOX_PASSWORD not in admin.get("/settings/bounces").text
    assert "The connection works" in post_settings(password="").text
    assert "never sent to another" in post_settings(password="", host="127.0.0.2").text

    monkeypatch.delenv("SSL_CERT_FILE")
    assert "is not trusted" in post_settings(port=dovecot.port, security="starttls").text
    poll_mailbox()
    assert "is not trusted" in extract_page_text(admin.get("/settings/bounces"))
    assert "The bounce mailbox cannot be read" in extract_page_text(admin.get("/health"))
    monkeypatch.setenv("SSL_CERT_FILE", str(dovecot.authority_file))
    assert (poll_mailbox().last_error, list_mailbox_problems()) == ("", [])
    dovecot.stop_server()
    assert [bool(poll_mailbox() and list_mailbox_problems()) for _ in range(3)] == [False, False, True]
    admin.post("/settings/bounces/remove")
    assert (poll_mailbox(), list_mailbox_problems()) == (None, [])


@on_both_databases
def test_unresponsive_mailbox_blocks_neither_sending_nor_other_workers(engine, outbox):
    def poll_in_context():
        with engine.app_context():
            polling.poll_mailbox_if_due()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        save_mailbox({"host": "127.0.0.1", "port": port, "username": MAILBOX_ADDRESS, "password": "secret"})
        thread = threading.Thread(target=poll_in_context)
        thread.start()
        with listener.accept()[0]:
            publish_event(to=[build_recipient("ann")])
            send_due_deliveries()
            assert list_outcomes(type_key="general") == ["sent"]
            assert bounce_mailbox.get_mailbox_state().consecutive_failures == 0
        thread.join()
    assert bounce_mailbox.get_mailbox_state().consecutive_failures == 1
