"""The token route of the widget, and the Web Push service worker."""

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.cache import never_cache

from notify_client import site
from notify_client.django import get_client


def serve_token(request: HttpRequest) -> JsonResponse:
    if not request.user.is_authenticated:
        return JsonResponse({"error": "Sign in first."}, status=401)
    return JsonResponse({"token": get_client().widget_token(str(request.user.pk))})


def serve_service_worker(request: HttpRequest) -> HttpResponse:
    return HttpResponse(site.render_service_worker(get_client().url), headers=site.SERVICE_WORKER_HEADERS)


urlpatterns = [
    path("token", never_cache(serve_token), name="notify_token"),
    path("notify-sw.js", serve_service_worker, name="notify_service_worker"),
]
# LoginRequiredMiddleware must not redirect these views. Django has `login_not_required` only from 5.1.
for _pattern in urlpatterns:
    _pattern.callback.login_required = False
