import pytest

from notify.catalog import event_types, templates
from notify.catalog.required_links import find_missing_link_problems
from notify.catalog.template_selection import get_default_source
from notify.core.errors import InvalidInputError
from notify.rendering.template_source import TemplateSource
from tests.support.sending import declare_type

GREETING = {"type": "text", "html": "Hello"}


def list_problems(event_type, **source):
    default = get_default_source(event_type, "")
    return find_missing_link_problems(event_type, "", TemplateSource(**source), default)


def list_problem_paths(event_type, **source):
    return [problem.path for problem in list_problems(event_type, **source)]


@pytest.mark.parametrize(
    ("source", "expected_paths"),
    [
        ({"subject": "{{ noticeLink }}", "blocks": [GREETING]}, ["blocks"]),
        ({"blocks": [{"type": "button", "url": "https://example.com/"}]}, ["blocks"]),
        ({"blocks": [{"type": "button", "when": "noticeImageUrl"}]}, ["blocks"]),
        ({"sms": "Reset your password"}, ["sms"]),
        ({"sms": "Reset: {{ noticeLink }}", "blocks": [{"type": "button"}]}, []),
        ({"blocks": [{"type": "text", "html": '<a href="{{ noticeLink }}">Reset</a>'}]}, []),
    ],
)
def test_password_reset_must_show_its_link(engine, source, expected_paths):
    assert (
        list_problem_paths(event_types.get_event_type("account.password_reset"), **source) == expected_paths
    )


def test_link_in_a_data_field_is_required(engine):
    button = {"type": "button", "url": "https://example.com/in?t={{ data.token | url_encode }}"}
    event_type = declare_type("sign_in", sensitive=True, defaults={"blocks": [button]})
    [problem] = list_problems(event_type, blocks=[GREETING])
    assert "{{ data.token }}" in problem.suggestion


@pytest.mark.parametrize("declaration", [{"sensitive": True}, {"defaults": {"blocks": [{"type": "button"}]}}])
def test_link_is_optional_unless_a_sensitive_type_declares_one(engine, declaration):
    assert list_problem_paths(declare_type("code", **declaration), blocks=[GREETING]) == []


def test_storing_a_template_without_the_link_is_refused(engine):
    event_type = event_types.get_event_type("account.password_reset")
    with pytest.raises(InvalidInputError, match="without its link"):
        templates.save_template(event_type, "", TemplateSource(blocks=[GREETING]), "Kim")
