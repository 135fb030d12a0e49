"""The media library screen and the image picker dialog."""

from typing import Any

from flask import Blueprint, flash, render_template, request, url_for
from flask.typing import ResponseReturnValue

from notify.catalog import media_library
from notify.core import limits
from notify.core.errors import ConflictError, InvalidInputError, NotFoundError
from notify.operations.admin import media as media_operations
from notify.web.admin.audit import build_actor
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("media", __name__, url_prefix="/media")


def _build_page_context() -> dict[str, Any]:
    images, next_cursor = media_library.list_images(request.args.get("cursor", type=int))
    return {"images": images, "next_cursor": next_cursor, "max_upload_bytes": limits.MAX_UPLOAD_BYTES}


@blueprint.get("")
@allow_access(AdminRole.EDITOR)
def list_images() -> ResponseReturnValue:
    context = _build_page_context()
    return render_template(
        "admin/media/index.html",
        usages_by_name=media_library.find_image_usages([image.name for image in context["images"]]),
        get_image_url=media_library.get_image_url,
        **context,
    )


@blueprint.get("/picker")
@allow_access(AdminRole.EDITOR)
def show_image_picker() -> ResponseReturnValue:
    return render_template("admin/media/_dialog.html", **_build_page_context())


@blueprint.get("/<name>/title")
@allow_access(AdminRole.EDITOR)
def get_image_title(name: str) -> ResponseReturnValue:
    """Return the file name that an image field shows. It is null for a deleted image."""
    try:
        return {"title": media_library.get_image(name).title}
    except NotFoundError:
        return {"title": None}


@blueprint.post("")
@allow_access(AdminRole.EDITOR)
def upload_image() -> ResponseReturnValue:
    if not (file := HtmlForm().get_file("file")):
        raise InvalidInputError("Choose an image to upload.")
    try:
        image = media_operations.upload_image(file.filename or "", file.read(), build_actor())
    except InvalidInputError as error:
        raise InvalidInputError(f"{file.filename} was not uploaded. {error.reason}") from None
    return {"name": image.name}, 201


@blueprint.post("/<name>/delete")
@allow_access(AdminRole.EDITOR)
def delete_image(name: str) -> ResponseReturnValue:
    try:
        title = media_operations.delete_image(name, build_actor(), force=HtmlForm().is_checked("used"))
    except ConflictError as error:
        flash(error.reason, "error")
    else:
        flash(f"{title} is deleted.")
    return redirect_to(url_for(".list_images"))
