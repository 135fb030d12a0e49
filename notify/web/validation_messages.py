"""Converts pydantic validation errors to messages, for both HTML forms and the API."""

import re
from typing import NamedTuple

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from notify.core.validators import PATTERN_ERROR_MESSAGES


class MessageTemplate(NamedTuple):
    """Format strings over an error's `ctx`. They never include the input, which may be a secret."""

    text: str
    form_text: str = ""  # replaces `text` beside a form field, where the reader is not a programmer


_EXPECTED_INTEGER = MessageTemplate("Must be an integer.", "Enter a whole number.")
_EXPECTED_NUMBER = MessageTemplate("Must be a number.", "Give a number.")
_EXPECTED_CHOICE = MessageTemplate("Must be {expected}.", "Choose one from the list.")
_EXPECTED_ARRAY = MessageTemplate("Must be a JSON array.")
_EXPECTED_OBJECT = MessageTemplate("Must be a JSON object.")

# By pydantic error type. Any other type uses pydantic's own message.
_MESSAGE_TEMPLATES = {
    "missing": MessageTemplate("This field is required.", "Fill this in."),
    "extra_forbidden": MessageTemplate("Unknown field."),
    "string_too_long": MessageTemplate(
        "Exceeds the limit of {max_length:,} characters.", "Use at most {max_length:,} characters."
    ),
    "string_pattern_mismatch": MessageTemplate(
        "Must match the pattern '{pattern}'.", "This is not in the expected form."
    ),
    "too_long": MessageTemplate(
        "Exceeds the limit of {max_length:,} items.", "Enter at most {max_length:,}."
    ),
    "int_parsing": _EXPECTED_INTEGER,
    "int_from_float": _EXPECTED_INTEGER,
    "int_parsing_size": MessageTemplate("This number is too large."),
    "float_parsing": _EXPECTED_NUMBER,
    "decimal_parsing": _EXPECTED_NUMBER,
    "decimal_max_digits": MessageTemplate("Exceeds the limit of {max_digits} digits."),
    "greater_than_equal": MessageTemplate("Must be at least {ge:,}.", "Enter {ge:,} or more."),
    "less_than_equal": MessageTemplate("Exceeds the limit of {le:,}.", "Enter {le:,} or less."),
    "enum": _EXPECTED_CHOICE,
    "literal_error": _EXPECTED_CHOICE,
    "union_tag_invalid": MessageTemplate("{discriminator} must be one of {expected_tags}."),
    "timezone_aware": MessageTemplate("Must include a time zone offset, as in 2027-03-01T09:00:00Z."),
    "list_type": _EXPECTED_ARRAY,
    "tuple_type": _EXPECTED_ARRAY,
    "dict_type": _EXPECTED_OBJECT,
    "model_attributes_type": _EXPECTED_OBJECT,
    "model_type": _EXPECTED_OBJECT,
}
_BLOCK_TYPE_PATTERN = re.compile(r"((?:blocks|left|right)\.\d+)\.\w+")


def format_message(error: ErrorDetails, *, for_form: bool = False) -> str:
    """Return the message for `error`. With `for_form`, an empty input is reported as a missing one."""
    error_type, context = error["type"], error.get("ctx", {})
    if for_form and error["input"] == "" and error_type != "extra_forbidden":
        return _MESSAGE_TEMPLATES["missing"].form_text
    if (pattern := context.get("pattern")) in PATTERN_ERROR_MESSAGES:
        return PATTERN_ERROR_MESSAGES[pattern]
    try:
        template = _MESSAGE_TEMPLATES[error_type]
        return (template.form_text if for_form and template.form_text else template.text).format(**context)
    except (KeyError, ValueError):  # no template, or a bound that is not a number, such as a date
        return error["msg"].removeprefix("Value error, ").removesuffix(".") + "."


def get_messages_by_field(error: ValidationError) -> dict[str, str]:
    """Return the first form message for each field of `error`.

    A nested field is named like `layout.color`. An error in a list item is assigned to the list.
    """
    messages: dict[str, str] = {}
    for detail in error.errors():
        path = list(detail["loc"])
        while path and isinstance(path[-1], int):
            path.pop()
        messages.setdefault(".".join(map(str, path)), format_message(detail, for_form=True))
    return messages


def strip_block_type(path: str) -> str:
    """Remove the union tag that pydantic inserts in `path`: `blocks.0.button.url` becomes `blocks.0.url`."""
    return _BLOCK_TYPE_PATTERN.sub(r"\1", path)


def format_field_error(field: str, message: str) -> str:
    return f"{field.replace('_', ' ').capitalize()}: {message}" if field else message
