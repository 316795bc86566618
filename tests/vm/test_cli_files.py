"""`kiln run --put` and `--get`."""

import os
import stat
from decimal import Decimal

from cli_support import EXAMPLES, subset

REPORT = "--report=report.json"


def test_a_large_csv_is_summed_in_the_vm(kiln):
    rows = 40_000
    with (kiln.folder / "data.csv").open("w", encoding="utf-8-sig", newline="\r\n") as file:
        file.write("id,note,price\n\n")
        file.writelines(f'{n},"{"a note, quite long " * 40}",{n % 100}.25\n' for n in range(rows))
    assert (kiln.folder / "data.csv").stat().st_size > 25e6

    puts = ["--put", "data.csv:/home/user/data.csv", "--put", f"{EXAMPLES}/sum.py:/home/user/sum.py"]
    options = ["--get", "/home/user/out:out", "--soft-timeout", "60", "--timeout", "120", REPORT]
    kiln.start("run", *puts, *options, "--", "python3", "sum.py").expect(0)

    prices = sum(n % 100 + Decimal("0.25") for n in range(rows))
    sums = (kiln.folder / "out/sums.csv").read_text().splitlines()
    assert sums == ["column,count,sum", f"id,{rows},{sum(range(rows))}", f"price,{rows},{prices}"]
    assert subset(kiln.report(), "exit_code", "reason") == (0, "exited")
    assert kiln.report()["cpu_ms"] > 0


def test_the_hello_example_shows_the_guest(kiln):
    out = kiln.start("run", "--put", EXAMPLES / "hello.py", "python3", "hello.py").expect(0).out.decode()
    assert out.startswith("Hello from Python 3")
    assert "user@" in out


def test_a_folder_keeps_its_modes_times_and_symlinks_there_and_back(kiln):
    kit = kiln.folder / "kit"
    (kit / "empty").mkdir(parents=True)
    for name, mode in [("go", 0o750), ("data", 0o600)]:
        (kit / name).write_text(name)
        (kit / name).chmod(mode)
        os.utime(kit / name, (1e9, 1e9))
    (kit / "link").symlink_to("data")

    done = kiln.start_script("stat -c '%a %U' kit/go kit/data", "--put=kit:kit", "--get=kit:back").expect(0)
    assert done.out == b"750 user\n600 user\n"
    back = kiln.folder / "back"
    assert [stat.S_IMODE((back / name).stat().st_mode) for name in ("go", "data")] == [0o750, 0o600]
    assert (back / "go").stat().st_mtime == 1e9
    assert os.readlink(back / "link") == "data"
    assert (back / "empty").is_dir()


def test_paths_may_hold_colons_and_may_name_a_folder_to_copy_into(kiln):
    (kiln.folder / "12:30.log").write_text("noon")
    (kiln.folder / "отчёт 表").touch()
    (kiln.folder / "latest").symlink_to("12:30.log")
    puts = ["--put=12:30.log:logs/", "--put=отчёт 表:/etc/new/", "--put=latest:~"]
    gets = ["--get=logs/12:30.log:./a/b/", r"--get=latest:c\:d", "--get=/etc/new/отчёт 表:a/empty"]
    kiln.start_script("test -f /root/latest -a ! -L /root/latest", "--user=root", *puts, *gets).expect(0)
    copies = [(kiln.folder / name).read_text() for name in ("a/b/12:30.log", "c:d", "a/empty")]
    assert copies == ["noon", "noon", ""]


def test_a_failed_put_keeps_the_command_from_running(kiln):
    (kiln.folder / "file").touch()
    done = kiln.start("run", REPORT, "--put=file:/etc/file", "echo", "ran").expect(125)
    assert done.out == b""
    assert "--put file:/etc/file" in done.err
    assert "Permission denied" in kiln.report()["error"]["message"]


def test_a_failed_get_fails_a_successful_run_but_not_the_other_gets(kiln):
    (kiln.folder / "absent").write_text("from last time")
    done = kiln.start("run", REPORT, "--get=absent", "--get=made", "touch", "made").expect(125)
    assert "--get absent" in done.err
    assert subset(kiln.report(), "exit_code", "reason") == (125, "failed")
    assert (kiln.folder / "absent").read_text() == "from last time"
    assert (kiln.folder / "made").exists()


def test_a_failed_command_keeps_its_status_and_its_partial_results(kiln):
    done = kiln.start_script("touch made; exit 4", REPORT, "--get=absent", "--get=made").expect(4)
    assert "--get absent" in done.err
    assert subset(kiln.report(), "exit_code", "reason") == (4, "exited")
    assert (kiln.folder / "made").exists()


def test_symlinks_from_a_guest_do_not_lead_the_report_astray(kiln):
    (kiln.folder / "out/logs").mkdir(parents=True)
    (kiln.folder / "out/latest").symlink_to("logs")
    (kiln.folder / "private").mkdir()
    script = """mkdir -p out/logs; ln -s ../private out/latest
                ln -s ../../private/report.json out/logs/report.json"""
    kiln.start_script(script, "--get=out", "--report=out/latest/report.json").expect(0)
    assert os.readlink(kiln.folder / "out/latest") == "../private"
    assert os.listdir(kiln.folder / "private") == []
    assert "exit_code" in (kiln.folder / "out/logs/report.json").read_text()
