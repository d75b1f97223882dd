"""Messages and progress bars, all on standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from rich import progress as bars
from rich.console import Console

from siteblind.aliases import Progress

QUIET_S = 30

# No markup: slide and class names are the user's text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_log(with_time: bool = False) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s" if with_time else None))
    for package in ("siteblind", "siteblind_deploy", "siteblind_training"):
        logging.getLogger(package).handlers = [handler]
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def progress_bars() -> Iterator[Callable[[str], AbstractContextManager[Progress]]]:
    """Yields a way to show a labelled bar for the length of a block, from any thread."""
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as display:

        @contextmanager
        def bar(label: str) -> Iterator[Progress]:
            task = display.add_task(label, total=None)
            try:
                yield lambda done, total: display.update(task, completed=done, total=total)
            finally:
                display.remove_task(task)

        yield bar


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Without a terminal, as in a batch job's log, a line now and then."""
    last = time.monotonic()

    def line(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= QUIET_S:
            last = time.monotonic()
            console.print(f"{label}: {done:,} of {total:,}")

    with progress_bars() as bar_for, bar_for(label) as progress:
        yield progress if console.is_terminal else line
