"""Form handling that the editors of templates, type details and the layout share."""

from collections.abc import Callable, Collection
from types import TracebackType
from typing import Any

from flask import flash, request, url_for
from flask.typing import ResponseReturnValue

from notify.core.errors import ConflictError, InvalidInputError
from notify.operations.editing.merging import ConflictToken
from notify.operations.editing.saving import EditConflictError, SaveResult, describe_changes
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to


class EditForm(HtmlForm):
    """A form with a `stamp`. `conflict` holds the details of the error in that field."""

    conflict: EditConflictError | None = None

    def __exit__(
        self, error_type: object, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if isinstance(error, EditConflictError):
            self.conflict = error
        return super().__exit__(error_type, error, traceback)

    def parse_token(self) -> ConflictToken:
        return self.parse_model(ConflictToken)

    def list_unrendered_errors(self) -> list[str]:
        self.get_error("stamp")  # rendered from `conflict`
        return super().list_unrendered_errors()


def flash_save_result(result: SaveResult, saved_message: str) -> dict[str, Any]:
    """Report what was stored and merged. Return the Jinja context for `_save_result.html`."""
    message = saved_message if result.changed_names else "There was nothing to save: you have no changes."
    if result.kept_changes:
        message += f" Meanwhile, {describe_changes(result.kept_changes)}, and that is kept."
    flash(message)
    return {"is_saved": True, "stamp": result.stamp, "merge_message": message if result.kept_changes else ""}


def handle_reset(reset: Callable[[str], bool]) -> bool:
    """Call `reset(stamp)` for the posted form, and return whether it changed anything."""
    try:
        return reset(EditForm().parse_token().stamp)
    except EditConflictError as error:
        raise ConflictError(f"Nothing was reset. {error.reason} Reload it to see that first.") from None


def handle_restore(
    restore: Callable[[int, Collection[str] | None, str], list[str]], editor_url: str, **url_values: Any
) -> ResponseReturnValue:
    """Call `restore(version_id, names, stamp)` for the posted form, and report the labels that it returns.

    On an error, return to the Versions page, which is this route with `url_values`.
    """
    if (version_id := request.args.get("version", type=int)) is None:
        raise InvalidInputError("Choose the version to restore.")
    names = request.form.getlist("restore") or None
    try:
        restored_labels = restore(version_id, names, EditForm().parse_token().stamp)
    except (ConflictError, InvalidInputError) as error:
        flash(f"Nothing was restored. {error.reason}", "error")
    else:
        if restored_labels:
            flash(f"Restored: {', '.join(restored_labels)}.")
            return redirect_to(editor_url)
        flash("Nothing was restored, because no selected field differs from now.", "warning")
    return redirect_to(url_for(str(request.endpoint), version=version_id, **url_values))
