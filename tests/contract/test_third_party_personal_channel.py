import re
from contextlib import closing
from pathlib import Path

import pytest

from notify.channels import registry
from notify.channels.contract import Fault
from notify.message import Push
from tests.channels.samples import LOOPBACK_NETWORKS, capture_send_error

MANUAL_PATH = Path(__file__).parents[2] / "docs/guides/extending.md"


@pytest.fixture
def watch_plugin(tmp_path, monkeypatch):
    """Install the manual's personal channel as the entry point `watch`."""
    source = re.search(r"### Write a push.*?```python\n(.*?)```", MANUAL_PATH.read_text(), re.DOTALL)[1]
    (tmp_path / "notify_watch.py").write_text(source)
    metadata_directory = tmp_path / "notify_watch-1.dist-info"
    metadata_directory.mkdir()
    (metadata_directory / "METADATA").write_text("Name: notify-watch\nVersion: 1\n")
    (metadata_directory / "entry_points.txt").write_text("[notify.channels]\nwatch = notify_watch:Watch\n")
    monkeypatch.syspath_prepend(tmp_path)
    registry._get_entry_points.cache_clear()
    yield registry.get_channel_class("watch")
    registry._get_entry_points.cache_clear()


def test_documented_channel_validates_addresses_and_sends(watch_plugin, endpoint):
    message = Push("m-1", "12345678", "Disk full")
    watch_plugin.validate_address(message.address, {}, ())
    with pytest.raises(ValueError, match="8 digits"):
        watch_plugin.validate_address("123", {}, ())
    with closing(watch_plugin(watch_plugin.Settings(url=endpoint.url), LOOPBACK_NETWORKS)) as channel:
        channel.send(message)
        endpoint.set_response(410)
        assert capture_send_error(channel, message).fault is Fault.NO_SUCH_ADDRESS
    assert endpoint.requests[0].json == {"serial": "12345678", "text": "Disk full"}
