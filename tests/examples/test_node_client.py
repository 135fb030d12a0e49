"""The JavaScript package's server entry point, run with the Node.js that Playwright includes."""

import json
import re
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import playwright
import pytest
from standardwebhooks import Webhook

from notify.inbox import notices, tokens
from notify.settings import encryption
from notify.web.middleware.assets import STATIC_DIRECTORY
from tests.support.sending import publish_event, send_due_deliveries

NODE_PATH = Path(playwright.__file__).parent / "driver" / "node"


def evaluate_expression(expression, **values):
    """Return the awaited value of `expression`, or the message of its error."""
    script = f"""import * as server from "notify-client/server";
        const {{ {", ".join(values)} }} = {json.dumps(values)};
        console.log(JSON.stringify(await (async () => {expression})().catch((error) => error.message)));"""
    command = [NODE_PATH, "--input-type=module", "-e", script]
    return json.loads(subprocess.check_output(command, cwd=STATIC_DIRECTORY / "client", timeout=60))


def test_publishes_and_signs_a_token(api, live_url):
    options = {"url": live_url, "apiKey": api.key}
    events = [{"type": "general", "to": ["kim"]}, {"type": "unknown"}]
    items = evaluate_expression(
        "new server.ServerClient(options).publishBatch(events)", options=options, events=events
    )
    assert ([item["status"] for item in items], notices.count_unread_notices("kim")) == ([201, 422], 1)
    assert "not declared" in evaluate_expression(
        "new server.ServerClient(options).publishEvent(events[1])", options=options, events=events
    )

    token = evaluate_expression(
        "server.signWidgetToken(secret, 7, { tenant: 'acme' })", secret=encryption.get_secret("widget")
    )
    assert (tokens.verify_token(token).recipient_key, tokens.verify_token(token).tenant) == ("7", "acme")


def test_retry_repeats_the_idempotency_key(endpoint):
    endpoint.set_response(503)
    options = {"url": endpoint.url, "apiKey": "key", "retryDelaysMs": [1, 1]}
    assert "503" in evaluate_expression(
        "new server.ServerClient(options).publishEvent({ type: 'a' })", options=options
    )
    assert (
        len(endpoint.requests),
        len({request.json["idempotency_key"] for request in endpoint.requests}),
    ) == (3, 1)


@pytest.mark.parametrize(
    ("suffix", "changed_headers", "expected"),
    [("", {}, "Größe"), (" ", {}, "does not match"), ("", {"webhook-timestamp": "1"}, "seconds from now")],
)
def test_verifies_a_webhook(engine, api, endpoint, suffix, changed_headers, expected):
    destination = {"channel": "webhook", "settings": {"url": endpoint.url}}
    secret = api.put("/api/v1/destinations/crm", json=destination).json["generated_secret"]
    api.put("/api/v1/topics/type:general/destinations/crm")
    publish_event(title="Größe")
    send_due_deliveries()
    [request] = endpoint.requests
    values = {
        "secret": secret,
        "body": request.body.decode() + suffix,
        "headers": dict(request.headers) | changed_headers,
    }
    assert expected in evaluate_expression("server.verifyWebhook(secret, body, headers).data.title", **values)


def test_manuals_server_sample_runs(api, live_url):
    manual = (STATIC_DIRECTORY.parents[1] / "docs/guides/headless.md").read_text()
    sample = re.search(r"(?s)## Publish from a Node.js server.*?```js\n(.*?)```", manual)[1]
    secret, now = "whsec_" + "a" * 32, datetime.now(UTC)
    headers = {
        "webhook-id": "1",
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(secret).sign("1", now, "{}"),
    }
    script = (
        f"const rawBody = '{{}}', request = {json.dumps({'headers': headers})};\n{sample}console.log(token);"
    )
    variables = {
        "NOTIFY_URL": live_url,
        "NOTIFY_API_KEY": api.key,
        "NOTIFY_WIDGET_SECRET": encryption.get_secret("widget"),
        "WEBHOOK_SECRET": secret,
    }
    token = subprocess.check_output(
        [NODE_PATH, "--input-type=module", "-e", script],
        cwd=STATIC_DIRECTORY / "client",
        env=variables,
        text=True,
    )
    assert notices.count_unread_notices(tokens.verify_token(token.strip()).recipient_key) == 1
