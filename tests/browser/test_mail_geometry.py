"""Measures rendered mail in Chromium. Set MAIL_SCREENSHOT_DIRECTORY to also save the screenshots."""

import os
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

from notify.catalog import event_types, previews, templates
from notify.message import Entry, RecipientContext, SiteInfo
from notify.rendering.bundles import render_alert_mail, render_digest_mail
from notify.rendering.layout import MailLayout

IMAGE_URL = "http://127.0.0.1/{}x{}.png"  # intercepted, never requested
PHONE_WIDTH = 390
ORDER_LINE = {
    "Item": "Hand-thrown stoneware teapot",
    "SKU": "TEAPOT_STONEWARE_2027_BLUE_XL_0001",
    "Quantity": "12",
    "Price": "$1,249.00",
    "Tax": "$249.80",
    "Amount": "$17,985.60",
    "Size": "XL",
    "Ships": "March 8",
}
# Counts the elements that extend past the viewport or scroll horizontally.
COUNT_OVERFLOWS = """() => [...document.querySelectorAll("html, body *")].filter((element) =>
  element.getBoundingClientRect().right > innerWidth + 0.5
  || (element.clientWidth && element.scrollWidth > element.clientWidth + 1)).length"""

pytestmark = pytest.mark.parametrize("colour_scheme", ["light", "dark"])


def fulfill_with_dark_logo(route):
    """Respond with black shapes on a transparent background, in the size that the URL names."""
    width, height = map(int, Path(route.request.url).stem.split("x"))
    image = Image.new("RGBA", (width, height))
    side = min(width, height)
    for left in range(0, width - side + 1, side):
        ImageDraw.Draw(image).ellipse((left, 0, left + side, side), fill="black")
    image.save(output := BytesIO(), "png")
    route.fulfill(body=output.getvalue(), content_type="image/png")


@pytest.fixture(scope="module")
def mail_page(browser):
    context = browser.new_context()
    context.route("**/*", lambda route: route.abort())
    context.route("http://127.0.0.1/*.png", fulfill_with_dark_logo)
    yield context.new_page()
    context.close()


@pytest.fixture
def show_mail(mail_page, colour_scheme):
    def load_html(mail, name, width=PHONE_WIDTH):
        mail_page.emulate_media(color_scheme=colour_scheme)
        mail_page.set_viewport_size({"width": width, "height": 500})
        mail_page.set_content(mail.html)
        if directory := os.environ.get("MAIL_SCREENSHOT_DIRECTORY"):
            mail_page.screenshot(path=f"{directory}/{name}-{width}-{colour_scheme}.png", full_page=True)
        assert mail_page.evaluate(COUNT_OVERFLOWS) == 0, name
        return mail_page

    return load_html


def get_content_size(image):
    return image.evaluate("(image) => [image.width, image.height]")


def build_table(column_count):
    columns = [
        {"heading": name, "value": f"{{{{ item.{name} }}}}"} for name in list(ORDER_LINE)[:column_count]
    ]
    return {
        "type": "table",
        "source": "data.lines",
        "columns": columns,
        "total_label": "Total",
        "total": "$35,971.20",
    }


def test_default_mails_fit_a_phone(engine, show_mail):
    layout = MailLayout(logo_url=IMAGE_URL.format(900, 120), logo_height=64)
    mail_types = [item for item in event_types.get_types_by_key().values() if not item.is_audit_only]
    assert len(mail_types) > 20
    for event_type in mail_types:
        source = templates.get_current_source(event_type, "")
        show_mail(
            previews.render_preview(event_type, "", source, layout=layout).mail, f"default-{event_type.key}"
        )


def test_alert_and_digest_fit_a_phone(show_mail):
    entries = [Entry("Fault" * 20, datetime(2027, 3, 1, tzinfo=UTC), "https://example.com/" + "a" * 90)] * 2
    arguments = SiteInfo("Shop"), MailLayout(), RecipientContext(), entries
    show_mail(render_alert_mail(*arguments), "alert")
    show_mail(render_digest_mail(*arguments, 3), "digest")


@pytest.mark.parametrize(("size", "logo_height"), [((900, 120), 32), ((900, 120), 120), ((120, 900), 64)])
def test_dark_logo_is_visible_and_keeps_its_proportions(render_mail, show_mail, size, logo_height):
    layout = MailLayout(logo_url=IMAGE_URL.format(*size), logo_height=logo_height)
    logo = show_mail(render_mail(layout=layout), f"logo-{size[0]}-{logo_height}").locator("img")
    width, height = get_content_size(logo)
    assert width / height == pytest.approx(size[0] / size[1], rel=0.07)
    assert height == logo_height or width > 300
    darkest, lightest = Image.open(BytesIO(logo.screenshot())).convert("L").getextrema()
    assert lightest - darkest > 200


@pytest.mark.parametrize(
    ("image_width", "percentage", "viewport_width", "expected_width"),
    [(64, 100, PHONE_WIDTH, 64), (64, 100, 800, 64), (1600, 100, PHONE_WIDTH, 324), (1600, 50, 800, 263)],
)
def test_image_shrinks_to_fit_and_is_never_enlarged(
    render_mail, show_mail, image_width, percentage, viewport_width, expected_width
):
    block = {"type": "image", "url": IMAGE_URL.format(image_width, image_width), "width": percentage}
    page = show_mail(render_mail(block), f"image-{image_width}", viewport_width)
    assert get_content_size(page.locator("img")) == [expected_width, expected_width]


@pytest.mark.parametrize(
    ("column_count", "viewport_width", "locale"),
    [(4, PHONE_WIDTH, "en"), (6, PHONE_WIDTH, "en"), (6, PHONE_WIDTH, "he"), (8, 320, "en"), (8, 800, "en")],
)
def test_table_fits_and_keeps_each_value_with_its_heading(
    render_mail, show_mail, column_count, viewport_width, locale
):
    mail = render_mail(
        build_table(column_count), data={"lines": [ORDER_LINE] * 2}, recipient=RecipientContext(locale=locale)
    )
    page = show_mail(mail, f"table-{column_count}-{locale}", viewport_width)
    heading = page.get_by_text("Price", exact=True).filter(visible=True).first.bounding_box()
    cell = page.locator("[role=table] td", has_text="$1,249.00").first.bounding_box()
    assert cell["x"] - 1 <= heading["x"] <= cell["x"] + cell["width"]
    is_stacked = column_count > 4 and viewport_width < 520
    assert (cell["y"] <= heading["y"] < cell["y"] + cell["height"]) == is_stacked
