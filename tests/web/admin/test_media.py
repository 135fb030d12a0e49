import re
from io import BytesIO

import pytest
from PIL import Image

from notify.catalog import event_types, media_library, type_editing
from notify.core import limits
from notify.settings import stored_settings
from tests.support.sending import build_recipient, declare_type, publish_event, send_due_deliveries
from tests.support.template_editor import build_image, save_layout, save_template, upload_image


def test_upload_is_reencoded_and_served_without_authentication(admin, client):
    uploaded_bytes = build_image("jpeg", (3200, 100), comment=b"taken at home") + b"<script>"
    name = upload_image(admin, uploaded_bytes, "photo.jpg").json["name"]
    response = client.get(f"/media/{name}")
    assert (response.mimetype, Image.open(BytesIO(response.data)).size) == ("image/jpeg", (1600, 50))
    assert b"<script>" not in response.data
    assert b"taken at home" not in response.data
    assert upload_image(admin, uploaded_bytes, "again.jpg").json["name"] == name


def test_invalid_image_is_rejected_with_reason(admin):
    Image.new("1", (6000, 5000)).save(oversized_image := BytesIO(), "png")
    for content, expected_message in [
        (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "Save an SVG as PNG"),
        (build_image(size=(400, 400))[:200], "damaged"),
        (build_image() + bytes(limits.MAX_UPLOAD_BYTES), "limit of 5 MB"),
        (oversized_image.getvalue(), "25 million pixels"),
    ]:
        assert expected_message in upload_image(admin, content).json["detail"]
    assert media_library.list_images()[0] == []


@pytest.mark.usefixtures("outbox")
def test_deleting_image_in_use_lists_usages_and_requires_confirmation(admin, client):
    image = upload_image(admin, build_image()).json
    name, delete_url = image["name"], f"/templates/media/{image['name']}/delete"
    save_template(admin, "account.welcome", {"blocks": [{"type": "image", "url": f"media:{name}"}]})
    save_layout(admin, logo_url=f"media:{name}")
    type_editing.update_overrides("general", icon=f"media:{name}")

    page = admin.post(delete_url, follow_redirects=True).text
    for usage in ("the Welcome template", "the logo of the shared layout", "the bell icon of"):
        assert usage in page
    assert client.get(f"/media/{name}").status_code == 200

    admin.post(delete_url, data={"used": "true"})
    assert client.get(f"/media/{name}").status_code == 404
    assert (
        event_types.get_event_type("general").overrides.icon,
        stored_settings.get_settings().layout.logo_url,
    ) == ("type", "")


def test_image_urls_follow_public_url_change(admin, outbox):
    banner, logo, site_logo = (
        upload_image(admin, build_image(size=(width, 9))).json["name"] for width in (10, 20, 30)
    )
    declare_type("shipped")
    save_template(admin, "shipped", {"blocks": [{"type": "image", "url": f"media:{banner}"}]})
    stored_settings.update_settings(site_logo_url=f"media:{site_logo}", site_icon_url=f"media:{site_logo}")
    type_editing.update_overrides("shipped", icon="site")
    for layout_logo, expected_logo in (("", site_logo), (f"media:{logo}", logo)):
        stored_settings.update_settings(base_url="http://localhost")
        save_layout(admin, logo_url=layout_logo)
        stored_settings.update_settings(base_url="https://shop.test/notify")
        publish_event("shipped", to=[build_recipient("kim")])
        send_due_deliveries()
        assert re.findall(r'src="(.*?)"', outbox.mails[-1].html) == [
            f"https://shop.test/notify/media/{name}" for name in (expected_logo, banner)
        ]


def test_media_reference_is_valid_only_for_image_fields(admin):
    response = save_template(admin, "general", {"blocks": [{"type": "button", "url": "media:a.png"}]})
    assert "is not a web address" in response.text
    assert "Must be an absolute URL" in save_layout(admin, logo_url="media:../a.png").text
