"""Hands tiles to a Triton on this host through shared memory, which saves serialising and two copies."""

import mmap
import os
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from tritonclient.utils import InferenceServerException

from siteblind._util.listening import is_loopback
from siteblind.types import Pixels

FOLDER = Path("/dev/shm")
TIMEOUT_S = 10
SPARE_BYTES = 256 * 2**20
"""This much is left to Triton, which cannot work without shared memory as we can."""


@dataclass(frozen=True)
class Slot:
    name: str
    memory: Pixels


class SharedSlots:
    """Keeps regions that each hold one batch. Once the server refuses one, no more are offered."""

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._lock = client, threading.Lock()
        self._idle, self._names, self._is_closed = list[Slot](), list[str](), False
        self.is_usable = FOLDER.is_dir() and is_loopback(address.rpartition(":")[0])

    def fill(self, tiles: Pixels) -> Slot | None:
        with self._lock:
            slot = next((slot for slot in self._idle if slot.memory.size >= tiles.size), None)
            self._idle = [other for other in self._idle if other is not slot]
            if slot is None and self.is_usable:
                slot = self._register(1 << (tiles.size - 1).bit_length())
        if slot:
            slot.memory[: tiles.size] = tiles.reshape(-1)
        return slot

    def release(self, slot: Slot) -> None:
        """Give a slot back after its request. After a failure, call `close` first, as the server may still read it."""
        with self._lock:
            self._idle.append(slot)
        if self._is_closed:
            self.close()

    def close(self) -> None:
        """Unregister the idle slots. One that cannot be taken back stays registered, for the next client to clear."""
        with self._lock, suppress(InferenceServerException, ValueError):
            self.is_usable, self._is_closed, idle, self._idle = False, True, self._idle, []
            for slot in idle:
                self._client.unregister_system_shared_memory(slot.name, client_timeout=TIMEOUT_S)

    def _register(self, size: int) -> Slot | None:
        try:
            if shutil.disk_usage(FOLDER).free < size + SPARE_BYTES:
                return None
            if not self._names:
                self._clear_leftovers()
            name = f"{_prefix()}{os.getpid()}-{uuid4().hex}"
            descriptor = os.open(FOLDER / name, os.O_CREAT | os.O_EXCL | os.O_RDWR, 0o600)
            try:
                os.posix_fallocate(descriptor, 0, size)  # Or a full /dev/shm would end in SIGBUS.
                memory = mmap.mmap(descriptor, size)
                self._client.register_system_shared_memory(name, f"/{name}", size, client_timeout=TIMEOUT_S)
            finally:
                os.close(descriptor)
                (FOLDER / name).unlink()  # Both sides have it mapped; without a name it cannot outlive them.
        except OSError, InferenceServerException, ValueError:
            self.is_usable = False
            return None
        self._names.append(name)
        return Slot(name, np.frombuffer(memory, np.uint8))

    def _clear_leftovers(self) -> None:
        """Unregister the regions that a killed client left behind."""
        registered = self._client.get_system_shared_memory_status(client_timeout=TIMEOUT_S).regions
        for name in {*registered, *(path.name for path in FOLDER.iterdir())}:
            if name.startswith(_prefix()) and not Path("/proc", name.split("-")[2]).exists():
                with suppress(OSError, InferenceServerException):
                    (FOLDER / name).unlink(missing_ok=True)
                    self._client.unregister_system_shared_memory(name, client_timeout=TIMEOUT_S)


def _prefix() -> str:
    """Name our regions by the namespace too, because process ids mean something only within it."""
    return f"siteblind_tiles-{Path('/proc/self/ns/pid').stat().st_ino}-"
