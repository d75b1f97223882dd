"""Certificates, for gRPC and for DICOM."""

import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from siteblind.errors import SiteblindError

PROBE_S = 2


@dataclass(frozen=True)
class Tls:
    """The paths of PEM files: `ca` vouches for the other side, and `cert` and `key` are this side's own."""

    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    def client_context(self) -> ssl.SSLContext:
        if not self.ca:
            raise SiteblindError("TLS needs the certificate of the authority that signed the server's; give that CA.")
        return self._loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))

    def server_context(self) -> ssl.SSLContext:
        """With a `ca`, only clients that it signed are let in."""
        if not self.cert:
            raise SiteblindError("A server needs a certificate and its key for TLS; give both.")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = ssl.CERT_REQUIRED if self.ca else ssl.CERT_NONE
        return self._loaded(context)

    def is_refused_by(self, address: str, host_name: str) -> bool:
        """Tell whether a gRPC server is up but turns this client's certificate down, which gRPC shows as an outage.

        A server that accepts the client speaks first. One that is stopping ends a connection too, so we try twice.
        """
        (host, _, port), context = address.rpartition(":"), self.client_context()
        context.set_alpn_protocols(["h2"])
        for _ in range(2):
            try:
                with (
                    socket.create_connection((host.strip("[]"), int(port)), PROBE_S) as plain,
                    context.wrap_socket(plain, server_hostname=host_name) as secured,
                    suppress(ssl.SSLError, ConnectionResetError),
                ):
                    if secured.recv(1):
                        return False
            except OSError:
                return False
        return True

    def _loaded(self, context: ssl.SSLContext) -> ssl.SSLContext:
        if bool(self.cert) != bool(self.key):
            raise SiteblindError("A TLS certificate and its key go together; give both.")
        try:
            if self.ca:
                context.load_verify_locations(self.ca)
            if self.cert:
                context.load_cert_chain(self.cert, self.key, password="")
        except OSError as error:
            files = ", ".join(str(path) for path in (self.ca, self.cert, self.key) if path)
            raise SiteblindError(
                f"Cannot load {files} ({error.strerror}); give PEM files, with an unencrypted key that fits."
            ) from error
        return context
