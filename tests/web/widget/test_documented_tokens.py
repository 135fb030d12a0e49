import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from notify.inbox import tokens
from notify.settings import encryption
from tests.support.servers import require_program

PROJECT_ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize(
    ("language", "runner"),
    [("sh", "curl"), ("python", sys.executable), ("js", "node"), ("php", "php")],
    ids=["curl", "python", "node", "php"],
)
def test_documented_examples_produce_valid_tokens(live_url, api, monkeypatch, language, runner):
    code = re.search(
        f"```{language}\n(.*?)```", (PROJECT_ROOT / "docs/guides/widget.md").read_text(), re.DOTALL
    )[1]
    for name, value in {
        "URL": live_url,
        "API_KEY": api.key,
        "WIDGET_SECRET": encryption.get_secret("widget"),
    }.items():
        monkeypatch.setenv(f"NOTIFY_{name}", value)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    program_path = require_program(runner)
    command = "sh" if language == "sh" else program_path
    stdout = subprocess.run(
        [command], input=code, cwd=PROJECT_ROOT, capture_output=True, text=True, check=True
    ).stdout
    token = json.loads(stdout)["token"] if language == "sh" else stdout.strip()
    assert tokens.verify_token(token).recipient_key == "42"
