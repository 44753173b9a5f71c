"""Display progress messages: as a bar in a notebook or on a terminal, and as lines on standard error anywhere else."""

import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from html import escape
from typing import Any

from factorline.job_config import Progress, ProgressListener

_LINE_INTERVAL_SECONDS = 2


def create_progress_display() -> AbstractContextManager[ProgressListener]:
    """Return a context manager that yields a listener. The bar is removed on exit, and the notices remain."""
    if _is_notebook():
        return _show_notebook_bar()
    return _show_terminal_bar() if _is_terminal() else nullcontext(_LinePrinter())


def open_progress_listener(progress: ProgressListener | bool | None) -> AbstractContextManager[ProgressListener | None]:
    """Interpret the `progress` argument of the Python API. None means a bar where one can be drawn, or no output."""
    if progress is None:
        progress = _is_notebook() or _is_terminal()
    if progress is True:
        return create_progress_display()
    return nullcontext(progress or None)


def _is_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return ipython is not None and hasattr(ipython.get_ipython(), "kernel")


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@contextmanager
def _show_notebook_bar() -> Iterator[ProgressListener]:
    """Update one HTML output. Rich's and tqdm's notebook bars would need the ipywidgets extension."""
    from IPython.display import display

    def create_bundle(html: str, text: str) -> dict[str, Any]:
        return {"text/html": f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>', "text/plain": text}

    handle = display(create_bundle("<progress></progress>", ""), raw=True, display_id=True)

    def show_progress(progress: Progress) -> None:
        if progress.notice:
            print(progress.message)
            return
        text = f"{progress.fraction:.0%} {progress.message}"
        bar = f'<progress value="{progress.fraction:.3f}"></progress> {escape(text)}'
        handle.update(create_bundle(bar, text), raw=True)

    try:
        yield show_progress
    finally:
        handle.update(create_bundle("", ""), raw=True)


@contextmanager
def _show_terminal_bar() -> Iterator[ProgressListener]:
    from rich import progress as rich_progress
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    columns = (
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeElapsedColumn(),
        rich_progress.TextColumn("{task.description}", markup=False),
    )
    with rich_progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task_id = bar.add_task("Starting", total=1)

        def show_progress(progress: Progress) -> None:
            if progress.notice:
                console.print(progress.message, soft_wrap=True)
            else:
                bar.update(task_id, completed=progress.fraction, description=progress.message)

        yield show_progress


class _LinePrinter:
    """Prints every notice, and at most one other message in each `_LINE_INTERVAL_SECONDS`."""

    def __init__(self) -> None:
        self._last_message = ""
        self._next_print_time = 0.0

    def __call__(self, progress: Progress) -> None:
        if progress.notice:
            print(progress.message, file=sys.stderr)
        elif progress.message != self._last_message and time.monotonic() >= self._next_print_time:
            print(f"{progress.fraction:4.0%} {progress.message}", file=sys.stderr)
            self._last_message = progress.message
            self._next_print_time = time.monotonic() + _LINE_INTERVAL_SECONDS
