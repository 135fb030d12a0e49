"""A server imports no channel or library that its installation does not use, which keeps it small."""

import subprocess
import sys

from notify.channels import registry

SCRIPT = """
import sys
import jobs.work, notify.server.runner
from notify import factory
factory.create_app()
print(*sys.modules)
"""
OPTIONAL_LIBRARIES = {"aiosmtpd", "alembic", "botocore", "dns", "h2", "http_ece", "imap_tools", "openpyxl"}


def test_unused_channels_and_their_libraries_are_not_imported(engine):
    result = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True)
    imported_modules = set(result.stdout.split())
    channel_modules = {
        registry.get_channel_class(name).__module__ for name in registry.list_installed_names()
    }
    assert "notify.channels.ses" in channel_modules
    assert imported_modules & (channel_modules | OPTIONAL_LIBRARIES) == {"notify.channels.webhook"}
