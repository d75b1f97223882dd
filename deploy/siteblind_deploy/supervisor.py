"""Runs a command and cleans up after it, even if the process that wanted it is killed outright.

The supervisor is a process of its own. Its owner holds the other end of its standard input, which the kernel closes
however the owner ends.
"""

import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PR_SET_CHILD_SUBREAPER = 36


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="siteblind-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def supervised(
    command: Sequence[str | Path],
    scratch: Path,
    output: IO[bytes] | None,
    environment: Mapping[str, str] | None = None,
    grace_s: float = 0,
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `command` until it or the block ends; then `scratch` is removed."""
    supervisor = subprocess.Popen(
        [sys.executable, "-I", __file__, scratch, str(grace_s), *command],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env=environment,
        start_new_session=True,  # Out of reach of a signal to the owner's whole process group.
    )
    with supervisor:
        try:
            yield supervisor
        finally:
            supervisor.terminate()  # Closing its input is not enough if the owner has forked.


def last_line(output: str) -> str:
    """Return the line in which a program that has failed usually says why."""
    return output.strip().rpartition("\n")[2][:300]


def _supervise(scratch: Path, grace_s: float, command: list[str]) -> int:
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # Orphaned grandchildren become ours to wait for.
    finished = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: finished.set())
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, cwd=scratch, start_new_session=True)

    def finish_after(wait: Callable[[], object]) -> None:
        wait()
        finished.set()

    for wait in (child.wait, lambda: os.read(sys.stdin.fileno(), 1)):  # The read returns when the owner ends.
        threading.Thread(target=finish_after, args=(wait,), daemon=True).start()
    finished.wait()
    _stop_group(child, grace_s)
    shutil.rmtree(scratch, ignore_errors=True)
    return child.returncode


def _stop_group(child: subprocess.Popen[bytes], grace_s: float) -> None:
    if grace_s:
        child.terminate()
        with suppress(subprocess.TimeoutExpired):
            child.wait(grace_s)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
    with suppress(ChildProcessError):
        while True:
            os.wait()


if __name__ == "__main__":
    sys.exit(_supervise(Path(sys.argv[1]), float(sys.argv[2]), sys.argv[3:]))
