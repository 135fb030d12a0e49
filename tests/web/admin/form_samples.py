"""The values that `test_every_form` cannot derive from a form's markup.

A key is a field name, or `(endpoint, field name)` where a name has a different meaning in one form.
"""

import json

from tests.support.web import PASSWORD

LOOPBACK_URL = "http://127.0.0.1:9"

# Forms that store none of their fields by design.
UNSTORED_FORMS = {
    "deliveries.retry_deliveries": "The checkboxes select rows for an action.",
    "destinations.send_test_message": "It sends a test to the address.",
    "templates.editor.send_test_message": "It sends a test to the address.",
    "domains.show_domain": "It checks DNS for the address.",
}
UNSTORED_FIELDS = {
    ("account.save_profile", "current_password"): "It authorises a change of address.",
    ("templates.editor.save_template", "event"): "It selects the preview's event.",
    ("templates.layout.save_layout", "type"): "It selects the preview's type.",
    ("templates.layout.save_layout", "new_language"): "It opens the footer of another language.",
}
# Templates with fields that no link leads a signed-in owner to.
UNREACHED_TEMPLATES = {
    "admin/access/_password_prompt.html": "It verifies the password.",
    "admin/access/forgot.html": "It mails a link to the address.",
    "admin/access/sign_in_code.html": "It verifies a code.",
    "admin/access/two_factor_setup.html": "It verifies a code.",
}

# The first value of a required text field that is empty, if arbitrary text is not valid.
REQUIRED_TEXTS = {
    "address": "first@example.test",
    "domain": "first.example.test",
    "email": "first@example.test",
    "mail_from": "first@example.test",
    "settings.host": "127.0.0.1",
}

# Values that a form needs before it is accepted, beyond a sample in each required field.
BASE_VALUES = {
    "account.change_password": {"current_password": PASSWORD},
    "announcements.create_announcement": {"step": "send", "once": "a"},
    "bounces.edit_bounce_mailbox": {"settings.password": "hunter22"},
    "email.edit_email_settings": {"settings.username": "kim"},
    "packs.toggle_pack": {"addresses": "staff@example.test"},
    "topics.add_subscribers": {"addresses": "first@example.test"},
}

_MICROSOFT_LOGIN = {
    "settings.auth": "microsoft",
    "settings.security": "tls",
    "settings.username": "kim",
    "settings.tenant_id": "tenant",
    "settings.client_id": "client",
    "settings.client_secret": "hunter22",
}
_GOOGLE_LOGIN = _MICROSOFT_LOGIN | {"settings.auth": "google", "settings.refresh_token": "hunter22"}
_CRON_SCHEDULE = {"schedule": "cron", "cron": "0 1 * * *"}

# Values of other fields, without which the form hides a field or it has no meaning.
PRECONDITIONS = {
    "settings.tenant_id": _MICROSOFT_LOGIN,
    "settings.client_id": _MICROSOFT_LOGIN,
    "settings.client_secret": _MICROSOFT_LOGIN,
    "settings.auth": _GOOGLE_LOGIN,
    "settings.refresh_token": _GOOGLE_LOGIN,
    "settings.service_account": _GOOGLE_LOGIN,
    "settings.token_url": _GOOGLE_LOGIN,
    "settings.password": {"settings.username": "kim"},
    "schedule": _CRON_SCHEDULE,
    "cron": _CRON_SCHEDULE,
    ("monitors.create_monitor", "timezone"): _CRON_SCHEDULE,
    ("monitors.edit_monitor", "timezone"): _CRON_SCHEDULE,
    "longest_run.unit": {"longest_run.amount": "5"},
    "delay_unit": {"delay": "5"},
    "step_delay_unit": {"step_delay": "5"},
    "shape": {"sample": "12"},
    "status_choices": {"new_topic": "imported"},
    ("destinations.edit_destination", "settings.base_url"): {"settings.auth_token": "hunter22"},
    ("account.save_profile", "email"): {"current_password": PASSWORD},
}

# New values for fields that take a special format. A hidden field that a script fills is tested if listed.
# A value that contains "changed" must be found in the database.
SAMPLES = {
    "bell": "A changed bell line",
    "comparison": "under",
    ("topics.add_subscribers", "gets"): "own_mail",
    "embed_origins": "https://changed.example.test",
    "encoding": "cp1252",
    "cron": "0 2 * * *",
    "domain": "changed.example.test",
    "footer_note": "A changed footer",
    "from_name": "A changed sender",
    "reply_to": "changed@example.test",
    "wording": json.dumps({"subject": "A changed subject"}),
    "settings.host": "localhost",
    "settings.secret": "whsec_" + "changed0" * 4,
    "settings.signing_secret": "whsec_" + "A" * 32,
    "settings.bot_token": "456:changed-T0KEN-0123456789",
    "settings.from": "+15005550007",
    "settings.region": "eu-west-2",
    "settings.topic_arn": "arn:aws:sns:eu-west-1:123456789012:changed",
    "settings.team_id": "TEAM654321",
    "settings.key_id": "KEY7654321",
    "settings.account_sid": "AC456",
}
# Tried in order for any other text field, until one is accepted.
GENERIC_TEXTS = (
    "changed-text-0123456789",
    "changed@example.test",
    f"{LOOPBACK_URL}/changed",
    "37",
    "#123456",
)
SAMPLES_BY_TYPE = {
    "email": ["changed@example.test"],
    "time": ["10:30"],
    "color": ["#123456"],
}
