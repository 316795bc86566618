"""What each instruction of a Dockerfile does to an image, seen from inside its sandboxes."""

import gzip
import json
import os
import signal

import pytest
from build_support import ran
from cli_support import PATIENCE_SECONDS, Process, wait_until
from internet import Resolver, WebServer
from registry import entry, sha256, tar_of


def test_copy_and_add_put_files_where_docker_would(builder):
    builder.write(
        {
            "context/.dockerignore": "**/*.log\r\nsrc/cache\r\n!src/cache/kept\r\n",
            "context/src/отчёт 表.txt": "named\n",
            "context/src/deep/noise.log": "",
            "context/src/cache/lost": "",
            "context/src/cache/kept": "",
            "context/a.conf": "a\n",
            "context/b.conf": "b\n",
            "context/tool": "#!/bin/sh\necho tool\n",
            "context/pack.tgz": gzip.compress(tar_of(entry("in/side", b"unpacked\n", uid=7, mode=0o640))),
        }
    )
    (builder.folder / "context/empty").mkdir()
    (builder.folder / "context/src/link").symlink_to("/etc/passwd")
    builder.build("""FROM tiny
WORKDIR /srv
WORKDIR app
COPY --chown=app:staff src sub/dir
COPY --chmod=755 tool /bin
COPY ["*.conf", "with space/"]
ADD pack.tgz a.conf ./
COPY b.conf renamed
COPY --chown=1234 empty /data
""")
    script = """pwd; tool; cat sub/dir/от* with*/* in/side a.conf renamed
        stat -c '%N %u:%g' /bin sub sub/dir/link /data; stat -c '%u %a' in/side; cd sub/dir; ls -d */* deep"""
    assert builder.lines(script) == [
        *("/srv/app", "tool", "named", "a", "b", "unpacked", "a", "b"),
        *("'/bin' -> 'usr/bin' 0:0", "'sub' 1234:50", "'sub/dir/link' -> '/etc/passwd' 1234:50"),
        *("'/data' 1234:1234", "7 640", "cache/kept", "deep"),
    ]
    assert "end the destination with a slash" in builder.build("FROM tiny\nCOPY *.conf /one", status=125)


def test_a_layer_keeps_removals_renames_links_and_what_is_in_run(builder):
    builder.build("""FROM tiny
RUN mkdir -p /a/sub /b /c /run/app && echo one >/a/sub/file && touch /b/old /c/gone /c/stays /.wh.plain \\
    && ln /a/sub/file /hard && chmod 4711 /c/stays; sleep 1000 &
RUN mv /a /moved && rm -r /b /c/gone && mkdir /b && touch /b/new
""")
    script = "find /moved /b /c /run/app /.wh.plain; cat /moved/sub/file /etc/hosts; stat -c %a /c/stays /tmp"
    *found, own_name, setuid, sticky = builder.lines(script + "; test ! -e /a; test $(stat -c %h /hard) = 2")
    assert found == [
        *(
            "/moved",
            "/moved/sub",
            "/moved/sub/file",
            "/b",
            "/b/new",
            "/c",
            "/c/stays",
            "/run/app",
            "/.wh.plain",
        ),
        *("one", "127.0.0.1 localhost", "::1 localhost"),
    ]
    assert (own_name.split()[0], setuid, sticky) == ("127.0.1.1", "4711", "1777")


DOCUMENTS = """from tiny
arg WHO=nobody
run <<END
echo "$WHO" >/one
# a comment of the script's
echo 'end \\
ed' >>/one
END
run cat <<-'A' >/two && \\
  # a comment of the Dockerfile's
  cat <<B >>/two
\t$WHO
\tA
$WHO
B
copy <<FILE <<"PLAIN" /files/
"$WHO" \\$WHO
FILE
$WHO
PLAIN
run <<END
#!/bin/sh -e
echo $((1 << 2)) >/three
END
"""


def test_here_documents_work_and_come_to_the_same_with_crlf_and_a_mark(builder):
    builder.build("\ufeff" + DOCUMENTS.replace("\n", "\r\n"), "--build-arg", "WHO=it's me")
    assert builder.lines("cat /one /two /files/* /three; echo ${WHO-unset}") == [
        *("it's me", "end \\", "ed", "$WHO", "it's me", '"it\'s me" $WHO', "$WHO", "4", "unset"),
    ]
    assert "was up to date" in builder.build(DOCUMENTS, "--build-arg", "WHO=it's me")


STAGES = """FROM tiny AS maker
ARG NOISE
RUN mkdir /out && echo made >/out/result && echo $NOISE >/noise
FROM tiny AS unused
RUN exit 1
FROM scratch
COPY --from=tiny / /
COPY --from=maker --chown=app /out/res* /result
USER app
RUN id -u >/home/app/who
"""


def test_only_the_stages_that_are_needed_run_and_copies_are_cached_by_content(builder):
    assert "RUN exit 1" not in builder.build(STAGES)
    lines = builder.lines("cat /result /home/app/who; stat -c %u /result; id -u; pwd; test ! -e /noise")
    assert lines == ["made", "1234", "1234", "1234", "/"]
    assert [step[:9] for step in ran(builder.build(STAGES, "--build-arg", "NOISE=loud"))] == ["RUN mkdir"]
    assert ran(builder.build(STAGES, "--target", "MAKER")) == []
    assert builder.lines("cat /out/result") == ["made"]


def test_a_file_counts_by_its_content_and_not_by_its_time(builder):
    builder.write({"context/note": "one"})
    dockerfile = "FROM tiny\nCOPY note /\n"
    builder.build(dockerfile)
    os.utime(builder.folder / "context/note", (1, 1))
    assert ran(builder.build(dockerfile)) == []
    builder.write({"context/note": "two"})
    assert ran(builder.build(dockerfile)) == ["COPY note /"]
    assert ran(builder.build(dockerfile, "--no-cache")) == ["COPY note /"]


def test_steps_and_urls_obey_the_rules(builder):
    with Resolver() as resolver, WebServer(b"fetched\n") as server:
        url, rules = f"http://ok.test:{server.port}", ["--resolver", resolver.address]
        run, add = f"FROM base\nRUN curl -fsS {url} >got\n", f"FROM tiny\nADD {url}/a/file?x=1 /in/\n"
        assert "which is loopback" in builder.build(run, *rules, status=1)
        assert "add --allow ok.test" in builder.build(add, *rules, "--network", "none", status=125)
        assert (server.connections, set(resolver.asked)) == (0, {"ok.test"})

        rules += ["--allow", f"ok.test,{server.address}"]
        builder.build(run, *rules)
        assert builder.lines("cat got; pwd") == ["fetched", "/home/user"]
        pinned = add.replace("ADD", "ADD --checksum=" + sha256(b"fetched\n"))
        builder.build(pinned, *rules)
        wrong = add.replace("ADD", "ADD --checksum=" + sha256(b"other"))
        assert "has changed" in builder.build(wrong, *rules, status=125)
    assert ran(builder.build(pinned, *rules)) == []
    assert builder.lines("cat /in/file; stat -c %a /in/file") == ["fetched", "600"]


# ---- Services ----

SERVICE = """FROM tiny
USER app
ENV WORD=up
CMD sleep 1; cat /proc/sys/kernel/random/uuid >/tmp/run; echo $$ >/tmp/pid; echo $WORD; exec sleep 9999
HEALTHCHECK --interval=30s CMD test -s /tmp/pid
"""


def test_services_are_up_in_every_sandbox_and_started_once_for_the_template(builder):
    builder.build(SERVICE)
    script = "kill -0 $(cat /tmp/pid); cat /tmp/run; stat -c %u /tmp/run"
    first, second = (builder.lines(script, "--report", "report.json") for _ in range(2))
    assert builder.report()["origin"] == "template"
    booted = builder.lines(script + "; cat /var/log/kiln-start.log", "--cold")
    assert first == second
    assert (first[1], booted[1:]) == ("1234", ["1234", "up"])
    assert booted[0] != first[0]


def test_a_template_holds_nothing_that_its_first_callers_network_gave(builder):
    with WebServer() as server:
        fetch = f"curl -fsS http://ok.test:{server.port}"
        builder.build(f"FROM base\nCMD {fetch}; echo $? >/tmp/status\n")
        with Resolver() as resolver:
            rules = ("--resolver", resolver.address, "--allow", f"ok.test,{server.address}")
            builder.build("FROM app\n", "--ready", "test -s /tmp/status", tag="waiting")
            assert builder.lines(f"cat /tmp/status; {fetch}", *rules, "--cold", image="waiting") == [
                "6",
                "hello",
            ]
        assert server.connections == 1


# ---- Failures ----


@pytest.fixture
def old(builder):
    """An image that the test must leave whole."""
    builder.build("FROM tiny\nENV AGE=old\n")
    before = {path: path.read_bytes() for path in (builder.images / "app").iterdir()}
    yield
    assert {path: path.read_bytes() for path in (builder.images / "app").iterdir()} == before


def test_a_failing_step_shows_its_line_and_its_output_as_text(builder, old):
    dockerfile = "FROM tiny\n\nRUN printf 'half\\rwhole\\n\\033[2Jloud'; \\\n  exit 3\n"
    log = builder.build(dockerfile, "--quiet", status=1)
    assert "  | whole\n  | \\x1b[2Jloud\n" in log
    assert "context/Dockerfile, line 3: RUN printf" in log
    assert "it exited with status 3" in log
    assert "timeout" in builder.build("FROM tiny\nRUN sleep 999\n", "--timeout", "1", status=125)


def test_services_that_do_not_come_up_fail_the_build(builder, old):
    log = builder.build("FROM tiny\n", "--start", "echo no database; exit 4", "--ready", "false", status=1)
    assert "ended with status 4, and said: no database" in log


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_logs_stream_and_an_interrupted_build_leaves_nothing(builder, old, number):
    running = builder.start_build("FROM tiny\nRUN echo begun; sleep 999\n")
    while (line := running.stderr.readline()) != b"  | begun\n":
        assert line, "the build ended"
    processes = Process(running.pid).descendants()
    running.send_signal(number)
    assert running.wait(PATIENCE_SECONDS) == (130 if number == signal.SIGINT else -number)
    wait_until(lambda: not any(process.is_alive() for process in processes), "its processes have ended")
    assert json.loads(builder.image("ls", "--json").out)[0]["name"] == "app"
