"""Saves from forms that were loaded before another admin's save."""

import random

import pytest

from notify.catalog import event_types, templates
from notify.operations.editing.merging import ConflictToken, compute_stamp, merge_values
from notify.settings import stored_settings
from tests.support.database import on_both_databases
from tests.support.sending import add_destination, declare_type
from tests.support.template_editor import parse_version_stamp, save_layout, save_template
from tests.support.web import HTMX_HEADERS

EDITOR_PATH = "/templates/edit/shipped"
SENDER = {"from_name": "Depot", "reply_to": "depot@example.test"}


@pytest.fixture
def editor(create_admin_client):
    declare_type("shipped", title="Shipped", defaults={"subject": "On its way", "bell": "Shipped"})
    return create_admin_client("editor")


def get_stamp(admin, path=EDITOR_PATH):
    return parse_version_stamp(admin.get(path))


def get_source(locale=""):
    return templates.get_current_source(event_types.get_event_type("shipped"), locale)


def get_sender():
    return event_types.get_event_type("shipped").overrides.model_dump(include=set(SENDER))


def get_button_value(response, name):
    return response.text.partition(f'name="{name}" value="')[2].partition('"')[0]


@on_both_databases
def test_changes_to_different_fields_are_merged(editor, admin):
    stamp = get_stamp(admin)
    save_template(editor, "shipped", {"sms": "Sent today"}, delay="5", **SENDER)
    response = save_template(admin, "shipped", {"subject": "Mine"}, only_if_unread="on", stamp=stamp)
    assert "Editor changed SMS text, From name, Reply to and Email delay, and that is kept" in response.text

    # The form still has empty inputs for the merged fields, so a second save must keep them too.
    stamp = parse_version_stamp(response)
    save_template(admin, "shipped", {"subject": "Again"}, only_if_unread="on", stamp=stamp)
    event_type = event_types.get_event_type("shipped")
    assert (get_source().subject, get_source().sms, get_sender()) == ("Again", "Sent today", SENDER)
    assert (event_type.email_delay_seconds, event_type.only_if_unread) == (300, True)


@pytest.mark.parametrize(("button", "expected_subject"), [("overwrite", "Mine"), ("keep_stored", "Theirs")])
def test_resolving_a_conflict_affects_only_the_conflicting_field(editor, admin, button, expected_subject):
    stamp, draft = get_stamp(admin), {"subject": "Mine", "preheader": "Soon"}
    save_template(editor, "shipped", {"subject": "Theirs"}, **SENDER)
    conflict = save_template(admin, "shipped", draft, stamp=stamp)
    assert (conflict.status_code, get_source().preheader == "Soon") == (422, False)
    for expected_text in ("Editor changed Subject after", ">Theirs<", ">Mine<"):
        assert expected_text in conflict.text

    save_template(admin, "shipped", draft, stamp=stamp, **{button: get_button_value(conflict, button)})
    assert (get_source().subject, get_source().preheader, get_sender()) == (expected_subject, "Soon", SENDER)


def test_overwrite_does_not_apply_to_an_edit_made_after_the_conflict_was_shown(editor, admin):
    stamp = get_stamp(admin)
    save_template(editor, "shipped", {"subject": "First"})
    conflict = save_template(admin, "shipped", {"subject": "Mine"}, stamp=stamp)
    save_template(editor, "shipped", {"subject": "Second"})
    overwrite = get_button_value(conflict, "overwrite")
    response = save_template(admin, "shipped", {"subject": "Mine"}, stamp=stamp, overwrite=overwrite)
    assert (">Second<" in response.text, get_source().subject) == (True, "Second")


def test_conflict_names_the_admin_who_changed_a_setting_from_another_language(editor, admin):
    stamp = get_stamp(admin)
    save_template(editor, "shipped", {}, "de", from_name="Lager")
    assert "Editor changed From name" in save_template(admin, "shipped", from_name="Depot", stamp=stamp).text


def test_open_editor_does_not_pin_a_default_that_was_redeclared(editor):
    stamp = get_stamp(editor)
    declare_type("shipped", defaults={"subject": "Deployed", "bell": "Shipped"})
    save_template(editor, "shipped", {"subject": "On its way", "bell": "Mine"}, stamp=stamp)
    assert (get_source().subject, get_source().bell) == ("Deployed", "Mine")


def test_save_without_a_valid_stamp_overwrites_nothing(editor):
    save_template(editor, "shipped", **SENDER)
    assert save_template(editor, "shipped", stamp="outdated").status_code == 422
    assert get_sender() == SENDER


def test_steps_and_destinations_survive_a_stale_save(personal_providers, editor, admin, endpoint):
    add_destination("hook", "webhook", {"url": endpoint.url})

    def save_steps(client, channels, delays, **form):
        form |= {"step_delay_unit": ["minutes"] * len(channels), "step_condition": ["always"] * len(channels)}
        return save_template(
            client, "shipped", step_mediums=["push", "sms"], step_channel=channels, step_delay=delays, **form
        )

    stamp = get_stamp(admin)
    save_steps(editor, ["email", "sms"], ["0", "30"], posts="hook")
    conflict = save_steps(admin, ["email", "sms"], ["0", "45"], stamp=stamp)
    assert ("SMS after 30 minutes" in conflict.text, "SMS after 45 minutes" in conflict.text) == (True, True)
    assert save_steps(admin, ["email"], ["10"], stamp=stamp).status_code == 200
    steps = event_types.get_event_type("shipped").steps
    assert [(step.channel, step.delay_seconds) for step in steps] == [("email", 600), ("sms", 1800)]
    assert 'value="hook" checked' in admin.get(EDITOR_PATH).text


def test_layout_keeps_the_other_admins_footers(editor, admin):
    stamp = get_stamp(admin, "/templates/layout")
    footers = {"footer_note": "1 High Street", "footer_locale": "de", "footer_note:de": "Hauptstraße 1"}
    save_layout(editor, font="arial", **footers)
    form = {"font": "georgia", "footer_note": "", "footer_locale": "fr", "footer_note:fr": "1 rue Haute"}
    conflict = save_layout(admin, stamp=stamp, **form)
    assert "Editor changed Font after" in conflict.text

    save_layout(admin, stamp=stamp, overwrite=get_button_value(conflict, "overwrite"), **form)
    layout = stored_settings.get_settings().layout
    assert (layout.font, layout.footer_note) == ("georgia", "1 High Street")
    assert [footer.note for footer in layout.footer_translations] == ["Hauptstraße 1", "1 rue Haute"]

    save_layout(admin, footer_locale="fr", **{"footer_note:fr": "1 rue Haute"})
    assert [footer.locale for footer in stored_settings.get_settings().layout.footer_translations] == ["fr"]


def test_bell_line_merges_with_the_editor(editor, admin):
    path = "/templates/row/shipped/bell"
    form = {"stamp": get_stamp(admin, path), "bell": "Shipped", "icon": "site"}
    save_template(editor, "shipped", {"bell": "Theirs"})
    conflict = admin.post(path, data=form | {"bell": "Mine"}, headers=HTMX_HEADERS)
    assert "Editor changed Bell line after" in conflict.text
    admin.post(path, data=form, headers=HTMX_HEADERS)
    assert (get_source().bell, event_types.get_event_type("shipped").overrides.icon) == ("Theirs", "site")


def test_type_details_are_merged(editor, admin):
    form, path = {"title": "News", "channels": ["email"]}, "/templates/details/news"
    editor.post("/templates/new", data=form)
    form["stamp"] = get_stamp(admin, path)
    editor.post(path, data=form | {"description": "Theirs"})
    assert "Editor changed Description after" in admin.post(path, data=form | {"description": "Mine"}).text
    admin.post(path, data=form | {"title": "Bulletin"})
    declaration = event_types.get_event_type("news").declaration
    assert (declaration.title, declaration.description) == ("Bulletin", "Theirs")


def test_merge_never_discards_a_change():
    generator, names = random.Random(22), ["subject", "delay", "post:team"]
    for _ in range(500):
        base, stored, submitted = (
            {"icon": "type"} | {name: generator.choice([None, "a", "b"]) for name in names} for _ in range(3)
        )
        result = merge_values(stored, submitted, ConflictToken(stamp=compute_stamp(base)))
        for name in names:
            new_values = {stored[name], submitted[name]} - {base[name]}
            assert (name in result.conflict_names) == (len(new_values) == 2)
            if len(new_values) < 2:
                assert {(stored | result.changes)[name]} == (new_values or {base[name]})
