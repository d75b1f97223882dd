"""Reads a large slide in several processes, because the threads of one share a lock for a tenth of their work.

Each process takes an upright strip, so that few stored tiles are decoded by two.
"""

import multiprocessing
import os
import pickle
import socket
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from itertools import zip_longest

import numpy as np

from siteblind._util.concurrency import map_in_threads, usable_cores
from siteblind.errors import DecoderError
from siteblind.tiler.channel import LANES, Channel, Slots
from siteblind.tiler.reader import JudgedTiles, TileReader
from siteblind.types import Integers

READERS_VARIABLE = "SITEBLIND_READERS"
CORES_PER_READER, LEAST_TILES_PER_READER = 3, 256

type Groups = list[Integers]
"""Each has the indices of one batch's tiles in the grid."""


def reader_count(tiles: int) -> int:
    usual = min(usable_cores() // CORES_PER_READER, tiles // LEAST_TILES_PER_READER)
    return max(1, min(int(os.environ.get(READERS_VARIABLE) or usual), tiles, LANES - 1))


def strips_of(coords: Integers, count: int, size: int) -> list[Groups]:
    """Divide the tiles into strips of equally many, and each strip into batches in the order of reading."""
    strips = map(np.sort, np.array_split(coords[:, 0].argsort(kind="stable"), count))
    return [[strip[start : start + size] for start in range(0, len(strip), size)] for strip in strips]


def read_strips(
    reopen: Callable[[], AbstractContextManager[TileReader]],
    coords: Integers,
    strips: list[Groups],
    slots: Slots | None,
) -> Generator[tuple[Integers, JudgedTiles]]:
    """Yield each group with its tiles, from the strips in turn. A reader opens the slide anew, to share no handle."""
    with ExitStack() as stack:
        if slots:
            stack.callback(slots.reclaim)  # This runs last. A slide that ends part-way leaves batches unread.
        channels = list[Channel]()
        for lane, groups in enumerate(strips, 1):
            ours, theirs = socket.socketpair()
            channels.append(stack.enter_context(closing(Channel(ours, slots, lane=0))))
            with closing(Channel(theirs, slots, lane)) as own:
                batches = _read(reopen, coords, groups, threads=-(-usable_cores() // len(strips)))
                process = multiprocessing.get_context("fork").Process(target=_send, args=(batches, own, channels))
                process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        for turn in zip_longest(*strips):
            for group, channel in zip(turn, channels, strict=True):
                if group is not None:
                    yield group, _received(channel)


def _read(
    reopen: Callable[[], AbstractContextManager[TileReader]], coords: Integers, groups: Groups, threads: int
) -> Iterator[JudgedTiles]:
    with reopen() as reader:
        yield from map_in_threads(lambda group: reader.read(coords[group]), groups, threads)


def _send(batches: Iterator[JudgedTiles], own: Channel, parents: list[Channel]) -> None:
    for channel in parents:  # Otherwise this process would not notice its parent's end.
        channel.close()
    try:
        for batch in batches:
            own.send(batch)
    except Exception as error:  # noqa: BLE001  # The parent raises it.
        own.send(error)


def _received(channel: Channel) -> JudgedTiles:
    try:
        answer: JudgedTiles | Exception = channel.receive()
    except EOFError, ConnectionError, pickle.UnpicklingError:
        raise DecoderError("The decoder crashed on it; copy or export it again.") from None
    if isinstance(answer, Exception):
        raise answer
    return answer
