"""Shares the servers among the batches of one connection."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager


class Turns[Server]:
    """Counts the batches that each server has or is about to get. One that needs to be alone goes ahead of others."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._assigned, self._sent, self._alone = Counter[Server](), Counter[Server](), Counter[Server]()

    @contextmanager
    def turn(self, failures: dict[Server, int], alone: bool) -> Iterator[Server]:
        """Wait for a turn at the least busy of these servers, and yield that server.

        Those with more `failures` come last, because a failing server is never busy.
        """
        with self._changed:
            server = min(failures, key=lambda each: (failures[each], self._assigned[each]))
            self._assigned[server] += 1
            self._alone[server] += alone
            self._changed.wait_for(lambda: not (self._sent if alone else self._alone)[server])
            self._sent[server] += 1
        try:
            yield server
        finally:
            with self._changed:
                self._assigned -= Counter([server])
                self._sent -= Counter([server])
                self._alone -= Counter([server] * alone)
                self._changed.notify_all()
