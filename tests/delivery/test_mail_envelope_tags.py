import pytest

from notify.core.errors import InvalidInputError
from notify.inbox import notices
from notify.settings import stored_settings
from tests.support.routing import add_subscribers
from tests.support.sending import build_recipient, declare_type, publish_event, send_due_deliveries


@pytest.mark.parametrize("email", [None, {"subject": "Hi", "html": "<p>Hi</p>"}], ids=["template", "given"])
@pytest.mark.parametrize(
    ("seller", "expected_name"),
    [("Zoë", "Zoë"), ("", "Shop"), ('A\r\nBcc: "x" <x@example.test>', 'A Bcc: "x" <x@example.test>')],
)
def test_tag_in_from_name_is_rendered(outbox, email, seller, expected_name):
    declare_type("sold", from_name="{{ data.seller }}")
    publish_event("sold", to=[build_recipient("ana")], data={"seller": seller}, email=email)
    send_due_deliveries()
    (mail,) = outbox.mails
    assert mail.message["From"].addresses[0].display_name == expected_name


def test_declaration_with_broken_tag_in_from_name_is_refused(engine):
    with pytest.raises(InvalidInputError, match="no tag named “siteNmae”") as raised:
        declare_type("sold", from_name="{{ siteNmae }}")
    assert raised.value.field == "from_name"


def test_recipient_email_tag_is_filled_in_mail_and_bell(outbox):
    declare_type("sold", defaults={"subject": "For {{ recipientEmail }}", "bell": "To {{ recipientEmail }}"})
    publish_event("sold", to=[build_recipient("ana")])
    send_due_deliveries()
    assert outbox.mails[0].subject == "For ana@example.test"
    assert [item.text for item in notices.list_notices("ana").items] == ["To ana@example.test"]


@pytest.mark.parametrize(("locale", "expected_title"), [("en", "“Item sold”"), ("ru", "«Продажа»")])
def test_follower_of_a_type_reads_its_title_instead_of_the_topic_name(outbox, locale, expected_title):
    declare_type("sold", title="Item sold", translations={"ru": {"title": "Продажа"}})
    publish_event(to=[build_recipient("ana", locale=locale)])
    add_subscribers("type:sold", recipients=["ana"])
    publish_event("sold", title="Sold")
    send_due_deliveries()
    (mail,) = (mail for mail in outbox.mails if mail.subject == "Sold")
    assert expected_title in mail.text
    assert "type:sold" not in mail.text


def test_moderators_mail_names_the_type(outbox):
    stored_settings.update_settings(packs=["discussions"])
    add_subscribers("type:discussion.pending", addresses="mod@example.test")
    publish_event("discussion.pending")
    send_due_deliveries()
    assert "you follow “Comment to moderate” on Shop" in outbox.mails[0].text
