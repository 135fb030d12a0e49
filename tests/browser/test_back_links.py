from playwright.sync_api import expect

from tests.support.sending import build_recipient, publish_event


def test_back_link_returns_to_the_filtered_list(admin_page, live_url):
    publish_event(title="Invoice", to=[build_recipient("kim")])
    publish_event(title="Welcome", to=[build_recipient("ana")])
    rows = admin_page.locator("[data-row-link]")
    for path, text in (("deliveries", "invoice"), ("activity", "invoice"), ("recipients", "kim")):
        admin_page.goto(f"{live_url}/{path}")
        admin_page.fill("[data-filters] [name=q]", text)
        expect(rows).to_have_count(1)
        rows.click()
        admin_page.wait_for_url(f"{live_url}/{path}/*")
        admin_page.reload()  # as after a retry, which leaves no referrer from the list

        admin_page.click(".page-back")

        expect(admin_page.locator("[data-filters] [name=q]")).to_have_value(text)
        expect(rows).to_have_count(1)
