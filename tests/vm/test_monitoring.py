"""What an operator's machines see of the server: metrics, readiness, its log, its webhook and its drain."""

import contextlib
import hmac
import json
import re
import signal
import time

import pytest
from cli_support import IS_NESTED, PATIENCE_SECONDS, wait_until
from hooks import receiving
from served import NO_POOL, Server, serving

pytestmark = pytest.mark.skipif(IS_NESTED, reason="the outer VM has no gVisor")

GVISOR = ("--backend", "gvisor", *NO_POOL)
SANDBOXES = "/kiln/v1/sandboxes"
KEYLESS = {"X-API-Key": None}
SAMPLE = re.compile(r'([a-z_]+)(\{[a-z]+="[^"]*"(?:,[a-z]+="[^"]*")*\})? (\S+)')


def scrape(server, key):
    reply = server.request("GET", "/metrics", headers=KEYLESS | {"Authorization": f"Bearer {key}"})
    samples, family = {}, None
    for line in reply.expect(200).body.decode().splitlines():
        if line.startswith("# TYPE "):
            family = line.split()[2]
        elif not line.startswith("# HELP "):
            name, labels, value = SAMPLE.fullmatch(line).groups("")
            assert name.startswith(family) and name + labels not in samples
            samples[name + labels] = float(value)
    return samples


def test_metrics_need_a_key_count_what_happens_and_show_no_other_owners_keys(tmp_path):
    with serving(tmp_path, *GVISOR) as server:
        server.request("GET", "/metrics", headers=KEYLESS).expect(401)
        server.request("GET", "/ready", headers=KEYLESS).expect(200, "ready")
        other = server.add_key("ci", "team")
        server.command("key", "budget", "default", "--sandboxes", "1")
        server.request("DELETE", f"/sandboxes/{server.create()}").expect(204)
        server.create()
        server.request("POST", SANDBOXES, {}).expect(429)
        found = scrape(server, server.key)
        expected = {
            'kiln_sandboxes{state="running"}': 1,
            'kiln_start_duration_seconds_bucket{kind="create",le="+Inf"}': 2,
            'kiln_start_failures_total{kind="create"}': 1,
            'kiln_sandbox_ends_total{reason="cancelled"}': 1,
            'kiln_http_replies_total{code="401"}': 1,
            'kiln_key_limit{key="default",measure="sandboxes"}': 1,
            'kiln_key_used{key="ci",measure="cpu_seconds"}': 0,
            "kiln_budget_refusals_total": 1,
        }
        assert {name: found[name] for name in expected} == expected
        assert found['kiln_usage_total{measure="cpu_seconds"}'] > 0
        assert not [name for name in scrape(server, other) if 'key="default"' in name]

        keys = json.loads((server.home / "keys.json").read_text())
        keys["keys"] += [{"name": f"k{n}", "owner": "many", "sha256": f"{n:064}"} for n in range(150)]
        (server.home / "keys.json").write_text(json.dumps(keys))
        found = scrape(server, server.key)
        assert found["kiln_keys_left_out"] == 52
        assert sum(name.startswith("kiln_key_used") for name in found) == 100 * 5


def test_events_are_signed_retried_and_in_order_and_the_log_has_them_as_json(tmp_path):
    options = (*GVISOR, "--log-format", "json")
    with receiving() as hook, serving(tmp_path, *options, "--webhook", hook.url) as server:
        hook.statuses += [503]
        note = 'a "quote"\nand \x1b[2J'
        box = server.create(metadata={"note": note})
        knocks = "for n in $(seq 60); do echo >/dev/tcp/refused-$n.test/80; done"
        server.kiln.start("exec", box, "--", "bash", "-c", knocks).finish()
        server.request("DELETE", f"/sandboxes/{box}").expect(204)
        assert hook.expect("sandbox.ended", sandbox=box)["reason"] == "cancelled"

        events = [json.loads(body) for _, body in hook.requests]
        kinds = ["sandbox.created", "sandbox.created", "network.refusals", "sandbox.ended"]
        assert [event["type"] for event in events] == kinds
        assert events[0] == events[1] and events[2]["data"]["count"] == 20
        secret = (server.home / "webhook-secret").read_bytes().strip()
        for headers, body in hook.requests:
            digest = hmac.new(secret, f"{headers['Kiln-Timestamp']}.".encode() + body, "sha256").hexdigest()
            assert headers["Kiln-Signature"] == f"sha256={digest}"
            assert headers["Kiln-Event-Id"] == json.loads(body)["id"]
            assert int(headers["Kiln-Timestamp"]) == pytest.approx(time.time(), abs=PATIENCE_SECONDS)

    lines = [json.loads(line) for line in server.log().splitlines()]
    assert [line["data"]["metadata"]["note"] for line in lines if "event" in line] == [note] * 3
    assert [line["message"] for line in lines if line["level"] == "warning"] == [
        "the webhook fails: it answered 503"
    ]
    assert any(line["message"].startswith("serving on") for line in lines)


def test_a_webhook_that_fails_holds_up_neither_a_call_nor_the_stop(tmp_path):
    with receiving() as hook, serving(tmp_path, *GVISOR, "--webhook", hook.url) as server:
        hook.statuses += [500] * 100
        box = server.create()
        server.request("DELETE", f"/sandboxes/{box}").expect(204)
        assert scrape(server, server.key)["kiln_webhook_queued"] >= 2
    assert "events did not reach the webhook" in server.log()


def test_a_secret_that_is_too_short_stops_the_start(kiln, tmp_path):
    (tmp_path / "secret").write_text("short\n")
    with receiving() as hook:
        options = ("--webhook", hook.url, "--webhook-secret", tmp_path / "secret", "--log-format", "json")
        ended = kiln.start("serve", "--listen", "127.0.0.1:0", *GVISOR, *options).expect(125)
    (line,) = map(json.loads, ended.err.splitlines())
    assert line["level"] == "error" and "openssl rand" in line["message"]


def test_a_secret_is_read_as_an_editor_on_windows_saves_it(tmp_path):
    secret = b"s" * 1024
    (tmp_path / "secret").write_bytes(b"\xef\xbb\xbf" + secret + b"\r\n")
    options = (*GVISOR, "--on-stop=pause", "--webhook-secret", tmp_path / "secret")
    with receiving() as hook:
        with serving(tmp_path, *options, "--webhook", hook.url):
            pass
        headers, body = hook.requests[0]
    digest = hmac.new(secret, f"{headers['Kiln-Timestamp']}.".encode() + body, "sha256").hexdigest()
    assert headers["Kiln-Signature"] == f"sha256={digest}"


def begin_drain(server):
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: server.request("GET", "/ready").status == 503, "it drains")


def await_exit(server):
    assert server.process.wait(PATIENCE_SECONDS) == 0, server.log()
    server.process = None


def test_a_drain_serves_what_runs_until_it_has_ended_and_starts_no_more(tmp_path):
    with contextlib.closing(Server(tmp_path, *GVISOR, "--on-stop=finish", "--drain-timeout=none")) as server:
        server.start()
        box = server.create()
        begin_drain(server)
        assert server.request("POST", SANDBOXES, {}).expect(503, "draining").headers["Retry-After"]
        server.request("GET", "/health").expect(200)
        assert server.kiln.start("exec", box, "--", "echo", "still").expect(0).out == b"still\n"
        server.send("DELETE", f"/sandboxes/{box}").close()
        await_exit(server)
        assert server.keepers() == [] and "no sandbox runs" in server.log()


@pytest.mark.parametrize(
    "how", [("--on-stop=pause",), ("--on-stop=finish", "--drain-timeout=200ms")], ids=str
)
def test_a_drain_leaves_sandboxes_paused_for_the_next_server(tmp_path, how):
    with receiving() as hook, serving(tmp_path, *GVISOR, *how, "--webhook", hook.url) as server:
        box = server.create()
        server.kiln.start("exec", box, "--", "sh", "-c", "echo kept > note").expect(0)
        server.restart(signal.SIGTERM)
        assert hook.events("sandbox.paused", by="drain") and hook.events("server.drained", running=0)
        assert server.status()["paused"] == 1
        server.request("POST", f"{SANDBOXES}/{box}/resume", {}).expect(200)
        assert server.kiln.start("exec", box, "--", "cat", "note").expect(0).out == b"kept\n"


def test_a_second_signal_ends_a_drain_and_leaves_the_sandboxes_running(tmp_path):
    with serving(tmp_path, *GVISOR, "--on-stop=finish", "--drain-timeout=none") as server:
        server.create()
        begin_drain(server)
        server.restart(signal.SIGINT)
        assert server.status()["running"] == 1
