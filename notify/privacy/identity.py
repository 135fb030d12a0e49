"""The identifiers of a person, and their redaction from text."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from pydantic import BaseModel, Field

ERASED_PLACEHOLDER = "[erased]"

# Scripts without spaces between words start at U+0E00. A name in them has no word boundaries to match.
# The range is case-sensitive, or it would include variants of its letters, such as the Kelvin sign (U+212A).
# Excluding the range above instead would take 20 times as long to compile, for every person.
_WORD_CHARACTER = r"(?-i:(?=[\x00-\u0dff])\w)"


class DataSubject(BaseModel):
    """The person whom an export or an erasure concerns."""

    recipient_ids: list[int]  # the recipient's row first, then the other records that are theirs
    keys: set[str]
    addresses: set[str]
    names: set[str]
    handles: set[str]
    last_event_id: int  # later events belong to any new recipient that reuses the id
    # The results of `ownership.find_exclusive_terms`, kept for one export or one step of an erasure.
    is_exclusive_by_term: dict[str, bool] = Field(default_factory=dict, exclude=True)

    @property
    def site_ids(self) -> list[str]:
        return sorted(key for key in self.keys if "/" not in key)

    def find_ids_in_key(self, key: str | None, *, is_owned: bool = False) -> list[str]:
        """Return the `site_ids` that are a segment of `key`, such as `u7` in `welcome:u7`.

        Unless the key is of the person's own event (`is_owned`), a number never matches, and a word matches
        only as the last segment: `order:7` need not concern the user `7`, nor the user `order`.
        """
        matches = []
        for site_id in filter((key or "").__contains__, self.site_ids):
            is_distinctive = is_owned or any(map(str.isdigit, site_id))
            pattern = rf"(?<![^\W_]){re.escape(site_id)}" + (r"(?![^\W_])" if is_distinctive else "$")
            if (is_owned or not site_id.isdigit()) and re.search(pattern, key or ""):
                matches.append(site_id)
        return matches

    def add_attempt_addresses(self, attempts: Iterable[Mapping[str, Any]]) -> None:
        self.addresses |= {attempt["address"].lower() for attempt in attempts if attempt.get("address")}

    @property
    def unambiguous_terms(self) -> frozenset[str]:
        """The terms that are safe to redact from any text. A one-word name, such as May, is not."""
        full_names = (name for name in self.names if " " in name or not re.search(_WORD_CHARACTER, name))
        encoded_addresses = map(quote, self.addresses)
        return frozenset(
            {*self.addresses, *encoded_addresses, *full_names, *(f"@{handle}" for handle in self.handles)}
        )


@lru_cache(maxsize=64)
def _compile_term_pattern(terms: frozenset[str]) -> re.Pattern[str]:
    alternatives = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    return re.compile(rf"(?<!{_WORD_CHARACTER})(?:{alternatives})(?!{_WORD_CHARACTER})", re.IGNORECASE)


@lru_cache(maxsize=64)
def _compile_whole_term_pattern(terms: frozenset[str]) -> re.Pattern[str]:
    return re.compile(
        rf"(?<!{_WORD_CHARACTER}[.+_'-]){_compile_term_pattern(terms).pattern}(?![._-]{_WORD_CHARACTER})",
        re.IGNORECASE,
    )


def contains_whole_term(terms: Iterable[str], value: Any) -> bool:
    """Return whether `value` contains one of `terms` other than as part of a longer identifier.

    Use it for text that may concern other recipients: `ann@example.com` matches neither
    `mary.ann@example.com` nor `ann@example.com.au`.
    """
    search_terms = frozenset(filter(None, terms))
    return bool(search_terms) and _contains_match(_compile_whole_term_pattern(search_terms), value)


def _contains_match(pattern: re.Pattern[str], value: Any) -> bool:
    """Return whether a string of the JSON `value` contains a match of `pattern`."""
    if isinstance(value, str):
        return pattern.search(value) is not None
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(_contains_match(pattern, item) for item in items)


def redact_terms(terms: Iterable[str], value: Any) -> Any:
    """Replace `terms` with a placeholder in `value`, a string or any JSON value.

    A string that consists only of a term becomes empty, so that a template's fallback text is used.
    """
    search_terms = frozenset(filter(None, terms))
    return _redact_matches(_compile_term_pattern(search_terms), value) if search_terms else value


def _redact_matches(pattern: re.Pattern[str], value: Any) -> Any:
    return map_json_strings(
        lambda text: "" if pattern.fullmatch(text) else pattern.sub(ERASED_PLACEHOLDER, text), value
    )


def map_json_strings(transform: Callable[[str], str], value: Any) -> Any:
    """Return the JSON `value` with `transform` applied to each string value."""
    if isinstance(value, str):
        return transform(value)
    if isinstance(value, list):
        return [map_json_strings(transform, item) for item in value]
    if isinstance(value, dict):
        return {name: map_json_strings(transform, item) for name, item in value.items()}
    return value
