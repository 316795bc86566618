"""Turns results into a table, which reads as well on a terminal as in Markdown, and into a chart."""

from html import escape

COLOURS = {"kiln": "#c2410c", "peer": "#2563eb", "floor": "#6b7280"}


def number(value: float) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.1f}" if abs(value) >= 10 else f"{value:.2f}"


def verdict(target: dict) -> str:
    word = "holds" if target["holds"] else "MISSED"
    return f"{target['words'].format(number(target['value']))} ({target['bound']}: {word})"


def figure(series: dict) -> str:
    median = number(series["median"])
    return f"{median} / {number(series['p99'])}" if len(series["samples"]) > 1 else median


def cells(line: dict) -> list[str]:
    figures = [figure(line[who]) if who in line else "" for who in COLOURS]
    return [line["title"], line["unit"], *figures, "; ".join(map(verdict, line["targets"]))]


def table(lines: list[dict]) -> str:
    head = ["median / p99", "unit", *COLOURS, "targets"]
    body = [cells(line) for line in lines]
    widths = [max(len(row[i]) for row in [head, *body]) for i in range(len(head) - 1)] + [len(head[-1])]
    rows = [head, ["-" * width for width in widths], *body]
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in rows)


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" {style}>{escape(words.replace("`", ""))}</text>'


def column(kernel: str, lines: list[dict], x: int) -> tuple[list[str], int]:
    """Bars for the lines that compare kiln with something, each line to its own scale; and their height."""
    shapes, y = [text(x, 24, f"{kernel} kernel, medians", 'font-size="15" font-weight="bold"')], 50
    for line in lines:
        if not {"peer", "floor"} & set(line) or not line["targets"]:
            continue
        better = "more" if line["unit"] == "MB/s" else "less"
        shapes.append(text(x, y, f"{line['title']} ({line['unit']}, {better} is better)"))
        medians = {who: line[who]["median"] for who in COLOURS if who in line}
        for who, median in medians.items():
            y += 18
            width = 280 * median / max(medians.values())
            shapes += [
                text(x, y, who),
                f'<rect x="{x + 40}" y="{y - 11}" width="{width:.1f}" height="14" fill="{COLOURS[who]}"/>',
                text(x + 46 + width, y, number(median)),
            ]
        y += 30
    return shapes, y


def chart(kernels: dict[str, list[dict]]) -> str:
    columns = [column(kernel, lines, 20 + 400 * i) for i, (kernel, lines) in enumerate(kernels.items())]
    size = f'width="{20 + 400 * len(columns)}" height="{max(height for _, height in columns)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    shapes = [shape for shapes, _ in columns for shape in shapes]
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
