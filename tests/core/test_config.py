import re
from pathlib import Path

import pytest

from notify.core.config import Config
from notify.operations import flat_settings
from notify.settings.stored_settings import Settings

CONFIGURATION_DOCS = (Path(__file__).parents[2] / "docs/reference/configuration.md").read_text()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("database_url", "mysql://root:hunter2@127.0.0.1/notify"),
        ("database_url", "postgresql://root:hunter2/x@127.0.0.1/notify"),
        ("database_url", "postgresql://root:a@hunter2@127.0.0.1/notify"),
        ("database_url", "sqlite://"),
        ("redis_url", "redis://:hunter2@127.0.0.1:9?db=first"),
        ("redis_url", "redis://:hunter2@127.0.0.1:9?colour=red"),
        ("redis_url", "hunter2@127.0.0.1:6379"),
        ("base_url", "example.com"),
        ("base_url", "https://example.com/?a=1"),
        ("allow_networks", "10.0.0.0/8, intranet"),
        ("trusted_proxies", "yes"),
        ("log_format", "xml"),
    ],
)
def test_invalid_variable_error_is_one_line_and_omits_secret(run_cli, set_config, name, value):
    set_config(**{name: value})
    result = run_cli("metrics-token")
    assert (result.exit_code, result.stdout) == (1, "")
    [line] = result.stderr.splitlines()
    assert line.startswith(f"Error: NOTIFY_{name.upper()}: ")
    assert "hunter2" not in line


def test_relative_sqlite_path_resolves_against_working_directory(run_cli, set_config, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    set_config(database_url="sqlite:///here.db")
    assert run_cli("metrics-token").exit_code == 0
    assert (tmp_path / "here.db").exists()


def test_docs_list_exactly_the_environment_variables():
    assert re.findall(r"^\| `NOTIFY_(\w+)` \|", CONFIGURATION_DOCS, re.MULTILINE) == [
        name.upper() for name in Config.model_fields
    ]


def test_docs_list_exactly_the_stored_settings():
    table = "| Setting | Default | Meaning |\n|---|---|---|\n"
    for entry in flat_settings.list_flat_settings(Settings()):
        default = flat_settings.format_setting_value(entry.default)
        table += f"| `{entry.name}` | {f'`{default}`' if default else 'empty'} | {entry.meaning} |\n"
    assert CONFIGURATION_DOCS.endswith(table), f"docs/reference/configuration.md should end with:\n\n{table}"
