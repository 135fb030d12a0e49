"""The receivers in docs/guides/webhooks.md accept the webhook channel's requests and reject all others."""

import sys
from datetime import UTC, datetime, timedelta

import pytest
import standardwebhooks
import urllib3

from notify.channels.webhook import generate_signing_secret
from tests.channels.samples import build_post, capture_send_error, open_channel
from tests.manual import pages
from tests.support.servers import find_free_port, is_listening, require_program, wait_until


@pytest.mark.parametrize(("language", "runner"), [("python", sys.executable), ("php", "php"), ("js", "node")])
def test_receiver_verifies_signature_and_timestamp(processes, tmp_path, language, runner):
    port, secret, script = (
        find_free_port(),
        generate_signing_secret().get_secret_value(),
        tmp_path / "receiver",
    )
    url = f"http://127.0.0.1:{port}/"
    [code] = [
        block.text
        for block in pages.iter_code_blocks(pages.PROJECT_ROOT / "docs/guides/webhooks.md")
        if block.language == language
    ]
    script.write_text(code.replace("9000", str(port)))
    options = ["-S", f"127.0.0.1:{port}"] if language == "php" else []
    receiver = processes.start_command(
        *options, script, program=["env", f"WEBHOOK_SECRET={secret}", require_program(runner)]
    )
    wait_until(lambda: is_listening(port))
    earlier = datetime.now(UTC) - timedelta(minutes=6)
    stale_headers = {
        "webhook-id": "p-1",
        "webhook-timestamp": str(int(earlier.timestamp())),
        "webhook-signature": standardwebhooks.Webhook(secret).sign("p-1", earlier, "{}"),
    }

    with open_channel("webhook", {"url": url, "previous_secret": secret}) as rotating_channel:
        rotating_channel.send(build_post(data={"title": "Shipped to Zoë"}))
    with open_channel("webhook", {"url": url}) as wrong_secret_channel:
        assert capture_send_error(wrong_secret_channel, build_post()).reply == "HTTP 401"
    with urllib3.PoolManager() as pool:
        assert [
            pool.request("POST", url, "{}", headers=headers).status for headers in (stale_headers, {})
        ] == [401, 401]
    wait_until(lambda: "order.shipped Shipped to Zo" in receiver.log)
