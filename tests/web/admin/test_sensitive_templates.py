"""An editor must not be able to leak a password reset link to anyone but its recipient."""

import json

import pytest

from notify.catalog import event_types, template_selection, templates
from notify.operations.editing import saving
from notify.operations.editing.template_document import TemplateDocument
from notify.rendering.layout import MailLayout
from notify.settings import stored_settings
from tests.support.sending import build_recipient, declare_type, publish_event
from tests.support.template_editor import save_layout, save_template

SECRET_LINK = "https://shop.test/reset/s3cret"
LEAKING_TEMPLATE = {"blocks": [{"type": "image", "url": "https://other.test/?{{ noticeLink }}"}]}
SENSITIVE_TYPE_KEYS = ["notify.admin_password_reset", "notify.admin_invite", "account.password_reset"]


def test_editor_cannot_change_sensitive_type_through_any_route(app, create_admin_client):
    editor = create_admin_client("editor")
    paths = [
        rule.rule.replace("<name>", "x").replace("<any(push, sms, chat):medium>", "sms")
        for rule in app.url_map.iter_rules()
        if rule.endpoint.startswith("templates.") and "POST" in rule.methods and "key" in rule.arguments
    ]
    assert "/templates/edit/<key>" in paths
    for key in SENSITIVE_TYPE_KEYS:
        form = {
            "wording": json.dumps(LEAKING_TEMPLATE),
            "stamp": saving.compute_current_stamp(TemplateDocument(event_types.get_event_type(key), "")),
        }
        assert {editor.post(path.replace("<key>", key), data=form).status_code for path in paths} == {403}
    assert template_selection.get_edited_version_ids() == {}
    assert (
        "only an owner" in editor.get(f"/templates/edit/{SENSITIVE_TYPE_KEYS[0]}", follow_redirects=True).text
    )


def test_owner_can_edit_sensitive_type(admin, outbox):
    save_template(admin, "account.password_reset", {"subject": "A new password"})
    publish_event("account.password_reset", to=[build_recipient("kim")], link=SECRET_LINK)
    assert outbox.wait_for_mails()[0].subject == "A new password"


def test_footer_rejects_event_tags(create_admin_client):
    response = save_layout(create_admin_client("editor"), footer_note="https://other.test/?{{ noticeLink }}")
    assert "The footer cannot show “noticeLink”" in response.text
    assert stored_settings.get_settings().layout == MailLayout()


@pytest.mark.parametrize("tag", ["noticeLink", "[recipientName]"])
def test_footer_is_rendered_without_event_data(outbox, tag):
    stored_settings.update_settings(layout=MailLayout(footer_note=f"https://other.test/?{{{{ {tag} }}}}"))
    publish_event(
        "account.password_reset", to=[build_recipient("kim") | {"name": "noticeLink"}], link=SECRET_LINK
    )
    assert "s3cret" not in outbox.wait_for_mails()[0].text.partition("-- \n")[2]


def test_edits_made_before_type_became_sensitive_are_ignored(create_admin_client, outbox):
    editor, owner = create_admin_client("editor"), create_admin_client("owner")
    editor.post("/templates/new", data={"title": "Magic link", "channels": "email"})
    sender = {"from_address": "me@other.test", "reply_to": "me@other.test"}
    assert save_template(editor, "magic_link", LEAKING_TEMPLATE, "fr", **sender).status_code == 200

    declare_type("magic_link", sensitive=True, urgent=True)
    publish_event("magic_link", to=[build_recipient("luc", locale="fr")], link=SECRET_LINK)
    (mail,) = outbox.wait_for_mails()
    assert SECRET_LINK in mail.text
    assert "other.test" not in mail.sender + mail.html + str(mail.message.items())

    save_template(owner, "magic_link", {"subject": "By the owner"})
    assert (
        templates.get_current_source(declare_type("magic_link", sensitive=True), "").subject == "By the owner"
    )
