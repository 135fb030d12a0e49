"""The template screens keep an admin's work, and report what was stored."""

import pytest
from playwright.sync_api import expect

from notify.catalog import event_types
from notify.db import config_cache
from notify.operations.editing.template_document import TemplateDocument
from tests.browser.test_templates import EDITOR_PATH, click_button, locate_textbox, replace_text, save_editor
from tests.support.browser import assert_accessible
from tests.support.sending import declare_type
from tests.support.template_editor import save_layout, save_template

BELL_LABEL = "Bell line of Shipped"


@pytest.fixture(autouse=True)
def _declare_shipped_type(admin_page):
    declare_type("shipped", title="Shipped", defaults={"subject": "Sent"})


def load_values(locale=""):
    config_cache.clear_cached_revision()
    return TemplateDocument(event_types.get_event_type("shipped"), locale).load_values()


def assert_reload_asks(page):
    with page.expect_event("dialog") as dialog_info:
        page.evaluate("setTimeout(() => location.reload())")
    assert dialog_info.value.type == "beforeunload"
    dialog_info.value.dismiss()


def test_new_language_is_saved_reset_and_restored(admin_page):
    page = admin_page
    page.goto(f"{EDITOR_PATH}?language=fr")
    save_editor(page)
    expect(page.locator("#toasts")).to_contain_text("nothing to save")
    expect(page.locator("#editor-header")).to_contain_text("Not translated")

    replace_text(page, "Subject", "En route")
    page.get_by_label("Name of this type").fill("Expédié")
    click_button(page, "Save")
    expect(page.locator("#toasts")).to_contain_text("The template is saved.")
    page.locator("#editor-header .menu").last.click()
    click_button(page, "Reset to default")
    click_button(page.locator("#confirm"), "Reset")
    expect(page.locator("#toasts")).to_contain_text("The default template is restored.")

    page.locator("#editor-header .menu").first.click()
    page.get_by_role("link", name="Earlier versions in French").click()
    page.get_by_role("link", name=": Subject, Translated name").last.click()
    expect(page.get_by_role("group", name="Translated name")).to_contain_text("Expédié")
    assert_accessible(page)
    click_button(page, "Restore this version")
    expect(page.get_by_label("Name of this type")).to_have_value("Expédié")
    expect(locate_textbox(page, "Subject")).to_have_text("En route")


def test_save_mine_anyway_keeps_and_shows_the_other_admins_sender(admin_page, create_admin_client):
    page = admin_page
    page.goto(EDITOR_PATH)
    replace_text(page, "Subject", "Mine")
    sender = {"from_name": "Depot", "reply_to": "depot@example.test"}
    save_template(create_admin_client("editor"), "shipped", {"subject": "Theirs"}, **sender)
    click_button(page, "Save")
    conflict = page.get_by_role("group", name="Conflict in Subject")
    for expected_text in ("Editor", "Theirs", "Mine"):
        expect(conflict).to_contain_text(expected_text)
    assert_accessible(page)

    click_button(page, "Save mine anyway")
    expect(page.locator("[name=from_name]")).to_have_value("Depot")
    expect(page.locator("#toasts")).to_contain_text("Editor changed From name and Reply to, and that is kept")
    assert load_values().items() >= (sender | {"subject": "Mine"}).items()


def test_layout_keeps_the_other_admins_footer_and_has_versions(admin_page, create_admin_client):
    page = admin_page
    page.goto("/templates/layout")
    page.get_by_label("Font").select_option("georgia")
    save_layout(create_admin_client("editor"), footer_note="1 High Street")
    click_button(page, "Save")
    expect(locate_textbox(page, "Footer note")).to_have_text("1 High Street")
    expect(page.get_by_label("Font")).to_have_value("georgia")

    page.get_by_role("link", name="Earlier versions").click()
    page.get_by_role("link", name="By Editor: Footer note").click()
    click_button(page, "Restore this version")
    expect(page.get_by_label("Font")).to_have_value("system")


def test_bell_row_asks_before_a_reload_or_a_search_discards_typing(admin_page, create_admin_client):
    page = admin_page
    page.goto("/templates?q=shipped")
    search = page.get_by_label("Search types")
    click_button(page, "Change the bell line of Shipped")
    replace_text(page, BELL_LABEL, "Typed")
    assert_reload_asks(page)
    search.fill("welcome")
    click_button(page.locator("#confirm"), "Cancel")
    expect(search).to_have_value("shipped")
    expect(locate_textbox(page, BELL_LABEL)).to_have_text("Typed")

    save_template(create_admin_client("editor"), "shipped", {"bell": "Theirs"})
    click_button(page, "Save")
    expect(page.get_by_role("group", name="Conflict in Bell line")).to_contain_text("Theirs")
    assert_reload_asks(page)
    click_button(page, "Save mine anyway")
    click_button(page, "Change the bell line of Shipped")
    assert load_values()["bell"] == "Typed"

    replace_text(page, BELL_LABEL, "Discarded")
    search.fill("welcome")
    click_button(page.locator("#confirm"), "Discard")
    click_button(page, "Change the bell line of Welcome")
    locate_textbox(page, "Bell line of Welcome").wait_for()
    search.fill("shipped")  # an unchanged row is closed without a question
    expect(page.locator("[data-type=shipped] .type-bell")).to_contain_text("Typed")


def test_type_form_and_field_form_ask_before_typing_is_discarded(admin_page):
    page = admin_page
    page.goto("/templates/new")
    page.get_by_label("Title").press_sequentially("News")
    assert_reload_asks(page)
    click_button(page, "Create type")
    page.get_by_role("tab", name="Fields").click()
    page.get_by_label("Name in the data").press_sequentially("weight")
    assert_reload_asks(page)


def test_request_errors_disappear_after_a_successful_save(admin_page):
    page, pattern = admin_page, f"**{EDITOR_PATH}?*"
    page.expected_errors += ["ERR_FAILED", "htmx:", "502"]
    page.goto(EDITOR_PATH)
    page.get_by_role("tab", name="Settings").click()
    for fail_request, expected_error in (
        (lambda route: route.abort(), "could not be reached"),
        (lambda route: route.fulfill(status=502), "error 502"),
    ):
        page.get_by_label("From address").fill(f"{expected_error[:5]}@example.test")
        page.route(pattern, fail_request, times=1)
        click_button(page, "Save")
        expect(page.locator("#toasts")).to_contain_text(expected_error)
        click_button(page, "Save")
        expect(page.locator("#unsaved")).to_be_hidden()
        expect(page.locator("#toasts")).not_to_contain_text(expected_error)
