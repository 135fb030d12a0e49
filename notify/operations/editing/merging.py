"""Three-way merge of a form's fields with concurrent edits.

A form carries a stamp: a hash of each field's value when the form was loaded. That is enough to determine
which side changed a field, so the server keeps no state for an open form.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from notify.core.validators import StrictModel

# JSON values by field name. A missing field equals an empty one.
FieldValues = Mapping[str, Any]

_STAMP_ENTRY_PATTERN = re.compile(r"([0-9a-f]{8})([0-9a-f]{12})")


class ConflictToken(StrictModel):
    """The form fields that detect and resolve concurrent edits."""

    stamp: str = ""
    # The button that resolves a conflict posts one of these: the stamp of the values that were displayed.
    overwrite: str = ""
    keep_stored: str = ""


@dataclass(frozen=True, slots=True)
class MergeResult:
    changes: dict[str, Any] = field(default_factory=dict)  # the submitted values to store
    kept_names: list[str] = field(default_factory=list)  # the fields that keep a concurrent edit
    conflict_names: list[str] = field(default_factory=list)


def compute_value_hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value or None, sort_keys=True).encode()).hexdigest()[:12]


def _compute_name_hash(name: str) -> str:
    return compute_value_hash(name)[:8]


def compute_stamp(values: FieldValues) -> str:
    return "".join(
        _compute_name_hash(name) + compute_value_hash(value) for name, value in values.items() if value
    )


class ParsedStamp:
    """A posted stamp. One that is missing or malformed matches no value."""

    def __init__(self, stamp: str) -> None:
        self._hashes = dict(_STAMP_ENTRY_PATTERN.findall(stamp))

    def matches_value(self, name: str, value: Any) -> bool:
        stamped_hash = self._hashes.get(_compute_name_hash(name), compute_value_hash(None))
        return bool(self._hashes) and stamped_hash == compute_value_hash(value)


def select_changes(old_values: FieldValues, new_values: FieldValues) -> dict[str, Any]:
    """Return the items of `new_values` that differ from `old_values`."""
    return {
        name: value for name, value in new_values.items() if (value or None) != (old_values.get(name) or None)
    }


def include_removals(old_values: FieldValues, new_values: FieldValues) -> dict[str, Any]:
    """Return `new_values`, with None for each collection item (`post:team`) that only `old_values` has."""
    return {**new_values, **{name: None for name in old_values if ":" in name and name not in new_values}}


def merge_values(stored: FieldValues, submitted: FieldValues, token: ConflictToken) -> MergeResult:
    """Merge `submitted` into `stored`. A field conflicts if both differ from its value in `token.stamp`."""
    base, overwritten, accepted = map(ParsedStamp, (token.stamp, token.overwrite, token.keep_stored))
    result = MergeResult()
    for name, value in select_changes(stored, submitted).items():
        if base.matches_value(name, value):
            result.kept_names.append(name)
        elif any(stamp.matches_value(name, stored.get(name)) for stamp in (base, overwritten)):
            result.changes[name] = value
        elif accepted.matches_value(name, stored.get(name)):
            result.kept_names.append(name)
        else:
            result.conflict_names.append(name)
    return result
