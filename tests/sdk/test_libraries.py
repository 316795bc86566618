"""The code-interpreter image through E2B's package: tables, charts, pictures, and copies that differ."""

import base64
from datetime import datetime

import pytest
from cli_support import EXAMPLES, PATIENCE_SECONDS, wait_until
from e2b_code_interpreter import Sandbox

PRELUDE = "import matplotlib.pyplot as plt, numpy as np, pandas as pd\n"
DRAW = "import random, uuid, numpy as np\n[random.random(), np.random.rand(), str(uuid.uuid4())]"


@pytest.fixture(scope="module")
def server(launch):
    with launch("--templates", "code-interpreter", "--pool-min", "1", "--pool-max", "1") as launched:
        yield launched


@pytest.fixture(scope="module")
def box(server) -> Sandbox:
    wait_until(lambda: server.status()["templates"][0]["pool"]["ready"], "the pool is full")
    return Sandbox.create(timeout=1200)


def results(box, cell, **options):
    execution = box.run_code(cell, timeout=PATIENCE_SECONDS, **options)
    assert execution.error is None, execution.error.traceback
    return execution.results


def is_png(result) -> bool:
    return base64.b64decode(result.png).startswith(b"\x89PNG")


@pytest.fixture
def chart(box):
    def drawn(cell):
        (result,) = results(box, f"{PRELUDE}{cell};")
        assert is_png(result)
        return result.chart

    return drawn


def test_the_default_sandbox_has_its_libraries_imported_and_no_variables(box):
    cell = "[name in __import__('sys').modules for name in ('pandas', 'matplotlib.pyplot')], 'pd' in dir()"
    execution = box.run_code(cell)
    assert (execution.text, execution.execution_count) == ("([True, True], False)", 1)
    assert box.commands.list() == []


def test_the_common_libraries_are_there_and_agree(box):
    names = "aiohttp bs4 docx joblib openpyxl PIL plotly pytz requests scipy seaborn sklearn sympy xlrd"
    cell = f"from importlib.util import find_spec\n[name for name in {names.split()} if not find_spec(name)]"
    assert results(box, cell)[0].json == []
    assert box.commands.run("pip check", timeout=PATIENCE_SECONDS).exit_code == 0


def test_a_table_is_text_html_and_data(box):
    cell = """days = pd.to_datetime(['2026-01-31', None])
pd.DataFrame({'n': [1, 2], 'x': [0.5, None], 'day': days, 3: ['é', '<']})"""
    (table,) = results(box, PRELUDE + cell)
    assert table.data == {
        "n": [1, 2],
        "x": [0.5, None],
        "day": ["2026-01-31T00:00:00", None],
        "3": ["é", "<"],
    }
    assert ("<td>&lt;</td>" in table.html, "2026-01-31" in table.text) == (True, True)


def test_a_wide_tables_text_has_its_columns(box):
    (table,) = results(box, PRELUDE + "pd.DataFrame([range(20)]).add_prefix('column_')")
    assert "column_10" in table.text


def test_a_line_chart_has_its_points_labels_and_units(chart):
    line = chart("""plt.plot([1, 2], [3, 4], label='up'); plt.plot([1, 2], [4, 3]); plt.axhline(0)
plt.title('T'); plt.xlabel('Time (s)'); plt.ylabel('Mass [kg]'); plt.yscale('log'); plt.show()""")
    assert (line.type, line.title, line.x_unit, line.y_unit, line.y_scale) == ("line", "T", "s", "kg", "log")
    assert [(each.label, each.points) for each in line.elements] == [
        ("up", [(1, 3), (2, 4)]),
        ("Line 1", [(1, 4), (2, 3)]),
    ]
    assert len(line.x_ticks) == len(line.x_tick_labels) > 2


@pytest.mark.parametrize("plot", ["plt.plot(days, [5, 6])", "pd.Series([5, 6], days).plot()"])
def test_times_stay_times(chart, plot):
    line = chart(f"days = pd.date_range('2026-01-31', periods=2); {plot}")
    days = [datetime.fromisoformat(x).day for x, _ in line.elements[0].points]
    assert (line.x_scale, days) == ("datetime", [31, 1])


@pytest.mark.parametrize(
    "plot",
    [
        "plt.bar(['a', 'b'], [3, -4])",
        "plt.barh(['a', 'b'], [3, -4])",
        "pd.Series([3, -4], ['a', 'b']).plot.bar()",
        "import seaborn; seaborn.barplot(x=['a', 'b'], y=[3, -4])",
    ],
)
def test_bars_have_their_names_and_values(chart, plot):
    bars = chart(plot)
    assert (bars.type, [(bar.label, bar.value) for bar in bars.elements]) == ("bar", [("a", 3), ("b", -4)])


def test_groups_that_only_the_legend_names_have_those_names(chart):
    bars = chart(
        "import seaborn; seaborn.barplot(x=[1, 1], y=[3, 4], hue=['a', 'b']).set_title('T', loc='left')"
    )
    assert (bars.title, [(bar.group, bar.value) for bar in bars.elements]) == ("T", [("a", 3), ("b", 4)])


def test_scatters_pies_and_boxes_are_known_among_several_plots(chart):
    figure = chart("""figure, axes = plt.subplots(1, 4); figure.suptitle('All')
axes[0].scatter([1], [2]); axes[1].pie([1, 3], labels=['a', 'b']); axes[3].imshow([[1]])
axes[2].boxplot([[1, 2, 3, 4, 100]], tick_labels=['b'])""")
    dots, pie, boxes, other = figure.elements
    assert (figure.type, figure.title, other.type) == ("superchart", "All", "unknown")
    assert (dots.type, dots.elements[0].points) == ("scatter", [(1, 2)])
    assert [(each.label, each.angle) for each in pie.elements] == [("a", 90), ("b", 270)]
    assert vars(boxes.elements[0]) == {
        "label": "b",
        "min": 1,
        "first_quartile": 2,
        "median": 3,
        "third_quartile": 4,
        "max": 4,
        "outliers": [100],
    }


def test_a_figure_is_shown_once_and_also_when_its_cell_fails(box):
    assert [is_png(each) for each in results(box, PRELUDE + "plt.plot([1]); plt.gcf()")] == [True]
    assert results(box, "plt.plot([1]); plt.savefig('kept.png'); plt.close()") == []
    grown = results(box, "plt.plot([1]); display(plt.gcf()); plt.plot([2]); plt.legend(['a', 'b']);")
    assert [[line.label for line in each.chart.elements] for each in grown] == [["Line 0"], ["a", "b"]]
    failed = box.run_code("plt.plot([1]); 1 / 0", timeout=PATIENCE_SECONDS)
    assert (failed.error.name, is_png(failed.results[0])) == ("ZeroDivisionError", True)
    assert results(box, "pass") == []


def test_other_libraries_show_what_they_would_in_a_notebook(box):
    cell = """
        from PIL import Image
        Image.new("RGB", (2, 2)).show()
        from IPython.display import Markdown, display
        display(display_id=True).update(Markdown("# 1"))
        import plotly.graph_objects as go, plotly.io
        go.Figure(layout={"template": {}}).show()
        plotly.io.show(go.Figure(layout={"template": {}}))
    """
    picture, words, _, plot = results(box, cell)
    assert (is_png(picture), words.markdown, "Plotly.newPlot" in plot.html) == (True, "# 1", True)


def test_typescript_loses_its_types_and_keeps_its_lines(box):
    results(
        box, "enum Hue { Red = 6 }\nconst times = <T extends number>(n: T): number => n * 7", language="ts"
    )
    assert results(box, "await Promise.resolve(times(Hue.Red as number))", language="ts")[0].text == "42"
    error = box.run_code("interface A {\n  a: 1\n}\nthrow new RangeError('x')", language="ts").error
    assert (error.name, ":4:" in error.traceback) == ("RangeError", True)


def test_the_example_analyses_a_table(box):
    box.files.write("data.csv", (EXAMPLES / "sales.csv").read_bytes())
    table, figure = results(box, (EXAMPLES / "analyse.py").read_text())
    assert table.data == {"units": [210, 215, 205, 40], "returns": [12, 5, 15, 0]}
    assert ("units", "north", 215) in [(bar.group, bar.label, bar.value) for bar in figure.chart.elements]


def test_sandboxes_of_one_template_and_forks_draw_different_numbers(box):
    other = Sandbox.create("code-interpreter-v1")
    firsts = [results(each, DRAW)[0].json for each in (box, other)]
    (copy,) = other.fork()
    seconds = [results(each, DRAW)[0].json for each in (other, copy)]
    assert len({number for draw in firsts + seconds for number in draw}) == 12
