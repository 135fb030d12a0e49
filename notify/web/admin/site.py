"""The Site, Retention, and Retries and limits screens of Settings."""

import re
from functools import cache
from typing import Any

from babel import Locale, localedata
from babel.numbers import get_territory_currencies
from flask import Blueprint, flash, request
from flask.typing import ResponseReturnValue
from pydantic import ConfigDict

from notify.core import config, i18n, validators
from notify.core.validators import StrictModel
from notify.operations.admin import site as site_actions
from notify.settings import stored_settings
from notify.web.admin import audit
from notify.web.admin.forms import HtmlForm
from notify.web.admin.responses import redirect_to
from notify.web.middleware import public_url
from notify.web.middleware.access import AdminRole, allow_access

blueprint = Blueprint("site", __name__, url_prefix="/settings")

_ENGLISH = Locale("en")


class SettingsForm(StrictModel):
    """The posted text. `stored_settings.Settings` converts and validates the values."""

    model_config = ConfigDict(str_strip_whitespace=True)


class SiteForm(SettingsForm):
    site_name: str = ""
    site_url: str = ""
    site_logo_url: str = ""
    site_icon_url: str = ""
    base_url: str = ""
    timezone: str = ""
    locale: str = ""
    currency: str = ""


class RetentionForm(SettingsForm):
    keep_deliveries_days: str = ""
    keep_events_days: str = ""


class RetriesForm(SettingsForm):
    retry_minutes: str = ""
    max_identical_per_hour: str = ""
    max_messages_per_hour: str = ""


def _sort_by_label(options: dict[str, str]) -> dict[str, str]:
    return dict(sorted(options.items(), key=lambda option: option[1]))


@cache
def _get_language_options() -> dict[str, str]:
    codes = {code for code in localedata.locale_identifiers() if len(code) == 2}
    codes |= {directory.name for directory in i18n.TRANSLATIONS_DIRECTORY.iterdir() if directory.is_dir()}
    return _sort_by_label({code: Locale.parse(code, sep="-").english_name or code for code in codes})


@cache
def _get_currency_options() -> dict[str, str]:
    codes = {str(code) for country in _ENGLISH.territories for code in get_territory_currencies(str(country))}
    return _sort_by_label({code: f"{code} · {_ENGLISH.currencies.get(code, code)}" for code in codes})


def _include_selected(selected: str, options: dict[str, str]) -> dict[str, str]:
    """Return `options` including `selected`, which the command line may have set to an unlisted value."""
    return options if selected in options else {selected: selected} | options


def _parse_settings(form: HtmlForm, model: type[SettingsForm]) -> dict[str, Any]:
    """Return only the settings that were posted, so that the others stay unchanged."""
    values = form.parse_model(model).model_dump(exclude_unset=True)
    if "retry_minutes" in values:
        values["retry_minutes"] = re.findall(r"[^\s,;]+", values["retry_minutes"])
    if "base_url" in values:
        values["base_url"] = public_url.validate_public_url(values["base_url"])
    return values


def _handle_settings_form(template: str, model: type[SettingsForm], **context: Any) -> ResponseReturnValue:
    settings = stored_settings.get_settings()
    retry_minutes_text = ", ".join(f"{minutes:g}" for minutes in settings.retry_minutes)
    form = HtmlForm(dict(settings) | {"retry_minutes": retry_minutes_text, "base_url": settings.public_url})
    if form.is_posted:
        with form:
            site_actions.update_site_settings(_parse_settings(form, model), audit.build_actor())
            flash("The settings are saved.")
            return redirect_to(public_url.add_current_prefix(request.path))
    return form.render_page(template, labels=site_actions.SETTING_LABELS, **context)


@blueprint.route("/retention", methods=["GET", "POST"])
@allow_access(AdminRole.OWNER)
def edit_retention_settings() -> ResponseReturnValue:
    return _handle_settings_form("admin/access/retention.html", RetentionForm)


@blueprint.route("/retries", methods=["GET", "POST"])
@allow_access(AdminRole.OWNER)
def edit_retry_settings() -> ResponseReturnValue:
    return _handle_settings_form("admin/access/retries.html", RetriesForm)


@blueprint.route("/site", methods=["GET", "POST"])
@allow_access(AdminRole.OWNER)
def edit_site_settings() -> ResponseReturnValue:
    settings = stored_settings.get_settings()
    return _handle_settings_form(
        "admin/access/site.html",
        SiteForm,
        is_base_url_fixed=bool(config.get_config().base_url),
        time_zones={zone: zone.replace("_", " ") for zone in validators.get_time_zones().values()},
        languages=_include_selected(settings.locale, _get_language_options()),
        currencies=_include_selected(settings.currency, _get_currency_options()),
    )
