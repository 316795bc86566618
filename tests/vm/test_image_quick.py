"""One Dockerfile from end to end, and all that `kiln image` refuses before it needs a VM."""

import gzip
import json
import tarfile

import pytest
from build_support import ran
from registry import Registry, entry, folder, symlink, tar_of, tiny_root, write_layout


def test_a_build_from_a_registry_reruns_only_the_line_that_changed(builder, tmp_path):
    builder.write({"context/note": "copied\n"})
    with Registry(tmp_path / "registry") as registry:
        base = registry.push("team/tiny:1", [tiny_root()], Env=["FROM_BASE=inherited"])
        dockerfile = f"FROM {base}\nWORKDIR /srv\nCOPY note .\nRUN echo $FROM_BASE one >made\n"
        assert ran(builder.build(dockerfile)) == ["COPY note .", "RUN echo $FROM_BASE one >made"]
    again = builder.build(dockerfile)
    assert (ran(again), "was up to date" in again) == ([], True)
    assert ran(builder.build(dockerfile.replace("one", "two"))) == ["RUN echo $FROM_BASE two >made"]
    assert builder.lines("cat note made; pwd", "--cold") == ["copied", "inherited two", "/srv"]


# ---- Dockerfiles ----

SETTINGS = """# A comment
ARG BASE=tiny
FROM $BASE AS first
ARG WHO=world
ENV GREETING="hello $WHO" \\
    EMPTY= \\
    PATH=/opt/bin:$PATH
ENV OLD the older form
USER app
ENTRYPOINT ["sleep"]
CMD ["1000"]
"""


@pytest.mark.parametrize(
    "saved",
    [
        SETTINGS.replace("\n", "\r\n"),
        SETTINGS.replace("\n", "\r"),
        "\ufeff" + SETTINGS,
        SETTINGS.rstrip(),
        "".join(f"{line.split()[0].lower()}{line[len(line.split()[0]) :]}" if line[0] != " " else line
                for line in SETTINGS.splitlines(keepends=True)).replace(" AS ", " as "),
        SETTINGS.replace("\\\n", "\\  \n\n  # a comment within \\\n"),
        SETTINGS.replace("\n", " \t\n\n\t"),
        "# escape=`\n" + SETTINGS.replace("\\", "`"),
        SETTINGS.encode().replace(b"A comment", b"caf\xe9"),
    ],
    ids=["crlf", "cr", "bom", "unended", "lower", "comments", "blanks", "backtick", "latin1"],
)  # fmt: skip
def test_a_dockerfile_as_people_save_it_builds_like_a_clean_one(builder, saved):
    builder.build(SETTINGS)
    settings = json.loads((builder.images / "app/image.json").read_text())
    assert settings["env"][:2] == ["GREETING=hello world", "EMPTY="]
    assert settings["env"][2].startswith("PATH=/opt/bin:/usr/local/sbin:")
    assert (settings["env"][3], settings["user"]) == ("OLD=the older form", "app")
    assert settings["start"] == ["sleep", "1000"]
    assert "was up to date" in builder.build(saved)


@pytest.mark.parametrize(
    ("dockerfile", "words"),
    [
        (
            "FROM tiny\nRUN true\nONBUILD RUN true",
            "line 3: ONBUILD RUN true: kiln does not support the instruction ONBUILD",
        ),
        ("FROM tiny\nRUN true\nRUN --mount=type=cache,target=/x true", "does not support RUN --mount"),
        ("FROM tiny\nRUN true\n  apt-get install x", "the instruction APT-GET"),
        ("FROM tiny\nRUN <<END\ntrue", "line 2: the here-document is not ended by a line END"),
        ("FROM\u00a0tiny", "no-break space"),
        ("FROM tiny\n".encode("utf-16"), "save it as UTF-8"),
        (b"FROM tiny\nENV A=caf\xe9", "line 2: it is not UTF-8"),
        ("", "has no FROM"),
        ("RUN true\nFROM tiny", "only ARG may come before"),
        ("FROM $UNSET", "name is empty"),
        ("FROM --platform=linux/arm64 tiny", "only for linux/amd64"),
        ("FROM Tiny/Upper", "names no image"),
        ("FROM tiny AS a\nCOPY --from=a x y", "does not come before its own"),
        ('FROM tiny\nENV A="open', 'a " is not closed'),
        ("FROM tiny\nENV A=1 B", '"B" has no value'),
        ("FROM tiny\nENV A=${B:?give B}", "B: give B"),
        ("FROM tiny\nENV A=aaaaaaaa\n" + "ENV A=$A$A$A$A\n" * 12, "a word grows to over"),
        ("FROM tiny\nCOPY missing /", "missing in "),
        ("FROM tiny\nCOPY ../root.tar /", "is outside"),
        ("FROM tiny\nCOPY way-out /", "a symlink cannot lead out"),
        ("FROM tiny\nCOPY above/root.tar /", "a symlink cannot lead out"),
        ("FROM tiny\nCOPY .env /", ".env is left out by .dockerignore"),
        ("FROM tiny\nCOPY dist /", "dist is left out by .dockerignore"),
        ("FROM tiny\nCOPY --chmod=u+x Dockerfile /", "in octal"),
        ("FROM tiny\nADD git@ok.test:a/b.git /", "ADD of a Git repository"),
    ],
)
def test_a_faulty_dockerfile_is_refused_with_its_cause_before_anything_runs(builder, dockerfile, words):
    builder.write({"context/.dockerignore": "\ufeff.env \r\ndist\r\n!other\r\n"})
    builder.write({"context/.env": "secret", "context/dist/a": ""})
    (builder.folder / "context/way-out").symlink_to(builder.folder / "root.tar")
    (builder.folder / "context/above").symlink_to("..")
    log = builder.build(dockerfile, status=125)
    assert words in log
    assert "] RUN" not in log
    assert builder.names() == ["base", "tiny"]


def test_of_an_argument_and_a_variable_the_later_counts(builder):
    builder.build("FROM tiny\nENV V=env\nARG V=arg A=1 B=$A\nENV R=$V$B A=env\nENV S=$A\n")
    env = json.loads((builder.images / "app/image.json").read_text())["env"]
    assert env == ["V=env", "R=arg1", "A=env", "S=env"]


def test_a_stage_for_another_platform_is_passed_over_and_an_empty_entry_point_is_none(builder):
    builder.build(
        "FROM --platform=amd64 tiny AS for-amd64\nFROM --platform=linux/arm64 absent AS for-arm64\n"
        'FROM for-$TARGETARCH\nENTRYPOINT [""]\nCMD ["sleep", "9"]\n'
    )
    assert json.loads((builder.images / "app/image.json").read_text())["start"] == ["sleep", "9"]


# ---- Archives ----


def bomb() -> bytes:
    """A gzip file may have many parts, so one that is all zeros can be repeated."""
    head = entry("usr/zeros", size=2 << 30)[0].tobuf()
    return gzip.compress(head) + gzip.compress(bytes(8 << 20)) * 257


def wordy() -> bytes:
    """A bomb whose files are empty, and whose headers are long."""
    head = entry("usr/empty", pax_headers={"comment": "x" * 1_000_000})[0].tobuf(tarfile.PAX_FORMAT)
    return gzip.compress(head) * 1200


def hard(name, first):
    return entry(name, type=tarfile.LNKTYPE, linkname=first)


def hostile(outside) -> dict[str, tuple[bytes, str]]:
    link = symlink("usr/link", str(outside))
    return {
        "dots": (tar_of(entry("usr/../../../escaped", b"x")), 'has ".." in it'),
        "absolute": (tar_of(entry(f"{outside}/escaped", b"x")), "is absolute"),
        "through": (tar_of(link, entry("usr/link/escaped", b"x")), "leads through a symlink"),
        "replaced": (tar_of(link, folder("usr/link"), entry("usr/link/escaped")), "both a folder and a file"),
        "afterwards": (tar_of(entry("usr/link/escaped"), link), "both a folder and a file"),
        "hard": (tar_of(hard("usr/a", "../root.tar")), 'has ".." in it'),
        "dangling": (tar_of(hard("usr/a", "etc/shadow")), "no earlier file"),
        "circle": (
            tar_of(entry("usr/a"), hard("usr/b", "usr/a"), hard("usr/a", "usr/b")),
            "is replaced after",
        ),
        "bomb": (bomb(), "decompression bomb"),
        "wordy": (wordy(), "decompression bomb"),
        "short": (tar_of(entry("usr/a", bytes(9000)))[:5000], "damaged"),
    }


def test_a_hostile_archive_is_refused_however_it_comes(builder, tmp_path):
    outside = tmp_path / "outside"
    outside.mkdir()
    for kind, (archive, words) in hostile(outside).items():
        builder.write({"context/bad.tar": archive})
        assert words in builder.image("import", "--tag", "app", "context/bad.tar", status=125).err, kind
        assert words in builder.build("FROM tiny\nADD bad.tar /", status=125), kind
        layout = write_layout(tmp_path / kind, [archive])
        assert words in builder.image("import", "--tag", "app", layout, status=125).err, kind
    assert list(tmp_path.rglob("escaped")) == []
    assert builder.names() == ["base", "tiny"]


def test_a_blob_that_is_not_what_its_manifest_says_is_refused(builder, tmp_path):
    layout = write_layout(tmp_path / "layout", [tiny_root()])
    largest = max((layout / "blobs/sha256").iterdir(), key=lambda path: path.stat().st_size)
    largest.write_bytes(gzip.compress(tar_of(entry("etc/other"))))
    assert (
        "layer 1 of 1 is damaged or has changed" in builder.image("import", "-t", "a", layout, status=125).err
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["import", "root.tar"], "add --tag NAME"),
        (["import", "-t", "base", "root.tar"], "one of kiln's own images"),
        (["import", "-t", "app:1", "root.tar"], "is not an image name"),
        (["import", "-t", "app", "missing.tar"], "open missing.tar: No such file"),
        (["import", "-t", "app", "."], "is no OCI layout"),
        (["import", "-t", "app", "../logins.json"], "no tar archive"),
        (["build", "-t", "app"], "there is no Dockerfile in ."),
        (["rm", "missing"], 'there is no image "missing"'),
        (["rm", ".kernels"], "there is no image"),
        (["export", "missing", "out"], 'there is no image "missing"'),
        (["export", "base", "."], "is no regular file"),
    ],
)
def test_a_bad_command_names_its_cause(builder, words, cause):
    assert cause in builder.image(*words, status=125).err
    assert builder.names() == ["base"]


def test_ls_rm_and_prune_look_after_what_is_there(builder):
    builder.build("FROM tiny\nCMD serve --forever")
    listed = json.loads(builder.image("ls", "--json").out)
    assert [image["name"] for image in listed] == ["app", "base", "tiny"]
    assert builder.image("ls").out.decode().splitlines()[1].endswith("/bin/sh -c serve --forever")
    builder.image("rm", "tiny", "app")
    assert builder.names() == ["base"]
    builder.image("prune", "--unused-for", "1h")
    assert len(list(builder.home.glob("layers-1/local/*"))) == 2
    builder.image("prune")
    assert list(builder.home.glob("layers-1/local/*")) == []


def test_an_image_that_was_cut_short_is_made_again(builder):
    builder.image("import", "-t", "app", "root.tar")
    root = builder.images / "app/root.img"
    whole = root.read_bytes()
    root.write_bytes(whole[:5000])
    builder.image("import", "-t", "app", "root.tar")
    assert root.read_bytes() == whole


def test_the_cache_keeps_to_its_quota_after_a_failure_too(builder, tmp_path):
    builder.env["KILN_LAYER_MIB"] = "1"
    layout = write_layout(tmp_path / "layout", [tiny_root(), b"", tar_of(entry("../bad"))])
    assert "layer 3 of 3" in builder.image("import", "-t", "app", layout, status=125).err
    assert sum(path.lstat().st_size for path in builder.home.glob("layers-1/local/*")) < 1 << 20
