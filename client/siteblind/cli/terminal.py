"""Messages and progress bars, all on standard error."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress as bars
from rich.console import Console

from siteblind.aliases import Progress

# No markup: slide and class names are the user's text.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def show_log() -> None:
    handler = logging.StreamHandler()
    for package in ("siteblind", "siteblind_deploy", "siteblind_training"):
        logging.getLogger(package).handlers = [handler]
        logging.getLogger(package).setLevel(logging.INFO)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
