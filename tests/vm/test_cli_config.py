"""The server's settings, from options and from kiln.conf, as `kiln serve --check` shows them."""

import json
import re

import pytest
from cli_support import ROOT

SAMPLE = (ROOT / "host/package/kiln.conf").read_text()
MIB, GIB = 1 << 20, 1 << 30

PLAIN = """\
listen = 127.0.0.1:8000
max-lifetime = 2h
trace = yes
memory = 1G

[template large]
memory = 4G
pool-max = 0
soft-timeout = 90s
"""


def start(kiln, text, *options):
    kiln.home.mkdir(exist_ok=True)
    (kiln.home / "kiln.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
    return kiln.start("serve", "--check", *options)


def settings(kiln, text, *options):
    return json.loads(start(kiln, text, *options).expect(0).out)


def pool(kiln, text, *options):
    base = settings(kiln, text, *options)["templates"]["base"]
    return base["pool-min"], base["pool-max"]


def test_the_sample_shows_every_setting_and_the_true_defaults(bare_kiln):
    defaults = settings(bare_kiln, "")
    assert (defaults["listen"], defaults["audit-retention"]) == ("127.0.0.1:5456", 30 * 86_400_000)
    assert settings(bare_kiln, SAMPLE) == defaults
    assert settings(bare_kiln, re.sub(r"(?m)^#(?=\S)(?!.*an example)", "", SAMPLE)) == defaults
    examples = settings(bare_kiln, re.sub(r"(?m)^#(?=\S)", "", SAMPLE))
    assert examples["templates"]["base"]["memory"] == 2 * GIB
    names = {*defaults, *defaults["templates"]["base"]}
    assert set(re.findall(r"(?m)^#([a-z-]+) =", SAMPLE)) == names


def test_options_win_over_a_section_and_that_over_the_top(bare_kiln):
    found = settings(bare_kiln, PLAIN + "[template other]\n")
    assert (found["listen"], found["max-lifetime"], found["trace"]) == ("127.0.0.1:8000", 7_200_000, True)
    usual = {"cpus": 0, "memory": GIB, "disk": 0, "pool-min": 2, "pool-max": 8, "soft-timeout": 0}
    large = usual | {"memory": 4 * GIB, "pool-min": 0, "pool-max": 0, "soft-timeout": 90_000}
    assert found["templates"] == {"base": usual, "code-interpreter": usual, "large": large, "other": usual}

    found = settings(bare_kiln, PLAIN, "--max-lifetime", "none", "--memory", "256M")
    assert (found["max-lifetime"], found["templates"]["large"]["memory"]) == (0, 256 * MIB)


def test_templates_are_those_listed_and_those_with_a_section(bare_kiln):
    text = "templates = mine, code-interpreter-v1, mine\n"
    text += "[template other]\n[template code-interpreter-v1]\ncpus = 2"
    found = settings(bare_kiln, text)["templates"]
    assert {name: each["cpus"] for name, each in found.items()} == {
        "mine": 0,
        "code-interpreter": 2,
        "other": 0,
    }


def test_rules_add_up_and_the_command_line_replaces_them(bare_kiln):
    def rules(text, *options):
        return settings(bare_kiln, text, *options)["allow"]

    text = "allow = pypi, ok.test:443\r\nALLOW = *.example.com\r\n"
    assert rules(text) == ["pypi", "ok.test:443", "*.example.com"]
    assert rules(text, "--allow", "npm", "--network", "NAT") == ["npm", "*"]
    assert rules(text, "--network", "none") == []
    assert rules("network = none", "--allow", "npm") == ["npm"]
    assert "forbids" in start(bare_kiln, text + "network = none").expect(125).err
    assert "network to nat" in start(bare_kiln, text + "deny = 192.0.2.7").expect(125).err


def test_a_proxys_password_is_not_shown(bare_kiln):
    assert (
        settings(bare_kiln, "proxy = http://me:hush@proxy.test:3128")["proxy"]
        == "http://****@proxy.test:3128"
    )


def test_one_bound_of_the_pool_moves_the_other(bare_kiln):
    assert pool(bare_kiln, "pool-min = 20") == (20, 20)
    assert pool(bare_kiln, "pool-min = 20", "--pool-max", "1") == (1, 1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace("\n", "\r"),
        PLAIN.upper().replace("LARGE", "large").replace("-", "_"),
        PLAIN.replace(" = ", "=").rstrip(),
        PLAIN.replace(" = ", "\t=\t").replace("\n", " \n\n  ").replace("template ", " template  "),
        PLAIN.replace(" = ", "\xa0=\xa0"),
        "; mine\n" + PLAIN.replace("\n", "  # a = b\n"),
        re.sub(r"(?m)^(\S+) = (.*)", r'--\1 = "\2" ; quoted', PLAIN),
    ],
    ids=["windows", "carriage returns", "capitals", "tight", "loose", "pasted", "comments", "quotes"],
)
def test_a_file_means_the_same_however_it_was_saved(bare_kiln, text):
    assert settings(bare_kiln, text) == settings(bare_kiln, PLAIN)


def test_paths_start_at_the_files_folder(bare_kiln):
    (bare_kiln.folder / "etc").mkdir()
    (bare_kiln.folder / "etc/my.conf").write_text("tls-certificate = a#1.pem\ntls-key = '/b #2.pem'\n")
    found = settings(bare_kiln, "not read", "--config", "etc/my.conf")
    assert (found["tls-certificate"], found["tls-key"]) == ("etc/a#1.pem", "/b #2.pem")
    assert "open absent.conf: No such file" in start(bare_kiln, "", "--config", "absent.conf").expect(125).err


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\r\n\r\nlisen = x", "line 3: unknown setting 'lisen'\n      did you mean listen?"),
        ("listen: 127.0.0.1", "line 1: 'listen: 127.0.0.1' is not a setting\n      write NAME = VALUE"),
        ("grace =", "line 1: grace: it has no value"),
        ("grace = soon", "line 1: grace: 'soon' is not a time"),
        ("memory = 512", "line 1: memory: '512' is only 512 bytes\n      add a unit"),
        ("audit-retention = 30", "line 1: audit-retention: '30' has no unit\n      add one, as in 30d"),
        ("audit-output = 1G", "line 1: audit-output: '1G' is too large"),
        ("trace = maybe", "line 1: trace: 'maybe' is neither yes nor no"),
        ("url = 'http://x", "line 1: a value that starts with a quote must end with it"),
        ("url = x", "line 1: url: 'x' is not a URL"),
        ("allow = pypi\nallow = http://x/", "line 2: allow: "),
        ("network = bridge:br0", "line 1: network: 'bridge:br0' is neither none nor nat"),
        ("domain = *.example.com", "line 1: domain: '*.example.com' is not a domain"),
        ("cpus = 1\nCPUS = 2", "line 2: cpus is set on line 1 too"),
        ("pool-max = 1\npool-min = 2", "line 2: pool-min is 2, which is more than pool-max"),
        ("[server]", "line 1: unknown section [server]"),
        ("[template a", "line 1: a heading must end with ']'"),
        ("[template a]\ngrace = 1", "line 2: grace is a setting of the server, and not of a template"),
        ("[template base]\n[Template base]", "line 2: the template base has a section already"),
        pytest.param("".join(f"[template t{n}]\n" for n in range(65)), "line 65: there can be", id="many"),
        ("\x1b[2J", "line 1: '\\x1b[2J' is not a setting"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_line(bare_kiln, text, words):
    refusal = start(bare_kiln, text, "--grace", "5").expect(125).err
    assert refusal.startswith(f"kiln: {bare_kiln.home}/kiln.conf, {words}")


def test_other_mistakes_are_named(bare_kiln):
    assert "may be UTF-16\n      save it as UTF-8" in start(bare_kiln, PLAIN.encode("utf-16")).expect(125).err
    assert "tls-certificate and tls-key go together" in start(bare_kiln, "tls-key = k").expect(125).err
