"""Debian's Firefox, driven through its Marionette protocol, and a push service for it on loopback."""

import json
import os
import socket
import subprocess
import threading
import uuid
from contextlib import ExitStack, closing, contextmanager, suppress

import psutil
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from notify.channels.push import encode_base64url
from tests.support.http_server import FakeHttpServer, ScriptedResponse
from tests.support.servers import find_free_port, require_program, wait_until

ELEMENT_KEY = "element-6066-11e4-a52e-4f735466cecf"


class LoopbackPushService:
    """Accepts Web Push requests, and relays their encrypted bodies to Firefox over its WebSocket."""

    def __init__(self):
        self.channel_ids, self.endpoint = set(), FakeHttpServer()
        self.endpoint.request_handler = self._relay_push
        self._server = serve(self._serve_browser, "127.0.0.1", 0, subprotocols=["push-notification"])
        self.url = f"ws://127.0.0.1:{self._server.socket.getsockname()[1]}/"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self.endpoint.close()

    def _serve_browser(self, connection):
        self._connection = connection
        with suppress(ConnectionClosed):
            for message in map(json.loads, connection):
                message_type, channel_id = message.get("messageType"), message.get("channelID")
                response = {"messageType": message_type, "status": 200, "channelID": channel_id}
                if message_type == "hello":
                    response |= {"uaid": message.get("uaid") or uuid.uuid4().hex, "use_webpush": True}
                elif message_type == "register":
                    self.channel_ids.add(channel_id)
                    response["pushEndpoint"] = f"{self.endpoint.url}/{channel_id}"
                elif message_type == "unregister":
                    self.channel_ids.discard(channel_id)
                else:
                    continue
                connection.send(json.dumps(response))

    def _relay_push(self, request):
        if (channel_id := request.path[1:]) not in self.channel_ids:
            return ScriptedResponse(410)
        notification = {
            "messageType": "notification",
            "channelID": channel_id,
            "version": uuid.uuid4().hex,
            "data": encode_base64url(request.body),
            "headers": {"encoding": request.headers["content-encoding"]},
        }
        self._connection.send(json.dumps(notification))
        return ScriptedResponse(201)


class MarionetteError(Exception):
    pass


class Firefox:
    def __init__(self, stream):
        self._stream = stream
        self._read_packet()  # the greeting
        self.send_command("WebDriver:NewSession", timeouts={"implicit": 30_000})

    def _read_packet(self):
        length = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox closed the Marionette connection."
            length += byte
        return json.loads(self._stream.read(int(length)))

    def send_command(self, name, **params):
        packet = json.dumps([0, 1, name, params]).encode()
        self._stream.write(b"%d:%s" % (len(packet), packet))
        self._stream.flush()
        _, _, error, result = self._read_packet()
        if error:
            raise MarionetteError(f"{name}: {error['error']}: {error['message']}")
        return result.get("value") if isinstance(result, dict) else result

    def open_url(self, url):
        self.send_command("WebDriver:Navigate", url=url)

    def post_form(self, path, **fields):
        """Post `fields` with the cookies of the current page, and wait for the response."""
        options = f"{{ method: 'POST', body: new URLSearchParams({json.dumps(fields)}) }}"
        self.run_script(f"return fetch({json.dumps(path)}, {options}).then(() => null)")

    def run_script(self, script):
        return self.send_command("WebDriver:ExecuteScript", script=script, args=[])

    def run_privileged_script(self, script):
        """Run `script` in the browser's own window, which has the permission prompts and notifications."""
        self.send_command("Marionette:SetContext", value="chrome")
        try:
            return self.run_script(script)
        finally:
            self.send_command("Marionette:SetContext", value="content")

    def click_element(self, selector):
        element = self.send_command("WebDriver:FindElement", using="css selector", value=selector)
        self.send_command("WebDriver:ElementClick", id=element[ELEMENT_KEY])

    @contextmanager
    def enter_widget(self, tag_name):
        script = f"return document.querySelector('{tag_name}')?.shadowRoot?.querySelector('iframe')"
        frame = wait_until(lambda: self.run_script(script))
        self.send_command("WebDriver:SwitchToFrame", element=frame[ELEMENT_KEY])
        yield
        self.send_command("WebDriver:SwitchToFrame", id=None)


def build_isolation_preferences(proxy_port):
    return {
        "network.manage-offline-status": False,
        # Firefox contacts Mozilla's hosts by itself. Every name resolves to loopback, and every request that
        # is not for loopback goes to a proxy port that refuses connections.
        "network.dns.forceResolve": "127.0.0.1",
        "network.dns.native_https_query": False,
        "network.trr.mode": 5,
        "network.proxy.type": 1,
        "network.proxy.socks": "127.0.0.1",
        "network.proxy.socks_port": proxy_port,
        "network.proxy.socks5_remote_dns": True,
        "network.proxy.failover_direct": False,
        "network.proxy.allow_bypass": False,
        "network.captive-portal-service.enabled": False,
        "network.connectivity-service.enabled": False,
        "dom.ipc.processPrelaunch.enabled": False,
    }


def _build_preferences(push_url, marionette_port, proxy_port):
    return build_isolation_preferences(proxy_port) | {
        "marionette.port": marionette_port,
        "dom.push.serverURL": push_url,
        "dom.push.testing.allowInsecureServerURL": True,
        "dom.push.connection.enabled": True,
        "alerts.useSystemBackend": False,
    }


def _kill_process_tree(process):
    with suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()


def _try_connect(port):
    with suppress(ConnectionRefusedError):
        return socket.create_connection(("127.0.0.1", port), timeout=90)
    return None


@contextmanager
def start_firefox(profile_directory):
    """Yield a headless `Firefox` that can reach only loopback, and its `LoopbackPushService`."""
    program, port = require_program("firefox-esr"), find_free_port()
    with ExitStack() as stack:
        push_service = stack.enter_context(closing(LoopbackPushService()))
        refusing_socket = stack.enter_context(socket.socket())
        refusing_socket.bind(("127.0.0.1", 0))
        preferences = _build_preferences(push_service.url, port, refusing_socket.getsockname()[1])
        profile_directory.mkdir()
        (profile_directory / "user.js").write_text(
            "".join(f'user_pref("{name}", {json.dumps(value)});\n' for name, value in preferences.items())
        )
        flags = ["--headless", "--marionette", "--remote-allow-system-access", "--no-remote"]
        process = subprocess.Popen(
            [program, *flags, "--profile", profile_directory],
            env={"PATH": os.defpath, "HOME": str(profile_directory), "MOZ_DISABLE_NONLOCAL_CONNECTIONS": "1"},
        )
        stack.callback(_kill_process_tree, process)
        connection = stack.enter_context(wait_until(lambda: _try_connect(port), 90))
        yield Firefox(stack.enter_context(connection.makefile("rwb"))), push_service
