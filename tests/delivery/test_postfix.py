"""Sending through a real Postfix, which produces the responses and enforces the limits."""

import pytest

from notify.channels.smtp import Smtp
from notify.delivery import rate_control
from notify.destinations import store
from notify.models.destinations import PauseCause
from notify.recipients import suppressions
from tests.support.sending import (
    build_recipients,
    enable_email,
    list_deliveries,
    list_outcomes,
    list_pause_causes,
    publish_event,
    send_due_deliveries,
)


@pytest.fixture(autouse=True)
def postfix_destination(engine, postfix):
    enable_email(postfix)


def send_mails(count):
    publish_event(to=build_recipients(count))
    send_due_deliveries()


def assert_each_mail_arrived_once(postfix, count):
    assert (list_outcomes(type_key="general"), list_pause_causes()) == (["sent"] * count, [])
    postfix.wait_for_mails(count)
    assert sorted(postfix.recipients) == sorted(recipient["email"] for recipient in build_recipients(count))


def build_access_rule(response):
    return f"check_client_access static:{{{response}}}"


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"mynetworks": ""}, PauseCause.POLICY),
        ({"mynetworks": "", "smtpd_relay_restrictions": "defer_unauth_destination"}, PauseCause.POLICY),
        ({"smtpd_sender_restrictions": "reject"}, PauseCause.POLICY),
        ({"smtpd_recipient_restrictions": build_access_rule("550 5.4.5 Daily limit")}, PauseCause.QUOTA),
        (
            {"smtpd_end_of_data_restrictions": build_access_rule("454 Daily message quota exceeded")},
            PauseCause.QUOTA,
        ),
        ({"smtpd_data_restrictions": build_access_rule("554 Kontingent verbraucht")}, PauseCause.REJECTIONS),
        ({"mydestination": "example.test", "local_recipient_maps": "inline:{root=x}"}, PauseCause.REJECTIONS),
    ],
)
def test_destination_pauses_and_all_mail_arrives_after_fix(postfix, advance_clock, parameters, cause):
    postfix.start_server(**parameters)
    send_mails(40)
    assert list_pause_causes() == [cause]
    assert {row.status for row in list_deliveries()} == {"pending"}
    postfix.start_server()
    advance_clock(seconds=61)
    send_due_deliveries()
    assert_each_mail_arrived_once(postfix, 40)


def test_connection_limit_is_learned(postfix):
    postfix.start_server(smtpd_client_connection_count_limit=3)
    send_mails(40)
    assert_each_mail_arrived_once(postfix, 40)
    learned = rate_control.get_rate_status(store.get_destination("smtp")).connections
    assert "too many connections" in learned.response
    assert {row.attempts for row in list_deliveries()} == {1}


def test_message_rate_limit_is_learned(postfix):
    postfix.start_server(smtpd_client_message_rate_limit=14, anvil_rate_time_unit="2s")
    send_mails(30)
    assert_each_mail_arrived_once(postfix, 30)
    assert "too much mail" in rate_control.get_rate_status(store.get_destination("smtp")).rate.response
    assert {row.attempts for row in list_deliveries()} == {1}


def test_only_unknown_users_are_suppressed(postfix):
    responses = ["550 5.1.1 User unknown"] * 6 + [
        "550 5.1.1 Mailbox full",
        "550 5.2.1 Receiving mail at a rate",
    ]
    table = ", ".join(f"{{user{index}@example.test = {text}}}" for index, text in enumerate(responses))
    postfix.start_server(smtpd_recipient_restrictions=f"check_recipient_access inline:{{{table}}}")
    send_mails(10)
    assert list_outcomes() == ["failed: refused"] * 7 + ["pending: retrying"] + ["sent"] * 2
    suppressed = sorted(row.email_key for row in suppressions.list_suppressions()[0])
    assert (suppressed, list_pause_causes()) == ([f"user{index}@example.test" for index in range(6)], [])


def test_slow_response_to_final_dot_is_awaited(postfix, monkeypatch):
    monkeypatch.setattr(Smtp, "deadline_seconds", 2)
    postfix.start_server(smtpd_end_of_data_restrictions="sleep 3")
    send_mails(1)
    assert_each_mail_arrived_once(postfix, 1)
