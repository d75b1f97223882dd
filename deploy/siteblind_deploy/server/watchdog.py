"""Stops a Triton that has lost a model's process, as to a lack of memory.

Triton would go on calling itself ready, fail every request that reaches that process, and never start it again.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

log = logging.getLogger(__name__)

CHECK_S = 0.5


@contextmanager
def watched(supervisor: int) -> Iterator[None]:
    """Watch the Triton under the supervisor with this process id, once all its models have loaded."""
    is_over = threading.Event()
    threading.Thread(target=_watch, args=(supervisor, is_over), daemon=True).start()
    try:
        yield
    finally:
        is_over.set()


def _watch(supervisor: int, is_over: threading.Event) -> None:
    with suppress(psutil.NoSuchProcess):  # Triton itself has ended, which its owner sees.
        for triton in psutil.Process(supervisor).children():
            models = triton.children()
            while not is_over.wait(CHECK_S):
                if any(map(_has_died, models)):
                    log.error("A model's process has died, perhaps for lack of memory; stopping Triton.")
                    triton.kill()
                    return


def _has_died(model: psutil.Process) -> bool:
    """Triton 2.51 leaves a dead model's process as a zombie, and 26.05 reaps it."""
    with suppress(psutil.NoSuchProcess):
        return not model.is_running() or model.status() == psutil.STATUS_ZOMBIE
    return True
