from playwright.sync_api import expect

from notify.destinations import store
from tests.support.browser import assert_accessible
from tests.support.web import PASSWORD
from tests.web.admin.test_two_factor import compute_totp


def submit_credentials(page, email):
    page.get_by_label("Email").fill(email)
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()


def test_admin_enrolls_and_signs_in_with_a_recovery_code(admin_page, admin):
    page = admin_page
    page.goto("/account")
    page.get_by_role("button", name="Set up").click()
    assert page.get_by_alt_text("QR code").evaluate("image => image.decode().then(() => true)")
    assert_accessible(page)
    page.get_by_label("Code", exact=True).fill(compute_totp(page.locator("pre code").inner_text()))
    page.get_by_role("button", name="Turn on").click()
    with page.expect_download() as download_info:
        page.get_by_role("link", name="Download").click()
    codes = download_info.value.path().read_text().split()
    assert codes == page.locator("pre code").inner_text().split()
    page.reload()
    expect(page.get_by_text("10 unused codes")).to_be_visible()

    page.context.clear_cookies()
    page.goto("/account")
    submit_credentials(page, admin.account.email)
    page.get_by_label("Code", exact=True).fill(codes[0])
    page.get_by_role("button", name="Verify").click()
    expect(page.get_by_text("9 unused codes", exact=True)).to_be_visible()


def test_password_dialog_keeps_the_form_and_its_secret(page, admin, advance_clock):
    page.goto("/settings/add-destination/smtp")
    submit_credentials(page, admin.account.email)
    values = {"host": "127.0.0.1", "username": "kim", "password": "smtp secret"}
    for name, value in values.items():
        page.locator(f"[name='settings.{name}']").fill(value)
    page.expected_errors.append("401 .*/widget/")  # the token of the bell expires too
    advance_clock(minutes=16)
    save_button, dialog = page.locator("#settings-form .btn-primary"), page.get_by_role("dialog")

    save_button.click()
    dialog.get_by_role("button", name="Cancel").click()
    expect(page.locator("[name='settings.password']")).to_have_value("smtp secret")
    save_button.click()
    dialog.get_by_label("Your password").fill("a wrong password")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("not your current password")
    assert_accessible(page)
    dialog.get_by_label("Your password").fill(PASSWORD)
    page.keyboard.press("Enter")

    page.wait_for_url("**/settings/destinations/*")
    (destination,) = store.get_destinations_by_id().values()
    assert destination.settings.items() >= values.items()
