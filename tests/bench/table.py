"""What the benchmark reports: each line's series of samples, and its targets."""

import math
import statistics
from dataclasses import dataclass

Samples = dict[str, list[float]]


def p99(values: list[float], higher_is_better: bool = False) -> float:
    """The value that 99% of samples are at least as good as; of fewer than 100, the worst."""
    return sorted(values, reverse=higher_is_better)[math.ceil(0.99 * len(values)) - 1]


@dataclass(frozen=True)
class Target:
    """A bound on a statistic of one series, or on its ratio to another's."""

    words: str  # with {} for the measured value
    series: str
    over: str | None = None
    at_most: float | None = None
    at_least: float | None = None
    exactly: int | None = None
    statistic: str = "median"
    only_on: str | None = None  # a kernel

    def value(self, samples: Samples) -> float:
        statistic = {"median": statistics.median, "p99": p99}[self.statistic]
        value = statistic(samples[self.series])
        return value / statistic(samples[self.over]) if self.over else value

    def holds(self, value: float) -> bool:
        if self.exactly is not None:
            return value == self.exactly
        return value <= self.at_most if self.at_least is None else value >= self.at_least

    def bound(self) -> str:
        if self.exactly is not None:
            return f"= {self.exactly}"
        return f"≤ {self.at_most:.3g}" if self.at_least is None else f"≥ {self.at_least:.3g}"


@dataclass(frozen=True)
class Line:
    title: str
    unit: str
    kiln: str
    peer: str | None = None
    floor: str | None = None
    targets: tuple[Target, ...] = ()


def transfer(title: str, name: str) -> Line:
    kiln, peer, floor = (f"{name}.{who}" for who in ("kiln", "peer", "floor"))
    targets = Target("{} × peer", kiln, peer, at_least=10), Target("{} × floor", kiln, floor, at_least=0.7)
    return Line(title, "MB/s", kiln, peer, floor, targets)


def lateness(title: str, series: str) -> Line:
    return Line(title, "ms", series, targets=(Target("p99 {}", series, at_most=50, statistic="p99"),))


def served_transfer(name: str) -> Line:
    flat = Target("server's memory {} MiB more", f"served-{name}.growth", at_most=16)
    return Line(f"SDK {name} of 1 GiB", "MB/s", f"served-{name}.rate", targets=(flat,))


def level(name: str, unit: str = "", at_most: float = 0) -> Line:
    target = Target("{} more than after 100", f"cycles.{name}.growth", at_most=at_most)
    return Line(f"{name} after 1,000 cycles", unit, f"cycles.{name}", targets=(target,))


# By the row's name, as the measuring programs and ONLY take it.
LIBRARY_ROWS = {
    "pool": [
        Line("start from the pool", "ms", "pool.kiln", floor="pool.floor", targets=(
            Target("{} × floor", "pool.kiln", "pool.floor", at_most=3),)),
    ],
    "restore": [
        Line("start by restore", "ms", "restore.kiln", floor="restore.floor", targets=(
            Target("{} × floor", "restore.kiln", "restore.floor", at_most=1.3),
            Target("{} × boot", "restore.kiln", "boot.kiln", at_most=1 / 3, only_on="debian"))),
        Line("start by cold boot", "ms", "boot.kiln"),
    ],
    "true": [
        Line("`true` in a live sandbox", "ms", "true.kiln", "true.peer", "true.floor", (
            Target("{} × as fast as peer", "true.peer", "true.kiln", at_least=2.5),
            Target("{} × floor", "true.kiln", "true.floor", at_most=1.5))),
    ],
    "transfer": [
        transfer("download", "download"),
        transfer("upload", "upload"),
        Line("get; floor reads the file", "MB/s", "get.kiln", floor="get.floor"),
        Line("put; floor writes the file", "MB/s", "put.kiln", floor="put.floor"),
    ],
    "egress": [
        Line(
            "download from the network",
            "MB/s",
            "egress.kiln",
            "egress.peer",
            "egress.floor",
            (Target("{} × floor", "egress.kiln", "egress.floor", at_least=0.6),),
        )
    ],
    "echo": [
        Line("terminal echo, idle", "ms", "echo.idle"),
        Line("terminal echo in a download", "ms", "echo.busy", targets=(
            Target("{} × idle", "echo.busy", "echo.idle", at_most=5),)),
    ],
    "memory": [
        Line("idle with Python, alone", "MiB", "memory.alone"),
        Line("idle with Python, each of 100", "MiB", "memory.idle", targets=(
            Target("median {}", "memory.idle", at_most=85, only_on="tuned"),)),
        Line("more after using 300 MiB", "MiB", "memory.kept", targets=(
            Target("median {}", "memory.kept", at_most=30, only_on="tuned"),)),
    ],
    "crowd": [
        Line("broker memory, each of 2,000", "KiB", "crowd.memory", targets=(
            Target("{}", "crowd.memory", at_most=128),)),
        Line("broker CPU a command, 200", "µs", "cost.few", floor="cost.few.floor"),
        Line("broker CPU a command, 2,000", "µs", "cost.many", floor="cost.many.floor", targets=(
            Target("{} × at 200", "cost.many", "cost.few", at_most=1.5),)),
        lateness("timeout lateness, 2,000", "late.quiet"),
        lateness("the same during restores", "late.restoring"),
    ],
    "snapshot": [
        Line("pause", "ms", "pause.kiln"),
        Line("resume, and `true`", "ms", "resume.kiln"),
        Line("snapshot", "ms", "snapshot.kiln"),
        Line("source's standstill in a snapshot", "ms", "snapshot.standstill"),
        Line("fork, and `true` in the copy", "ms", "fork.kiln"),
        Line("source's standstill in a fork", "ms", "fork.standstill"),
    ],
    "cells": [
        Line("a trivial cell", "ms", "cell.kiln", "cell.peer", targets=(
            Target("{} × as fast as peer", "cell.peer", "cell.kiln", at_least=5),)),
        Line("create to a pandas result", "ms", "pandas.kiln", "pandas.peer", targets=(
            Target("{} × as fast as peer", "pandas.peer", "pandas.kiln", at_least=20),)),
    ],
}  # fmt: skip
SERVER_ROWS = {
    "sdk": [
        Line("SDK create to first output", "ms", "first.kiln", floor="first.floor", targets=(
            Target("{} × floor", "first.kiln", "first.floor", at_most=2),)),
        Line("the same through libkiln", "ms", "first.library"),
        Line("the same against an empty route", "ms", "first.empty"),
    ],
    "gibibyte": [served_transfer("upload"), served_transfer("download")],
    "rush": [
        Line("500 creates at once, room for 20", "ms", "rush.answer", targets=(
            Target("{} served", "rush.served", exactly=20),
            Target("{} told 429", "rush.refused", exactly=480),
            Target("{} failed", "rush.failed", exactly=0))),
    ],
    "cycles": [
        Line("create, run, kill; three at a time", "ms", "cycles.time"),
        level("descriptors"),
        level("processes"),
        level("files"),
        level("memory", "MiB", at_most=4),
    ],
}  # fmt: skip
MAP_ROWS = {
    "map": [
        Line("an item of a map of 5,000", "ms", "map.time", targets=(
            Target("{} wrong results", "map.wrong", exactly=0),)),
        Line("kiln's memory after 5,000 items", "MiB", "map.memory", targets=(
            Target("{} more than after 1,000", "map.memory.growth", at_most=1),)),
    ],
}  # fmt: skip
BUILD_ROWS = {
    "build": [
        Line("a build of four steps", "ms", "build.first"),
        Line("again, with its last line changed", "ms", "build.last"),
        Line("again, unchanged", "ms", "build.unchanged", targets=(
            Target("{} × as fast as the first", "build.first", "build.unchanged", at_least=20),)),
    ],
}  # fmt: skip
CLUSTER_ROWS = {
    "cluster": [
        Line("`true` through another node", "ms", "relay.kiln", floor="relay.floor"),
        Line("download through another node", "MB/s", "relayed.kiln", floor="relayed.floor"),
        Line("joining, with 100,000 sandboxes", "ms", "directory.join"),
        Line("a node's memory for those", "MiB", "directory.memory"),
    ],
}  # fmt: skip
ROWS = LIBRARY_ROWS | SERVER_ROWS | MAP_ROWS | BUILD_ROWS | CLUSTER_ROWS


def rows_of(backend: str) -> dict[str, list[Line]]:
    """Those that one back end is measured by, in place of ROWS."""
    is_gvisor, shares_memory = backend == "gvisor", backend in ("firecracker", "qemu-vhost")
    near_runsc = Target("{} × bare runsc", "compute.kiln", "compute.runsc", at_most=1.1)
    slight = Target("{} of the template", "clones.added", "clones.template", at_most=0.25)
    rows = {
        "lives": [
            Line("a cold boot, and `true`", "ms", "lives.boot"),
            Line("the same with no pool", "ms", "lives.start"),
            Line("the same from a pool", "ms", "lives.pool"),
            Line("`true` in a live sandbox", "ms", "lives.true"),
        ],
        "compute": [
            Line("a Python loop; floor is the host", "ms", "compute.kiln",
                 "compute.runsc" if is_gvisor else None, "compute.host", (near_runsc,) if is_gvisor else ()),
        ],
        "clones": [
            Line("a template's touched memory", "MiB", "clones.template"),
            Line("added by each of ten clones", "MiB", "clones.added",
                 targets=(slight,) if shares_memory else ()),
        ],
    }  # fmt: skip
    return {name: lines for name, lines in rows.items() if not (is_gvisor and name == "clones")}


def judge(line: Line, samples: Samples, kernel: str) -> dict:
    """One line of results.json."""
    result = {"title": line.title, "unit": line.unit, "targets": []}
    for who in ("kiln", "peer", "floor"):
        if series := getattr(line, who):
            values = samples[series]
            worst = p99(values, higher_is_better=line.unit == "MB/s")
            result[who] = {"median": statistics.median(values), "p99": worst, "samples": values}
    for target in line.targets:
        if target.only_on in (None, kernel):
            value = target.value(samples)
            verdict = {"words": target.words, "value": value, "bound": target.bound()}
            result["targets"].append({**verdict, "holds": target.holds(value)})
    return result
