"""Carries messages between a process and its own workers, with the pixels in memory that they share."""

import mmap
import os
import pickle
import socket
import weakref
from typing import Any

import numpy as np

from siteblind.types import Pixels

BUFFER_BYTES = 4 * 2**20
SLOT_BYTES, LEAST_BYTES, SLOTS_PER_LANE, LANES = 16 * 2**20, 2**17, 12, 17
FREE, WITH_READERS, WITH_RECEIVER = range(3)


class Slots:
    """Room for batches, in a file that exists only in memory. Pages count only once they are used.

    Each sending process takes slots from a lane of its own. Lane 0 is the worker's, which passes on what its readers
    send. The final receiver frees the slots that reach it, and the worker reclaims those that never will.
    """

    def __init__(self, descriptor: int) -> None:
        count = LANES * SLOTS_PER_LANE
        os.ftruncate(descriptor, size := (count + 1) * SLOT_BYTES)
        self._memory = mmap.mmap(descriptor, size)
        self._states = np.frombuffer(self._memory, np.uint8, count, count * SLOT_BYTES)
        self._start = self.view(0, 1).ctypes.data

    def view(self, slot: int, size: int) -> Pixels:
        return np.frombuffer(self._memory, np.uint8, size, slot * SLOT_BYTES)

    def place(self, data: Pixels, lane: int) -> int | None:
        """Return the slot that holds `data`, copying it into a free one if need be, or None if there is none."""
        slot, offset = divmod(data.ctypes.data - self._start, SLOT_BYTES)
        if len(data) and not offset and 0 <= slot < len(self._states):
            self._states[slot] = WITH_RECEIVER
            return int(slot)
        own = (
            range(lane * SLOTS_PER_LANE, (lane + 1) * SLOTS_PER_LANE) if LEAST_BYTES <= len(data) <= SLOT_BYTES else ()
        )
        if (free := next((each for each in own if self._states[each] == FREE), None)) is not None:
            self._states[free] = WITH_READERS if lane else WITH_RECEIVER
            self.view(free, len(data))[:] = data
        return free

    def free_after(self, view: Pixels, slot: int) -> None:
        weakref.finalize(view, self._states.__setitem__, slot, FREE)

    def reclaim(self) -> None:
        """Free what the readers filled and the worker did not pass on. Call this once the readers have ended."""
        self._states[self._states == WITH_READERS] = FREE


class Channel:
    """What finds no slot goes through the socket, which makes a sender wait for a receiver that has fallen behind."""

    def __init__(self, end: socket.socket, slots: Slots | None = None, lane: int | None = None) -> None:
        """The final receiver has no `lane`."""
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, BUFFER_BYTES)
        self.socket, self._incoming, self.slots, self._lane = end, end.makefile("rb"), slots, lane

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        body = pickle.dumps(message, 5, buffer_callback=buffers.append)
        arrays = [np.frombuffer(each.raw(), np.uint8) for each in buffers]
        slots = [
            self.slots.place(each, self._lane) if self.slots and self._lane is not None else None for each in arrays
        ]
        self.socket.sendall(pickle.dumps((body, list(zip(slots, map(len, arrays), strict=True)))))
        for array, slot in zip(arrays, slots, strict=True):
            if slot is None:
                self.socket.sendall(array.data)

    def receive(self) -> Any:
        body, parts = pickle.load(self._incoming)
        return pickle.loads(body, buffers=[self._part(slot, size).data for slot, size in parts])

    def close(self) -> None:
        self._incoming.close()
        self.socket.close()

    def _part(self, slot: int | None, size: int) -> Pixels:
        if slot is None or self.slots is None:
            if self._incoming.readinto((array := np.empty(size, np.uint8)).data) < size:
                raise EOFError
            return array
        array = self.slots.view(slot, size)
        if self._lane is None:
            self.slots.free_after(array, slot)
        return array
