"""Turns the web URLs in a mail's text into links."""

import re
from collections.abc import Callable

# The first two alternatives skip existing links and tags. A URL ends at an escaped `<`, `>` or `"`, at
# typographic punctuation, or at text in a script that has no spaces between words.
_TOKEN = re.compile(
    r"<a\s.*?</a>|<[^>]*>"
    r"|(?<![a-z0-9])(https?://[a-z0-9\[](?:(?!&(?:lt|gt|quot);)[^\s<\\`«»\x00-\x1f\u2000-\U0010ffff])*+)(?!…)",
    re.IGNORECASE | re.DOTALL,
)
_TRAILING_PUNCTUATION = ".,:;!?'*"
_OPENING_BRACKETS = {")": "(", "]": "[", "}": "{"}


def trim_url(url: str) -> str:
    """Return `url` without the punctuation and the unbalanced brackets that follow it in a sentence."""
    surplus = {
        closing: url.count(closing) - url.count(opening) for closing, opening in _OPENING_BRACKETS.items()
    }
    end = len(url)
    while not url.endswith("&amp;", 0, end):
        character = url[end - 1]
        if surplus.get(character, 0) > 0:
            surplus[character] -= 1
        elif character not in _TRAILING_PUNCTUATION:
            break
        end -= 1
    return url[:end]


def link_urls(html: str, render_link: Callable[..., str]) -> str:
    """Return `html`, whose text is already escaped, with `render_link(url=, label=)` applied to each URL.

    A URL that ends in an ellipsis was truncated, and stays text.
    """

    def replace_token(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        url = trim_url(match[1])
        return render_link(url=url, label=url) + match[1][len(url) :]

    return _TOKEN.sub(replace_token, html) if "://" in html else html
