"""A connection renders the next few messages ahead. Each still gets its own content and its own error."""

from notify.delivery.mediums.compose import MessageComposer
from notify.rendering.errors import TemplateError
from tests.support.sending import (
    build_recipient,
    declare_type,
    list_outcomes,
    publish_event,
    send_due_deliveries,
)


def test_message_that_fails_to_render_ahead_fails_alone(outbox, monkeypatch):
    build_mail, names = MessageComposer._build_mail, [f"user{index}" for index in range(80)]

    def fail_for_some(composer, message_id, recipient, *arguments):
        if recipient.key.endswith("7"):
            raise TemplateError("It cannot be rendered.")
        return build_mail(composer, message_id, recipient, *arguments)

    monkeypatch.setattr(MessageComposer, "_build_mail", fail_for_some)
    declare_type("news", defaults={"subject": "For {{ recipientEmail }}"})
    publish_event("news", to=list(map(build_recipient, names)))
    send_due_deliveries()
    assert sorted(outcome.startswith("failed") for outcome in list_outcomes()) == [False] * 72 + [True] * 8
    assert sorted(mail.subject for mail in outbox.mails) == sorted(f"For {to}" for to in outbox.recipients)
    assert [mail for mail in outbox.mails if mail.subject != f"For {mail.recipients[0]}"] == []
