"""Translates the default templates of the built-in types with `translations/<locale>/templates.po`."""

from functools import lru_cache
from typing import Any

from notify.catalog.event_types import EventType
from notify.core.i18n import TRANSLATIONS_DIRECTORY, load_translations
from notify.rendering.template_source import TemplateSource


@lru_cache(maxsize=1024)
def translate_source(source: TemplateSource, locale: str) -> TemplateSource:
    """Return `source` with each text replaced by its entry in the catalogue of `locale`, if there is one."""
    translations = load_translations("templates", locale)

    def translate_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: translate_value(item) for name, item in value.items()}
        if isinstance(value, tuple):
            return tuple(map(translate_value, value))
        return translations.gettext(value) if value and isinstance(value, str) else value

    values = source.model_dump()
    return source if (translated := translate_value(values)) == values else TemplateSource(**translated)


def list_translated_locales(event_type: EventType) -> list[str]:
    """Return the locales whose catalogue translates the default template of `event_type`."""
    source = event_type.declaration.defaults
    locales = sorted(path.parent.name for path in TRANSLATIONS_DIRECTORY.glob("*/templates.po"))
    return [locale for locale in locales if event_type.pack and translate_source(source, locale) != source]
