"""Messages and progress bars, all on standard error."""

import logging
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

if TYPE_CHECKING:
    from siteblind.types import Progress

QUIET_S = 10

# No markup: slide and class names are the user's text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def with_flags(message: str) -> str:
    """Show the settings that a library's message names as options: `tile_px=` becomes --tile-px."""
    return re.sub(
        r"`([a-z_]+)=(?:True)?([\w-]*)`", lambda found: f"--{found[1].replace('_', '-')} {found[2]}".strip(), message
    )


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


def show_log(with_time: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)s %(message)s" if with_time else None))
    for package in ("siteblind", "siteblind_deploy", "siteblind_training"):
        logging.getLogger(package).handlers = [handler]
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def progress_bars() -> Iterator[Callable[[str], AbstractContextManager[Progress]]]:
    """Yield a way to show a labelled bar for the length of a block, from any thread.

    Without a terminal, each bar is printed as a line now and then.
    """
    title, is_over = bars.TextColumn("{task.description}", markup=False), threading.Event()
    columns = (title, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:

        @contextmanager
        def bar(label: str) -> Iterator[Progress]:
            task = display.add_task(label, total=None)
            try:
                yield lambda done, total: display.update(task, completed=done, total=total)
            finally:
                display.remove_task(task)

        def print_lines() -> None:
            while not console.is_terminal and not is_over.wait(QUIET_S):
                for task in display.tasks:
                    done = f"{task.completed:,.0f} of {task.total:,.0f}" if task.total else "starting"
                    console.print(f"{task.description}: {done}")

        threading.Thread(target=print_lines, daemon=True).start()
        try:
            yield bar
        finally:
            is_over.set()


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    with progress_bars() as bar_for, bar_for(label) as progress:
        yield progress
