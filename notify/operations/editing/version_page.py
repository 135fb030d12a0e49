"""The data of a document's Versions page."""

from collections.abc import Collection
from dataclasses import dataclass

from notify.catalog import template_selection
from notify.models.event_types import TemplateVersion
from notify.operations.editing import history, merging
from notify.operations.editing.document import EditableDocument
from notify.operations.editing.history import FieldDifference
from notify.operations.editing.layout_document import LayoutDocument
from notify.operations.editing.template_document import TemplateDocument
from notify.rendering.template_source import TemplateSource
from notify.settings import stored_settings


@dataclass(frozen=True, slots=True)
class VersionPage:
    """An id is 0 for the default, and None for a stored state that no version holds."""

    versions: list[TemplateVersion]
    next_cursor: int | None
    changed_labels: dict[int, list[str]]  # by version id
    saved_id: int | None  # what the editor opens
    current_id: int | None  # what recipients get
    selected_id: int | None
    differences: list[FieldDifference]  # what restoring `selected_id` changes
    stamp: str


def _find_saved_id(
    document: EditableDocument, other_ids: Collection[int], names: Collection[str] | None = None
) -> int | None:
    """Return the first of the latest version and `other_ids` that has the stored values of `names`."""
    stored, latest = document.load_values(), history.find_latest_version(document)
    for version_id in (*([latest.id] if latest else []), *other_ids):
        changes = merging.select_changes(stored, document.load_version_values(version_id))
        if not any(names is None or name in names for name in changes):
            return version_id
    return None


def _build_page(
    document: EditableDocument,
    saved_id: int | None,
    current_id: int | None,
    requested_id: int | None,
    cursor: int | None,
) -> VersionPage:
    versions, next_cursor = history.list_versions(document, cursor)
    stored, selected_id = document.load_values(), saved_id if requested_id is None else requested_id
    selected_values = {} if selected_id is None else document.load_version_values(selected_id)
    return VersionPage(
        versions,
        next_cursor,
        {row.id: sorted(map(document.get_field_label, row.change_hashes or ())) for row in versions},
        saved_id,
        current_id,
        selected_id,
        history.list_differences(document, stored, selected_values),
        merging.compute_stamp(stored),
    )


def build_layout_page(requested_id: int | None, cursor: int | None) -> VersionPage:
    saved_id = _find_saved_id(document := LayoutDocument(), [0])
    return _build_page(document, saved_id, saved_id, requested_id, cursor)


def build_template_page(
    document: TemplateDocument, requested_id: int | None, cursor: int | None
) -> VersionPage:
    """The current version is the one with the text that is sent, whatever the settings are by now."""
    active_id = template_selection.get_edited_version_ids().get((document.type_key, document.locale), 0)
    saved_id = _find_saved_id(document, [active_id], TemplateSource.model_fields)
    current_id = saved_id if stored_settings.get_settings().edited_templates_on else 0
    return _build_page(document, saved_id, current_id, requested_id, cursor)
