"""The behaviour that the engine requires of every installed channel."""

import logging
import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from pydantic import ValidationError

import notify
from notify.channels import registry
from notify.channels.contract import Fault, Medium
from tests.channels.samples import (
    build_chat,
    build_entry,
    build_mail,
    build_post,
    capture_send_error,
    open_channel,
)
from tests.support.fake_mail_providers import FAKE_MAIL_PROVIDERS
from tests.support.fake_personal_providers import FAKE_PERSONAL_PROVIDERS
from tests.support.fake_providers import FAKE_PROVIDERS, SECRET

every_channel = pytest.mark.parametrize("name", registry.list_channel_names())
http_channels = pytest.mark.parametrize(
    "name", sorted(FAKE_PROVIDERS | FAKE_MAIL_PROVIDERS | FAKE_PERSONAL_PROVIDERS)
)
SPECIAL_CHARACTERS = 'Kim\'s "R&D" <draft>, {{ x }} *商店* 😀\r\nBcc: x@example.net\u2028\x1b\\ '


def build_message(name, service, text="Disk full", number=1):
    if name in FAKE_PERSONAL_PROVIDERS:
        return service.build_message(text or "?", id=f"m-{number}")
    match registry.get_channel_class(name).medium:
        case Medium.MAIL:
            return build_mail(id=f"m-{number}", name=text, subject=text, text=text, html=text)
        case Medium.CHAT:
            return build_chat(build_entry(text, message=text, section=text), heading=text, note=text)
    return build_post(data={"title": text})


@pytest.fixture
def service(name, request, start_fake_provider, start_personal_provider):
    if name in FAKE_PERSONAL_PROVIDERS:
        return start_personal_provider(name)
    return request.getfixturevalue("mail_server") if name == "smtp" else start_fake_provider(name)


@pytest.fixture
def server(service):
    return getattr(service, "endpoint", service)


@pytest.fixture
def channel(name, service):
    with open_channel(name, service.settings) as channel:
        yield channel


def get_expected_fault(name, fault):
    """Users choose Web Push endpoints, so the failure of an endpoint affects only its message."""
    if name != "webpush":
        return fault
    return Fault.REFUSED if fault is Fault.BROKEN else Fault.DEFERRED


def count_accepted_messages(service):
    return len(service.mails if hasattr(service, "mails") else service.accepted_messages)


@every_channel
def test_channel_has_metadata_for_its_form(name):
    channel_class = registry.get_channel_class(name)
    assert channel_class.title
    assert channel_class.description.endswith(".")
    assert (Path(notify.__file__).parent / f"static/vendor/lucide/{channel_class.icon}.svg").exists()
    assert all(field.title and field.description for field in channel_class.Settings.model_fields.values())
    assert set(channel_class.shared_settings) <= channel_class.Settings.model_fields.keys()


@every_channel
def test_settings_never_expose_secret(name, service, channel):
    assert SECRET not in repr(channel.settings) + channel.settings.model_dump_json()
    with pytest.raises(ValidationError, match="colour") as raised:
        channel.Settings(**dict.fromkeys([*service.settings, "colour"], f"{SECRET} ?"))
    assert SECRET not in str(raised.value)


@every_channel
def test_any_text_is_accepted_over_one_connection(name, service, server, channel):
    for number, text in enumerate(["", "Disk full", SPECIAL_CHARACTERS, SPECIAL_CHARACTERS * 600]):
        assert channel.send(build_message(name, service, text, number)).reply
    assert count_accepted_messages(service) == 4
    assert (server.connection_count if name == "smtp" else len(server.sockets)) == 1


@every_channel
def test_reconnects_after_idle_connection_closes(name, service, server, channel):
    channel.send(build_message(name, service))
    server.drop_connections()
    channel.send(build_message(name, service, number=2))
    assert count_accepted_messages(service) == 2


@every_channel
def test_outage_is_down_fault_and_channel_recovers(name, service, server, channel):
    channel.send(build_message(name, service))
    server.stop_server()
    error = capture_send_error(channel, build_message(name, service, number=2))
    assert error.fault is get_expected_fault(name, Fault.DOWN)
    assert f"127.0.0.1:{server.port} refused the connection" in error.reply
    server.start_server()
    channel.send(build_message(name, service, number=2))
    assert count_accepted_messages(service) == 2


@every_channel
def test_slow_response_exceeds_deadline(name, service, server, channel):
    server.stop_server()
    done = threading.Event()

    def send_bytes_slowly(listener):
        with suppress(OSError), listener.accept()[0] as connection:
            while not done.wait(0.01):
                connection.send(b"2")

    channel.deadline_seconds = 0.15
    with socket.create_server(("127.0.0.1", server.port)) as listener:
        threading.Thread(target=send_bytes_slowly, args=[listener], daemon=True).start()
        error = capture_send_error(channel, build_message(name, service))
        done.set()
    assert error.fault is get_expected_fault(name, Fault.DOWN)
    assert "timed out after 0.15 seconds" in error.reply


@http_channels
def test_rate_limit_response_is_throttled_with_requested_wait(name, service, server, channel):
    server.queued_responses.append(service.build_throttled_response(600))
    error = capture_send_error(channel, build_message(name, service))
    assert (error.fault, error.wait) == (
        get_expected_fault(name, Fault.THROTTLED),
        pytest.approx(600, abs=30),
    )


@http_channels
def test_invalid_credentials_are_broken_fault(name, service):
    wrong_settings = getattr(service, "wrong_settings", None) or {
        field: value.replace(SECRET, "another-one") for field, value in service.settings.items()
    }
    with open_channel(name, wrong_settings) as channel:
        assert capture_send_error(channel, build_message(name, service)).fault is Fault.BROKEN


@http_channels
def test_invalid_message_is_not_destination_failure(name, service, server, channel):
    server.queued_responses.append(service.build_invalid_response("something odd"))
    error = capture_send_error(channel, build_message(name, service))
    assert error.fault is (Fault.DEFERRED if name == "webhook" else Fault.REFUSED)
    assert "something odd" in error.reply


@http_channels
@pytest.mark.parametrize(
    "body", ["<h1>Bad gateway</h1>", b"\xff\0", [], {"code": [], "error": 1, "parameters": 2}]
)
def test_server_error_is_down_fault_for_any_body(name, service, server, channel, body):
    server.set_response(502, body)
    assert capture_send_error(channel, build_message(name, service)).fault is get_expected_fault(
        name, Fault.DOWN
    )


@http_channels
def test_redirect_is_not_followed(name, service, server, channel):
    server.set_response(307, headers={"Location": f"{server.url}/elsewhere"})
    assert "redirects are not followed" in capture_send_error(channel, build_message(name, service)).reply
    assert len(server.requests) == 1


@http_channels
def test_loopback_is_rejected_unless_allowed(name, service, server):
    with open_channel(name, service.settings, allowed_networks=()) as channel:
        error = capture_send_error(channel, build_message(name, service))
    assert (error.fault, server.sockets) == (get_expected_fault(name, Fault.BROKEN), [])
    assert "NOTIFY_ALLOW_NETWORKS" in error.reply


@http_channels
def test_secrets_are_redacted_from_replies_and_logs(name, service, server, channel, caplog):
    caplog.set_level(logging.DEBUG, "urllib3")  # a CLI test in this process may have raised its level
    caplog.set_level(logging.DEBUG)
    replies = [channel.send(build_message(name, service)).reply]
    echo = f"Cannot POST {server.requests[0].path} with {server.requests[0].headers}"
    server.set_response(500, echo, times=1)
    replies.append(capture_send_error(channel, build_message(name, service)).reply)
    server.set_response(500, headers={"Connection": "close", "Broken header": "x"}, times=1)
    replies.append(capture_send_error(channel, build_message(name, service)).reply)
    assert "[hidden]" in replies[1]
    assert "Failed to parse headers" in caplog.text or name == "apns"  # only HTTP/1.1 logs this
    assert server.requests[0].headers.get("authorization", SECRET) not in " ".join(replies) + caplog.text
    assert SECRET not in " ".join(replies) + caplog.text
