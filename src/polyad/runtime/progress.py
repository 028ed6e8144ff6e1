"""Show on standard error how the work is going, when asked to."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from polyad.runtime.arguments import check_flag

_listeners: list[Callable[[str], None]] = []


def announce(news: str) -> None:
    """Tell the innermost call that shows progress, from code that has no `Run`."""
    for listener in _listeners[-1:]:
        listener(news)


@contextmanager
def reporter(progress: bool, title: str) -> Iterator[Callable[[str], None] | None]:
    """Yield a function that shows a line of news: in a bar on a terminal, else line by line."""
    if not check_flag(progress, "progress"):
        yield None
        return
    with _display(title) as show:
        _listeners.append(show)
        try:
            yield show
        finally:
            _listeners.remove(show)


@contextmanager
def _display(title: str) -> Iterator[Callable[[str], None]]:
    if not sys.stderr.isatty():
        yield lambda news: print(f"{title}: {news}", file=sys.stderr)  # noqa: T201
    else:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

        # A search has no known length, so the bar pulses.
        columns = (
            TextColumn(title),
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
        )
        with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
            task = bar.add_task("", total=None)
            yield lambda news: bar.update(task, description=news)
