"""A matplotlib back end that sends figures as PNG, at plt.show() and at the end of a cell."""

from __future__ import annotations

from importlib import import_module
from io import BytesIO
from typing import Any
from weakref import WeakSet

from . import charts, formats

open_figures = import_module("matplotlib._pylab_helpers").Gcf
agg = import_module("matplotlib.backends.backend_agg")

shown: WeakSet[Any] = WeakSet()  # in this cell


def formats_of(figure: Any) -> dict[str, str]:
    picture = BytesIO()
    figure.savefig(picture, format="png", bbox_inches="tight")
    found = {"text": repr(figure), "png": formats.base64_of(picture.getvalue())}
    chart = charts.describe(figure)
    shown.add(figure)
    figure.stale = False  # until something in it changes
    return {**found, "chart": formats.json_of(chart)} if chart else found


def show(*arguments: Any, **options: Any) -> None:
    """Shows the open figures that have not been shown as they are, and closes them all."""
    try:
        for manager in open_figures.get_all_fig_managers():
            figure = manager.canvas.figure
            is_new = figure.stale or figure not in shown
            if is_new and (figure.axes or figure.texts or figure.images or figure.artists):
                formats.show(figure)
    finally:
        open_figures.destroy_all()


def finish_cell() -> None:
    if open_figures.figs:
        show()
    if shown:
        shown.clear()


class FigureManager(agg.FigureManager):  # type: ignore[name-defined, misc]
    def show(self) -> None:
        formats.show(self.canvas.figure)


class FigureCanvas(agg.FigureCanvasAgg):  # type: ignore[name-defined, misc]
    manager_class = FigureManager
