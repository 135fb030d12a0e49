"""Discovers the dashboard's forms by following links, and compares what submissions store."""

import json
import sqlite3
from typing import NamedTuple
from urllib.parse import urlsplit

from lxml import html

from notify.core import config
from notify.settings import encryption
from tests.support.html_forms import get_control_type, list_controls

# Pages of one endpoint have different forms for different values of these URL arguments.
_DISTINGUISHING_ARGUMENTS = ("channel", "kind", "monitor_id", "subscription_id")
_DISTINGUISHED_BLUEPRINTS = ("destinations.",)
# An audit log entry proves only that a save was reported, and the other tables change with any request.
_IGNORED_TABLES = {"config_revision", "sqlite_sequence", "sqlite_stat1", "admin_sessions"}
_ROW_FILTERS = {"events": "WHERE type_key NOT LIKE 'notify.%'"}


class DiscoveredForm(NamedTuple):
    endpoint: str
    action_url: str
    element: html.HtmlElement
    is_htmx: bool


def discover_forms(client, start_urls, *, follows_links=True):
    """Yield each switch, and each POST form with an editable field, that is reachable from `start_urls`."""
    routes, visited_keys, url_queue = client.application.url_map.bind(""), set(), list(start_urls)
    for url in url_queue:
        endpoint, arguments = routes.match(urlsplit(url).path)
        is_distinguished = endpoint.startswith(_DISTINGUISHED_BLUEPRINTS) or url in start_urls
        key = (
            endpoint,
            *(
                value
                for name, value in arguments.items()
                if is_distinguished or name in _DISTINGUISHING_ARGUMENTS
            ),
        )
        if key in visited_keys:
            continue
        visited_keys.add(key)
        response = client.get(url, follow_redirects=True)
        if response.mimetype != "text/html" or not response.text.strip():
            continue
        page = html.fromstring(response.text)
        if follows_links:
            url_queue += page.xpath("(//a/@href | //*/@hx-get)[starts-with(., '/')]")
        for switch in page.xpath("//input[@data-switch][not(@disabled)]"):
            action_url = switch.get("hx-post")
            yield DiscoveredForm(routes.match(action_url, "POST")[0], action_url, switch.getparent(), True)
        for form in page.xpath("//form[@method='post' or @hx-post]"):
            if any(get_control_type(control) != "hidden" for control in list_controls(form)):
                action_url = form.get("hx-post") or form.get("action") or response.request.full_path
                action_endpoint = routes.match(urlsplit(action_url).path, "POST")[0]
                yield DiscoveredForm(action_endpoint, action_url, form, "hx-post" in form.attrib)


def _flatten_value(path, value):
    """Yield `(path, scalar)` for each scalar in `value`, which may be encrypted or JSON text."""
    if isinstance(value, str) and value.startswith("gAAAA"):
        value = encryption.decrypt_secret(value)
    if isinstance(value, str) and value.startswith(("{", "[")) and not value.startswith(("{{", "{%")):
        value = json.loads(value)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten_value((*path, key), item)
    else:
        yield path, value


class DatabaseSnapshot:
    """A copy of the test's SQLite database, to restore it and to list what has changed in it."""

    def __init__(self):
        self._database = sqlite3.connect(config.get_config().sqlite_file, isolation_level=None)
        self._copy = sqlite3.connect(":memory:")
        self._database.backup(self._copy)
        table_rows = self._copy.execute("SELECT name FROM pragma_table_list WHERE type = 'table'")
        self._tables = {name for (name,) in table_rows if not name.startswith("sqlite_")} - _IGNORED_TABLES
        self._original_rows = self._read_rows()

    def _read_rows(self):
        return {
            table: self._database.execute(f'SELECT * FROM "{table}" {_ROW_FILTERS.get(table, "")}').fetchall()
            for table in self._tables
        }

    def get_changes(self):
        """Return the tables that differ from the copy, as `{(table, row, column, *JSON path): value}`."""
        changes = {}
        for table, rows in self._read_rows().items():
            if rows != self._original_rows[table]:
                before, after = (
                    dict(_flatten_value((table,), list(map(list, table_rows))))
                    for table_rows in (self._original_rows[table], rows)
                )
                changes |= {
                    path: after.get(path)
                    for path in before.keys() | after.keys()
                    if before.get(path) != after.get(path)
                }
        return changes

    def restore(self):
        self._copy.backup(self._database)

    def close(self):
        self._database.close()
        self._copy.close()
