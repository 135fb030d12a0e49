import pytest

from notify.rendering.template_source import TemplateSource
from notify.rendering.validation import find_line_problems, find_template_problems, get_clipping_warning


@pytest.mark.parametrize(
    ("source", "message", "suggestion"),
    [
        ("{{ recipentName }}", "no tag named “recipentName”", "“recipientName”"),
        ("{{ title }}", "“title”", "“noticeTitle”"),
        ("{{ carrier }}", "“carrier”", "“data.carrier”"),
        ("{% if data.carier %}x{% endif %}", "“data.carier”", "“data.carrier”"),
        ("{{ profile-home_town }}", "“profile-home_town”", "“profile-home-town”"),
        ("{{ amount | mony }}", "no filter named “mony”", "“money”"),
        ("{{ siteName }", "broken", "{{ siteName }}"),
        ("{% if count %}x", "endif", "endif"),
        ("{% include 'x' %}", "include", "if, unless"),
    ],
)
def test_problem_has_message_and_suggestion(source, message, suggestion):
    [problem] = find_line_problems(source, ["carrier"], ["home_town"])
    assert message in problem.message
    assert suggestion in problem.suggestion


def test_any_field_is_accepted_when_allowed_names_are_none():
    source = "{{ data.anything }} {{ profile-anything }}"
    assert find_line_problems(source, None, None) == []
    assert len(find_line_problems(source, (), ())) == 2


def test_loop_variable_is_allowed_in_text_and_links():
    html = (
        '{% for row in data.rows %}{{ forloop.index }} <a href="{{ row.url }}">{{ row.name }}</a>{% endfor %}'
    )
    assert find_template_problems(TemplateSource(blocks=[{"type": "text", "html": html}]), ["rows"], ()) == []


def test_each_problem_has_its_path():
    source = TemplateSource(
        bell="{{ item }}",
        blocks=[
            {"type": "divider", "when": "nope"},
            {"type": "columns", "right": [{"type": "button", "url": "javascript:alert(1)"}]},
            {"type": "table", "source": "data.rows", "columns": [{"value": "{{ item.a }} {{ itme }}"}]},
            {"type": "text", "html": "{{ site<b>Name }}</b>"},
            {"type": "text", "html": '<a href="example">Kim</a>'},
        ],
    )
    problems = find_template_problems(source, ["rows"], ())
    assert [problem.path for problem in problems] == [
        "bell",
        "blocks.0.when",
        "blocks.1.right.0.url",
        "blocks.2.columns.0.value",
        "blocks.3.html",
        "blocks.4.html",
    ]
    assert str(problems[2]).startswith("Block 2, right 1, url: “javascript:alert(1)” is not a web address.")


def test_mail_near_gmail_clipping_size_gets_warning(render_mail):
    assert get_clipping_warning(render_mail(message="я" * 100)) == ""
    assert "Gmail" in get_clipping_warning(render_mail(message="я" * 48_000))


def test_else_with_a_condition_is_refused():
    [problem] = find_line_problems("{% if data.a %}A{% else if data.b %}B{% endif %}", None, None)
    assert "elsif" in problem.suggestion
    assert find_line_problems("{% if data.a %}A{%- else -%} B{% endif %}", None, None) == []
