from playwright.sync_api import expect

from notify.settings import stored_settings
from tests.support.browser import assert_accessible
from tests.support.sending import build_recipient, publish_event


def test_admin_filters_by_tenant_and_previews_as_one(admin_page, api, live_url):
    page = admin_page
    stored_settings.update_settings(mail_from_domains="acme.example")
    body = {"name": "Acme", "footer_note": "1 Acme Road", "mail_from": "Acme <news@acme.example>"}
    api.put("/api/v1/tenants/acme", json=body)
    for tenant in ("acme", "globex"):
        publish_event(to=[build_recipient("kim")], tenant=tenant, title=f"News for {tenant}")
    page.goto(f"{live_url}/tenants")
    assert_accessible(page)
    page.goto(f"{live_url}/activity")
    page.get_by_label("Tenant", exact=True).fill("acme")
    expect(page.locator("#results")).not_to_contain_text("News for globex")
    expect(page.locator("#results")).to_contain_text("News for acme")
    page.goto(f"{live_url}/templates/edit/general")
    page.get_by_label("Tenant", exact=True).fill("acme")
    expect(page.frame_locator("#preview iframe").get_by_text("1 Acme Road")).to_be_visible()
    expect(page.locator("#unsaved")).to_be_hidden()
