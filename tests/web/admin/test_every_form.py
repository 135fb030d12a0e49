"""Submits every dashboard form once for each of its fields, with that field changed.

The forms are discovered by following links. A change must make a difference to the database, compared with
the same submission without it, or be refused with an error that names the field. If a new form fails here
although it is correct, describe it in `form_samples.py`.
"""

import re
import socket
import threading
from contextlib import closing
from io import BytesIO
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from lxml import html

from notify.accounts import invites, password_resets, passwords, setup
from notify.engine import dispatch
from notify.importing import import_jobs
from notify.models.accounts import AdminRole
from notify.monitoring.definitions import HeartbeatDefinition
from notify.settings import stored_settings
from notify.web.middleware.rate_limits import limiter
from tests.support.fake_mail_providers import FAKE_MAIL_PROVIDERS
from tests.support.fake_personal_providers import FAKE_PERSONAL_PROVIDERS
from tests.support.fake_providers import FAKE_PROVIDERS
from tests.support.form_crawler import DatabaseSnapshot, discover_forms
from tests.support.html_forms import get_control_type, get_control_value, get_form_values, list_controls
from tests.support.importing import upload_csv
from tests.support.monitoring import add_monitor
from tests.support.routing import add_rule, add_subscribers
from tests.support.sending import add_destination, build_recipient, declare_type, enable_email, publish_event
from tests.support.web import HTMX_HEADERS
from tests.web.admin import form_samples as samples

FIELD_MACRO_PATTERN = re.compile(
    r"forms\.render_(field|textarea|select|checkbox|choices|switch|new_password_field)\("
)
FIELDS_OF_EVERY_CHANNEL = ("title", "connections", "per_minute")  # checked for one channel, to save time
PERMANENTLY_HIDDEN_XPATH = (
    "ancestor::*[@hidden][starts-with(@class, 'field')][not(@data-shown-if or @data-schedule)]"
)


@pytest.fixture
def channel_values(start_fake_provider, start_personal_provider, monkeypatch):
    """Return each channel's form values for a fake on loopback. No other host name resolves."""
    resolve_host = socket.getaddrinfo

    def resolve_loopback_host(host, *arguments, **options):
        assert host in ("127.0.0.1", "localhost"), f"A form tried to resolve {host}."
        return resolve_host(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_host)
    fakes = {name: start_fake_provider(name) for name in FAKE_PROVIDERS | FAKE_MAIL_PROVIDERS}
    fakes |= {name: start_personal_provider(name) for name in FAKE_PERSONAL_PROVIDERS}
    return {name: fake.settings for name, fake in fakes.items()}


def seed_install(admin, mail_server, channel_values):
    """Create one of each object that has a form. Return the URLs of forms that no link leads to."""
    enable_email(mail_server)
    add_destination("backup", "smtp", mail_server.settings)
    stored_settings.update_settings(packs=["account", "discussions"])
    rows = {"headers": {"X-Key": "hunter22"}, "mapping": {"text": "noticeTitle"}}
    add_destination("hook", "webhook", rows | {"url": f"{samples.LOOPBACK_URL}?token=hunter22"}, topic="ops")
    for name in ("slack", "twilio", "webpush"):
        add_destination(name, name, channel_values[name])
    add_subscribers("ops", addresses="ops@example.test")
    add_subscribers("news", addresses="news@example.test")
    add_rule("ops", ("amount", "over", "5"))
    add_monitor("Backup", HeartbeatDefinition())
    declare_type("order", channels=["onsite", "email", "sms"])
    publish_event(to=[build_recipient("kim")])
    upload_csv("id,email,status,city\n1,a@example.test,subscribed,Oslo")
    admin.post(
        "/templates/new", data={"title": "Own", "section": "General", "key": "own", "channels": "email"}
    )
    invitation_token = invites.create_invite(
        "new@example.test", AdminRole.EDITOR, invited_by=admin.account.id
    )
    return [
        "/templates/edit/order",
        "/templates/details/own",
        f"/invitation/{invitation_token}",
        f"/reset-password/{password_resets.create_reset_token(admin.account.id)}",
    ]


def is_editable(control):
    if get_control_type(control) in ("hidden", "search"):
        return control.name in samples.SAMPLES
    return not control.xpath(PERMANENTLY_HIDDEN_XPATH)


def get_entry(table, form, name, default=None):
    return table.get((form.endpoint, name), table.get(name, default))


def list_candidates(form, control, current_value):
    """Return values for `control` that differ from `current_value`. None unchecks a checkbox."""
    control_type = get_control_type(control)
    if sample := get_entry(samples.SAMPLES, form, control.name):
        candidates = [sample]
    elif control_type == "checkbox":
        candidates = [control.get("value", "on"), None]
    elif control_type == "radio":
        candidates = [
            radio.get("value") for radio in list_controls(form.element) if radio.name == control.name
        ]
    elif control_type == "select":
        candidates = sorted(control.value_options, key=lambda value: not value)[:4]
    elif control_type in ("number", "range"):
        number = int(float(current_value or 36))
        candidates = [str(number + 1), str(number - 1)]
    elif control_type == "file":
        candidates = [b"email\nfirst@example.test", b"email\nchanged@example.test"]
    elif control_type == "url" or control.name.endswith("url"):
        candidates = [f"{samples.LOOPBACK_URL}/changed"]
    else:
        candidates = samples.SAMPLES_BY_TYPE.get(control_type, samples.GENERIC_TEXTS)
    return [candidate for candidate in candidates if candidate != current_value]


def build_base_values(form, channel_values):
    """Return values with which `form` is accepted."""
    values = get_form_values(form.element)
    for control in list_controls(form.element):
        if "required" in control.attrib and not get_control_value(control):
            text = samples.REQUIRED_TEXTS.get(control.name, "first-value-0123")
            is_text = get_control_type(control) in ("text", "password", "email")
            values[control.name] = [text if is_text else list_candidates(form, control, "")[0]]
    channel = urlsplit(form.action_url).path.rpartition("/")[2]
    overrides = {f"settings.{name}": value for name, value in channel_values.get(channel, {}).items()}
    return values | {
        name: [value] for name, value in (overrides | samples.BASE_VALUES.get(form.endpoint, {})).items()
    }


def is_refused_by_name(response, control):
    """Return whether `response` has an error at the field of `control`, or one that contains its label."""
    page = html.fromstring(response.text)
    if page.xpath(
        "//*[@name=$name][@aria-invalid or ancestor::*[@class='field'][1]//*[@class='field-error']]",
        name=control.name,
    ):
        return True
    labels = [control.name, *control.xpath("//label[@for=$id]/text()", id=control.get("id", ""))[:1]]
    return any(label.strip().lower() in extract_errors(response).lower() for label in labels)


def extract_errors(response):
    elements = html.fromstring(response.text or "<p>").xpath("//*[@role='alert' or @class='field-error']")
    return " ".join(" ".join(element.text_content() for element in elements).split()) or response.text[:200]


def is_stored(control, candidate, changes, baseline):
    """Return whether `changes` differ from `baseline`. Free text must also be found in them."""
    base_changes, volatile_paths = baseline
    differences = {
        path: str(changes.get(path))
        for path in changes.keys() | base_changes.keys()
        if changes.get(path) != base_changes.get(path)
    }
    if control.name == "password":
        hashes = [text for text in differences.values() if text.startswith(passwords.HASH_METHOD)]
        return any(passwords.verify_password(text, candidate) for text in hashes)
    if isinstance(candidate, str) and "changed" in candidate:
        return any("changed" in f"{path} {text}" for path, text in differences.items())
    return bool(differences.keys() - volatile_paths)


class FormChecker:
    def __init__(self, client, snapshot):
        self.client, self.snapshot = client, snapshot
        self.cookies = dict(client._cookies)  # a form may sign in, or end the session

    def submit_form(self, form, values):
        """Submit `values`, then undo it. Return the response and the changes to the database."""
        data = {
            name: [(BytesIO(item), "list.csv") if isinstance(item, bytes) else item for item in items]
            for name, items in values.items()
        }
        response = self.client.post(form.action_url, data=data, headers=HTMX_HEADERS if form.is_htmx else {})
        for thread in threading.enumerate():
            if thread.name in (dispatch.URGENT_THREAD_NAME, import_jobs.THREAD_NAME):
                thread.join()
        changes = self.snapshot.get_changes()
        self.snapshot.restore()
        self.client._cookies = dict(self.cookies)
        limiter.reset()
        return response, changes

    def build_baseline(self, form, values):
        """Return the changes that `values` cause, and the paths that differ each time, such as timestamps."""
        (response, first), (_, second) = (self.submit_form(form, values) for _ in range(2))
        assert response.status_code < 400, f"the unchanged form is refused: {extract_errors(response)}"
        return first, {path for path in first.keys() | second.keys() if first.get(path) != second.get(path)}

    def check_control(self, form, control, values, baseline):
        """Assert that a change to `control` is stored or refused by name. Return whether it is stored."""
        items = values.get(control.name, [])
        is_checkbox = get_control_type(control) == "checkbox"
        current_value = get_control_value(control) if is_checkbox else next(iter(items[-1:]), None)
        other_items = [item for item in items if item != control.get("value")] if is_checkbox else items[:-1]
        is_named, candidates = False, list_candidates(form, control, current_value)
        assert candidates, "it has no other value, so the test data needs one"
        for candidate in candidates:
            changed_items = other_items if candidate is None else [*other_items, candidate]
            response, changes = self.submit_form(form, values | {control.name: changed_items})
            if response.status_code >= 400:
                assert response.status_code == 422, f"{candidate!r} gives status {response.status_code}"
                assert not changes, f"{candidate!r} is refused, but changes the database"
                is_named = is_named or is_refused_by_name(response, control)
                continue
            assert is_stored(control, candidate, changes, baseline), (
                f"{candidate!r} is accepted, but not stored"
            )
            return True
        assert is_named, f"it is refused without its name: {extract_errors(response)}"
        return False

    def check_form(self, form, base_values):
        """Yield `(field name, outcome)`. The outcome is "stored", "refused" or a description of a fault."""
        is_repeated = form.endpoint == "destinations.create_destination" and not form.action_url.endswith(
            "/smtp"
        )
        controls_by_name = {
            control.name: control
            for control in list_controls(form.element)
            if is_editable(control)
            and (form.endpoint, control.name) not in samples.UNSTORED_FIELDS
            and not (is_repeated and control.name in FIELDS_OF_EVERY_CHANNEL)
        }
        baselines = {}
        for name, control in controls_by_name.items():
            precondition = get_entry(samples.PRECONDITIONS, form, name, {})
            values = base_values | {
                other_name: [value] * len(base_values.get(other_name, [""]))
                for other_name, value in precondition.items()
            }
            try:
                if (key := str(precondition)) not in baselines:
                    baselines[key] = self.build_baseline(form, values)
                yield (
                    name,
                    "stored" if self.check_control(form, control, values, baselines[key]) else "refused",
                )
            except AssertionError as error:
                yield name, str(error).splitlines()[0]


def check_forms(client, forms, channel_values):
    """Return the outcome for each field of `forms`. Forms with equal endpoint and fields are checked once."""
    forms_by_key = {}
    for form in forms:
        channel = "add-destination" in form.action_url and form.action_url
        names = frozenset(control.name for control in list_controls(form.element))
        if form.endpoint not in samples.UNSTORED_FORMS:
            forms_by_key.setdefault((form.endpoint, channel, names), form)
    with closing(DatabaseSnapshot()) as snapshot:
        checker = FormChecker(client, snapshot)
        return {
            f"{form.action_url} {name}": outcome
            for form in forms_by_key.values()
            for name, outcome in checker.check_form(form, build_base_values(form, channel_values))
        }


def list_unrendered_form_templates(app):
    directory = Path(app.root_path, app.template_folder)
    rendered_names = {name for _, name in app.jinja_env.cache}
    return sorted(
        name
        for path in directory.glob("admin/**/*.html")
        if (name := path.relative_to(directory).as_posix()) not in rendered_names
        and FIELD_MACRO_PATTERN.search(path.read_text())
    )


def test_change_to_any_field_of_any_form_is_stored_or_refused_by_name(
    app, client, create_admin_client, mail_server, channel_values
):
    def check_page(page_client, url):
        return check_forms(
            page_client, discover_forms(page_client, [url], follows_links=False), channel_values
        )

    outcomes = check_page(client, f"/setup/{setup.get_setup_token()}")
    admin = create_admin_client()
    # These two have other fields once there are destinations.
    outcomes |= check_page(admin, "/settings/email") | check_page(admin, "/templates/edit/general")
    start_urls = seed_install(admin, mail_server, channel_values)
    outcomes |= check_forms(admin, discover_forms(admin, [*start_urls, "/"]), channel_values)

    assert {
        field: outcome for field, outcome in outcomes.items() if outcome not in ("stored", "refused")
    } == {}
    assert list(outcomes.values()).count("stored") > 0.9 * len(outcomes) > 300
    assert list_unrendered_form_templates(app) == sorted(samples.UNREACHED_TEMPLATES)
