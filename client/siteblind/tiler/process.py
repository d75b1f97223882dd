"""Runs the tiler in a process of its own, so that a decoder that crashes or hangs costs one slide only."""

import os
import subprocess
import sys
from collections.abc import Generator
from multiprocessing import Pipe
from typing import TYPE_CHECKING

from siteblind.errors import SlideError

if TYPE_CHECKING:
    from siteblind.tiler.job import Survey, TileBatch, TilingJob

ALIVE, DONE = "alive", "done"
SILENCE_S = 60


class TilerProcess:
    """Takes one slide at a time. The process is kept for the next, unless its job was left unfinished."""

    def __init__(self) -> None:
        self._start()

    def close(self) -> None:
        with self._process, self._pipe:
            self._process.kill()

    def run(self, job: "TilingJob") -> Generator["Survey | TileBatch", None, None]:
        if self._process.poll() is not None:
            self.close()
            self._start()
        answer: object = None
        try:
            self._pipe.send(job)
            while not isinstance(answer := self._receive(), SlideError) and answer != DONE:
                if not isinstance(answer, str):
                    yield answer
        except (EOFError, ConnectionError) as error:
            raise SlideError("The decoder crashed on it; copy or export it again.") from error
        finally:
            if answer != DONE and not isinstance(answer, SlideError):
                self.close()
        if isinstance(answer, SlideError):
            raise answer

    def _receive(self) -> "Survey | TileBatch | SlideError | str":
        if not self._pipe.poll(SILENCE_S):
            raise SlideError(f"The decoder hung on it for {SILENCE_S} s; check its storage, or export it again.")
        answer: Survey | TileBatch | SlideError | str = self._pipe.recv()
        return answer

    def _start(self) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "siteblind.tiler.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stderr=subprocess.DEVNULL,  # Codecs print paths there.
                pass_fds=[theirs.fileno()],
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
