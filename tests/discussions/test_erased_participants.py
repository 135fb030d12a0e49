import pytest

from notify.discussions import moderators
from notify.privacy import erasure, erasure_summary
from notify.recipients import directory
from tests.privacy.test_erasure import find_tables_containing
from tests.privacy.test_ownership import QUINN, QUINN_TERMS
from tests.support.database import on_both_databases
from tests.support.discussions import collect_new_mail, get_inbox_reasons, report_comment
from tests.support.sending import publish_event


@on_both_databases
def test_confirmation_stops_counting_a_long_history(engine, monkeypatch):
    monkeypatch.setattr(erasure_summary, "MAX_DISPLAYED_COUNT", 2)
    for expected_count in ("1", "2", "more than 2", "more than 2"):
        publish_event(to=[QUINN])
        assert f"Deliveries: {expected_count}" in erasure_summary.build_erasure_summary("q42").removed


def test_moderator_with_same_address_is_kept_and_confirmation_lists_both(forum, admin):
    moderators.add_moderator(QUINN["email"])
    publish_event(to=[QUINN])
    user_id, guest_id = (directory.get_recipient(key).id for key in ("q42", "guest/quinn@example.test"))

    removed, _, kept = admin.get(f"/recipients/{user_id}/erase").text.partition("Kept")
    erasure.erase_recipient("q42")

    moderator_line = "The guest quinn@example.test, with the role of moderator"
    assert ("The recipient q42" in removed, "Deliveries: 1" in removed, moderator_line in kept) == (True,) * 3
    assert QUINN["email"] in [moderator.address for moderator in moderators.list_moderators()]
    assert moderator_line in admin.get(f"/recipients/{guest_id}/erase").text.partition("Kept")[0]


@pytest.mark.parametrize(
    "fields",
    [
        {"parent_author": QUINN},
        {"thread": {"id": "1", "author": QUINN}},
        {"author": QUINN, "text": "Quinn here"},
    ],
    ids=["parent author", "thread author", "author"],
)
def test_editing_a_comment_does_not_recreate_an_erased_participant(forum, fields):
    report_comment(**fields)
    erasure.erase_recipient("q42")
    for status in ("published", "pending", "published"):
        report_comment(status, **fields, link="https://forum.test/edited")
    assert find_tables_containing(*QUINN_TERMS) == set()


def test_erased_id_can_comment_and_be_replied_to_again(forum, advance_clock):
    report_comment(author=QUINN)
    erasure.erase_recipient("q42")
    advance_clock(minutes=1)
    report_comment(id="10", author=QUINN)
    report_comment(id="11", parent_author="q42")
    assert "quinn" in collect_new_mail(forum)


def test_comment_still_notifies_after_its_only_mentioned_recipient_is_erased(forum):
    report_comment()
    erasure.erase_recipient("named")
    report_comment(text="Agreed, @bystander")
    assert get_inbox_reasons()["bystander"] == "mention"


@on_both_databases
def test_deleted_comment_text_is_not_stored(forum):
    report_comment("pending", text="Call 555 0100")
    report_comment(text="Call 555 0100")
    report_comment("deleted")
    assert find_tables_containing("555 0100") == set()
