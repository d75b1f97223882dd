"""The program in which slides are decoded. `TilerPool` starts it."""

import os
import resource
import socket
import sys
import threading
from contextlib import suppress
from functools import partial

import cv2

from siteblind._util.concurrency import usable_cores
from siteblind.errors import SiteblindError, SlideError
from siteblind.tiler.channel import Channel, Slots
from siteblind.tiler.job import Batching, PatchJob, TilingJob
from siteblind.tiler.patches import read_patches
from siteblind.tiler.pool import ALIVE, DONE
from siteblind.tiler.tiles import tile_slide

MEMORY_CAP = 3 * 2**30 + min(usable_cores(), 32) * 2**27


def main(owner: Channel) -> None:
    threading.Thread(target=_exit_with_owner, daemon=True).start()
    with suppress(ValueError):  # A lower limit is in force already.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A core file would hold a patient's pixels.
    cv2.setNumThreads(0)  # Tiles are read in parallel already.
    while True:
        _serve(owner, *owner.receive())


def _serve(owner: Channel, job: TilingJob | PatchJob, batching: Batching) -> None:
    try:
        alive = partial(owner.send, ALIVE)
        for answer in (
            read_patches(job, batching) if isinstance(job, PatchJob) else tile_slide(job, batching, alive, owner.slots)
        ):
            owner.send(answer)
    except SiteblindError as error:
        owner.send(error)
    except MemoryError:
        owner.send(
            SlideError(f"It needs over {MEMORY_CAP / 2**30:.0f} GiB to decode; save it as a tiled, pyramidal TIFF.")
        )
    except Exception as error:  # noqa: BLE001  # Whatever one file provokes must not end a cohort's run.
        owner.send(SlideError(f"Reading it failed ({type(error).__name__}); export it again, or report this."))
    else:
        owner.send(DONE)


def _exit_with_owner() -> None:
    """The owner holds the other end of standard input, which the kernel closes however the owner ends."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


if __name__ == "__main__":
    main(Channel(socket.socket(fileno=int(sys.argv[1])), Slots(int(sys.argv[2])) if sys.argv[2:] else None, lane=0))
