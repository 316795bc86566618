"""Makes libraries behave as in a notebook, each once a cell has imported it."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder

from . import formats

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

LINE_BUFFERED = 1

flush_c_output: Callable[[None], int] | None = None


def watch_c_output() -> None:
    """C's stdio would keep what an extension prints to a pipe until it had 4 KiB."""
    global flush_c_output  # noqa: PLW0603
    import ctypes

    libc = ctypes.CDLL(None)
    libc.setvbuf(ctypes.c_void_p.in_dll(libc, "stdout"), None, LINE_BUFFERED, ctypes.c_size_t(0))
    flush_c_output = libc.fflush


def finish_cell() -> None:
    if flush_c_output:
        flush_c_output(None)
    if "matplotlib.pyplot" in sys.modules:
        from . import backend

        backend.finish_cell()


def reseed() -> None:
    """For a copy of a sandbox: these generators have state of their own, which came with its memory."""
    if "random" in sys.modules:
        sys.modules["random"].seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "_ssl" in sys.modules:
        sys.modules["_ssl"].RAND_add(os.urandom(48), 48)


def adapt_matplotlib(matplotlib: Any) -> None:
    # Not through MPLBACKEND, which a child process would inherit and could not import.
    matplotlib.rcParams["backend"] = "module://kiln_cells.backend"


def adapt_pandas(pandas: Any) -> None:
    # It would take this for a terminal, and hide the columns that do not fit into 80 characters.
    pandas.set_option("display.max_columns", 20)


def adapt_pillow(module: Any) -> None:
    save = module.Image.save

    def save_and_show(image: Any, target: Any, *arguments: Any, **options: Any) -> None:
        save(image, target, *arguments, **options)
        if isinstance(target, (str, os.PathLike)) and sys._getframe(1).f_code.co_filename.startswith("<cell"):
            formats.show(image)

    module.Image.save = save_and_show
    module.Image.show = lambda image, title=None: formats.show(image)


def show_plot(figure: Any, *arguments: Any, **options: Any) -> None:
    formats.show(figure)


def adapt_plotly(module: Any) -> None:
    module.BaseFigure.show = show_plot
    # So that it gives HTML, and looks for no browser.
    module.BaseFigure._repr_mimebundle_ = lambda figure, **options: {}


def adapt_plotly_io(module: Any) -> None:
    module.show = show_plot


def adapt_ipython(module: Any) -> None:
    module.display = formats.display
    module.clear_output = lambda wait=False: None  # it would print a terminal's codes


ADAPTERS = {
    "matplotlib": adapt_matplotlib,
    "pandas": adapt_pandas,
    "PIL.Image": adapt_pillow,
    "plotly.basedatatypes": adapt_plotly,
    "plotly.io": adapt_plotly_io,
    "IPython.core.display_functions": adapt_ipython,
}


class Watcher:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in ADAPTERS else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adapt(module: Any) -> None:
                execute(module)
                ADAPTERS[name](module)

            vars(spec.loader)["exec_module"] = execute_and_adapt
        return spec


def watch_imports() -> None:
    sys.meta_path.insert(0, Watcher())
