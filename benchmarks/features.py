"""Time each feature at a usual size and at ten times that size, to show that time grows no faster."""

import argparse
import json
import os
import tempfile
import time
from base64 import b64encode
from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import comparisons, harness, load, web_push
from benchmarks.harness import BenchmarkInstall, BenchmarkStack, http_pool

Action = Callable[[], object]
# Prepares `size` items under the unique name `name`, and returns the action to time.
Feature = Callable[[BenchmarkInstall, BenchmarkStack, str, int], Action]


def _build_users(name: str, size: int) -> list[dict[str, Any]]:
    return [{"id": f"{name}-{index}", "email": f"{name}-{index}@example.test"} for index in range(size)]


def _send_calls(install: BenchmarkInstall, calls: list[tuple[str, str, object]]) -> None:
    headers = {"Authorization": f"Bearer {install.api_key}"}
    load.send_requests(
        install.server.port,
        [
            load.build_request(method, f"/api/v1{path}", headers, json.dumps(body).encode())
            for method, path, body in calls
        ],
    )


def _publish_events(install: BenchmarkInstall, events: list[dict[str, Any]]) -> None:
    for start in range(0, len(events), 500):
        response = install.call_api("POST", "/events/batch", {"items": events[start : start + 500]})
        assert {item["status"] for item in response["items"]} == {201}, response["items"][0]


def _deliver_events(
    install: BenchmarkInstall, stack: BenchmarkStack, events: list[dict[str, Any]], message_count: int
) -> None:
    """Publish `events`, make their delayed deliveries due, and wait for the messages."""
    stack.sink.reset_counts()
    _publish_events(install, events)
    install.make_pending_deliveries_due("reason IS NOT NULL")
    stack.sink.wait_for_messages(message_count)


def _fill_inbox(install: BenchmarkInstall, name: str, size: int) -> None:
    _publish_events(install, [{"type": "bell", "to": [name], "title": str(index)} for index in range(size)])


def prepare_attachment(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    attachment = {"filename": "invoice.pdf", "content": b64encode(os.urandom(200_000)).decode()}
    event = {"type": "news", "to": _build_users(name, size), "email": {"attachments": [attachment]}}
    return partial(_deliver_events, install, stack, [event], size)


def prepare_tenants(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    users = _build_users(name, size)
    _send_calls(install, [("PUT", f"/tenants/{user['id']}", {"name": user["id"]}) for user in users])
    events = [{"type": "news", "to": [user], "tenant": user["id"]} for user in users]
    return partial(_deliver_events, install, stack, events, size)


def prepare_branded_tenants(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    users = _build_users(name, size)
    brandings = [{"button_colour": f"#{index:06x}", "footer_note": name} for index in range(size)]
    _send_calls(
        install,
        [("PUT", f"/tenants/{user['id']}", body) for user, body in zip(users, brandings, strict=True)],
    )
    events = [{"type": "news", "to": [user], "tenant": user["id"]} for user in users]
    return partial(_deliver_events, install, stack, events, size)


def _build_device_calls(stack: BenchmarkStack, name: str, size: int) -> list[tuple[str, str, object]]:
    browsers = [web_push.create_browser(user["id"]) for user in _build_users(name, size)]
    return [
        (
            "PUT",
            f"/recipients/{browser.name}/devices/browser",
            {"channel": "webpush", "subscription": browser.build_subscription(stack)},
        )
        for browser in browsers
    ]


def prepare_devices(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    return partial(_send_calls, install, _build_device_calls(stack, name, size))


def prepare_steps(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    _send_calls(install, _build_device_calls(stack, name, size))
    return partial(
        _deliver_events, install, stack, [{"type": "steps", "to": _build_users(name, size)}], 2 * size
    )


def prepare_digests(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    preferences = {"preferences": {"types": {"digest": {"frequency": "daily"}}}}
    install.call_api(
        "POST", "/recipients", {"items": [user | preferences for user in _build_users(name, size)]}
    )
    events = [{"type": "digest", "to": _build_users(name, size), "title": str(index)} for index in range(5)]
    return partial(_deliver_events, install, stack, events, size)


def prepare_groups(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    event = {"type": "general", "to": _build_users(name, size), "group_key": name}
    return partial(
        _deliver_events, install, stack, [event | {"title": str(index)} for index in range(5)], size
    )


def prepare_merge(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    _fill_inbox(install, f"{name}-source", size)
    _fill_inbox(install, name, size)
    return partial(install.call_api, "POST", f"/recipients/{name}/merge", {"source_id": f"{name}-source"})


def prepare_export(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    _fill_inbox(install, name, size)
    return partial(install.call_api, "GET", f"/recipients/{name}/export")


def prepare_erasure(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    def erase_recipient() -> None:
        install.call_api("DELETE", f"/recipients/{name}")
        while install.execute_sql("SELECT count(*) FROM erasures"):
            time.sleep(0.05)

    _fill_inbox(install, name, size)
    return erase_recipient


def _prepare_token_route(
    path: str, install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int
) -> Action:
    def send_requests() -> None:
        for _ in range(100):
            assert http_pool.request("GET", install.server.url + path, headers=headers).status == 200

    _fill_inbox(install, name, size)
    token = install.call_api("POST", f"/recipients/{name}/widget-token", {"tenant": "acme"})["token"]
    headers = {"Authorization": f"Bearer {token}"}
    return send_requests


def prepare_reports(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    _deliver_events(install, stack, [{"type": "news", "to": _build_users(name, size)}], size)
    install.wait_for_empty_queue()
    return partial(install.sign_in(), "GET", "/reports")


def prepare_project(install: BenchmarkInstall, stack: BenchmarkStack, name: str, size: int) -> Action:
    directory = tempfile.mkdtemp(dir=install.processes.log_directory)
    paths = [f"/types/{name}.{index}" for index in range(size)]
    _send_calls(install, [("PUT", path, comparisons.NEWS_DECLARATION) for path in paths])
    install.run_command("project", "export", directory)
    _send_calls(install, [("PUT", path, {"title": "Changed"}) for path in paths])
    return partial(install.run_command, "project", "apply", directory, "--force")


# The description, the usual size and the function of each row.
FEATURES: dict[str, tuple[str, int, Feature]] = {
    "attachment": ("A 200 KB attachment to N recipients", 200, prepare_attachment),
    "tenants": ("A mail for each of N tenants", 200, prepare_tenants),
    "branding": ("The same, each with its own colour", 100, prepare_branded_tenants),
    "devices": ("Registering N devices", 200, prepare_devices),
    "steps": ("A push and then a mail to N recipients", 200, prepare_steps),
    "digests": ("N digests of five entries", 300, prepare_digests),
    "groups": ("N groups of five events", 300, prepare_groups),
    "merge": ("Merging two recipients with N notices each", 500, prepare_merge),
    "export": ("Exporting a recipient with N notices", 500, prepare_export),
    "erasure": ("Erasing a recipient with N notices", 500, prepare_erasure),
    "widget": ("100 widget panels, with N notices", 500, partial(_prepare_token_route, "/widget/api/panel")),
    "headless": (
        "100 headless lists, with N notices",
        500,
        partial(_prepare_token_route, "/widget/api/notices"),
    ),
    "reports": ("The Reports screen after N more mails", 500, prepare_reports),
    "project": ("`notify project apply` with N changed types", 20, prepare_project),
}


def _declare_types(install: BenchmarkInstall) -> None:
    steps = [{"channel": "push"}, {"channel": "email", "delay_seconds": 600, "condition": "unread"}]
    install.call_api("PUT", "/destinations/push", {"channel": "webpush", "settings": {}})
    install.call_api(
        "PUT",
        "/types/steps",
        web_push.DECLARATION | {"channels": ["onsite", "push", "email"], "steps": steps},
    )
    install.call_api("PUT", "/types/digest", {"title": "Digest"})
    install.call_api("PUT", "/types/bell", {"title": "Bell", "channels": ["onsite"]})


def measure_features(stack: BenchmarkStack, names: list[str]) -> None:
    print(f"\n| On {stack.name} | N | Seconds | At 10 N | Growth |\n|---|--:|--:|--:|--:|")
    with stack.start_notify() as install:
        comparisons.prepare_server(install, stack)
        _declare_types(install)
        for name in names:
            description, usual_size, prepare = FEATURES[name]
            durations = []
            for size in (1, usual_size, usual_size * 10):  # the first loads the feature's code
                action = prepare(install, stack, f"{name}{size}", size)
                start = time.perf_counter()
                action()
                durations.append(time.perf_counter() - start)
                install.wait_for_empty_queue()
            _, usual, large = durations
            print(
                f"| {description} | {usual_size} | {usual:.2f} | {large:.2f} | {large / usual:.1f}x |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.features", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(FEATURES), default=list(FEATURES))
    harness.add_stacks_option(parser)
    options = parser.parse_args()
    with harness.start_stacks(options.stacks) as stacks:
        for stack in stacks:
            measure_features(stack, options.only)


if __name__ == "__main__":
    main()
