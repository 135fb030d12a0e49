"""`{% notify_script %}`, and element tags such as `{% notify_bell %}`. Keywords become attributes."""

from django.conf import settings
from django.template import Context, Library
from django.urls import reverse
from django.utils.safestring import mark_safe

from notify_client import site
from notify_client.django import get_client

register = Library()


def _is_signed_out(context: Context) -> bool:
    user = getattr(context.get("request"), "user", None)
    return user is not None and not user.is_authenticated


def _render_script(context: Context) -> object:
    if not getattr(settings, "NOTIFY_URL", ""):  # public pages work without Notify
        return ""
    return mark_safe(site.render_script(get_client().url, is_signed_out=_is_signed_out(context)))


def _register_element(name: str) -> None:
    def render_element(context: Context, **attributes: object) -> object:
        if _is_signed_out(context):
            return _render_script(context)
        token_url, worker_url = reverse("notify_token"), reverse("notify_service_worker")
        return mark_safe(site.render_element(name, get_client().url, token_url, worker_url, attributes))

    register.simple_tag(render_element, takes_context=True, name=f"notify_{name}")


register.simple_tag(_render_script, takes_context=True, name="notify_script")
for _name in site.ELEMENT_NAMES:
    _register_element(_name)
