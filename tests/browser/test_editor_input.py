"""What an admin types or pastes in the editor, checked in the mail that a recipient gets."""

import pytest
from lxml import html
from playwright.sync_api import expect

from notify.catalog import template_selection
from tests.browser.test_templates import click_button, locate_textbox, replace_text, save_editor
from tests.support.browser import assert_accessible
from tests.support.sending import build_recipient, declare_type, publish_event, send_due_deliveries
from tests.support.template_editor import build_image

PASTE_HTML = """(element, html) => {
  const clipboardData = new DataTransfer();
  clipboardData.setData("text/html", html);
  element.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true }));
}"""


@pytest.fixture
def order_editor(admin_page, outbox):
    blocks = [{"type": "text", "html": "Thanks."}, {"type": "button"}, {"type": "image"}]
    declare_type("order", fields={"order_number": {"sample": "1042"}}, defaults={"blocks": blocks})
    admin_page.set_viewport_size({"width": 1400, "height": 1200})
    admin_page.goto("/templates/edit/order")
    return admin_page


def save_and_send(page, outbox):
    save_editor(page)
    publish_event("order", to=[build_recipient("ana")], data={"order_number": "77"})
    send_due_deliveries()
    return outbox.mails[-1]


def paste_html(page, name, markup):
    locate_textbox(page, name).focus()
    page.keyboard.press("Control+a")
    page.keyboard.press("Delete")
    locate_textbox(page, name).evaluate(PASTE_HTML, markup)


def test_typed_links_subject_and_from_name_reach_the_mail(order_editor, outbox):
    page = order_editor
    replace_text(page, "Subject", "Sale <ends Friday> for {{ recipientEmail }}")
    replace_text(
        page, "Text", "See https://example.com/orders/{{ data.order_number }} or help@example.com now"
    )
    replace_text(page, "Button link", "www.example.com/shop")
    page.get_by_role("tab", name="Settings").click()
    replace_text(page, "From name", "{{ siteNmae }}")
    click_button(page, "Save")
    expect(page.locator(".field-error")).to_contain_text("Did you mean “siteName”?")
    replace_text(page, "From name", "{{ siteName }} orders")

    mail = save_and_send(page, outbox)
    assert mail.subject == "Sale <ends Friday> for ana@example.test"
    assert mail.message["From"].addresses[0].display_name == "Shop orders"
    assert html.fromstring(mail.html).xpath("//a/@href")[:3] == [
        "https://example.com/orders/77",
        "mailto:help@example.com",
        "https://www.example.com/shop",
    ]


def test_pasted_blocks_stay_apart(order_editor, outbox):
    paste_html(order_editor, "Subject", "<h1>Big</h1><h2>sale</h2>today<blockquote>only</blockquote>")
    table = "<table><tr><td>a</td><td>b</td></tr><tr><td>c</td></tr></table>"
    paste_html(order_editor, "Text", f"<h1>One</h1><h2 id=x>Two</h2><blockquote>Three</blockquote>{table}")
    mail = save_and_send(order_editor, outbox)
    assert mail.subject == "Big sale today only"
    assert [line.strip() for line in mail.text.split("\n\n")[:5]] == ["One", "Two", "Three", "a b", "c"]
    assert html.fromstring(mail.html).xpath("//b/text()") == ["One", "Two"]


def test_editor_explains_removed_html_and_refuses_else_if(order_editor):
    page = order_editor
    replace_text(page, "Subject", "<b>Sale</b>")
    expect(page.locator("[data-preview=note]")).to_contain_text("Removed <b> from the subject")
    replace_text(page, "Text", "{% if count %}a{% else if amount %}b{% endif %}")
    click_button(page, "Save")
    expect(page.locator("#outcome")).to_contain_text("Write {% elsif ... %} instead.")
    assert template_selection.get_edited_version_ids() == {}


def test_password_reset_is_not_saved_without_its_link(admin_page):
    page = admin_page
    page.goto("/templates/edit/account.password_reset")
    click_button(page.get_by_role("group", name="Text block").last, "Delete")
    click_button(page.get_by_role("group", name="Button block"), "Delete")
    click_button(page, "Save")
    expect(page.locator("#outcome")).to_contain_text("Add a button whose link is {{ noticeLink }}.")
    assert template_selection.get_edited_version_ids() == {}
    click_button(page, "Add Button")
    save_editor(page)


@pytest.mark.parametrize("path", ["/templates/edit/order", "/templates/layout"])
def test_image_field_shows_the_file_name(order_editor, path):
    page = order_editor
    page.goto(path)
    field = page.locator("#editor [data-image-field]")
    field.locator("[data-pick-image]").click()
    file = {"name": "Spring banner.png", "mimeType": "image/png", "buffer": build_image()}
    page.locator("[data-upload]").set_input_files(file)
    expect(field.get_by_text("Spring banner.png")).to_be_visible()
    save_editor(page)

    page.reload()
    expect(field.get_by_text("Spring banner.png")).to_be_visible()
    expect(field.get_by_role("textbox")).to_have_count(0)
    assert_accessible(page)
    field.get_by_label("Remove the image").click()
    expect(field.get_by_role("textbox")).to_be_focused()
    expect(field.locator("input")).to_have_value("")
