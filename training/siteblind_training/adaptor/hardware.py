"""Where training runs."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any, TypeVar

import joblib
import torch

from siteblind.pipeline import usable_cores

Result = TypeVar("Result")
Other = TypeVar("Other")
MOST_WORKERS = 8


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def on_training_device() -> AbstractContextManager[object]:
    """New tensors go to the GPU, if there is one. On a CPU the context would only slow every call."""
    return training_device() if torch.cuda.is_available() else nullcontext()


def fast_matrices() -> AbstractContextManager[object]:
    """bf16 on a CPU that has it, where it multiplies four times as fast. These networks are too small to need it on
    a GPU."""
    return torch.autocast("cpu", enabled=_cpu_has_bf16())


@cache
def _cpu_has_bf16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def run_all(jobs: Sequence[Callable[[], Result]]) -> Iterator[Result]:
    """Results in order, from a process for each core.

    Networks this small gain little from threads, and on one thread a result does not depend on the number of cores.
    """
    workers = 1 if torch.cuda.is_available() else min(usable_cores(), len(jobs), MOST_WORKERS)
    with joblib.parallel_config("loky", inner_max_num_threads=1):
        parallel = joblib.Parallel(workers, return_as="generator", max_nbytes=None, batch_size=1)
        yield from parallel(joblib.delayed(job)() for job in jobs)


def run_both(first: Callable[[], Result], second: Callable[[], Other]) -> tuple[Result, Other]:
    jobs: list[Callable[[], Any]] = [first, second]
    one, other = run_all(jobs)
    return one, other
