import http.client
import json
import os
import re
import signal
import socket
import sys
from contextlib import closing, suppress

import psutil
import pytest

from notify.accounts import admins, api_keys
from notify.delivery import workers
from notify.server import supervisor
from notify.settings import encryption
from tests.support.sending import build_recipient, list_outcomes, publish_event
from tests.support.servers import find_free_port, is_listening, wait_until


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_first_start_prints_a_set_up_link_and_no_log_line_holds_a_token(processes):
    server = processes.start_server(workers=0, log_format="json")
    [link] = re.findall(r"http://\S+/setup/\w+", server.log)
    assert server.send_request("GET", link.removeprefix(server.url) + "?token=hush")[0] == 200
    server.send_request("GET", "/nowhere/hush", headers={"X-Request-Id": "from-the-proxy"}, key="hush")
    assert server.stop_process() == 0

    lines = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    assert [(line["message"], line["status"]) for line in lines] == [
        ("GET /setup/<token>", 200),
        ("GET (no route)", 404),
    ]
    assert lines[1]["request_id"] == "from-the-proxy"
    assert "hush" not in server.log
    assert server.log.count(link.rpartition("/")[2]) == 1


def test_flask_run_serves_too_with_a_set_up_link_and_no_token_in_its_log(processes):
    port = find_free_port()
    flask = processes.start_command(
        "--app", "app", "run", "--port", port, program=[sys.executable, "-m", "flask"]
    )
    wait_until(lambda: "Running on" in flask.log, 90)
    [path] = re.findall(r"/setup/\w+", flask.log)
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", path)
        assert connection.getresponse().status == 200
    assert "GET /setup/<token>" in flask.log
    assert flask.log.count(path) == 1


def test_a_worker_that_dies_is_replaced_and_sigterm_lets_it_finish(processes, outbox):
    admins.create_admin("kim@example.test", "correct horse battery")
    server = processes.start_server(workers=1)
    assert "/setup/" not in server.log
    [first] = wait_until(server.list_children)
    first.kill()
    [second] = wait_until(lambda: [child for child in server.list_children() if child.pid != first.pid])
    assert "was ended by signal 9" in server.log

    outbox.delay_seconds = 0.5
    publish_event(to=[build_recipient("kim")])
    outbox.wait_for_mails(1)
    assert second.nice() == min(psutil.Process(server.pid).nice() + 10, 19)
    assert server.stop_process() == 0
    assert (list_outcomes(), has_exited(second)) == (["sent"], True)


def test_web_processes_share_the_port_and_no_child_outlives_a_killed_server(processes, engine):
    server = processes.start_server("--web-processes", 2, workers=1)
    wait_until(workers.has_live_worker)
    children = server.list_children()
    assert len(children) == 2
    server.popen.send_signal(signal.SIGSTOP)

    def is_served():
        with closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=0.5)) as connection:
            connection.request("GET", "/healthz")
            with suppress(TimeoutError):  # the kernel gave this one to the stopped process
                return connection.getresponse().status == 200

    wait_until(is_served, 60, "the other web process")
    server.popen.kill()
    wait_until(lambda: all(map(has_exited, children)))
    assert not is_listening(server.port)


def test_a_body_sent_in_chunks_is_read_and_the_secret_key_rotates_under_a_running_server(
    processes, engine, run_cli
):
    key, token = api_keys.create_api_key("Shop"), encryption.get_secret("metrics")
    server = processes.start_server(workers=0)
    assert run_cli("rotate-secret-key").exit_code == 0
    assert server.send_request("GET", "/metrics", key=token)[0] == 200

    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        connection.request(
            "POST", "/api/v1/events", iter([b'{"type": "gen', b'eral", "to": ["u1"]}']), headers
        )
        assert json.load(connection.getresponse())["notices"] == 1


def test_a_port_in_use_is_named_before_anything_is_created(run_cli, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as other:
        port = other.getsockname()[1]
        result = run_cli("serve", "--port", port)
    assert result.exit_code == 1
    assert f"Port {port} is in use" in result.stderr
    assert not (tmp_path / "data").exists()


def test_a_database_that_is_down_is_one_line_without_its_password(run_cli, set_config):
    pytest.importorskip("psycopg")
    set_config(database_url=f"postgresql://notify:hunter2@127.0.0.1:{find_free_port()}/notify")
    result = run_cli("worker")
    [line] = result.stderr.splitlines()
    assert (result.exit_code, "hunter2" in line) == (1, False)
    assert "The database cannot be used" in line


def test_a_server_that_cannot_start_says_so_once_and_leaves_no_worker(processes):
    pytest.importorskip("psycopg")
    server = processes.start_command(
        "serve", "--port", 0, database_url=f"postgresql://n@127.0.0.1:{find_free_port()}/n"
    )
    assert (server.popen.wait(60), server.log.count("The database cannot be used")) == (1, 1)
    with pytest.raises(ProcessLookupError):
        os.killpg(server.pid, 0)


def test_child_that_ignores_sigterm_is_killed_after_the_timeout(monkeypatch, tmp_path):
    monkeypatch.setattr(supervisor, "SHUTDOWN_TIMEOUT_SECONDS", 0.1)
    child, ready = supervisor.SupervisedProcess("worker"), tmp_path / "ready"
    child.command = ["sh", "-c", f"trap '' TERM; touch '{ready}'; exec sleep 60"]
    child.start_supervisor_thread()
    wait_until(ready.exists)
    supervisor.stop_processes([child])
    assert child.process.returncode == -signal.SIGKILL


def test_child_that_receives_ctrl_c_before_the_server_is_not_restarted(monkeypatch, caplog):
    monkeypatch.setattr(supervisor, "SIGNAL_GRACE_SECONDS", 60)
    child = supervisor.SupervisedProcess("worker")
    child.command = [sys.executable, "-c", ""]
    child.start_supervisor_thread()
    wait_until(lambda: child.process and child.process.returncode is not None)
    supervisor.stop_processes([child])
    assert "Starting another" not in caplog.text
