"""Store, list and delete the images of the media library."""

import hashlib
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

from sqlalchemy import delete, select, update

from notify.catalog import event_types, image_references, type_editing
from notify.core.errors import ConflictError, NotFoundError
from notify.db import bulk, config_cache
from notify.db.base import db
from notify.db.transactions import get_connection, write_transaction
from notify.models.media import MediaImage
from notify.models.tenants import Tenant
from notify.settings import stored_settings

if TYPE_CHECKING:
    from notify.catalog.image_encoding import EncodedImage

PAGE_SIZE = 48


def get_image_url(name: str) -> str:
    return stored_settings.get_settings().resolve_image_url(f"media:{name}")


def add_image(filename: str, upload: bytes) -> MediaImage:
    """Re-encode and store `upload`, and return its row. Identical images are stored once."""
    # Imported lazily: Pillow uses a lot of memory, and uploads are rare.
    from notify.catalog.image_encoding import encode_image

    return store_image(filename, encode_image(upload))


def store_image(filename: str, encoded: "EncodedImage") -> MediaImage:
    name = f"{hashlib.sha256(encoded.content).hexdigest()[:24]}.{encoded.format}"
    statement = bulk.build_upsert(MediaImage).values(
        name=name,
        title="".join(filter(str.isprintable, filename))[:200] or name,
        content_type=f"image/{encoded.format}",
        width=encoded.width,
        height=encoded.height,
        size=len(encoded.content),
        content=encoded.content,
    )
    with write_transaction():
        get_connection().execute(statement.on_conflict_do_nothing())
        config_cache.bump_revision()
        return get_image(name)


def get_image(name: str) -> MediaImage:
    if image := db.session.scalar(select(MediaImage).filter_by(name=name)):
        return image
    raise NotFoundError("There is no such image in the media library.")


def list_images(before: int | None = None) -> tuple[list[MediaImage], int | None]:
    """Return a page of images with an id below `before`, newest first, and the next page's cursor."""
    query = select(MediaImage).order_by(MediaImage.id.desc()).limit(PAGE_SIZE + 1)
    images = list(db.session.scalars(query.where(MediaImage.id < before) if before else query))
    return images[:PAGE_SIZE], images[PAGE_SIZE - 1].id if len(images) > PAGE_SIZE else None


def find_image_usages(names: Collection[str]) -> dict[str, list[str]]:
    """Return the labels of the settings and templates that use each image in `names`."""
    usages: dict[str, list[str]] = defaultdict(list)
    for reference in image_references.list_image_references():
        if reference.image_name in names:
            usages[reference.image_name].append(reference.usage)
    return usages


def delete_image(name: str, *, force: bool = False) -> str:
    """Delete the image `name`, and return its title.

    Raise `ConflictError` if it is in use, unless `force` is set. A bell icon, logo or site setting that
    referred to it is reset to its default, and templates are sent without it.
    """
    with write_transaction():
        title = get_image(name).title
        if (usages := find_image_usages([name])[name]) and not force:
            raise ConflictError(f"{title} is now in use as {', '.join(usages)}, so it was not deleted.")
        for event_type in event_types.get_types_by_key().values():
            if event_type.overrides.icon == f"media:{name}":
                type_editing.update_overrides(event_type.key, icon="type")
        settings = stored_settings.get_settings()
        stored_settings.update_settings(
            **{key: "" for key in ("site_logo_url", "site_icon_url") if name in getattr(settings, key)}
        )
        if name in settings.layout.logo_url:
            stored_settings.update_settings(layout=settings.layout.model_copy(update={"logo_url": ""}))
        get_connection().execute(update(Tenant).where(Tenant.logo_url.contains(name)).values(logo_url=""))
        get_connection().execute(delete(MediaImage).filter_by(name=name))
        config_cache.bump_revision()
    return title
