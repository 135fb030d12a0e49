from pydantic import Field

from notify.core.errors import ConflictError
from notify.core.validators import ShortText, StrictModel
from notify.web.admin.forms import HtmlForm


class SampleWindow(StrictModel):
    minutes: int = Field(ge=0)


class SampleAlertForm(StrictModel):
    name: ShortText = Field(min_length=1)
    on: bool = True
    cap: int | None = 5
    topics: list[ShortText] = Field(default=["all"])
    window: SampleWindow = SampleWindow(minutes=1)


def test_parse_model_follows_browser_encoding(app):
    form_data = {"name": "a\r\nb", "cap": "", "topics": ["x", "y"], "window.minutes": "3", "csrf_token": "t"}
    with app.test_request_context(method="POST", data=form_data):
        alert = HtmlForm().parse_model(SampleAlertForm)
    assert alert == SampleAlertForm(
        name="a\nb", on=False, cap=None, topics=["x", "y"], window=SampleWindow(minutes=3)
    )


def test_errors_are_assigned_to_fields_and_input_is_kept(app):
    with app.test_request_context(method="POST", data={"name": "", "cap": "many", "window.minutes": "-1"}):
        with HtmlForm({"cap": 5}) as form:
            form.parse_model(SampleAlertForm)
        assert form.get_value("cap") == "many"
    assert form.errors == {
        "name": "Fill this in.",
        "cap": "Enter a whole number.",
        "window.minutes": "Enter 0 or more.",
    }


def test_error_without_rendered_field_is_listed_as_unrendered(app):
    with app.test_request_context(method="POST"), HtmlForm() as form:
        raise ConflictError("It is taken.", field="short_name")
    assert form.list_unrendered_errors() == ["Short name: It is taken."]
    form.get_error("short_name")
    assert form.list_unrendered_errors() == []


def test_get_integer_returns_none_for_missing_or_invalid_value(app):
    with app.test_request_context(method="POST", data={"event": "7", "bundle": "several"}):
        assert [HtmlForm().get_integer(name) for name in ("event", "bundle", "missing")] == [7, None, None]
