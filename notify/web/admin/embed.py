"""The Embed screen: allowed origins, the snippet builder and the token signing secret."""

import re
from typing import Annotated
from urllib.parse import urlsplit

import idna
from flask import Blueprint, flash, url_for
from flask.typing import ResponseReturnValue
from pydantic import BeforeValidator, Field, TypeAdapter

from notify.core import i18n
from notify.core.validators import StrictModel, WebUrl
from notify.destinations import personal
from notify.inbox import tokens
from notify.operations.admin import embed as embed_operations
from notify.recipients import contact_options
from notify.recipients.preference_options import get_preference_options
from notify.rendering.formats import resolve_babel_locale
from notify.settings import encryption, stored_settings
from notify.settings.stored_settings import EmbedOrigin
from notify.web.admin.audit import build_actor
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.middleware.access import AdminRole, allow_access, can_access_endpoint
from notify.web.widget.authentication import PREVIEW_RECIPIENT_KEY

blueprint = Blueprint("embed", __name__, url_prefix="/embed")

_ORIGIN_ADAPTER = TypeAdapter(EmbedOrigin)
_LOOPBACK_HOST = re.compile(r"(.+\.)?localhost|127(\.\d+){3}")


def _parse_origin(address: str) -> str:
    """Return the origin of `address`, which may be a full URL or a bare host name.

    The default scheme is http for a loopback host, and https for any other.
    """
    try:
        parts = urlsplit(address if "://" in address else f"https://{address}")
        host = parts.hostname or ""
        scheme = "http" if "://" not in address and _LOOPBACK_HOST.fullmatch(host) else parts.scheme
        host = host if host.isascii() else idna.encode(host, uts46=True).decode()
        return _ORIGIN_ADAPTER.validate_python(
            f"{scheme}://{host}" + (f":{parts.port}" if parts.port else "")
        )
    except ValueError:
        raise ValueError(f"{address[:80]!r} is not a site. Enter one such as https://example.com.") from None


def _parse_origins(entries: list[str]) -> list[str]:
    return list(dict.fromkeys(map(_parse_origin, " ".join(entries).replace(",", " ").split())))


class EmbedSettingsForm(StrictModel):
    # All origins go into one header, and proxies reject very long headers.
    embed_origins: Annotated[list[str], BeforeValidator(_parse_origins), Field(max_length=100)]
    preferences_url: WebUrl = ""


def _build_language_options() -> dict[str, str]:
    locales = ["en", *sorted(path.parent.name for path in i18n.TRANSLATIONS_DIRECTORY.glob("*/widget.po"))]
    return {code: (resolve_babel_locale(code).display_name or code).capitalize() for code in locales}


def _render_embed_page(form: HtmlForm) -> ResponseReturnValue:
    return form.render_page(
        "admin/embed/index.html",
        snippet_form=HtmlForm({"part": "bell", "token-url": "/notify-token"}, is_posted=False),
        has_web_push=bool(contact_options.get_web_push_key()),
        personal_mediums=list(personal.get_active_destinations()),
        languages=_build_language_options(),
        section_names={
            section: section
            for option in get_preference_options().values()
            if option.onsite and (section := option.event_type.declaration.section)
        },
        type_titles={
            key: option.event_type.declaration.title for key, option in get_preference_options().items()
        },
        secret=encryption.get_secret(tokens.WIDGET_SECRET_NAME)
        if can_access_endpoint("embed.rotate_widget_secret")
        else "",
    )


@blueprint.get("")
@allow_access(AdminRole.EDITOR)
def show_embed_settings() -> ResponseReturnValue:
    settings = stored_settings.get_settings()
    return _render_embed_page(
        HtmlForm(
            {"embed_origins": "\n".join(settings.embed_origins), "preferences_url": settings.preferences_url}
        )
    )


@blueprint.post("")
@allow_access(AdminRole.OWNER)
def save_embed_settings() -> ResponseReturnValue:
    form = HtmlForm()
    with form:
        values = form.parse_model(EmbedSettingsForm)
        embed_operations.save_embed_settings(values.embed_origins, values.preferences_url, build_actor())
        flash("The sites are saved.")
        return redirect_to(url_for(".show_embed_settings"))
    return _render_embed_page(form)


@blueprint.get("/preview-token")
@allow_access(AdminRole.EDITOR)
def issue_preview_token() -> dict[str, str]:
    return {"token": tokens.issue_token(PREVIEW_RECIPIENT_KEY).token}


@blueprint.post("/rotate")
@allow_access(AdminRole.OWNER)
def rotate_widget_secret() -> ResponseReturnValue:
    embed_operations.rotate_widget_secret(build_actor())
    flash("The secret is new. Give it to every site that signs its own tokens.")
    return redirect_to(url_for(".show_embed_settings", _anchor="tokens"))
