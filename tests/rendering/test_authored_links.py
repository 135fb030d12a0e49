import random

import pytest
from lxml import html

from notify.core.input_warnings import collect_warnings
from notify.rendering.authored_links import split_addresses
from notify.rendering.template_source import ButtonBlock, TemplateSource
from notify.rendering.validation import find_template_problems

ORDERS = "https://example.com/orders/"


@pytest.mark.parametrize(
    ("source", "expected_urls"),
    [
        (f"See {ORDERS}{{{{ data.n }}}}.", [f"{ORDERS}A%207"]),
        (f'({ORDERS}{{{{ data.n | default: "x y" }}}}?a=1&amp;b=2)', [f"{ORDERS}A%207?a=1&b=2"]),
        (f'<a href="{ORDERS}">{ORDERS}</a>{{{{ data.id }}}} now', [f"{ORDERS}7"]),
        (f'<a href="{ORDERS}">{ORDERS}{{{{ data.id }}}}</a>', [f"{ORDERS}7"]),
        (f'<a href="{ORDERS}">All orders</a>{{{{ data.id }}}}', [ORDERS]),
        (f"{{% if data.id %}}{ORDERS}{{{{ data.n }}}}{{% endif %}}", [f"{ORDERS}A%207"]),
        (f"{ORDERS}{{{{ data.id }}}}{{% if data.id %}}/paid{{% endif %}}", [f"{ORDERS}7/paid"]),
        (f"{{{{ data.none | default: '{ORDERS}' }}}}", [ORDERS]),
        (
            "Ask help@example.com, or see www.example.com/a.",
            ["mailto:help@example.com", "https://www.example.com/a"],
        ),
        ("orders+{{ data.id }}@example.com", ["mailto:orders+7@example.com"]),
        ('<a href="help@example.com">Ask</a>', ["mailto:help@example.com"]),
        ('<a href="https://a.example/">help@example.com</a>', ["https://a.example/"]),
        ("https://example.com/?to=help@example.com", ["https://example.com/?to=help@example.com"]),
        ("{{ data.id }}@{{ data.id }}, {{ data.none | default: 'a@example.com' }}, a.txt", []),
    ],
)
def test_typed_address_is_linked_with_its_tags(render_mail, source, expected_urls):
    block = {"type": "text", "html": source}
    assert find_template_problems(TemplateSource(blocks=[block]), None, None) == []
    mail = render_mail(block, data={"n": "A 7", "id": 7})
    assert html.fromstring(mail.html).xpath("//a/@href") == expected_urls


def test_text_part_does_not_repeat_an_email_address(render_mail):
    assert render_mail({"type": "text", "html": "Ask help@example.com."}).text.startswith(
        "Ask help@example.com.\n"
    )


def test_splitting_preserves_the_text_and_never_divides_a_tag():
    generator = random.Random(22)
    tokens = [
        "https://",
        "www.",
        "a",
        ".com",
        "@",
        "/",
        " ",
        ")",
        ".",
        "{{ a | f: 'x@y.zz' }}",
        "{% if a %}",
        "{% endif %}",
    ]
    for _ in range(2000):
        text = "".join(generator.choices(tokens, k=9))
        chunks = [chunk for chunk, _ in split_addresses(text)]
        assert "".join(chunks) == text
        assert all(chunk.count("{") == chunk.count("}") for chunk in chunks)


@pytest.mark.parametrize(
    ("url", "expected_url"),
    [
        ("www.example.com/shop", "https://www.example.com/shop"),
        (" example.com ", "https://example.com"),
        ("example.com:8443/o/{{ data.id }}", "https://example.com:8443/o/{{ data.id }}"),
        ("help@example.com", "mailto:help@example.com"),
        ("/shop", "/shop"),
        ("tel:+15550100", "tel:+15550100"),
    ],
)
def test_button_link_without_scheme_is_completed(url, expected_url):
    assert ButtonBlock(url=url).url == expected_url


@pytest.mark.parametrize("url", ["shop", "data.link", "index.html", "javascript:a.b/c"])
def test_button_link_that_is_not_a_host_is_refused(url):
    [problem] = find_template_problems(TemplateSource(blocks=[ButtonBlock(url=url)]), None, None)
    assert problem.message == f"“{url}” is not a web address."


@pytest.mark.parametrize(
    "subject", ["Sale <ends Friday>", "<a bargain> for <Kim>", "a<b and c>d", "<size=XL>"]
)
def test_words_in_angle_brackets_stay_in_the_subject(subject):
    with collect_warnings() as warnings:
        assert TemplateSource(subject=subject).subject == subject
    assert warnings == []


def test_html_is_removed_from_the_subject_with_a_warning():
    with collect_warnings() as warnings:
        source = TemplateSource(subject='<b>Sale</b><br> <ends Friday><font color="red">')
    assert source.subject == "Sale <ends Friday>"
    assert [warning.message for warning in warnings] == [
        "Removed <b>, <br>, <font> from the subject, which is plain text."
    ]
