"""Finds the references to library images, and omits those to deleted images from a template."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import Text, cast, select

from notify.catalog import event_types
from notify.catalog.type_items import build_type_item
from notify.core.dependencies import Item, ItemKind
from notify.db import config_cache
from notify.db.transactions import get_connection
from notify.models.event_types import ActiveTemplate, TemplateVersion
from notify.models.media import MediaImage
from notify.models.tenants import Tenant
from notify.rendering.template_source import ColumnsBlock, ImageBlock, TemplateSource
from notify.settings import stored_settings

_IMAGE_NAME_PATTERN = re.compile(r"[0-9a-f]{24}\.(?:png|jpeg|gif)")

_OwnedText = tuple[Item, str, str]  # the owner, the usage and the text


class ImageReference(NamedTuple):
    owner: Item
    usage: str  # a noun phrase: "the site's logo"
    image_name: str
    is_local: bool  # False for a URL on another host, which can be a former public URL or another Notify


def _iter_catalog_texts() -> Iterator[_OwnedText]:
    """Yield the settings and templates whose text can refer to an image."""
    settings, types_by_key = stored_settings.get_settings(), event_types.get_types_by_key()
    site = Item(ItemKind.SITE_SETTINGS, label="The site")
    yield site, "the site's logo", settings.site_logo_url
    yield site, "the site's icon", settings.site_icon_url
    layout = Item(ItemKind.LAYOUT, label="The shared layout")
    yield layout, "the logo of the shared layout", settings.layout.logo_url
    for event_type in types_by_key.values():
        title = event_type.declaration.title
        yield build_type_item(event_type), f"the bell icon of {title}", event_type.overrides.icon
        if not event_type.pack:
            yield (
                build_type_item(event_type),
                f"the default template of {title}",
                event_type.declaration.model_dump_json(),
            )
    source_text = cast(TemplateVersion.template_source, Text)
    templates = select(ActiveTemplate.type_key, source_text).join_from(ActiveTemplate, TemplateVersion)
    for key, text in get_connection().execute(templates.where(source_text.contains("media"))):
        yield build_type_item(types_by_key[key]), f"the {types_by_key[key].declaration.title} template", text


def _iter_tenant_texts() -> Iterator[_OwnedText]:
    tenants = select(Tenant.key, Tenant.name, Tenant.logo_url).where(Tenant.logo_url.contains("/media/"))
    for key, name, logo_url in get_connection().execute(tenants.order_by(Tenant.id)):
        yield (
            Item.from_name(ItemKind.TENANT, key, name or key),
            f"the logo of the tenant {name or key}",
            logo_url,
        )


def _iter_image_names(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each image name in `text`, and whether it refers to this installation's library."""
    local_prefixes = ("media:", f"{stored_settings.get_settings().public_url}/media/")
    for match in _IMAGE_NAME_PATTERN.finditer(text):
        yield match[0], text.endswith(local_prefixes, 0, match.start())


def _find_references(texts: Iterator[_OwnedText]) -> list[ImageReference]:
    references = (
        ImageReference(owner, usage, *name_and_locality)
        for owner, usage, text in texts
        for name_and_locality in _iter_image_names(text)
    )
    return list(dict.fromkeys(references))


@config_cache.cache_per_revision
def _list_catalog_references() -> list[ImageReference]:
    return _find_references(_iter_catalog_texts())


def list_image_references() -> list[ImageReference]:
    return _list_catalog_references() + _find_references(_iter_tenant_texts())


@config_cache.cache_per_revision
def get_image_names() -> frozenset[str]:
    return frozenset(get_connection().scalars(select(MediaImage.name)))


def is_deleted_image(image_ref: str) -> bool:
    return any(is_local and name not in get_image_names() for name, is_local in _iter_image_names(image_ref))


def _omit_from_blocks(blocks: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(
        block.model_copy(update={side: _omit_from_blocks(getattr(block, side)) for side in ("left", "right")})
        if isinstance(block, ColumnsBlock)
        else block
        for block in blocks
        if not (isinstance(block, ImageBlock) and is_deleted_image(block.url))
    )


def omit_deleted_images(source: TemplateSource) -> TemplateSource:
    """Return `source` without the image blocks whose library image no longer exists."""
    blocks = _omit_from_blocks(source.blocks)
    return source if blocks == source.blocks else source.model_copy(update={"blocks": blocks})
