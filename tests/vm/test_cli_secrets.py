"""`kiln secret`, and sandboxes that use a secret without holding it, or hold it for a while."""

import json
import os
import signal
import ssl
import stat
import subprocess

import pytest
from cli_support import subset, wait_until
from internet import Authority, Resolver, WebServer

VALUE = "sk-live-5f1c9a77e0"
STARS = "*" * len(VALUE)


def store(kiln, *args: str, value: bytes = VALUE.encode()):
    return kiln.start("secret", "set", *args, stdin=subprocess.PIPE).finish(value)


def listed(kiln, *args: str) -> list[dict]:
    return json.loads(kiln.start("secret", "ls", "--json", *args).expect(0).out)


def stored_values(kiln) -> list[str]:
    return [each["value"] for each in json.loads((kiln.home / "secrets/local.json").read_text())["secrets"]]


def events(kiln, *args: str) -> list[dict]:
    return [json.loads(line) for line in kiln.start("audit", "--json", *args).expect(0).out.splitlines()]


def assert_not_logged(kiln, value: str) -> None:
    assert not any(value.encode() in path.read_bytes() for path in kiln.home.glob("kiln.db*"))


# ---- The store ----


def test_a_secret_is_set_rotated_listed_and_removed_and_never_shown(bare_kiln):
    kiln = bare_kiln
    store(kiln, "KEY", "--host", "a.test,*.b.test:8443", "--header", "X-Key: {}", value=b"old value").expect(
        0
    )
    (kiln.folder / "saved").write_bytes(b"\xef\xbb\xbf" + VALUE.encode() + b"\r\n")
    store(kiln, "key", "--from-file", "saved", value=b"").expect(0)
    assert stored_values(kiln) == [VALUE]
    (secret,) = listed(kiln)
    assert subset(secret, "name", "version", "hosts") == ("KEY", 2, ["a.test", "*.b.test:8443"])
    table = kiln.start("secret", "ls").expect(0).out.decode()
    assert "a.test,*.b.test:8443  X-Key: {}" in table and VALUE not in table + json.dumps(secret)
    modes = [stat.S_IMODE((kiln.home / name).stat().st_mode) for name in ("secrets", "secrets/local.json")]
    assert modes == [0o700, 0o600]

    kiln.start("secret", "rm", "KEY").expect(0)
    assert "no secret named 'KEY'" in kiln.start("secret", "rm", "KEY").expect(125).err
    assert stored_values(kiln) == []
    assert [event["detail"]["action"] for event in events(kiln, "--kind", "secret")] == [
        "set",
        "set",
        "remove",
    ]
    assert_not_logged(kiln, VALUE)


@pytest.mark.parametrize(
    ("saved", "value", "warns"),
    [
        (b"\r\n \r\nvalue\r\n\t\r\n", "value", False),
        (b"value \r\n", "value ", True),
        (b"-BEGIN-\n\nkey\n-END-\n", "-BEGIN-\n\nkey\n-END-\n", False),
        (b"\xef\xbb\xbf-BEGIN-\r\n\r\nkey\r\n-END-", "-BEGIN-\n\nkey\n-END-\n", False),
    ],
    ids=range(4),
)
def test_a_value_is_taken_as_people_save_it(bare_kiln, saved, value, warns):
    err = store(bare_kiln, "KEY", value=saved).expect(0).err
    assert stored_values(bare_kiln) == [value] and ("with a space" in err) == warns


def test_a_host_may_be_a_url(bare_kiln):
    store(bare_kiln, "KEY", "--host", "HTTPS://a.test:8200/,http://b.test/,http://c.test:81").expect(0)
    assert listed(bare_kiln)[0]["hosts"] == ["https://a.test:8200", "b.test:80", "c.test:81"]


def test_a_bad_ca_file_is_refused_before_a_vm_starts(bare_kiln, tmp_path):
    store(bare_kiln, "KEY", "--host", "a.test").expect(0)
    sound = Authority(tmp_path).certificate.read_text()
    (bare_kiln.folder / "cut").write_text(sound + sound[:200])
    (bare_kiln.folder / "binary").write_bytes(ssl.PEM_cert_to_DER_cert(sound))
    os.mkfifo(bare_kiln.folder / "pipe")
    for name, words in {"cut": "certificate 2 in", "binary": "-inform der", "pipe": "regular file"}.items():
        assert words in bare_kiln.start("run", "--secret=KEY", "--ca-file", name, "true").expect(125).err


def test_an_owners_secrets_are_apart_from_the_local_ones(bare_kiln):
    assert "no key has the owner" in store(bare_kiln, "api-key", "--owner", "ann").expect(125).err
    bare_kiln.start("key", "create", "ann").expect(0)
    store(bare_kiln, "KEY", "--owner", "ann").expect(0)
    assert listed(bare_kiln) == [] and len(listed(bare_kiln, "--owner", "ann")) == 1
    assert "no secret named" in bare_kiln.start("run", "--lease", "KEY", "true").expect(125).err


def test_a_typed_value_is_not_shown(bare_kiln, terminal):
    modes = terminal.modes()
    running = bare_kiln.start("secret", "set", "KEY", **terminal.as_stdio())
    terminal.expect("Value of KEY: ")
    terminal.type(VALUE + "\r")
    assert terminal.expect("\r\n") == ""
    running.expect(0)
    assert stored_values(bare_kiln) == [VALUE] and terminal.modes() == modes


@pytest.mark.parametrize(
    ("args", "value", "words"),
    [
        (["KEY", VALUE], b"", "can be seen by other users"),
        ([f"KEY={VALUE}"], b"", "can be seen by other users"),
        (["api-key"], b"value", "cannot name the variable"),
        (["KEY"], b"\r\n", "the value is empty"),
        (["KEY"], VALUE.encode("utf-16"), "not text in UTF-8"),
        (["KEY"], b"x" * 20000, "longer than 16384 bytes"),
        (["KEY", "--host", "*"], b"value", "cannot be bound to '*'"),
        (["KEY", "--host", "github"], b"value", "api.github.com"),
        (["KEY", "--header", "X-Key: {}"], b"value", "add --host"),
        (["KEY", "--host", "a.test", "--header", "X-Key: {}\r\nX-Other: 1"], b"value", "one line"),
        (["KEY", "--host", "127.0.0.1:80"], b"value", "cannot be bound"),
        (["KEY", "--host", "a.test"], b"one\ntwo\n", "several lines"),
        (["KEY", "--host", "https://a.test/v1"], b"value", "not to a path"),
        (["KEY", "--host", "a.test", "--header", "X-Key: {}:{}"], b"value", "and one {}"),
        (["KEY"], b"value" + b"\n" * 70000 + b"more", "longer than 16384 bytes"),
        (["KEY", "--revoke", "true"], b"", "add --fetch"),
    ],
    ids=range(16),
)
def test_a_mistake_is_refused_and_the_value_is_not_quoted(bare_kiln, args, value, words):
    err = store(bare_kiln, *args, value=value).expect(125).err
    assert words in err and VALUE not in err
    assert listed(bare_kiln) == []


def test_a_file_of_version_1_opens_and_a_damaged_or_later_one_is_left_alone(bare_kiln):
    path = bare_kiln.home / "secrets/local.json"
    path.parent.mkdir(parents=True)
    text = json.dumps(
        {"format": 1, "secrets": [{"id": "sec_1", "name": "KEY", "version": 1, "value": VALUE}]}
    )
    path.write_text(text)
    assert [secret["name"] for secret in listed(bare_kiln)] == ["KEY"]
    for changed, words in ((text[:-4], "is damaged"), (text.replace("1", "2", 1), "newer kiln")):
        path.write_text(changed)
        err = store(bare_kiln, "OTHER").expect(125).err
        assert words in err and VALUE not in err and path.read_text() == changed


# ---- In sandboxes ----


def test_a_server_gets_the_secrets_and_the_guest_only_placeholders(kiln, tmp_path):
    authority = Authority(tmp_path)
    with Resolver() as resolver, WebServer(tls=authority.context_for("ok.test")) as api, WebServer() as other:
        host = f"ok.test:{api.port}"
        store(kiln, "KEY", "--host", f"https://{host}").expect(0)
        commands = ["--fetch", "echo token-of-$KILN_SANDBOX", "--revoke", "cat > revoked"]
        store(
            kiln, "TOKEN", "--host", host, "--header", "Authorization: Bearer {}", *commands, value=b""
        ).expect(0)
        rules = f"127.0.0.1:{api.port},127.0.0.1:{other.port},other.test:{other.port}"
        options = ["--resolver", resolver.address, "--allow", rules, "--ca-file", authority.certificate]
        script = f'echo "$KEY"; curl -sS -H "X-Key: $KEY" https://{host}/ http://other.test:{other.port}/'
        done = kiln.start_script(script, *options, "--secret", "KEY,TOKEN").expect(0)
    assert (done.out, done.err) == (b"${e2b.secrets.KEY}\nhellohello", "")
    token = "token-of-" + events(kiln, "--kind", "sandbox")[0]["sandbox"]
    assert subset(api.requests[0].headers, "X-Key", "Authorization") == (VALUE, f"Bearer {token}")
    assert subset(other.requests[0].headers, "X-Key", "Authorization") == ("${e2b.secrets.KEY}", None)
    assert (kiln.home / "revoked").read_text() == token
    assert [event["text"] for event in events(kiln, "--kind", "secret", "bind")] == ["KEY", "TOKEN"]


def test_a_lease_is_a_file_for_its_time_and_its_value_is_masked(kiln):
    store(kiln, "KEY").expect(0)
    store(kiln, "BRIEF", value=b"gone soon").expect(0)
    script = f"""
        head -c 7 $KEY_FILE; sleep 0.5; tail -c +8 $KEY_FILE; echo
        [ "$(cat $KEY_FILE)" = {VALUE} ] && ! getent hosts $(cat $KEY_FILE).test
        while [ -e "${{BRIEF_FILE:?}}" ]; do sleep 0.1; done; cat $KEY_FILE >&2
    """
    with Resolver() as resolver:
        options = ["--lease=KEY,BRIEF:1s", "--resolver", resolver.address, "--trace", "--report=report.json"]
        done = kiln.start_script(script, *options).expect(0)
    assert done.out.decode() == VALUE + "\n"
    assert f"--allow '{STARS}.test'" in done.err and VALUE not in json.dumps(kiln.report())
    (command,) = events(kiln, "--kind", "command", "--output")
    assert subset(command, "stdout", "stderr") == (STARS + "\n", STARS)
    assert f"= {STARS} ]" in command["text"]
    assert_not_logged(kiln, VALUE)


def test_the_log_does_not_confirm_a_guess_at_the_start_of_a_bound_secret(kiln):
    store(kiln, "KEY", "--host", "ok.test").expect(0)
    script = f"printf {VALUE[:9]}; printf '{VALUE[9:]} {VALUE[:-1]}'"
    kiln.start_script(script, "--secret=KEY").expect(0)
    (command,) = events(kiln, "--kind", "command", "--output")
    assert command["stdout"].endswith(f"{STARS[9:]} {VALUE[:-1]}")


def test_cells_have_leases_too_and_an_error_that_cuts_one_short_hides_it(kiln):
    value = VALUE + "x" * 12000
    store(kiln, "KEY", value=value.encode()).expect(0)
    (kiln.folder / "cell.py").write_text("import os\nraise KeyError(open(os.environ['KEY_FILE']).read())")
    done = kiln.start(
        "code", "--image=base", "--timeout=2m", "--lease=KEY", "--report=report.json", "cell.py"
    ).expect(1)
    assert f"KeyError: '{value}'" in done.err
    assert kiln.report()["error"]["message"].startswith(f"KeyError: '{STARS}")
    assert_not_logged(kiln, VALUE)


def test_each_sandbox_of_a_map_has_a_value_of_its_own(kiln):
    commands = ["--fetch", "echo $KILN_SANDBOX", "--revoke", "echo $(cat) >> revoked"]
    store(kiln, "KEY", *commands, value=b"").expect(0)
    (kiln.folder / "items").write_text("1\n2\n3\n")
    done = kiln.start(
        "map", "--lease=KEY", "-j1", "--per-sandbox=2", "items", "sh", "-c", "cat $KEY_FILE"
    ).expect(0)
    results = [json.loads(line) for line in done.out.splitlines()]
    assert [result["stdout"] for result in results] == [result["sandbox"] for result in results]
    assert sorted((kiln.home / "revoked").read_text().split()) == sorted(
        result["sandbox"] for result in results[1:]
    )


def test_a_failed_fetch_runs_nothing(kiln):
    store(kiln, "KEY", "--fetch", "echo Vault is sealed >&2; exit 2", value=b"").expect(0)
    done = kiln.start("run", "--lease=KEY", "echo", "ran").expect(125)
    assert done.out == b"" and "fetch the secret KEY failed" in done.err and "Vault is sealed" in done.err


def test_a_signal_during_a_fetch_still_revokes_and_a_failure_to_is_told(kiln):
    fetch = f"touch began; until [ -e go ]; do sleep 0.02; done; echo {VALUE}"
    store(
        kiln, "KEY", "--fetch", fetch, "--revoke", "echo no such token: $(cat) >&2; false", value=b""
    ).expect(0)
    running = kiln.start("run", "--quiet", "--lease=KEY", "echo", "ran")
    wait_until((kiln.home / "began").exists, "the fetch has begun")
    running.send_signal(signal.SIGINT)
    wait_until(lambda: not kiln.sandboxes(), "the VM has ended")
    (kiln.home / "go").touch()
    assert f"no such token: {STARS}" in running.expect(130).err and running.out == b""
    assert "KEY" in events(kiln, "--kind", "secret", "revoke")[0]["detail"]["error"]


def test_what_a_killed_run_has_fetched_is_revoked_by_the_next_but_not_while_it_lives(kiln):
    commands = ["--fetch", "echo $KILN_SANDBOX", "--revoke", "echo $(cat) >> revoked"]
    store(kiln, "KEY", *commands, value=b"").expect(0)
    first = kiln.start_script("cat $KEY_FILE; echo; sleep 600", "--lease=KEY")
    values = [first.stdout.readline().strip()]
    values.append(kiln.start_script("cat $KEY_FILE", "--lease=KEY").expect(0).out)
    assert (kiln.home / "revoked").read_bytes().split() == values[1:]
    first.kill()
    first.expect(-signal.SIGKILL)
    values.append(kiln.start_script("cat $KEY_FILE", "--lease=KEY").expect(0).out)
    assert sorted((kiln.home / "revoked").read_bytes().split()) == sorted(values)
    assert list((kiln.home / "secrets/owed").iterdir()) == []
