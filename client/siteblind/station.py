"""Where slides are tiled and sent off: this machine, or the nodes of a cluster."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from siteblind.aliases import Progress, ignore_progress
from siteblind.tiler.process import Tilers
from siteblind.triton.connection import Connection
from siteblind.triton.served import Served

Result = TypeVar("Result")


class Workplace(Protocol):
    slides_at_once: int

    def served(self) -> Served: ...

    def call(self, work: Callable[["Station", Progress], Result], progress: Progress = ignore_progress) -> Result:
        """Have a station do `work`, which may have to be pickled. Safe to call from several threads."""

    def close(self) -> None: ...


class Station:
    """Tiler processes with their connection to Triton."""

    slides_at_once = 2
    """So that the engine has tiles of one slide while the other is opened or written."""

    def __init__(self, connection: Connection, tilers: Tilers | None = None) -> None:
        self.connection, self.tilers = connection, tilers or Tilers()

    def served(self) -> Served:
        return self.connection.served()

    def call(self, work: Callable[["Station", Progress], Result], progress: Progress = ignore_progress) -> Result:
        return work(self, progress)

    def close(self) -> None:
        self.tilers.close()
        self.connection.close()
