"""The bounded read-ahead that both reading and inference use."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order[Item, Result](
    submit: Callable[[Item], Future[Result]], items: Iterable[Item], window: int
) -> Generator[Result]:
    """Yield each item's result in the order of `items`, with at most `window` under way."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(submit(item))
            if len(pending) >= window:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def map_in_threads[Item, Result](
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Generator[Result]:
    """Map on every core, a bounded distance ahead of the caller. Closing the generator waits for the threads."""
    workers = threads or min(usable_cores(), 32)
    with ThreadPoolExecutor(workers) as pool:
        yield from in_order(lambda item: pool.submit(work, item), items, window=workers + 1)


def map_overlapped[Item, Result](
    work: Callable[[Item], Result], slides: Iterable[Item], at_once: int
) -> Generator[Result]:
    """Map over several slides at a time, in order.

    Closing the generator does not wait for a slide; closing its tilers ends that.
    """
    pool = ThreadPoolExecutor(at_once)
    try:
        yield from in_order(lambda slide: pool.submit(work, slide), slides, window=2 * at_once - 1)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
