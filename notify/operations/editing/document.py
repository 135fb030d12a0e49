"""The interface of something that admins edit field by field, and that has versions."""

from abc import ABC, abstractmethod
from typing import Any

from notify.models.event_types import TemplateVersion
from notify.operations.editing.merging import FieldValues


class EditableDocument(ABC):
    """A field named `collection:key` is an item that can be added and removed. Other fields always exist."""

    # They select the document's rows in `template_versions`.
    type_key: str
    locale: str

    @abstractmethod
    def acquire_lock(self) -> None:
        """Lock the document until the transaction ends, so that it is read in its latest state."""

    @abstractmethod
    def load_values(self) -> dict[str, Any]: ...

    @abstractmethod
    def get_default_values(self) -> dict[str, Any]:
        """Return the values that the document has without any edit."""

    @abstractmethod
    def store_changes(self, changes: FieldValues) -> None:
        """Validate and store `changes`. Other fields are unchanged."""

    @abstractmethod
    def load_version_values(self, version_id: int) -> dict[str, Any]:
        """Return the values that `version_id` restores. 0 selects the default."""

    @abstractmethod
    def fill_version(self, version: TemplateVersion, values: FieldValues) -> None:
        """Set the columns of `version` that hold `values`."""

    @abstractmethod
    def get_field_label(self, name: str) -> str: ...

    @abstractmethod
    def format_value(self, name: str, value: Any) -> list[str]:
        """Return the non-empty `value` as lines of text for an admin."""
