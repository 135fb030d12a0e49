"""Adds the changes that applying a project makes to the history of the layout and of each template."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from notify.activity.actor import Actor
from notify.catalog import event_types
from notify.models.event_types import VersionAction
from notify.operations.editing import history
from notify.operations.editing.document import EditableDocument
from notify.operations.editing.layout_document import LayoutDocument
from notify.operations.editing.template_document import TemplateDocument

_TYPE_FILE_PATTERN = re.compile(r"types/([^/]+)/(declaration|settings|template)(?:\.([^/.]+))?\.json")


def _list_documents(path: str, is_removal: bool) -> list[EditableDocument]:
    """Return the existing documents that the file `path` can change."""
    if path == "site.json":
        return [LayoutDocument()]
    match = _TYPE_FILE_PATTERN.fullmatch(path)
    if not match or not (event_type := event_types.get_types_by_key().get(match[1])):
        return []
    if match[2] == "template":
        return [TemplateDocument(event_type, match[3] or "")]
    site_document = TemplateDocument.from_site_locale(event_type)
    if match[2] == "declaration":
        return [site_document] if event_type.made_by_admin and not is_removal else []
    locales = sorted({site_document.locale, *event_type.overrides.labels})
    return [TemplateDocument(event_type, locale) for locale in locales]


@contextmanager
def record_file_versions(path: str, actor: Actor, *, is_removal: bool = False) -> Iterator[None]:
    with ExitStack() as stack:
        for document in _list_documents(path, is_removal):
            stack.enter_context(history.record_version(document, actor, VersionAction.PROJECT))
        yield
