"""Runs the tiler in processes of its own, so that a decoder that crashes or hangs costs one slide only."""

import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Generator
from contextlib import suppress

from siteblind._util.files import memory_file
from siteblind.errors import DecoderError, SiteblindError, SlideError
from siteblind.slides.dicom.location import WebSeries
from siteblind.tiler.channel import Channel, Slots
from siteblind.tiler.job import Batching, PatchJob, Survey, TileBatch, TilingJob

ALIVE, DONE = "alive", "done"
SILENCE_S = 60
WEB_SILENCE_S = 900
"""This is longer than a PACS is waited for, so that its outage is not blamed on the slide."""
ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**26)}
"""The worker keeps freed memory, because the kernel clears new pages more slowly than libjpeg fills them."""


class TilerPool:
    """Any number of threads may run jobs. A process is kept for the next job, unless its own was left unfinished."""

    def __init__(self) -> None:
        self._lock, self._is_closed = threading.Lock(), False
        self._idle = [_Worker()]  # Started now, it has loaded its libraries by the time that it is needed.
        self._busy: set[_Worker] = set()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in [*self._idle, *self._busy]:
                worker.stop()

    def run(self, job: TilingJob | PatchJob, batching: Batching) -> Generator[Survey | TileBatch]:
        worker, answer = self._take(), None
        patience_s = WEB_SILENCE_S if isinstance(job, TilingJob) and isinstance(job.path, WebSeries) else SILENCE_S
        try:
            worker.channel.socket.settimeout(patience_s)
            worker.channel.send((job, batching))
            while not isinstance(answer := worker.channel.receive(), SiteblindError) and answer != DONE:
                if answer != ALIVE:
                    yield answer
        except TimeoutError as error:
            raise DecoderError(
                f"The decoder hung on it for {patience_s} s; check its storage, or export it again."
            ) from error
        except (EOFError, ConnectionError, pickle.UnpicklingError) as error:
            raise DecoderError("The decoder crashed on it; copy or export it again.") from error
        finally:
            self._give_back(worker, is_sound=answer == DONE or isinstance(answer, SiteblindError))
        if isinstance(answer, SiteblindError):
            raise answer

    def _take(self) -> _Worker:
        with self._lock:
            if self._is_closed:
                raise SlideError("The run was stopped; run it again.")
            self._idle = [worker for worker in self._idle if worker.process.poll() is None]
            worker = self._idle.pop() if self._idle else _Worker()
            self._busy.add(worker)
            return worker

    def _give_back(self, worker: _Worker, is_sound: bool) -> None:
        with self._lock:
            self._busy.remove(worker)
            if is_sound:
                self._idle.append(worker)
            else:
                worker.stop()


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        memory, slots = list[int](), None
        with suppress(AttributeError, OSError):  # Only Linux has such files, and `ulimit` may forbid one this large.
            memory.append(memory_file())
            slots = Slots(memory[0])
        self.channel, descriptors = Channel(ours, slots), [theirs.fileno(), *(memory if slots else ())]
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "siteblind.tiler.worker", *map(str, descriptors)],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # Codecs print paths there.
                pass_fds=descriptors,
                env={**os.environ, **ENVIRONMENT},
                start_new_session=True,
            )
        for descriptor in memory:
            os.close(descriptor)

    def stop(self) -> None:
        with self.process, suppress(ProcessLookupError):
            if self.process.returncode is None:
                os.killpg(self.process.pid, signal.SIGKILL)  # Its readers go with it.
