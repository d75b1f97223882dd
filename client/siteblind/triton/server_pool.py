"""The servers behind a list of addresses, kept up to date as their DNS names change."""

import socket
import threading
from collections.abc import Sequence
from urllib.parse import urlsplit

from siteblind._util.tls import Tls
from siteblind.errors import ServerError
from siteblind.triton.endpoint import Endpoint

RESOLVE_S = 3


class ServerPool:
    def __init__(self, addresses: Sequence[str], tls: Tls | None) -> None:
        if tls:
            tls.client_context()  # gRPC would take a bad file for a server that is down.
        self._tls = tls
        self._by_name: dict[tuple[str, int], dict[str, Endpoint]] = {host_and_port(each): {} for each in addresses}
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._resolve()
        threading.Thread(target=self._follow_dns, daemon=True).start()

    @property
    def endpoints(self) -> list[Endpoint]:
        """List the servers in the order of their addresses."""
        return [endpoint for group in self._by_name.values() for endpoint in group.values()]

    def close(self) -> None:
        with self._lock:
            self._closed.set()
            for endpoint in self.endpoints:
                endpoint.close()

    def _follow_dns(self) -> None:
        while not self._closed.wait(RESOLVE_S):
            self._resolve()

    def _resolve(self) -> None:
        for name in self._by_name:
            listed = _addresses_of(*name)
            with self._lock:
                if self._closed.is_set():
                    return
                known = self._by_name[name]
                # A server that left the name stays while it answers, so that a DNS outage costs nothing.
                kept = {address: each for address, each in known.items() if address in listed or not each.fault}
                new = {address: Endpoint(address, name[0], self._tls) for address in listed if address not in known}
                self._by_name[name] = kept | new
                for address in known.keys() - kept.keys():
                    known[address].close()


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address.strip()}")
        if parts.hostname and parts.port and not parts.path:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise ServerError(f"{address} is not an address; give HOST:PORT.")


def _addresses_of(host: str, port: int) -> list[str]:
    try:
        found = [str(entry[4][0]) for entry in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    except OSError, UnicodeError:
        return []
    return [f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}" for ip in dict.fromkeys(found)]
