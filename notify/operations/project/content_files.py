"""The files for images, the shared layout, types and templates."""

import hashlib
from dataclasses import replace

from pydantic import TypeAdapter
from sqlalchemy import select, update

from notify.catalog import event_types, layout, media_library, template_selection, templates, type_editing
from notify.catalog.declaration import TypeDeclaration, TypeOverrides
from notify.catalog.image_encoding import encode_image
from notify.catalog.required_links import find_missing_link_problems
from notify.core.errors import InvalidInputError
from notify.core.validators import Locale, ShortText, Slug, StrictModel
from notify.db.base import db
from notify.db.transactions import get_connection
from notify.models.event_types import ActiveTemplate, TemplateVersion
from notify.models.media import MediaImage
from notify.operations.admin import type_removal
from notify.operations.project.documents import to_compact_value
from notify.operations.project.file_kind import DocumentKind, FileKind
from notify.rendering.template_source import TemplateSource
from notify.rendering.validation import find_template_problems
from notify.settings import stored_settings
from notify.settings.stored_settings import Settings

_SITE_SETTING_NAMES = {
    "site_logo_url",
    "site_icon_url",
    "edited_templates_on",
    "layout",
    "packs",
    "section_translations",
}
_INSTALLATION_OVERRIDE_NAMES = {"provider", "provider_template"}  # they refer to a destination


def _get_type_key(path: str) -> str:
    return TypeAdapter(Slug).validate_python(path.split("/")[1])


class ImageFiles(FileKind):
    path_pattern = r"images/[^/]+\.(png|jpeg|gif)"

    def load_files(self) -> dict[str, bytes]:
        rows = get_connection().execute(select(MediaImage.name, MediaImage.content))
        return {f"images/{name}": content for name, content in rows}

    def normalize_file(self, path: str, content: bytes) -> bytes:
        if not path.startswith(f"images/{hashlib.sha256(content).hexdigest()[:24]}."):
            raise InvalidInputError(
                "The image differs from the exported one. Upload it in the dashboard, and export again."
            )
        return content

    def store_file(self, path: str, content: bytes) -> None:
        # The bytes are kept, because templates refer to the name that is derived from them.
        image = replace(encode_image(content), content=content, format=path.rpartition(".")[2])
        media_library.store_image("", image)

    def delete_file(self, path: str) -> None:
        media_library.delete_image(path.removeprefix("images/"))


class ImageDetails(StrictModel):
    title: ShortText


class ImageDetailFiles(DocumentKind[ImageDetails]):
    path_pattern = r"images/[^/]+\.json"
    model = ImageDetails

    def load_documents(self) -> dict[str, ImageDetails]:
        rows = get_connection().execute(select(MediaImage.name, MediaImage.title))
        return {f"images/{name}.json": ImageDetails(title=title) for name, title in rows}

    def store_document(self, path: str, document: ImageDetails) -> None:
        image = media_library.get_image(path.removeprefix("images/").removesuffix(".json"))
        get_connection().execute(update(MediaImage).filter_by(id=image.id).values(title=document.title))

    def delete_file(self, path: str) -> None:
        """Do nothing: the title is deleted with its image."""


class SiteFile(DocumentKind[Settings]):
    path_pattern = r"site\.json"
    model = Settings

    def load_documents(self) -> dict[str, Settings]:
        settings = Settings(**stored_settings.get_settings().model_dump(include=_SITE_SETTING_NAMES))
        return {"site.json": settings} if to_compact_value(settings) else {}

    def validate_document(self, path: str, document: Settings) -> None:
        for name in sorted(document.model_fields_set - _SITE_SETTING_NAMES):
            raise InvalidInputError(f"{name} belongs to one installation. Set it with notify config set.")

    def store_document(self, path: str, document: Settings) -> None:
        layout.validate_layout(document.layout)
        stored_settings.update_settings(**document.model_dump(include=_SITE_SETTING_NAMES))

    def delete_file(self, path: str) -> None:
        self.store_document(path, Settings())


class DeclarationDocument(TypeDeclaration):
    made_by_admin: bool = False


class DeclarationFiles(DocumentKind[DeclarationDocument]):
    path_pattern = r"types/[^/]+/declaration\.json"
    model = DeclarationDocument

    def load_documents(self) -> dict[str, DeclarationDocument]:
        return {
            f"types/{key}/declaration.json": DeclarationDocument(
                **dict(item.declaration), made_by_admin=item.made_by_admin
            )
            for key, item in event_types.get_types_by_key().items()
            if not item.pack
        }

    def store_document(self, path: str, document: DeclarationDocument) -> None:
        declaration = TypeDeclaration(**{name: value for name, value in document if name != "made_by_admin"})
        type_editing.declare_type(_get_type_key(path), declaration, by_admin=document.made_by_admin)

    def delete_file(self, path: str) -> None:
        type_removal.remove_event_type(_get_type_key(path), self.actor)


class OverrideFiles(DocumentKind[TypeOverrides]):
    path_pattern = r"types/[^/]+/settings\.json"
    model = TypeOverrides

    def load_documents(self) -> dict[str, TypeOverrides]:
        documents = {
            f"types/{key}/settings.json": TypeOverrides(
                **item.overrides.model_dump(exclude=_INSTALLATION_OVERRIDE_NAMES)
            )
            for key, item in event_types.get_types_by_key().items()
        }
        return {path: document for path, document in documents.items() if to_compact_value(document)}

    def validate_document(self, path: str, document: TypeOverrides) -> None:
        type_editing.validate_from_name(document.from_name, None, None)
        type_editing.validate_reply_to(document.reply_to, None, None)
        for name in sorted(document.model_fields_set & _INSTALLATION_OVERRIDE_NAMES):
            raise InvalidInputError(f"{name} belongs to one installation. Set it in the template editor.")

    def store_document(self, path: str, document: TypeOverrides) -> None:
        type_editing.update_overrides(
            _get_type_key(path), **document.model_dump(exclude=_INSTALLATION_OVERRIDE_NAMES)
        )

    def delete_file(self, path: str) -> None:
        self.store_document(path, TypeOverrides())


def _get_template_locale(path: str) -> str:
    return path.rpartition("/template")[2].removesuffix(".json").removeprefix(".")


class TemplateFiles(DocumentKind[TemplateSource]):
    path_pattern = r"types/[^/]+/template(\.[^/.]+)?\.json"
    model = TemplateSource

    def load_documents(self) -> dict[str, TemplateSource]:
        versions = db.session.scalars(select(TemplateVersion).join(ActiveTemplate))
        return {
            f"types/{row.type_key}/template{row.locale and '.'}{row.locale}.json": TemplateSource(
                **row.template_source
            )
            for row in versions
        }

    def validate_document(self, path: str, document: TemplateSource) -> None:
        locale = _get_template_locale(path)
        if (normalized_locale := TypeAdapter(Locale).validate_python(locale)) != locale:
            raise InvalidInputError(f"The file must be named template.{normalized_locale}.json. Rename it.")
        for problem in find_template_problems(document, None, None):
            raise InvalidInputError(str(problem))

    def store_document(self, path: str, document: TemplateSource) -> None:
        event_type = templates.get_editable_type(_get_type_key(path))
        default = template_selection.get_default_source(event_type, locale := _get_template_locale(path))
        for problem in find_missing_link_problems(event_type, locale, document, default):
            raise InvalidInputError(str(problem))
        source = document.model_dump(mode="json", include={name for name, value in document if value})
        templates.activate_source(event_type, _get_template_locale(path), source, self.actor.name or "")

    def delete_file(self, path: str) -> None:
        templates.reset_template(event_types.get_event_type(_get_type_key(path)), _get_template_locale(path))
