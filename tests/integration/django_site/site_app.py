"""A Django project with allauth, in one file. It reads Notify's address and key from the environment."""

import os
import sys

import django
from django.conf import settings
from django.core.mail.utils import DNS_NAME
from django.core.management import call_command, execute_from_command_line

settings.configure(
    SECRET_KEY="only for tests",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    DATABASES={
        "default": {"ENGINE": "django.db.backends.sqlite3", "NAME": os.environ["NOTIFY_SITE_DATABASE"]}
    },
    INSTALLED_APPS=[
        *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions", "messages")),
        *("allauth", "allauth.account", "notify_client.django"),
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "allauth.account.middleware.AccountMiddleware",
    ],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {"context_processors": ["django.template.context_processors.request"]},
        }
    ],
    AUTHENTICATION_BACKENDS=["allauth.account.auth_backends.AuthenticationBackend"],
    ACCOUNT_SIGNUP_FIELDS=["username*", "email*", "password1*"],
    LOGIN_REDIRECT_URL="/",
    DEFAULT_FROM_EMAIL="Site <site@example.test>",
    EMAIL_BACKEND="notify_client.django.EmailBackend",
    NOTIFY_URL=os.environ["NOTIFY_URL"],
    NOTIFY_API_KEY=os.environ["NOTIFY_API_KEY"],
)
django.setup()
DNS_NAME._fqdn = "site.test"  # Django would look up this machine's name for each Message-ID


def build_urlpatterns():
    from django.core.mail import EmailMultiAlternatives
    from django.http import HttpResponse
    from django.template import engines
    from django.urls import include, path

    def show_home(request):
        template = engines["django"].from_string(
            "{% load notify %}{% notify_bell %}{% notify_inbox theme='light' %}{% notify_push %}"
        )
        return HttpResponse(template.render({}, request))

    def send_invoice(request):
        message = EmailMultiAlternatives(
            "Счёт 77",
            "Total: 42 €",
            to=["Kim <kim@example.test>", "ana@example.test"],
            cc=["c@example.test"],
            bcc=["hidden@example.test"],
        )
        message.attach_alternative("<h1>Total</h1>", "text/html")
        message.attach("Счёт.pdf", bytes(range(256)), "application/pdf")
        return HttpResponse(str(message.send(fail_silently="silent" in request.GET)))

    return [
        path("", show_home),
        path("invoice", send_invoice),
        path("accounts/", include("allauth.urls")),
        path("notify/", include("notify_client.django.urls")),
    ]


urlpatterns = build_urlpatterns()

if __name__ == "__main__":
    call_command("migrate", verbosity=0)
    execute_from_command_line(["manage.py", "runserver", "--noreload", sys.argv[1]])
