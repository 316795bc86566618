"""The benchmark's verdicts follow from its samples."""

from xml.etree import ElementTree

import report
from table import ROWS, judge, p99


def verdicts(row, index, samples, kernel="debian"):
    return [target["holds"] for target in judge(ROWS[row][index], samples, kernel)["targets"]]


def test_each_target_is_judged_in_its_own_direction():
    assert verdicts("true", 0, {"true.kiln": [6], "true.peer": [15], "true.floor": [4]}) == [True, True]
    assert verdicts("true", 0, {"true.kiln": [6.1], "true.peer": [15], "true.floor": [4]}) == [False, False]
    rates = {"upload.kiln": [69], "upload.peer": [1], "upload.floor": [100]}
    assert verdicts("transfer", 1, rates) == [True, False]


def test_a_target_for_one_kernel_is_left_out_on_the_other():
    assert verdicts("memory", 1, {"memory.idle": [86]}, "tuned") == [False]
    assert verdicts("memory", 1, {"memory.idle": [86]}, "debian") == []


def test_a_rush_holds_only_if_the_room_is_filled_and_all_others_are_told_429():
    def rush(served, refused, failed):
        counts = {"rush.served": [served], "rush.refused": [refused], "rush.failed": [failed]}
        return verdicts("rush", 0, {"rush.answer": [1.0], **counts})

    assert rush(20, 480, 0) == [True, True, True]
    assert rush(21, 479, 0) == rush(19, 481, 0) == [False, False, True]
    assert rush(20, 479, 1) == [True, False, False]


def test_one_leaked_descriptor_is_a_miss_and_counts_show_whole():
    line = judge(ROWS["cycles"][1], {"cycles.descriptors": [31], "cycles.descriptors.growth": [1]}, "tuned")
    assert report.cells(line)[2:] == ["31", "", "", "1 more than after 100 (≤ 0: MISSED)"]


def test_the_p99_is_at_the_bad_end():
    values = list(range(1, 201))
    assert (p99(values), p99(values, higher_is_better=True)) == (198, 3)


def test_a_miss_shows_in_the_table_and_the_chart_has_a_bar_for_each_contender():
    lines = [judge(ROWS["true"][0], {"true.kiln": [8], "true.peer": [24], "true.floor": [4]}, "debian")]
    assert "3.00 × as fast as peer (≥ 2.5: holds); 2.00 × floor (≤ 1.5: MISSED)" in report.table(lines)
    bars = ElementTree.fromstring(report.chart({"debian": lines})).findall("{*}rect[@x]")
    assert [round(float(bar.get("width"))) for bar in bars] == [93, 280, 47]
