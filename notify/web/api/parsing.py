"""Parses a request into a model, or aborts with problem details that name fields but not values."""

import json
import re
from collections.abc import Mapping
from typing import Any, NoReturn, TypeVar

from flask import abort
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from notify.core import json_parsing, limits
from notify.web.middleware.error_handlers import build_problem_response
from notify.web.validation_messages import format_message, strip_block_type

Model = TypeVar("Model", bound=BaseModel)

MAX_FIELD_ERRORS = 20
MAX_SUMMARY_ERRORS = 5

_AMOUNT_AS_FLOAT = re.compile(rb'"amount"\s*:\s*-?\d+[.eE]')


def _format_field_path(error: ErrorDetails) -> str:
    """Return the location of `error`, such as `defaults.blocks.0.url`, without pydantic's union tags."""
    segments = [str(segment) for segment in error["loc"]]
    if error["type"] != "extra_forbidden":
        segments = [segment for segment in segments if "[" not in segment]
    return strip_block_type(".".join(segments)[: limits.MAX_KEY_CHARS])


def _abort_with_field_errors(error: ValidationError) -> NoReturn:
    details = error.errors(include_url=False, include_input=False)[:MAX_FIELD_ERRORS]
    field_errors = [
        {"field": _format_field_path(detail), "message": format_message(detail)} for detail in details
    ]
    summary = " ".join(
        ": ".join(filter(None, field_error.values())) for field_error in field_errors[:MAX_SUMMARY_ERRORS]
    )
    abort(build_problem_response(422, summary, errors=field_errors))


def parse_values(model: type[Model], values: Mapping[str, object]) -> Model:
    try:
        return model.model_validate(values)
    except ValidationError as error:
        _abort_with_field_errors(error)


def parse_query(model: type[Model], params: Mapping[str, str]) -> Model:
    """Validate the query `params` as `model`. An empty value, as in `?status=`, counts as omitted."""
    return parse_values(
        model, {name: value for name, value in params.items() if value or name not in model.model_fields}
    )


def parse_json(model: type[Model], body: bytes) -> Model:
    """Validate `body` as `model`, or raise an HTTPException. An empty body is treated as `{}`.

    Content-Type is ignored, because `curl -d` declares a form.
    """
    json_bytes = body.removeprefix(b"\xef\xbb\xbf") or b"{}"
    try:
        # `model_validate_json` would keep the body in memory twice: as its parse tree and as objects.
        values = json_parsing.parse_json(json_bytes)
    except ValueError as error:
        hint = " JSON has no NaN or Infinity." if b"NaN" in json_bytes or b"Infinity" in json_bytes else ""
        abort(build_problem_response(400, f"The body is not valid JSON in UTF-8: {error}.{hint}"))
    if _AMOUNT_AS_FLOAT.search(json_bytes):
        _restore_exact_amounts(values, json.loads(json_bytes, parse_float=str, parse_int=str))
    return parse_values(model, values)


def _restore_exact_amounts(values: Any, exact_values: Any) -> None:
    """Replace each float `amount` of an event or a batch with its digits, as a float loses precision."""
    if not isinstance(values, dict):
        return
    if isinstance(values.get("amount"), float):
        values["amount"] = exact_values["amount"]
    if isinstance(values.get("items"), list):
        for item, exact_item in zip(values["items"], exact_values["items"], strict=True):
            _restore_exact_amounts(item, exact_item)
