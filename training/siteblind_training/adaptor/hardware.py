"""Where training runs."""

import ctypes
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from operator import call

import joblib
import torch

from siteblind._util.concurrency import usable_cores
from siteblind.types import Progress

MOST_WORKERS = 8
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def training_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def on_training_device() -> AbstractContextManager[object]:
    """New tensors go to the GPU, if there is one. On a CPU the context would only slow every call."""
    return training_device() if torch.cuda.is_available() else nullcontext()


def fast_matrices() -> AbstractContextManager[object]:
    """Use bf16 on a CPU that has it, where it multiplies four times as fast. The networks are too small to need it on
    a GPU."""
    return torch.autocast("cpu", enabled=_cpu_has_bf16())


@cache
def _cpu_has_bf16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def run_all[Result](jobs: Sequence[Callable[[], Result]], progress: Progress) -> Iterator[Result]:
    """Run the jobs in a process for each core, and yield their results in order.

    Networks this small gain little from threads, and on one thread a result does not depend on the number of cores.
    """
    workers = 1 if torch.cuda.is_available() else min(usable_cores(), len(jobs), MOST_WORKERS)
    with joblib.parallel_config("loky", inner_max_num_threads=1), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "A worker stopped")  # joblib replaces one that has grown, and loses no job.
        parallel = joblib.Parallel(workers, return_as="generator", max_nbytes=None, batch_size=1)
        progress(0, len(jobs))
        for done, result in enumerate(
            parallel(joblib.delayed(_keeping_memory if workers > 1 else call)(job) for job in jobs), 1
        ):
            progress(done, len(jobs))
            yield result


def _keeping_memory[Result](job: Callable[[], Result]) -> Result:
    """Have a worker keep what it frees. Otherwise the kernel clears new pages for the tensors of every step."""
    with suppress(AttributeError, TypeError):  # Only glibc has this.
        ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, 2**25)
        ctypes.CDLL(None).mallopt(M_TRIM_THRESHOLD, 2**28)
    return job()
