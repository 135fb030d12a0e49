"""Checks the recipient invariants of docs/reference/guarantees.md against a reference model.

Generated sequences interleave every operation. Fixed sequences cover the cases that a short run can miss.
"""

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.invariants.recipient_machine import QUIET_HOURS, RecipientMachine
from tests.support.database import on_both_databases
from tests.support.sending import declare_type

pytestmark = on_both_databases

DAILY = {"types": {"news": {"frequency": "daily"}}}
DAILY_AT_SIX = DAILY | {"digest": {"at": "06:00"}}
# A machine starts at 12:00. Users, addresses and topics are indexes.
FOLLOW = [("set_address", 0, 0, False), ("follow_topic", 0, 0)]
SHARE_ADDRESS = [*FOLLOW, ("set_address", 1, 0, True), ("follow_topic", 1, 0)]
PUBLISH = ("publish_news", [], [0], None)
SEND = ("advance_time_and_send", 2)
WAIT_UNTIL_0605 = ("advance_time", 18 * 60 + 5)
OPT_OUT = ("change_preferences", 0, {"all_emails": False})

SEQUENCES = {
    "shared_address": [*SHARE_ADDRESS, PUBLISH],
    "remaining_route": [
        *FOLLOW,
        ("follow_topic", 0, 1),
        ("publish_news", [], [0, 1], None),
        ("delete_topic", 0),
    ],
    "earliest_recipient": [*SHARE_ADDRESS, ("change_preferences", 0, DAILY), PUBLISH, SEND],
    "erased_holder": [*SHARE_ADDRESS, PUBLISH, ("erase_user", 0)],
    "opt_out_and_address_change": [
        *FOLLOW,
        OPT_OUT,
        ("set_address", 0, 1, False),
        ("publish_news", [0], [], None),
    ],
    "opt_out_and_merge": [*FOLLOW, OPT_OUT, ("set_address", 1, 1, False), ("merge_users", [0, 1]), PUBLISH],
    "unfollow_and_import_with_new_id": [
        *FOLLOW,
        PUBLISH,
        SEND,
        ("open_unfollow_link", 0),
        ("import_row", 1, 0, 0),
        PUBLISH,
    ],
    "link_after_address_change": [
        *FOLLOW,
        PUBLISH,
        SEND,
        ("set_address", 0, 1, False),
        ("set_address", 1, 0, False),
        ("open_unfollow_link", 0),
        ("import_row", 1, 0, 0),
        PUBLISH,
    ],
    "always_on_and_address_change": [*FOLLOW, ("publish_always_on_event", [0]), ("set_address", 0, 1, False)],
    "overdue_instant_mail": [*FOLLOW, PUBLISH, ("advance_time", 2), ("change_preferences", 0, DAILY), SEND],
    **{
        name: [
            *FOLLOW,
            ("change_preferences", 0, DAILY_AT_SIX | {"quiet_hours": quiet_hours}),
            PUBLISH,
            WAIT_UNTIL_0605,
            ("change_preferences", 0, {"digest": {"at": "18:00"}}),
            ("advance_time_and_send", 60),
        ]
        for name, quiet_hours in {
            "overdue_digest": None,
            "overdue_digest_in_quiet_hours": QUIET_HOURS,
        }.items()
    },
}


@pytest.fixture
def create_machine(outbox, api, advance_clock):
    declare_type("news", email_delay_seconds=60)
    declare_type("receipt", always_on=True, email_delay_seconds=60)
    return lambda: RecipientMachine(api, outbox, advance_clock)


def test_recipient_invariants_hold_for_fixed_sequences(create_machine):
    for name, calls in SEQUENCES.items():
        machine = create_machine()
        try:
            machine.run_calls(calls)
            machine.teardown()
        except AssertionError as error:
            raise AssertionError(f"{name}: {error}") from error


@pytest.mark.hypothesis
def test_recipient_invariants_hold_for_generated_sequences(create_machine, outbox):
    run_state_machine_as_test(
        create_machine,
        settings=settings(
            max_examples=settings().max_examples // 5,
            stateful_step_count=8,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert len(outbox.mails) > 30
