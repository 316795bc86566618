"""Reads a matplotlib figure's data back, in the shape of E2B's charts."""

from __future__ import annotations

import re
from importlib import import_module
from typing import Any, Dict, List

Element = Dict[str, Any]
Elements = List[Element]

MAX_POINTS = 200_000  # in one plot; a larger one is of the type "unknown"
UNIT = re.compile(r"\s\((.*?)\)|\[(.*?)\]")

colors = import_module("matplotlib.colors")
dates = import_module("matplotlib.dates")


def of_type(artists: Any, name: str) -> list[Any]:
    return [artist for artist in artists if type(artist).__name__ == name]


def color_of(artist: Any) -> Any:
    color = artist.get_facecolor() if hasattr(artist, "get_facecolor") else artist.get_color()
    return colors.to_rgba_array(color)[:, :3].tolist()


def label_of(axes: Any, artist: Any, fallback: str) -> str:
    """seaborn and plt.legend(names) give names only to the legend, where the colour tells which is whose."""
    label, legend = str(artist.get_label() or "_"), axes.get_legend()
    if not label.startswith("_"):
        return label
    samples = artist[:1] if isinstance(artist, tuple) else [artist]  # bars come as a tuple
    entries = zip(legend.legend_handles, legend.texts) if hasattr(legend, "legend_handles") else ()
    names = [
        text.get_text()
        for handle, text in entries
        for sample in samples
        if type(handle) is type(sample) and color_of(handle) == color_of(sample)
    ]
    return names[0] if len(names) == 1 else fallback


# ---- Axes ----


def scale_of(axis: Any) -> str:
    converter = type(axis.get_converter() if hasattr(axis, "get_converter") else axis.converter).__name__
    if "Date" in converter or "Period" in converter:
        return "datetime"
    return "categorical" if "Category" in converter else str(axis.get_scale())


def values_on(axis: Any, numbers: Any) -> list[Any]:
    """As they were given: times and categories as text."""
    scale = scale_of(axis)
    if scale == "categorical":
        names = {number: name for name, number in axis.units._mapping.items()}
        return [names.get(number, float(number)) for number in numbers]
    if scale != "datetime":
        return [float(number) for number in numbers]
    frequency = getattr(axis, "freq", None)  # pandas counts a regular series in periods
    if frequency:
        period = import_module("pandas").Period
        return [period(ordinal=int(number), freq=frequency).start_time.isoformat() for number in numbers]
    return [dates.num2date(number).isoformat() if number == number else None for number in numbers]


def labels_of(axes: Any) -> Element:
    found: Element = {}
    for name, label in ("x", axes.get_xlabel()), ("y", axes.get_ylabel()):
        unit = UNIT.search(label)
        found[f"{name}_label"] = label or None
        found[f"{name}_unit"] = unit and (unit[1] or unit[2])
    return found


def ticks_of(axes: Any) -> Element:
    found: Element = {}
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        found[f"{name}_scale"] = scale_of(axis)
        found[f"{name}_ticks"] = values_on(axis, axis.get_ticklocs())
        found[f"{name}_tick_labels"] = [label.get_text() for label in axis.get_ticklabels()]
    return found


def name_at(axis: Any, position: float, width: float) -> str:
    """The label of the tick that something stands at, or else its place."""
    ticks = zip(axis.get_ticklocs(), axis.get_ticklabels())
    is_named = scale_of(axis) == "categorical" or type(axis.get_major_locator()).__name__ == "FixedLocator"
    nearest = min(ticks, key=lambda tick: abs(tick[0] - position), default=None) if is_named else None
    if nearest and abs(nearest[0] - position) <= max(width, 0.5):
        return str(nearest[1].get_text())
    place = values_on(axis, [position])[0]
    return place if isinstance(place, str) else f"{place:g}"


# ---- Each type's elements ----


def series_of(axes: Any, named_points: list[tuple[str, Any]]) -> Elements:
    if sum(len(points) for _, points in named_points) > MAX_POINTS:
        return []
    elements = []
    for label, points in named_points:
        if len(points):
            xs, ys = values_on(axes.xaxis, points[:, 0]), values_on(axes.yaxis, points[:, 1])
            elements.append({"label": label, "points": list(zip(xs, ys))})
    return elements


def lines_of(axes: Any) -> Elements:
    drawn = [line for line in axes.lines if line.get_transform() == axes.transData]  # and no axhline
    return series_of(
        axes, [(label_of(axes, line, f"Line {i}"), line.get_xydata()) for i, line in enumerate(drawn)]
    )


def scatter_of(axes: Any) -> Elements:
    groups = enumerate(of_type(axes.collections, "PathCollection"))
    return series_of(
        axes, [(label_of(axes, dots, f"Group {i}"), dots.get_offsets().data) for i, dots in groups]
    )


def bars_of(axes: Any) -> Elements:
    elements = []
    for i, bars in enumerate(of_type(axes.containers, "BarContainer")):
        group, is_upright = label_of(axes, bars, f"Group {i}"), bars.orientation != "horizontal"
        for bar in bars:
            x, y, width, height = bar.get_x(), bar.get_y(), bar.get_width(), bar.get_height()
            if is_upright:
                label, value = name_at(axes.xaxis, x + width / 2, width), height
            else:
                label, value = name_at(axes.yaxis, y + height / 2, height), width
            elements.append({"label": label, "group": group, "value": float(value)})
    return elements


def slices_of(axes: Any) -> Elements:
    return [
        {
            "label": wedge.get_label(),
            "angle": round(abs(float(wedge.theta2 - wedge.theta1)), 4),
            "radius": wedge.r,
        }
        for wedge in of_type(axes.patches, "Wedge")
    ]


def box_of(axes: Any, outline: Any, along: int) -> Element | None:
    """A box is known by the two whiskers that start at the middle of its ends. `along` is 1 if it stands."""
    low, high = outline[:, along].min(), outline[:, along].max()
    left, right = outline[:, 1 - along].min(), outline[:, 1 - along].max()
    middle, slack = (left + right) / 2, (right - left) / 2 + 1e-9
    whiskers, medians, outliers = [], [], []
    for line in axes.lines:
        values, places = line.get_xydata()[:, along], line.get_xydata()[:, 1 - along]
        if len(values) == 0 or abs(places - middle).max() > slack:
            continue
        if line.get_linestyle() == "None":
            outliers += [float(value) for value in values if not low <= value <= high]
        elif len(values) == 2 and places[0] == places[1] and values[0] in (low, high):
            whiskers.append(float(values[1]))
        elif len(values) == 2 and values[0] == values[1] and low <= values[0] <= high:
            medians.append((abs(places[1] - places[0]), float(values[0])))
    if len(whiskers) != 2 or not medians:
        return None
    return {
        "label": name_at(axes.xaxis if along else axes.yaxis, middle, right - left),
        "min": min(whiskers),
        "first_quartile": float(low),
        "median": max(medians, key=lambda found: found[0])[1],  # a cap is narrower
        "third_quartile": float(high),
        "max": max(whiskers),
        "outliers": outliers,
    }


def boxes_of(axes: Any) -> Elements:
    outlines = [patch.get_path().vertices[:-1] for patch in of_type(axes.patches, "PathPatch")]
    for points in (line.get_xydata() for line in axes.lines):
        if len(points) in (5, 11) and (points[0] == points[-1]).all():
            outlines.append(points)
    boxes = [box_of(axes, outline, 1) or box_of(axes, outline, 0) for outline in outlines]
    return [box for box in boxes if box]


TYPES: Any = (
    ("pie", slices_of, []),
    ("box_and_whisker", boxes_of, [labels_of]),
    ("bar", bars_of, [labels_of]),
    ("scatter", scatter_of, [labels_of, ticks_of]),
    ("line", lines_of, [labels_of, ticks_of]),
)


def describe_axes(axes: Any) -> Element:
    title = axes.get_title() or axes.get_title("left") or axes.get_title("right")
    chart: Element = {"type": "unknown", "title": title or None, "elements": []}
    try:
        for name, find_elements, details in TYPES if axes.name == "rectilinear" else ():
            if elements := find_elements(axes):
                found = {key: value for detail in details for key, value in detail(axes).items()}
                return {**chart, "type": name, "elements": elements, **found}
    except Exception:  # any library can draw anything, and the picture is still good
        pass
    return chart


def describe(figure: Any) -> Element | None:
    charts = [describe_axes(axes) for axes in figure.axes if axes.get_label() != "<colorbar>"]
    if len(charts) <= 1:
        return charts[0] if charts else None
    title = figure._suptitle and figure._suptitle.get_text()
    return {"type": "superchart", "title": title or None, "elements": charts}
