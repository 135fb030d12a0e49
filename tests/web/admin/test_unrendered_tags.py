"""A field that is mailed as it is written refuses a tag."""

import pytest
from pydantic import ValidationError

from notify.destinations.mail import MailRoutingSettings
from tests.support.template_editor import save_layout, save_template

SENDER = "{{ siteName }} <shop@example.test>"


def test_from_address_of_a_type_refuses_a_tag(admin):
    response = save_template(admin, "general", from_address=SENDER)
    assert (response.status_code, "From address cannot hold a tag" in response.text) == (422, True)


def test_footer_link_refuses_a_tag(admin):
    response = save_layout(admin, link_label="Visit {{ siteName }}", link_url="https://example.com/")
    assert (response.status_code, "A footer link cannot hold a tag" in response.text) == (422, True)


def test_site_sender_refuses_a_tag():
    with pytest.raises(ValidationError, match="cannot hold a tag"):
        MailRoutingSettings(mail_from=SENDER)
